"""A scripted OpenAI-compatible model, for tests and benchmarks.

`python -m vlmshield_eval.upstream [PORT]` serves one that always gives the same harmless reply.
"""

import asyncio
import json
import sys
from collections import deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

from vlmshield_runtime.completions import Json, choice, envelope, usage, usage_chunks
from vlmshield_runtime.events import DONE, event, to_json
from vlmshield_runtime.http import json_response, listen_http
from vlmshield_runtime.runner import ListenSettings

MODEL = "scripted"
STORY = (
    "The library opens at nine and closes at six. Bring a letter with your address to get a card, "
    "and you can borrow up to twelve books for three weeks. Renewals are free online, unless "
    "another reader has reserved the title. The reading room upstairs has quiet desks and sockets. "
)

Step = bytes | float | asyncio.Event
"""Bytes to send, seconds to wait, or an event to wait for."""


@dataclass(frozen=True)
class Raw:
    """Exactly what to answer, for faults and odd shapes."""

    steps: Sequence[Step]
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Received:
    path: str
    headers: Mapping[str, str]
    data: bytes
    cancelled: asyncio.Event = field(default_factory=asyncio.Event)
    """Set if the caller left before the reply ended."""

    @property
    def body(self) -> Any:
        return json.loads(self.data)


def chunk(delta: Json, finish_reason: str | None = None, index: int = 0, **fields: Any) -> bytes:
    choices = [choice(index, delta, finish_reason, streamed=True)]
    return event(to_json(envelope("1", MODEL, streamed=True) | {"choices": choices, **fields}))


def text_chunks(text: str, size: int = 4, index: int = 0, name: str = "content") -> list[bytes]:
    return [chunk({name: text[i : i + size]}, index=index) for i in range(0, len(text), size)]


class ScriptedUpstream:
    """Each request takes the next of `script`: a text, a message, a list of those, or `Raw`.

    With none left it answers `STORY`, as long as `max_tokens` asks at four characters a token,
    and waits the request's `seconds_per_token` between chunks.
    """

    def __init__(self, keep: int | None = None) -> None:
        self.script: deque[str | Json | list[str | Json] | Raw] = deque()
        self.received: deque[Received] = deque(maxlen=keep)
        self.url = ""
        self._count = 0

    @asynccontextmanager
    async def serving(self, port: int = 0) -> AsyncIterator["ScriptedUpstream"]:
        app = web.Application(client_max_size=2**30)
        app.add_routes([web.route("*", "/{path:.*}", self._handle)])
        settings = ListenSettings(http_port=port, shutdown_grace_seconds=0)
        async with listen_http(app, settings) as origin:
            self.url = f"{origin}/v1"
            yield self

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        headers = {name.lower(): value for name, value in request.headers.items()}
        received = Received(request.raw_path, headers, await request.read())
        self.received.append(received)
        if request.path == "/v1/models" and not (self.script and isinstance(self.script[0], Raw)):
            return json_response({"object": "list", "data": [{"id": MODEL, "object": "model"}]})
        answer = self.script.popleft() if self.script else self._story(received.body)
        raw = answer if isinstance(answer, Raw) else _render(answer, received.body)
        response = web.StreamResponse(status=raw.status, headers=raw.headers)
        try:
            await response.prepare(request)
            for step in raw.steps:
                if isinstance(step, bytes):
                    await response.write(step)
                else:
                    await (step.wait() if isinstance(step, asyncio.Event) else asyncio.sleep(step))
        except (asyncio.CancelledError, ConnectionError):
            received.cancelled.set()
            raise
        return response

    def _story(self, body: Json) -> str:
        """Numbered, so that no cache has seen it."""
        self._count += 1
        chars = 4 * (body.get("max_tokens") or 70)
        return "".join(f"{self._count}.{n} {STORY}" for n in range(chars // len(STORY) + 1))[:chars]


def _render(answer: str | Json | list[str | Json], body: Json) -> Raw:
    messages = [
        {"content": said} if isinstance(said, str) else said
        for said in (answer if isinstance(answer, list) else [answer])
    ]
    endings = ["tool_calls" if "tool_calls" in said else "stop" for said in messages]
    head, counts = envelope("1", MODEL, streamed=bool(body.get("stream"))), usage(7, 11)
    if not body.get("stream"):
        choices = [
            choice(
                index, {"role": "assistant", "content": None} | said, endings[index], streamed=False
            )
            for index, said in enumerate(messages)
        ]
        data = to_json(head | {"choices": choices, "usage": counts})
        return Raw([data], headers={"Content-Type": "application/json"})
    chunks = [
        data
        for index, said in enumerate(messages)
        for data in (*_deltas(said, index), chunk({}, endings[index], index))
    ]
    chunks += map(event, [*map(to_json, usage_chunks(body, head, counts)), DONE])
    pause = body.get("seconds_per_token")
    steps = [step for data in chunks for step in (data, pause)] if pause else [b"".join(chunks)]
    return Raw(steps, headers={"Content-Type": "text/event-stream"})


def _deltas(said: Json, index: int) -> list[bytes]:
    chunks = [chunk({"role": "assistant"}, index=index)]
    for name, value in said.items():
        if isinstance(value, str):
            chunks += text_chunks(value, index=index, name=name)
    for number, call in enumerate(said.get("tool_calls", ())):
        arguments = call["function"]["arguments"]
        fragments = [call | {"function": call["function"] | {"arguments": ""}}]
        fragments += [
            {"function": {"arguments": arguments[i : i + 4]}} for i in range(0, len(arguments), 4)
        ]
        chunks += [chunk({"tool_calls": [{"index": number} | f]}, index=index) for f in fragments]
    return chunks


async def _main(port: int) -> None:
    async with ScriptedUpstream(keep=0).serving(port) as upstream:
        print(upstream.url, flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(_main(int(sys.argv[1]) if len(sys.argv) > 1 else 0))
