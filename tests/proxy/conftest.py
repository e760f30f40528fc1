import asyncio
import json
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, replace
from pathlib import Path

import aiohttp
import openai
import pytest

import vlmshield
from vlmshield_gateway import rpc
from vlmshield_gateway.proxy.proxy import SHARED
from vlmshield_gateway.settings import GatewaySettings
from vlmshield_runtime.auth import by_api_key
from vlmshield_runtime.door import Door
from vlmshield_runtime.http import listen_http
from vlmshield_runtime.llm import LlmClient
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.runner import ListenSettings, listen
from vlmshield_runtime.settings import LlmSettings

KEY = "the-callers-own-key"


@dataclass
class Shield:
    """A gateway on real ports, with a client of each kind."""

    openai: openai.AsyncOpenAI
    grpc: vlmshield.AsyncClient
    http: aiohttp.ClientSession
    folder: Path
    memory: MemoryBudget

    async def ask(self, content="Hello.", **options):
        messages = options.pop("messages", [{"role": "user", "content": content}])
        return await self.openai.chat.completions.create(model="m", messages=messages, **options)

    async def stream(self, content="Hello.", **options):
        """Return the chunks that came, and the error that ended them, if any."""
        chunks = []
        try:
            async for chunk in await self.ask(content, stream=True, **options):
                chunks.append(chunk)
        except openai.APIError as error:
            return Streamed(chunks, error)
        return Streamed(chunks, None)

    async def post(self, body, path="/v1/chat/completions", **options):
        data = {"data": body} if isinstance(body, bytes) else {"json": body}
        async with self.http.post(path, **data, **options) as response:
            return response, await response.read()

    async def metrics(self):
        async with self.http.get("/metrics") as response:
            return await response.text()

    async def records(self, count=1):
        async with asyncio.timeout(30):
            while len(lines := (self.folder / "shadow.jsonl").read_text().splitlines()) < count:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return list(map(json.loads, lines))


@dataclass
class Streamed:
    chunks: list
    error: Exception | None

    def choices(self, index=0):
        return [one for chunk in self.chunks for one in chunk.choices if one.index == index]

    def text(self, index=0):
        return "".join(one.delta.content or "" for one in self.choices(index))

    def finish(self, index=0):
        return [one.finish_reason for one in self.choices(index) if one.finish_reason]


@pytest.fixture
async def start(backends, upstream, tmp_path):
    async with AsyncExitStack() as stack:

        async def start(*, swap=None, llm=None, keys=True, max_calls=99, **given):
            enter, settings = stack.enter_async_context, GatewaySettings(**given)
            memory, ports = MemoryBudget(10**9), ListenSettings(grpc_port=0, http_port=0)
            model = LlmClient(LlmSettings(**{"url": upstream.url} | (llm or {})), "the upstream")
            upstreams = {SHARED: await enter(aclosing(model))}
            services = replace(backends, **swap or {})
            apis = await enter(rpc.start(settings, services, upstreams, memory, tmp_path))
            authenticate = by_api_key({"acme": [KEY]} if keys else {})
            door = Door(authenticate, memory, max_calls, settings.limits.request_bytes)
            address = await enter(listen([apis.grpc], ports, door))
            origin = await enter(listen_http(apis.http(door), ports))
            return Shield(
                await enter(
                    openai.AsyncOpenAI(base_url=f"{origin}/v1", api_key=KEY, max_retries=0)
                ),
                await enter(vlmshield.AsyncClient(address, api_key=KEY)),
                await enter(
                    aiohttp.ClientSession(origin, headers={"Authorization": f"Bearer {KEY}"})
                ),
                tmp_path,
                memory,
            )

        yield start


@pytest.fixture
async def shield(start):
    return await start()
