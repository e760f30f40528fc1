"""`/v1/chat/completions` and `/v1/models`."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from aiohttp import web

from vlmshield.errors import ShieldError, UpstreamError
from vlmshield_gateway.http import edge
from vlmshield_gateway.proxy.proxy import Proxy
from vlmshield_gateway.proxy.relay import relay
from vlmshield_gateway.proxy.request import is_streamed
from vlmshield_gateway.replies import is_withheld
from vlmshield_gateway.rollout import Rollout
from vlmshield_runtime.completions import Json, error_body
from vlmshield_runtime.door import Door
from vlmshield_runtime.endpoint import only_shield_errors
from vlmshield_runtime.events import DONE, KEEP_ALIVE, event, to_json
from vlmshield_runtime.http import json_response
from vlmshield_runtime.llm import BadGatewayError, relayed_headers

_STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",  # Or nginx holds the stream.
}


class ChatRoutes:
    def __init__(self, proxy: Proxy, rollout: Rollout, door: Door) -> None:
        self._proxy = proxy
        self._rollout = rollout
        self._door = door
        self._settings = rollout.gateway.settings

    async def completions(self, request: web.Request, tenant: str) -> web.StreamResponse:
        if self._rollout.observes(tenant):
            return await self._relay(request, tenant)
        async with edge.admitted(request, self._door, self._settings.limits) as (body, _):
            if is_streamed(body):
                return await self._stream(request, tenant, body)
            answer = await self._proxy.complete(tenant, body)
        headers = {**answer.headers, **edge.verdict_headers(answer.verdict)}
        if any(map(is_withheld, answer.checks)):
            headers["x-vlmshield-reply"] = "withheld"
        elif any(check.reasons and not check.harmful for check in answer.checks):
            headers["x-vlmshield-reply"] = "unchecked"
        return json_response(answer.completion, headers=headers)

    async def models(self, request: web.Request, tenant: str) -> web.StreamResponse:
        upstream = self._proxy.upstream(tenant)
        with self._door.enter():
            async with upstream.open("models") as response:
                await upstream.check_status(response)
                data = await upstream.read(
                    response.content.iter_any(), self._settings.limits.reply_bytes
                )
        if (name := request.match_info.get("name")) is None:
            return web.Response(body=data, content_type="application/json")
        # Looked up in the list, so that no path of a caller's making reaches the upstream.
        try:
            found = [model for model in json.loads(data)["data"] if model["id"] == name]
        except (ValueError, TypeError, KeyError):
            raise BadGatewayError("the upstream's list of models cannot be read") from None
        if found:
            return json_response(found[0])
        return json_response(error_body("the upstream lists no such model", 404), 404)

    async def _stream(self, request: web.Request, tenant: str, body: Json) -> web.StreamResponse:
        stream = _EventStream(self._settings.keep_alive_seconds)
        try:
            with only_shield_errors("the stream"):
                async with self._proxy.stream(tenant, body) as answer:
                    headers = {**answer.headers, **edge.verdict_headers(answer.verdict)}
                    async with stream.open(request, headers):
                        async for batch in answer.batches:
                            await stream.write(b"".join(map(event, batch)))
            await stream.write(event(DONE))
        except ShieldError as error:
            if not stream.response.prepared:
                raise
            await stream.write(event(to_json(_error_event(error))))
        return stream.response

    async def _relay(self, request: web.Request, tenant: str) -> web.StreamResponse:
        # aiohttp has already undone any encoding, after which the length is unknown.
        size = None if "Content-Encoding" in request.headers else request.content_length
        pieces, response = request.content.iter_any(), web.StreamResponse()
        try:
            async with relay(self._proxy, self._rollout, tenant, pieces, size) as relayed:
                response.set_status(relayed.response.status)
                response.headers.update(
                    _STREAM_HEADERS
                    | relayed_headers(relayed.response)
                    | {"Content-Type": relayed.response.headers.get("Content-Type", "")}
                    | edge.verdict_headers(relayed.verdict)
                )
                await response.prepare(request)
                async for piece in relayed.pieces:
                    await response.write(piece)
        except ShieldError:
            if not response.prepared:
                raise
            if request.transport:  # The client sees the broken reply that it would have seen.
                request.transport.close()
        return response


class _EventStream:
    """A response that never goes silent for long enough that a proxy on the way would close it."""

    def __init__(self, keep_alive_seconds: float) -> None:
        self.response = web.StreamResponse(headers=_STREAM_HEADERS)
        self._seconds = keep_alive_seconds
        self._written_at = time.monotonic()

    @asynccontextmanager
    async def open(self, request: web.Request, headers: Mapping[str, str]) -> AsyncIterator[None]:
        self.response.headers.update(headers)
        await self.response.prepare(request)
        keeping_alive = asyncio.create_task(self._keep_alive())
        try:
            yield
        finally:
            keeping_alive.cancel()

    async def write(self, data: bytes) -> None:
        if data:
            self._written_at = time.monotonic()
            with suppress(ConnectionError):  # The server cancels the handler of a client that left.
                await self.response.write(data)

    async def _keep_alive(self) -> None:
        while True:
            silence = time.monotonic() - self._written_at
            if silence >= self._seconds:
                await self.write(KEEP_ALIVE)
            else:
                await asyncio.sleep(self._seconds - silence)


def _error_event(error: ShieldError) -> Json:
    if isinstance(error, UpstreamError):
        with suppress(ValueError):
            return dict(json.loads(error.body))
    return edge.error_json(error)
