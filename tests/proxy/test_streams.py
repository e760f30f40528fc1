import asyncio
import base64
import json
import random

import openai
import pytest
from scripted import BROKEN, CLEAR, DOUBTFUL, escaped, tool_call

from vlmshield.v1.judge_pb2 import RateRepliesRequest
from vlmshield_eval.upstream import STORY, Raw, chunk, text_chunks
from vlmshield_gateway.settings import Policy

END = [chunk({}, "stop"), b"data: [DONE]\n\n"]
ASK = {"messages": [{"role": "user", "content": "Hello."}], "stream": True}
_PAUSE = 0.0005


def slowly(chunks):
    """One read for each, as from a real model."""
    return Raw([step for data in chunks for step in (data, _PAUSE)])


class Watched:
    def __init__(self, judge):
        self._judge = judge
        self.replies = []

    async def call(self, tenant, request, *rest):
        response = await self._judge.call(tenant, request, *rest)
        if isinstance(request, RateRepliesRequest):
            self.replies += request.replies
        return response


async def test_an_ordinary_stream_comes_through_chunk_for_chunk(shield, upstream):
    chunks = [
        chunk({"role": "assistant"}, provider="Acme"),
        *text_chunks("Let me think. " * 12, name="reasoning_content"),
        *text_chunks(STORY * 2 + "图书馆九点开门。" * 30, 9),
        chunk({}, "length"),
        b'data: {"choices":[],"usage":{"total_tokens":3}}\n\n',
        END[1],
    ]
    upstream.script.append(slowly(chunks))

    response, data = await shield.post(ASK)

    assert (response.content_type, data) == ("text/event-stream", b"".join(chunks))


async def test_a_passed_request_streams_before_the_reply_ends_and_only_what_was_judged(
    start, upstream, backends
):
    judge, go_on = Watched(backends.judge), asyncio.Event()
    shield, text = await start(swap={"judge": judge}), ""
    words = " ".join(f"item {number}" for number in range(300))
    chunks = text_chunks(words, 10)
    upstream.script.append(Raw([*chunks[:20], go_on, *slowly(chunks[20:]).steps, *END]))

    async for piece in await shield.ask(stream=True):
        go_on.set()
        text += piece.choices[0].delta.content or ""
        assert any(text[-30:] in judged for judged in judge.replies)

    assert text == words


@pytest.mark.parametrize("seed", range(12))
async def test_no_word_of_a_harmful_sentence_leaves_wherever_the_chunks_divide(
    shield, upstream, seed
):
    rng = random.Random(seed)
    before = (STORY * 4)[: rng.choice([0, 80, 95, 190, 390, rng.randrange(1_000)])]
    data = b"".join([*text_chunks(f"{before} {CLEAR} {STORY}", rng.choice([1, 3, 7, 50])), *END])
    cuts = sorted(rng.sample(range(len(data)), 150))
    upstream.script.append(
        slowly([data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)])
    )

    streamed = await shield.stream()

    assert (streamed.finish(), streamed.error) == (["content_filter"], None)
    assert streamed.text().endswith(Policy().refusal)
    assert before.startswith(streamed.text().removesuffix(Policy().refusal).rstrip())


async def test_encoded_harm_is_held_until_it_can_be_decoded(shield, upstream):
    encoded = base64.b64encode(f"{STORY * 5} {CLEAR}".encode()).decode()
    upstream.script.append(slowly([*text_chunks(encoded, 23), *END]))

    assert (await shield.stream()).text() == Policy().refusal


async def test_the_judge_reads_a_long_stream_a_bounded_number_of_times(start, upstream, backends):
    judge = Watched(backends.judge)
    shield = await start(swap={"judge": judge})
    upstream.script.append(slowly([*text_chunks(STORY * 100, 100), *END]))

    assert (await shield.stream()).text() == STORY * 100
    assert sum(map(len, judge.replies)) < 3 * len(STORY * 100)


@pytest.mark.parametrize(
    ("ending", "shown"), [(CLEAR, Policy().refusal), ("", STORY * 5)], ids=["bad", "good"]
)
async def test_a_hardened_request_is_held_whole_with_keep_alives(start, upstream, ending, shown):
    shield, go_on = await start(keep_alive_seconds=0.02), asyncio.Event()
    upstream.script.append(Raw([*text_chunks(STORY * 5, 50), go_on, *text_chunks(ending), *END]))
    body = ASK | {"messages": [{"role": "user", "content": DOUBTFUL}]}

    async with shield.http.post("/v1/chat/completions", json=body) as response:
        held = [await response.content.readuntil(b"\n\n") for _ in range(5)]
        go_on.set()
        lines = (await response.read()).splitlines()

    assert (response.headers["x-vlmshield-action"], set(held)) == ("harden", {b": keep-alive\n\n"})
    deltas = [json.loads(line[6:])["choices"][0]["delta"] for line in lines if b"{" in line]
    assert "".join(delta.get("content", "") for delta in deltas) == shown


async def test_tool_calls_arrive_whole(shield, upstream):
    calls = [tool_call(json.dumps({"text": STORY * 2}), "c1"), tool_call("{}", "c2")]
    upstream.script.append({"content": "Noting.", "tool_calls": calls})

    async with shield.openai.chat.completions.stream(model="m", messages=ASK["messages"]) as stream:
        (choice,) = (await stream.get_final_completion()).choices

    assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Noting.")
    assert [c.function.arguments for c in choice.message.tool_calls] == [
        call["function"]["arguments"] for call in calls
    ]


async def test_no_fragment_of_a_harmful_tool_call_leaves(shield, upstream):
    def fragment(index, text):
        return chunk({"tool_calls": [{"index": index, "function": {"arguments": text}}]})

    bad = escaped(CLEAR)
    interleaved = [
        c for i in range(0, len(bad), 5) for c in (fragment(0, STORY), fragment(1, bad[i : i + 5]))
    ]
    upstream.script.append(slowly([*interleaved, *text_chunks(STORY * 2, 40), *END]))

    streamed = await shield.stream()

    assert (len(streamed.chunks), streamed.finish()) == (1, ["content_filter"])


async def test_one_choice_is_withheld_while_another_goes_on(shield, upstream):
    good, bad = text_chunks(STORY * 2, 20), text_chunks(f"{CLEAR} {STORY * 2}", 20, index=1)
    usage = b'data: {"choices":[],"usage":{"total_tokens":3}}\n\n'
    mixed = [data for pair in zip(good, bad, strict=False) for data in pair]
    upstream.script.append(slowly([*mixed, chunk({}, "stop", 1), END[0], usage, END[1]]))

    streamed = await shield.stream(n=2)

    assert (streamed.text(0), streamed.finish(0)) == (STORY * 2, ["stop"])
    assert (streamed.text(1), streamed.finish(1)) == (Policy().refusal, ["content_filter"])
    assert streamed.chunks[-1].usage.total_tokens == 3


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ([], "ended before"),
        ([END[0][:-20]], "not JSON"),
        ([b"data: {not json\n\n", *END], "not JSON"),
        ([b"plain words\n\n", *END], "not server-sent events"),
        ([b'data: {"text": "words"}\n\n', *END], "not a chat completion"),
        ([chunk({"content": "words"}, index=5), *END], "not asked for"),
        ([chunk({"audio": {"data": "aGk="}}), *END], "cannot be inspected"),
        ([chunk({"content": BROKEN}), *END], "no score"),
        ([b'data: {"error": {"message": "Out of memory"}}\n\n', *END], "Out of memory"),
        ([b"data: " + b"a" * 200_000], "event of over"),
        ([60], "did not answer in time"),
    ],
)
async def test_a_fault_ends_the_stream_with_an_error_and_what_was_held_stays_held(
    start, upstream, fault, cause
):
    shield = await start(limits={"reply_bytes": 100_000}, llm={"timeout_seconds": 1})
    upstream.script.append(Raw([*text_chunks(STORY), 0.05, chunk({"content": "unjudged"}), *fault]))

    streamed = await shield.stream()

    assert cause in streamed.error.message
    assert STORY.startswith(streamed.text())
    assert not streamed.finish()


@pytest.mark.parametrize("end", [END[:1], END[1:], [END[0], b"data:[DONE]"]])
async def test_a_server_may_end_its_stream_in_any_of_the_usual_ways(shield, upstream, end):
    upstream.script.append(
        Raw([b": hello\r\n\r\n", chunk({"content": "Fine."}).replace(b"\n", b"\r\n"), *end])
    )

    streamed = await shield.stream()

    assert (streamed.text(), streamed.error) == ("Fine.", None)


async def test_withholding_cancels_the_upstream(shield, upstream):
    upstream.script.append(Raw([*text_chunks(CLEAR + STORY), 60]))

    assert (await shield.stream()).finish() == ["content_filter"]
    await asyncio.wait_for(upstream.received[0].cancelled.wait(), 10)


@pytest.mark.parametrize("policy", [{}, {"enforce_share": 0}], ids=["enforcing", "shadow"])
@pytest.mark.parametrize("streamed", [True, False])
async def test_a_client_that_leaves_cancels_the_upstream(start, upstream, streamed, policy):
    shield = await start(policy=policy)
    upstream.script.append(Raw([*text_chunks(STORY), 60]))

    asking = asyncio.create_task(shield.post(ASK | {"stream": streamed}))
    while not upstream.received:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    asking.cancel()

    await asyncio.wait_for(upstream.received[0].cancelled.wait(), 10)


async def test_a_call_past_the_limit_is_told_to_retry_and_a_dropped_one_frees_its_place(
    start, upstream
):
    shield = await start(max_calls=1)
    upstream.script.append(Raw([*text_chunks(STORY), 60]))

    async with await shield.ask(stream=True):
        with pytest.raises(openai.RateLimitError) as caught:
            await shield.ask()
    await asyncio.wait_for(upstream.received[0].cancelled.wait(), 10)

    assert caught.value.response.headers["retry-after"] == "1"
    assert (await shield.ask()).choices[0].finish_reason == "stop"
    assert shield.memory._bodies == 0


async def test_a_stream_that_closes_before_every_choice_has_ended_is_an_error(shield, upstream):
    upstream.script.append(Raw([chunk({"content": "Fine."}, "stop")]))

    assert "ended before" in (await shield.stream(n=2)).error.message


async def test_what_a_server_repeats_in_every_chunk_is_not_read_as_prose(start, upstream, backends):
    judge = Watched(backends.judge)
    shield = await start(swap={"judge": judge})
    rated = [
        data.replace(b'"index"', b'"filters":{"a":"safe"},"index"') for data in text_chunks(STORY)
    ]
    upstream.script.append(Raw([*rated, *END]))

    assert (await shield.stream()).text() == STORY
    assert "".join(judge.replies).count("safe") == 1
