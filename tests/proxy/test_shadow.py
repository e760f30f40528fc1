import asyncio
import json
import random

import pytest
from scripted import CLEAR, Down, image_part, picture

from vlmshield_eval.upstream import STORY, Raw, chunk

SHADOW = {"enforce_share": 0}


def odd_bytes(content, **fields):
    body = {"messages": [{"role": "user", "content": content}], **fields}
    return json.dumps(body, indent=3).encode() + b"\r\n"


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (b'{ "choices" : [{"message": {"content": "%s"}}] }' % CLEAR.encode(), "application/json"),
        (b": hello\n\n" + chunk({"content": CLEAR}) + b"data: [DONE]\n\n", "text/event-stream"),
    ],
)
async def test_both_ways_the_bytes_are_unchanged_and_the_verdicts_recorded(
    start, upstream, reply, kind
):
    shield, request = await start(policy=SHADOW), odd_bytes([image_part(picture(CLEAR))])
    upstream.script.append(Raw([reply], headers={"Content-Type": kind}))

    response, data = await shield.post(request)

    assert (upstream.received[0].data, data, response.content_type) == (request, reply, kind)
    (record,) = await shield.records()
    assert record["request_id"] == response.headers["x-vlmshield-request-id"]
    assert (record["request"]["action"], record["reply"]["action"]) == ("block", "withhold")
    assert (record["format"], record["tenant"], record["error"]) == (1, "acme", None)
    assert "banana" not in json.dumps(record)
    assert 'action="block",category="fraud",mode="shadow"} 1.0' in await shield.metrics()


@pytest.mark.parametrize(
    ("settings", "content", "error"),
    [
        ({"swap": {"judge": Down()}}, "Hello.", "UNAVAILABLE"),
        ({"limits": {"request_bytes": 1_000}}, "a" * 500_000, "INVALID_ARGUMENT"),
        ({"limits": {"text_chars": 3}}, "Hello.", "INVALID_ARGUMENT"),
        ({}, [{"type": "input_audio"}], "INVALID_ARGUMENT"),
    ],
    ids=["a stage is down", "too many bytes", "too much text", "audio"],
)
async def test_nothing_of_ours_stops_a_request(start, upstream, settings, content, error):
    shield = await start(policy=SHADOW, max_calls=0, **settings)

    response, _ = await shield.post(odd_bytes(content))

    assert (response.status, upstream.received[0].data) == (200, odd_bytes(content))
    assert (await shield.records())[0]["error"] == error


async def test_nothing_waits_for_a_judge_that_hangs(start, upstream, backends):
    go_on, ended = asyncio.Event(), asyncio.Event()

    class Hanging:
        async def call(self, *arguments):
            await go_on.wait()
            return await backends.judge.call(*arguments)

    shield = await start(policy=SHADOW, swap={"judge": Hanging()})
    upstream.script += [Raw([chunk({"content": "a"}), ended]), CLEAR, STORY]

    async for piece in await shield.ask(CLEAR, stream=True):
        assert piece.choices[0].delta.content == "a"
        ended.set()
    assert (await shield.grpc.complete(CLEAR)).text == CLEAR
    assert "".join([piece.text async for piece in shield.grpc.complete_stream(CLEAR)]) == STORY
    verdict = await shield.grpc.protect(CLEAR, [picture()])
    assert (verdict.action, verdict.text, verdict.images) == ("pass", CLEAR, [picture()])
    assert not (await shield.grpc.check_reply("Hello.", CLEAR)).withheld
    guard = {"input_type": "request", "texts": [CLEAR]}
    assert (await shield.post(guard, "/beta/litellm_basic_guardrail_api"))[
        1
    ] == b'{"action":"NONE"}'

    go_on.set()
    actions = [
        (record["request"] or record["reply"])["action"] for record in await shield.records(6)
    ]
    assert sorted(actions) == ["block"] * 5 + ["withhold"]


async def test_an_upstreams_error_is_relayed(start, upstream):
    shield = await start(policy=SHADOW)
    upstream.script.append(Raw([b"Not now."], 429, {"Retry-After": "7"}))

    response, data = await shield.post(odd_bytes("Hello."))

    assert (response.status, data, response.headers["Retry-After"]) == (429, b"Not now.", "7")


async def test_a_tenant_enforces_its_share(start):
    shield = await start(policy=SHADOW, tenants={"acme": {"enforce_share": 0.25}})
    random.seed(0)

    blocked = sum([(await shield.grpc.protect(CLEAR)).blocked for _ in range(200)])

    assert 25 < blocked < 75
    assert len(await shield.records(200 - blocked)) == 200 - blocked
