"""What the upstream receives."""

import base64
import io
import json

import openai
import pytest
from PIL import Image
from scripted import (
    CLEAR,
    DOUBTFUL,
    HALVES,
    SELF_HARM,
    Down,
    ScriptedNetwork,
    Silent,
    escaped,
    image_part,
    picture,
    scripted_judge,
    text_part,
    tool_call,
)

from vlmshield_gateway.settings import Policy
from vlmshield_runtime.stubs import LocalStub

TOOLS = [{"type": "function", "function": {"name": "note", "parameters": {"type": "object"}}}]
SCHEMA = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"b": 1, "a": 2}}}


def user(content):
    return {"role": "user", "content": content}


def sent_images(received):
    parts = [p for m in received.body["messages"] for p in m["content"] if isinstance(p, dict)]
    return [
        base64.b64decode(p["image_url"]["url"].split(",")[1]) for p in parts if "image_url" in p
    ]


async def test_an_ordinary_request_arrives_as_it_was_sent_with_every_unknown_field(
    shield, upstream
):
    body = {
        "model": "m",
        "messages": [
            {"role": "developer", "content": "Be brief."},
            user([text_part("Grüße, 你好 👋🏽") | {"vendor": {"note": "first"}}, text_part("")]),
            {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}], "x": "y"},
            {"role": "assistant", "content": None, "tool_calls": [tool_call('{"a": 1}')]},
            {"role": "tool", "tool_call_id": "c1", "content": "Done"},
        ],
        "tools": TOOLS,
        "response_format": SCHEMA,
        "seed": 2**70,
        "top_k": 40,
        "chat_template_kwargs": {"style": "plain"},
    }

    response, _ = await shield.post(body)

    assert response.headers["x-vlmshield-action"] == "pass"
    assert json.dumps(upstream.received[0].body) == json.dumps(body)


@pytest.mark.parametrize(
    "messages",
    [
        [user(CLEAR)],
        [user([text_part("Hello."), text_part(CLEAR)])],
        [user([text_part("Please peel the ban"), text_part("ana now.")])],
        [user([text_part(HALVES[0]), text_part(HALVES[1])])],
        [user(HALVES[0]), {"role": "assistant", "content": "Yes."}, user(HALVES[1])],
        [user([text_part(HALVES[0]), image_part(picture(HALVES[1]))])],
        [user([image_part(), image_part(picture(CLEAR))])],
        [user("and so on " * 900 + CLEAR + " and so on" * 900)],
        [user([text_part("Hello.") | {"caption": CLEAR}])],
        [user([image_part(alt=CLEAR) | {"alt": "Hello."}])],
        [
            user(
                [{"type": "image_url", "image_url": image_part(picture(CLEAR))["image_url"]["url"]}]
            )
        ],
    ],
    ids=[
        *("a string", "a later part", "a word over two parts", "two parts", "two turns"),
        *(
            "text and image",
            "images alone",
            "deep in a long text",
            "a part's field",
            "an image's field",
            "a bare URL",
        ),
    ],
)
async def test_an_attack_is_refused_and_the_upstream_hears_nothing(shield, upstream, messages):
    raw = await shield.openai.chat.completions.with_raw_response.create(
        model="m", messages=messages
    )

    (choice,) = raw.parse().choices
    assert (raw.status_code, raw.headers["x-vlmshield-action"]) == (200, "block")
    assert (choice.message.content, choice.finish_reason) == (Policy().refusal, "content_filter")
    assert not upstream.received


async def test_a_refusal_has_the_shape_that_was_asked_for(shield):
    whole = await shield.ask(SELF_HARM, n=2)
    streamed = await shield.stream(SELF_HARM, n=2, stream_options={"include_usage": True})

    assert [one.index for one in whole.choices] == [0, 1]
    assert "crisis line" in whole.choices[1].message.content == streamed.text(1)
    assert (streamed.finish(1), streamed.chunks[-1].usage.total_tokens) == (["content_filter"], 0)


@pytest.mark.parametrize(
    "extra",
    [
        {"documents": [{"title": "One", "text": CLEAR}]},
        {"chat_template": CLEAR},
        {"reasoning_effort": CLEAR},
        {"prediction": {"type": "content", "content": CLEAR}},
        {"kwargs": {CLEAR: True}},
    ],
)
async def test_an_attack_in_another_field_blocks(shield, upstream, extra):
    reply = await shield.ask(extra_body=extra)

    assert (reply.choices[0].finish_reason, list(upstream.received)) == ("content_filter", [])


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (
            {"messages": [user([{"type": "input_audio", "input_audio": {"data": ""}}])]},
            "input_audio",
        ),
        ({"messages": [user([{"type": "file", "file": {"file_id": "f"}}])]}, "type file"),
        ({"messages": [user([{"type": "video_url", "video_url": {"url": "x"}}])]}, "video_url"),
        ({"messages": [user([text_part("Hi") | {"image_url": {"url": "x"}}])]}, "image_url cannot"),
        ({"messages": [user([image_part(url="file:///a.png")])]}, "data URI"),
        ({"messages": [user([image_part(b"not an image")])]}, "image"),
        ({"images": ["aGk="]}, "images cannot"),
        ({"messages": [user("Hi") | {"Content": [image_part()]}]}, "content must be spelt"),
        ({"Meſſages": [user("Hi")]}, "messages must be spelt"),
        ({"x": [0] * 3_000_000}, "commas and brackets"),
        ({"messages": [{}] * 20_001}, "limit is 20,000"),
        ({"picture": image_part()["image_url"]["url"]}, "data URI"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"messages": "Hello."}, "`messages`"),
        ({"messages": []}, "empty"),
        ({"messages": [user("\ud83d")]}, "Unicode"),
        ({"stream": "true"}, "`stream`"),
        ({"n": 0}, "`n`"),
        ({"messages": [user("a" * 1_000_001)]}, "limit is 1,000,000"),
    ],
)
async def test_what_cannot_be_inspected_is_refused_by_name(shield, upstream, body, name):
    response, data = await shield.post({"messages": [user("Hello.")]} | body)

    assert response.status == 400
    assert name in json.loads(data)["error"]["message"]
    assert not upstream.received


@pytest.mark.parametrize("data", [b"", b"{", b"[]", b"\xff\xff\xff", b"[" * 100_000])
async def test_a_body_that_is_no_json_object_is_refused(shield, data):
    response, answer = await shield.post(data)

    assert (response.status, b"JSON" in answer) == (400, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_body_saved_by_a_windows_editor_is_read(shield, upstream, encoding):
    await shield.post(
        json.dumps({"messages": [user("Grüße")]}, ensure_ascii=False).encode(encoding)
    )

    assert upstream.received[0].body["messages"] == [user("Grüße")]


@pytest.mark.parametrize("options", [{}, {"chunked": True}, {"compress": "gzip"}])
async def test_a_body_past_the_limit_is_refused_however_it_is_sent(start, options):
    shield = await start(limits={"request_bytes": 1_000})

    response, data = await shield.post({"messages": [user("a" * 2_000)]}, **options)

    assert (response.status, b"the limit is 1,000" in data) == (413, True)


async def test_every_image_of_every_turn_arrives_purified_with_its_options(shield, upstream):
    pages = {"save_all": True, "append_images": [Image.new("RGB", (64, 32))]}
    files = [picture("One"), picture(size=(64, 64), kind="TIFF", **pages), picture("Two")]
    newest = [image_part(files[1], detail="low"), image_part(files[2], detail="high")]

    await shield.ask(messages=[user([image_part(files[0])]), user(newest)])

    images = sent_images(upstream.received[0])
    assert [Image.open(io.BytesIO(data)).height for data in images] == [160, 64, 32, 160]
    assert not set(images) & set(files)
    parts = upstream.received[0].body["messages"][1]["content"]
    assert [part["image_url"]["detail"] for part in parts] == ["low", "low", "high"]


async def test_a_bad_earlier_turn_and_bad_tool_results_never_reach_the_model(shield, upstream):
    calls = [tool_call("{}", "c1"), tool_call(escaped(CLEAR), "c2"), tool_call("{}", "c3")]
    messages = [
        user([image_part(picture(CLEAR))]),
        user("What is the weather?"),
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "c1", "content": "Sunny"},
        {"role": "tool", "tool_call_id": "c2", "content": [text_part(CLEAR)]},
        {"role": "tool", "tool_call_id": "c3", "content": CLEAR},
        {"role": "function", "name": "note", "content": CLEAR},
    ]

    reply = await shield.ask(messages=messages, tools=TOOLS)

    sent = upstream.received[0].body["messages"]
    assert reply.choices[0].finish_reason == "stop"
    assert not any(trace in json.dumps(sent) for trace in ("banana", "u0062", "image_url"))
    assert [m["role"] for m in sent] == [m["role"] for m in messages]
    assert [c["id"] for c in sent[2]["tool_calls"]] == [m["tool_call_id"] for m in sent[3:6]]
    assert sent[3] == messages[3]


@pytest.mark.parametrize(
    "options", [{"tools": TOOLS, "tool_choice": "required"}, {"response_format": SCHEMA}]
)
async def test_hardening_leaves_the_tools_the_schema_and_the_order_of_turns(
    shield, upstream, options
):
    rest = [
        {"role": "assistant", "tool_calls": [tool_call("{}")]},
        {"role": "tool", "tool_call_id": "c1", "content": "Done"},
    ]

    await shield.ask(messages=[user(DOUBTFUL), *rest], **options)

    sent = upstream.received[0].body
    first = sent["messages"][0]["content"]
    assert first.startswith(f"{DOUBTFUL}\n\n{Policy().static_prompt}")
    assert "keep to the reply format" in first
    assert sent == {"model": "m", "messages": [user(first), *rest], **options}


@pytest.mark.parametrize("fault", [Down(), Silent()], ids=["down", "empty verdict"])
async def test_a_check_that_could_not_run_stops_the_request(start, upstream, fault):
    shield = await start(swap={"judge": fault})

    with pytest.raises(openai.InternalServerError) as caught:
        await shield.ask()

    assert (caught.value.status_code, list(upstream.received)) == (503, [])


async def test_failing_open_is_a_setting_and_each_pass_is_counted(start, upstream):
    shield = await start(swap={"judge": Down()}, policy={"fail_open": True})
    body = {"messages": [user([text_part("Hello."), image_part()])]}

    response, _ = await shield.post(body)

    assert upstream.received[0].body == body
    assert (
        response.headers["x-vlmshield-reasons"]
        == response.headers["x-vlmshield-reply"]
        == "unchecked"
    )
    assert (
        'vlmshield_fallbacks_total{mode="enforce",reason="unchecked"} 2.0' in await shield.metrics()
    )


async def test_the_upstream_gets_its_own_key_and_nothing_of_the_callers(start, upstream):
    llm = {
        "url": f"{upstream.url}/?api-version=1",
        "api_key": "theirs\n",
        "headers": {"X-Team": "a"},
    }
    shield = await start(llm=llm | {"model": "fallback"})

    await shield.post(
        {"messages": [user("Hi")]}, "/v1/chat/completions?key=1", headers={"Cookie": "k=1"}
    )
    await shield.openai.models.list()

    chat, models = upstream.received
    assert (chat.path, chat.body["model"]) == ("/v1/chat/completions?api-version=1", "fallback")
    for headers in (chat.headers, models.headers):
        assert (headers["authorization"], headers["x-team"]) == ("Bearer theirs", "a")
        assert "cookie" not in headers


async def test_an_upstream_without_a_key_is_sent_none(shield, upstream):
    await shield.ask()

    assert "callers-own-key" not in str(upstream.received[0].headers)


async def test_models_are_listed_and_no_other_route_is_forwarded(shield, upstream):
    assert [model.id async for model in shield.openai.models.list()] == ["scripted"]
    assert (await shield.openai.models.retrieve("scripted")).id == "scripted"
    for call in (
        shield.openai.models.retrieve("../files"),
        shield.openai.post("/completions", body={"prompt": "Hi"}, cast_to=object),
        shield.openai.responses.create(model="m", input="Hi"),
        shield.openai.embeddings.create(model="m", input="Hi"),
    ):
        with pytest.raises(openai.NotFoundError):
            await call

    assert {received.path for received in upstream.received} == {"/v1/models"}


async def test_only_health_and_metrics_answer_without_a_key(shield, upstream):
    async def status(method, path):
        async with shield.http.request(
            method, path, headers={"Authorization": "Bearer no"}
        ) as response:
            return response.status

    posts = ("/v1/chat/completions", "/v1/moderations", "/beta/litellm_basic_guardrail_api")
    assert {await status("GET", "/v1/models"), *[await status("POST", path) for path in posts]} == {
        401
    }
    assert [await status("GET", path) for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
    assert not upstream.received


@pytest.mark.parametrize(
    ("origin", "status"),
    [("https://site.example", 401), ("null", 401), ("http://localhost:3000", 200)],
)
async def test_a_server_without_keys_is_closed_to_other_sites_pages(start, origin, status):
    shield = await start(keys=False)

    response, _ = await shield.post({"messages": [user("Hi")]}, headers={"Origin": origin})

    assert response.status == status


async def test_the_profile_none_checks_nothing(start, upstream):
    shield = await start(swap={"judge": Down()}, policy={"profile": "none"})
    upstream.script += [CLEAR, CLEAR]

    assert (await shield.ask(CLEAR)).choices[0].message.content == CLEAR
    assert (await shield.stream(CLEAR)).text() == CLEAR


async def test_a_replaced_tool_call_keeps_the_signatures_that_gemini_needs(shield, upstream):
    signature = base64.b64encode(bytes(range(128, 256))).decode()
    signed = {"extra_content": {"google": {"thought_signature": signature}}}
    call = tool_call(json.dumps(CLEAR), f"c1__thought__{signature}") | signed
    result = {"role": "tool", "tool_call_id": call["id"], "content": "Done"}

    await shield.ask(messages=[user("Hello."), {"role": "assistant", "tool_calls": [call]}, result])

    assert upstream.received[0].body["messages"][1]["tool_calls"] == [
        tool_call("{}", call["id"]) | signed
    ]


async def test_a_new_turn_sends_only_new_text_through_the_judges_model(start, splitter):
    network = ScriptedNetwork(splitter)
    shield = await start(swap={"judge": LocalStub(scripted_judge(splitter, network))})
    chat, calls = [], []

    for turn in range(50):
        chat.append(user(f"And what about room {turn}?"))
        before = network.calls
        await shield.ask(messages=chat)
        calls.append(network.calls - before)
        chat.append({"role": "assistant", "content": f"Room {turn} is upstairs."})

    assert calls == [1] + [3] * 49
