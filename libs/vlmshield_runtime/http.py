"""The HTTP server that the gateway and a local model run in."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from vlmshield.errors import SetupError
from vlmshield_runtime.events import to_json
from vlmshield_runtime.runner import ListenSettings

# aiohttp logs a malformed request with its bytes, which may be a key or a prompt.
_SILENT = logging.Logger("aiohttp", logging.CRITICAL + 1)


def json_response(value: Any, status: int = 200, **options: Any) -> web.Response:
    return web.Response(
        body=to_json(value), status=status, content_type="application/json", **options
    )


@asynccontextmanager
async def listen_http(app: web.Application, settings: ListenSettings) -> AsyncIterator[str]:
    """Serve, and yield the origin. A client that leaves cancels its handler; on exit, others finish."""
    calls: set[asyncio.Task[Any]] = set()
    closing = False

    @web.middleware
    async def count(request: web.Request, handler: Handler) -> web.StreamResponse:
        if call := asyncio.current_task():
            calls.add(call)
            call.add_done_callback(calls.discard)
        response = await handler(request)
        if closing:
            response.force_close()
        return response

    app.middlewares.append(count)
    runner = web.AppRunner(
        app, access_log=None, logger=_SILENT, handler_cancellation=True, shutdown_timeout=0.01
    )
    await runner.setup()
    site = web.TCPSite(runner, settings.host, settings.http_port)
    try:
        try:
            await site.start()
        except OSError:
            raise SetupError(
                f"cannot listen on {settings.url_host}:{settings.http_port}; is the port in use? "
                "--http-port chooses another"
            ) from None
        yield f"http://{settings.url_host}:{runner.addresses[0][1]}"
        # aiohttp's own shutdown stops reading, which would fail a request that is still arriving.
        closing = True
        await site.stop()
        with suppress(TimeoutError):
            async with asyncio.timeout(settings.shutdown_grace_seconds):
                while calls:
                    await asyncio.wait(calls)
    finally:
        await runner.cleanup()
