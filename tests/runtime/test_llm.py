import asyncio
import json
import time
from contextlib import aclosing
from email.utils import formatdate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vlmshield import DeadlineError, UnavailableError, UpstreamError
from vlmshield_eval.upstream import Raw, ScriptedUpstream
from vlmshield_runtime import llm
from vlmshield_runtime.events import EventReader
from vlmshield_runtime.settings import LlmSettings


@pytest.fixture
def waits(monkeypatch):
    waited = []

    async def sleep(seconds):
        waited.append(seconds)

    monkeypatch.setattr(llm, "sleep", sleep)
    return waited


async def ask(upstream, *script, **options):
    upstream.script += script
    chosen = LlmSettings(**{"url": upstream.url, "model": "m"} | options)
    async with aclosing(llm.LlmClient(chosen, "the LLM")) as client:
        return await client.ask([{"role": "user", "content": "Hello."}])


async def test_a_retry_waits_as_long_as_the_server_asks(upstream, waits):
    date = formatdate(time.time() + 15, usegmt=True)
    busy = [Raw([], 429, {"Retry-After": "7"}), Raw([], 503, {"Retry-After": date})]

    assert await ask(upstream, *busy, "Fine.") == "Fine."
    assert waits == [7, pytest.approx(12, abs=3)]


@pytest.mark.parametrize(
    ("answer", "attempts"),
    [(Raw([], 500), 3), (Raw([], 400), 1), (Raw([], 429, {"Retry-After": "3600"}), 1)],
)
async def test_retries_are_bounded(upstream, waits, answer, attempts):
    with pytest.raises(UpstreamError):
        await ask(upstream, *[answer] * 5)

    assert (len(upstream.received), len(waits)) == (attempts, attempts - 1)


async def test_a_server_that_trickles_times_out(upstream):
    with pytest.raises(DeadlineError):
        await ask(upstream, Raw([b" ", 0.02] * 3_000), timeout_seconds=0.2, retries=0)


@pytest.mark.parametrize("answer", [Raw([b"words"]), Raw([b"{}"]), {"content": None}])
async def test_an_answer_without_text_is_an_error(upstream, answer):
    with pytest.raises(UnavailableError):
        await ask(upstream, answer, retries=0)


async def test_a_servers_only_model_is_used_when_none_is_named(upstream):
    await ask(upstream, model=None)

    assert upstream.received[-1].body["model"] == "scripted"


@pytest.mark.parametrize(
    "url", ["localhost:8000/v1", "http://a:b@host/v1", "http://host/v1/chat/completions", "hf:"]
)
def test_a_url_that_cannot_work_stops_the_start(url):
    with pytest.raises(ValueError, match="give"):
        LlmSettings(url=url)


@settings(derandomize=True)
@given(st.text(alphabet='<|>[]"\\\n/aé'))
def test_quoted_text_comes_back_whole_and_holds_no_marker(text):
    quoted = llm.as_data(text=text)

    assert json.loads(quoted) == {"text": text}
    assert not set(quoted) & set("<[\n")


@settings(derandomize=True)
@given(
    st.lists(
        st.text(alphabet="a:é{\u2028\x0b", min_size=1).map(lambda text: f"<{text}>".encode()),
        max_size=5,
    ),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.sets(st.integers(0, 200)),
)
def test_events_are_the_same_wherever_the_bytes_divide(payloads, newline, cuts):
    lines = [
        line
        for data in payloads
        for line in (b": note", b"id: 1", b"data: " + data, b"data:x", b"")
    ]
    stream, reader, cuts = newline.join(lines), EventReader(), sorted(cuts)

    pieces = [stream[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    events = [data for piece in pieces for data in reader.feed(piece)] + reader.finish()

    assert events == [data + b"\nx" for data in payloads]


async def test_an_http_proxy_is_used_and_never_sees_the_key(monkeypatch):
    heard = asyncio.Future()

    async def refuse(reader, writer):
        heard.set_result(await reader.readuntil(b"\r\n\r\n"))
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        secret = {"api_key": "a-secret", "headers": {"api-key": "a-secret"}}
        with pytest.raises(UnavailableError):
            await ask(ScriptedUpstream(), url="https://model.test/v1", retries=0, **secret)

    assert heard.result().startswith(b"CONNECT model.test:443")
    assert b"secret" not in heard.result()
