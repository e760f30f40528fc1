"""A chat completion in shadow mode: bytes go both ways untouched, and copies are judged afterwards."""

import uuid
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import aiohttp

from vlmshield.errors import InvalidInputError, OverloadedError, ShieldError, UnavailableError
from vlmshield.v1.shield_pb2 import ACTION_PASS, ProtectResponse, Reason
from vlmshield_gateway.gateway import Gateway
from vlmshield_gateway.proxy.proxy import Proxy
from vlmshield_gateway.proxy.reply import ReplyText, parse_reply
from vlmshield_gateway.proxy.request import parse_object
from vlmshield_gateway.rollout import SHADOW, Observation, Rollout
from vlmshield_runtime.events import DONE, EventReader
from vlmshield_runtime.llm import CHAT
from vlmshield_runtime.memory import Grow


@dataclass(frozen=True)
class Relayed:
    verdict: ProtectResponse
    response: aiohttp.ClientResponse
    pieces: AsyncIterator[bytes]


class _Copy:
    """Keeps the bytes that pass through it, for as long as there is room."""

    def __init__(self, limit_bytes: int, grow: Grow) -> None:
        self._limit_bytes = limit_bytes
        self._grow = grow
        self.data = bytearray()
        self.lost: ShieldError | None = None
        self.whole = False

    async def tee(self, pieces: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        async for piece in pieces:
            try:
                if not self.lost:
                    if len(self.data) + len(piece) > self._limit_bytes:
                        raise InvalidInputError("past the limit")
                    self._grow(len(piece))
                    self.data += piece
            except ShieldError as error:
                self.data, self.lost = bytearray(), error
            yield piece
        self.whole = True


@asynccontextmanager
async def relay(
    proxy: Proxy, rollout: Rollout, tenant: str, body: AsyncIterable[bytes], size: int | None
) -> AsyncIterator[Relayed]:
    upstream, limits = proxy.upstream(tenant), rollout.gateway.settings.limits
    request_id, answered, streamed = uuid.uuid4().hex, False, False
    verdict = ProtectResponse(
        request_id=request_id, action=ACTION_PASS, reasons=[Reason(code=SHADOW)]
    )

    async def observer(gateway: Gateway, seen: Observation) -> None:
        if asked.lost:
            raise asked.lost
        if not asked.whole:
            raise UnavailableError("the call ended before the request had been sent")
        request = await proxy.to_inspect(tenant, parse_object(asked.data, limits), seen.grow)
        request.decide_only = True
        screened = await gateway.screen(tenant, request)
        seen.verdict = screened.verdict
        if said.lost:
            raise said.lost
        checker = gateway.reply_checker(tenant, screened.question)
        checks = [
            await checker.check(text.take(finished=True))
            for text in (_texts(bytes(said.data), streamed) if answered else ())
        ]
        seen.reply = max(checks, key=lambda check: (check.action, check.risk), default=None)

    try:
        with rollout.memory.admit() as grow:
            asked, said = _Copy(limits.request_bytes, grow), _Copy(limits.reply_bytes, grow)
            async with upstream.open(CHAT, asked.tee(body), size) as response:
                await upstream.check_status(response)
                answered, streamed = True, response.content_type == "text/event-stream"
                yield Relayed(verdict, response, said.tee(response.content.iter_any()))
    finally:
        if isinstance(asked.lost, OverloadedError):
            rollout.drop()
        else:
            rollout.observe(tenant, observer, len(asked.data) + len(said.data), request_id)


def _texts(data: bytes, streamed: bool) -> list[ReplyText]:
    events = [data]
    if streamed:  # A client may have left in the middle of an event.
        with suppress(ValueError):
            events = EventReader().feed(data)
    texts: defaultdict[int, ReplyText] = defaultdict(ReplyText)
    for event in events:
        for position, one in enumerate(
            () if event == DONE else parse_reply(event).get("choices") or ()
        ):
            texts[one.get("index", position)].add(one)
    return list(texts.values())
