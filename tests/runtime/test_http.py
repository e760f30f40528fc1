import asyncio
from contextlib import AsyncExitStack

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from vlmshield import SetupError
from vlmshield_runtime.http import listen_http
from vlmshield_runtime.runner import ListenSettings


async def test_shutdown_lets_a_request_that_is_still_arriving_finish():
    begun, app, server = asyncio.Event(), web.Application(), AsyncExitStack()

    async def echo(request):
        begun.set()
        return web.Response(body=await request.read())

    async def body():
        yield b"one "
        await begun.wait()
        stopping.append(asyncio.create_task(server.aclose()))
        await asyncio.sleep(0.1)
        yield b"two"

    stopping = []
    app.add_routes([web.post("/", echo)])
    origin = await server.enter_async_context(listen_http(app, ListenSettings(http_port=0)))
    async with aiohttp.request("POST", origin, data=body()) as response:
        assert await response.read() == b"one two"
    await stopping[0]


async def test_a_port_in_use_is_named():
    async with listen_http(web.Application(), ListenSettings(http_port=0)) as origin:
        with pytest.raises(SetupError, match="--http-port"):
            await listen_http(
                web.Application(), ListenSettings(http_port=URL(origin).port)
            ).__aenter__()
