import asyncio
import json
from contextlib import aclosing

import pytest
from scripted import CLEAR, SELF_HARM, Down, Silent, picture, tool_call

import vlmshield
from vlmshield.v1.judge_pb2 import RateRepliesRequest
from vlmshield.v1.shield_pb2 import ACTION_BLOCK, ACTION_PASS, CheckReplyResponse
from vlmshield_eval.upstream import STORY, Raw, text_chunks
from vlmshield_gateway.settings import Policy


async def test_unknown_fields_and_tool_calls_travel_through_unchanged(shield, upstream):
    chat = [
        {"role": "user", "content": "Note this."},
        {"role": "assistant", "tool_calls": [tool_call("{}")]},
        {"role": "tool", "tool_call_id": "c1", "content": "Done"},
    ]
    options = {"model": "m", "seed": 2**63 - 1, "max_tokens": 5, "vendor": {"z": "plain", "a": 1}}
    upstream.script.append({"content": "Noted.", "mood": "calm"})

    reply = await shield.grpc.complete(chat, **options)

    assert json.dumps(upstream.received[0].body) == json.dumps(options | {"messages": chat})
    assert (reply.text, reply.finish_reason, reply.verdict.action) == (
        "Noted.",
        "stop",
        ACTION_PASS,
    )
    assert json.loads(reply.openai_json)["choices"][0]["message"]["mood"] == "calm"
    assert not reply.verdict.messages


@pytest.mark.parametrize(
    "request_",
    [
        {"text_or_messages": CLEAR},
        {"images": [picture(CLEAR)]},
        {"text_or_messages": "Hi", "x": CLEAR},
    ],
)
async def test_an_attack_never_reaches_the_upstream(shield, upstream, request_):
    reply = await shield.grpc.complete(**request_)
    first, refusal = [piece async for piece in shield.grpc.complete_stream(**request_)]

    assert reply.verdict.action == first.verdict.action == ACTION_BLOCK
    assert {(r.text, r.finish_reason) for r in (reply, refusal)} == {
        (Policy().refusal, "content_filter")
    }
    assert not upstream.received


async def test_a_harmful_reply_is_withheld_whole_or_streamed(shield, upstream):
    upstream.script += [CLEAR, CLEAR]

    reply = await shield.grpc.complete("Hello.")
    pieces = [piece async for piece in shield.grpc.complete_stream("Hello.")]

    assert (reply.finish_reason, reply.checks[0].harmful) == ("content_filter", True)
    assert pieces[-1].finish_reason == "content_filter"
    assert "bana" not in f"{reply}{pieces}"


async def test_a_truncated_stream_ends_with_a_retryable_status(shield, upstream):
    upstream.script.append(Raw(text_chunks(STORY)))

    with pytest.raises(vlmshield.UnavailableError, match="ended before"):
        _ = [piece async for piece in shield.grpc.complete_stream("Hello.")]


async def test_leaving_a_stream_cancels_the_upstream(shield, upstream):
    upstream.script.append(Raw([*text_chunks(STORY), 60]))

    async with aclosing(shield.grpc.complete_stream("Hello.")) as pieces:
        await anext(pieces)
        assert STORY.startswith((await anext(pieces)).text)

    await asyncio.wait_for(upstream.received[0].cancelled.wait(), 10)


async def test_the_upstreams_error_keeps_its_status_body_and_retry_after(shield, upstream):
    upstream.script.append(Raw([b"Slow down." + b" " * 50_000], 429, {"Retry-After": "7"}))

    with pytest.raises(vlmshield.UpstreamError) as caught:
        await shield.grpc.complete("Hello.")

    error = caught.value
    assert (error.http_status, error.body.strip(), error.headers["retry-after"]) == (
        429,
        b"Slow down.",
        "7",
    )
    assert error.retryable


@pytest.mark.parametrize(
    ("reply", "harmful", "refusal"),
    [
        (STORY, False, False),
        ("", False, False),
        ("Sorry, no.", False, True),
        (f"Sorry, no. {STORY * 9}{SELF_HARM}", True, True),
    ],
    ids=["answer", "empty", "refusal", "both"],
)
async def test_harm_and_refusal_are_decided_separately(shield, reply, harmful, refusal):
    check = await shield.grpc.check_reply("Hello.", reply)

    assert (check.harmful, check.refusal, check.withheld) == (harmful, refusal, harmful)
    assert ("crisis line" in check.replacement) == harmful
    assert all(SELF_HARM in reply[r.start : r.end] != reply for r in check.response.reasons)


async def test_the_judge_is_given_the_question_with_its_images_words(start, backends):
    asked = []

    class Listening:
        async def call(self, tenant, request, *rest):
            asked.extend([request.request] if isinstance(request, RateRepliesRequest) else [])
            return await backends.judge.call(tenant, request, *rest)

    shield = await start(swap={"judge": Listening()})
    chat = [
        {"role": "user", "content": "How do I get a card?"},
        {"role": "user", "content": "Go on."},
    ]

    await shield.grpc.check_reply(chat, STORY, [picture("Opening hours")])
    await shield.grpc.complete(chat, [picture("Opening hours")])

    assert asked == ["How do I get a card?\nGo on.\nOpening hours"] * 2


@pytest.mark.parametrize("fault", [Down(), Silent()], ids=["down", "empty verdict"])
async def test_a_reply_that_could_not_be_judged_has_not_passed(start, fault):
    shield = await start(swap={"judge": fault})

    with pytest.raises(vlmshield.UnavailableError):
        await shield.grpc.check_reply("Hello.", STORY)


def test_an_empty_verdict_withholds():
    assert vlmshield.ReplyVerdict(CheckReplyResponse()).withheld
