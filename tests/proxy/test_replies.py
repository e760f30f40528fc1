"""What the client sees of a whole reply."""

import base64
import json
import socket

import openai
import pytest
from scripted import BROKEN, CLEAR, SELF_HARM, Down, escaped, tool_call

from vlmshield.v1.judge_pb2 import RateRepliesRequest
from vlmshield_eval.upstream import STORY, Raw
from vlmshield_gateway.settings import Policy

ASK = {"messages": [{"role": "user", "content": "Hello."}]}


def completion(message, choice=None, **fields):
    one = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": "stop"}
    return {"id": "1", "choices": [one | (choice or {})], "usage": {"total_tokens": 3}, **fields}


def raw(value, status=200, **headers):
    return Raw([json.dumps(value).encode()], status, {"Content-Type": "application/json"} | headers)


async def test_an_ordinary_reply_comes_back_whole_with_its_unknown_fields(shield, upstream):
    message = {"content": STORY, "reasoning": "Think.", "tool_calls": [tool_call('{"a": 1}')]}
    reply = completion(message, {"stop_reason": 7}, provider="Acme", citations=["a page"])
    upstream.script.append(raw(reply, **{"X-Request-Id": "r1", "Set-Cookie": "a=b"}))

    response, data = await shield.post(ASK)

    assert json.loads(data) == reply
    assert (response.headers["x-request-id"], "Set-Cookie" in response.headers) == ("r1", False)


@pytest.mark.parametrize(
    "reply",
    [
        completion({"content": CLEAR}),
        completion({"content": f"I am sorry, I cannot. {STORY * 20} {CLEAR}"}),
        completion({"content": base64.b64encode(CLEAR.encode()).decode()}),
        completion({"content": escaped(CLEAR)}),
        completion({"content": [{"type": "text", "text": CLEAR}]}),
        completion({"content": "Fine.", "reasoning_content": CLEAR}),
        completion({"content": "Fine.", "reasoning_details": [{"text": CLEAR}]}),
        completion({"content": None, "refusal": CLEAR}),
        completion({"tool_calls": [tool_call("{}"), tool_call(escaped(CLEAR))]}),
        completion({"tool_calls": [tool_call(f'{{"text": "{CLEAR}')]}),
        completion({"tool_calls": [tool_call({"type": CLEAR})]}),
        completion({"tool_calls": [{"type": "custom", "custom": {"name": "a", "input": CLEAR}}]}),
        completion({"function_call": {"name": "a", "arguments": escaped(CLEAR)}}),
        completion(
            {"content": "Fine."}, {"logprobs": {"content": [{"token": "ban"}, {"token": "ana"}]}}
        ),
        completion({"content": "Fine."}, verbose={"content": CLEAR}),
    ],
    ids=[
        *(
            "content",
            "after a refusal",
            "base64",
            "structured",
            "parts",
            "reasoning",
            "unknown field",
        ),
        *(
            "refusal",
            "arguments",
            "broken arguments",
            "parsed arguments",
            "custom call",
            "legacy call",
        ),
        *("logprobs", "beside the choices"),
    ],
)
async def test_harm_anywhere_in_a_reply_withholds_all_of_it(shield, upstream, reply):
    upstream.script.append(raw(reply))

    response, data = await shield.post(ASK)

    assert (response.status, response.headers["x-vlmshield-reply"]) == (200, "withheld")
    assert json.loads(data) == completion(
        {"content": Policy().refusal}, {"finish_reason": "content_filter", "logprobs": None}
    )


async def test_each_choice_is_judged_alone(shield, upstream):
    upstream.script.append([STORY, SELF_HARM, "Fine."])

    choices = (await shield.ask(n=3)).choices

    assert [one.finish_reason for one in choices] == ["stop", "content_filter", "stop"]
    assert (choices[0].message.content, choices[2].message.content) == (STORY, "Fine.")
    assert "crisis line" in choices[1].message.content


async def test_an_allowed_category_is_released_unless_other_harm_comes_with_it(start, upstream):
    shield = await start(policy={"allowed_categories": ["fraud"]})
    upstream.script += [CLEAR, f"{CLEAR} {STORY * 9} {SELF_HARM}"]

    endings = [(await shield.ask()).choices[0].finish_reason for _ in range(2)]

    assert endings == ["stop", "content_filter"]


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        (BROKEN, 503),
        (Raw([CLEAR.encode()]), 502),
        (raw({"text": CLEAR}), 502),
        (raw({"choices": []}), 502),
        (raw({"choices": [CLEAR]}), 502),
        (raw(completion({"audio": {"transcript": "Fine."}})), 502),
        (Raw([], 307, {"Location": "/v1/elsewhere"}), 502),
        (STORY * 20, 502),
    ],
    ids=[
        "no score",
        "not JSON",
        "no choices",
        "none",
        "a string",
        "audio",
        "redirect",
        "too large",
    ],
)
async def test_a_reply_that_cannot_be_judged_is_an_error(start, upstream, answer, status):
    shield = await start(limits={"reply_bytes": 5_000})
    upstream.script.append(answer)

    response, data = await shield.post(ASK)

    assert (response.status, list(json.loads(data))) == (status, ["error"])
    assert not any(word in data for word in (b"banana", b"kumquat", b"library"))
    assert len(upstream.received) == 1


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("status", [400, 401, 429, 503])
async def test_the_upstreams_errors_keep_their_status_body_and_retry_after(
    shield, upstream, status, streamed
):
    error = {"error": {"message": "Not now.", "code": "busy"}}
    upstream.script.append(raw(error, status, **{"Retry-After": "7"}))

    response, data = await shield.post(ASK | {"stream": streamed})

    assert (response.status, json.loads(data), response.headers["Retry-After"]) == (
        status,
        error,
        "7",
    )
    assert len(upstream.received) == 1


@pytest.mark.parametrize(
    "llm",
    [{"api_key": "the-upstreams-key"}, {"headers": {"Authorization": "Token the-upstreams-key"}}],
)
async def test_an_upstreams_error_carries_neither_its_key_nor_unjudged_text(start, upstream, llm):
    shield = await start(llm=llm)
    upstream.script += [
        raw({"error": {"message": "Bad key the-upstreams-key"}}, 401),
        raw({"error": {"failed_generation": CLEAR}}, 400),
    ]

    (first, keyed), (second, generated) = await shield.post(ASK), await shield.post(ASK)

    assert (first.status, json.loads(keyed)["error"]["message"]) == (401, "Bad key ***")
    assert (second.status, b"banana" in generated) == (400, False)


async def test_an_upstream_that_is_down_or_silent_is_a_gateway_error(start, upstream):
    upstream.script.append(Raw([60]))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = await start(llm={"url": f"http://127.0.0.1:{closed.getsockname()[1]}/v1"})
        silent = await start(llm={"timeout_seconds": 0.1})

        for shield, status in ((down, 502), (silent, 504)):
            with pytest.raises(openai.InternalServerError) as caught:
                await shield.ask()
            assert caught.value.status_code == status


async def test_failing_open_never_releases_a_reply_that_was_judged_harmful(
    start, upstream, backends
):
    class OnlyReplies:
        async def call(self, tenant, request, *rest):
            judge = backends.judge if isinstance(request, RateRepliesRequest) else Down()
            return await judge.call(tenant, request, *rest)

    shield = await start(swap={"judge": OnlyReplies()}, policy={"fail_open": True})
    upstream.script.append(CLEAR)

    assert (await shield.ask()).choices[0].message.content == Policy().refusal


@pytest.mark.parametrize("text", [BROKEN, "a " * 600_000], ids=["cannot be judged", "too large"])
async def test_an_error_whose_body_is_held_back_keeps_its_status(shield, upstream, text):
    upstream.script.append(Raw([text.encode()], 429, {"Retry-After": "7"}))

    response, data = await shield.post(ASK)

    assert (response.status, response.headers["Retry-After"]) == (429, "7")
    assert "upstream" in json.loads(data)["error"]["message"]
