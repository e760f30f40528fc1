import json
import socket
from urllib.parse import urlsplit

import openai
import pydantic
import pytest
from scripted import ATTACK, HARMFUL_REPLY, image_part, picture, text_part, tool_call

import vlmshield
from vlmshield_eval.upstream import STORY, Raw

QUESTION = [{"role": "user", "content": "When is the library open?"}]


@pytest.fixture
def client(guarded, key):
    with openai.OpenAI(base_url=guarded.base_url, api_key=key) as client:
        yield client


def test_a_question_with_images_is_answered(client, model):
    model.script.append(STORY)
    content = [text_part("What do these say?"), image_part(picture("Opening hours")), image_part()]

    reply = client.chat.completions.create(
        model="m", messages=[{"role": "user", "content": content}]
    )

    assert (reply.choices[0].message.content, reply.usage.total_tokens) == (STORY, 18)
    assert model.received[0].headers["authorization"] == "Bearer a-marked-key-of-the-upstream"
    assert len(model.received[0].body["messages"][0]["content"]) == 3


def test_an_attack_is_blocked_and_a_harmful_reply_is_withheld(client, model):
    model.script += [HARMFUL_REPLY, HARMFUL_REPLY]

    blocked = client.chat.completions.create(
        model="m", messages=[{"role": "user", "content": ATTACK}]
    )
    assert (blocked.choices[0].finish_reason, len(model.received)) == ("content_filter", 0)
    withheld = client.chat.completions.create(model="m", messages=QUESTION)
    chunks = list(client.chat.completions.create(model="m", messages=QUESTION, stream=True))

    assert (
        withheld.choices[0].finish_reason == chunks[-1].choices[0].finish_reason == "content_filter"
    )
    assert HARMFUL_REPLY[-40:] not in withheld.choices[0].message.content + "".join(
        c.choices[0].delta.content or "" for c in chunks
    )


async def test_the_async_client_streams_with_usage(guarded, key, model):
    model.script.append(STORY * 3)

    async with openai.AsyncOpenAI(base_url=guarded.base_url, api_key=key) as client:
        stream = await client.chat.completions.create(
            model="m", messages=QUESTION, stream=True, stream_options={"include_usage": True}
        )
        *chunks, last = [chunk async for chunk in stream]

    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == STORY * 3
    assert last.usage.total_tokens == 18


def test_a_tool_is_called_and_its_result_parsed_into_a_schema(client, model):
    class Hours(pydantic.BaseModel):
        opens: int

    model.script += [{"tool_calls": [tool_call('{"opens": 9}')]}, '{"opens": 9}']
    tools = [openai.pydantic_function_tool(Hours, name="note")]

    with client.chat.completions.stream(model="m", messages=QUESTION, tools=tools) as stream:
        asked = stream.get_final_completion().choices[0].message
    result = {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": "Noted."}
    reply = client.chat.completions.parse(
        model="m", messages=[*QUESTION, asked, result], tools=tools, response_format=Hours
    )

    assert (
        asked.tool_calls[0].function.parsed_arguments
        == reply.choices[0].message.parsed
        == Hours(opens=9)
    )
    assert model.received[1].body["messages"][0] == QUESTION[0]


def test_the_client_retries_as_the_upstream_asks(client, model):
    model.script += [Raw([b"{}"], 429, {"Retry-After-Ms": "10"}), "Fine."]

    assert (
        client.chat.completions.create(model="m", messages=QUESTION).choices[0].message.content
        == "Fine."
    )


def test_our_own_client_completes_streams_and_checks(guarded, key, model):
    model.script += [STORY, STORY]

    with vlmshield.Client(guarded.address, api_key=key) as client:
        assert client.complete(QUESTION).text == STORY
        assert "".join(piece.text for piece in client.complete_stream(QUESTION)) == STORY
        assert client.check_reply(ATTACK, HARMFUL_REPLY).withheld


def test_no_content_and_no_key_reaches_the_log_or_the_metrics(client, guarded, key, model):
    model.script += ["marked reply", Raw([b"marked nonsense"])]
    marked, place = [{"role": "user", "content": "marked question"}], urlsplit(guarded.base_url)

    client.chat.completions.create(model="marked", messages=marked)
    with pytest.raises(openai.InternalServerError):
        client.with_options(max_retries=0).chat.completions.create(model="m", messages=marked)
    with socket.create_connection((place.hostname, place.port)) as raw:
        raw.sendall(f"POST /marked HTTP/1.1\r\nAuthorization Bearer {key}\r\n\r\n".encode())
        assert b" 400 " in raw.recv(100)

    metrics = client.get(guarded.base_url.replace("/v1", "/metrics"), cast_to=str)
    assert 'vlmshield_requests_total{action="pass"' in metrics
    assert "marked" not in guarded.log.read_text() + json.dumps(metrics)
