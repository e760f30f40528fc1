"""A local model behind a private port, so that callers need only the one LLM client."""

import asyncio
import secrets
import uuid
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from aiohttp import web
from pydantic import SecretStr

from vlmshield.errors import InvalidInputError, ShieldError
from vlmshield_local.chat import parse_chat
from vlmshield_local.model import Generated, LocalModel
from vlmshield_local.waiting import WaitingJobs
from vlmshield_runtime.auth import by_api_key
from vlmshield_runtime.completions import Json, choice, envelope, error_body, usage, usage_chunks
from vlmshield_runtime.endpoint import only_shield_errors
from vlmshield_runtime.events import DONE, event, to_json
from vlmshield_runtime.http import json_response, listen_http
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.runner import ListenSettings
from vlmshield_runtime.settings import LOCAL_MODEL_PREFIX, LlmSettings

_MAX_BODY_BYTES = 2**28


@asynccontextmanager
async def serve_locally(settings: LlmSettings, store: ModelStore) -> AsyncIterator[LlmSettings]:
    """Load the model that `settings` name, and yield the settings that reach it."""
    source = settings.url.removeprefix(LOCAL_MODEL_PREFIX)
    model = await asyncio.to_thread(LocalModel, source, store)
    key = secrets.token_hex()  # Or any program on the machine could reach the model unguarded.
    with ThreadPoolExecutor(1, "vlmshield-local") as thread:
        routes = _Routes(model, WaitingJobs(model, thread), key)
        app = web.Application(client_max_size=_MAX_BODY_BYTES)
        app.add_routes(
            [web.post("/v1/chat/completions", routes.chat), web.get("/v1/models", routes.models)]
        )
        private = ListenSettings(http_port=0, shutdown_grace_seconds=0)
        async with listen_http(app, private) as origin:
            yield settings.model_copy(
                update={"url": f"{origin}/v1", "api_key": SecretStr(key), "model": model.name}
            )


class _Routes:
    def __init__(self, model: LocalModel, waiting: WaitingJobs, key: str) -> None:
        self._model = model
        self._waiting = waiting
        self._authenticate = by_api_key({"gateway": [key]})

    async def models(self, _: web.Request) -> web.Response:
        listed = {"id": self._model.name, "object": "model", "created": 0, "owned_by": "local"}
        return json_response({"object": "list", "data": [listed]})

    async def chat(self, request: web.Request) -> web.StreamResponse:
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            with only_shield_errors("the local model"):
                self._authenticate({"authorization": request.headers.get("Authorization", "")})
                return await self._answer(request, stream)
        except ShieldError as error:
            status = 400 if isinstance(error, InvalidInputError) else 500
            if not stream.prepared:
                return json_response(error_body(str(error), status), status)
            await stream.write(event(to_json(error_body(str(error), status))))
            return stream

    async def _answer(self, request: web.Request, stream: web.StreamResponse) -> web.StreamResponse:
        try:
            body = await request.json()
        except ValueError:
            raise InvalidInputError("the body is not JSON") from None
        chat, loop = parse_chat(body), asyncio.get_running_loop()
        head = envelope(uuid.uuid4().hex, self._model.name, streamed=bool(chat.stream))
        pieces: asyncio.Queue[str | None] = asyncio.Queue()

        def emit(text: str) -> None:
            loop.call_soon_threadsafe(pieces.put_nowait, text)

        async def send(said: Json, finish_reason: str | None = None) -> None:
            if not stream.prepared:  # Only now, so that a bad request still gets its status.
                await stream.prepare(request)
                said = {"role": "assistant", **said}
            chunk = head | {"choices": [choice(0, said, finish_reason, streamed=True)]}
            await stream.write(event(to_json(chunk)))

        job = await asyncio.to_thread(self._model.prepare, chat, emit)
        job.done.set_running_or_notify_cancel()  # From here on, only `stop` ends it early.
        self._waiting.add(job)
        generating = asyncio.wrap_future(job.done)
        generating.add_done_callback(lambda _: pieces.put_nowait(None))
        texts = []
        try:
            while (text := await pieces.get()) is not None:
                texts.append(text)
                if chat.stream:
                    await send({"content": text})
            result: Generated = await generating
        except ConnectionError:
            return stream
        finally:
            job.stop.set()
            generating.cancel()

        counts = usage(result.prompt_tokens, result.completion_tokens)
        if not chat.stream:
            said = {"role": "assistant", "content": "".join(texts)}
            choices = [choice(0, said, result.finish_reason, streamed=False)]
            return json_response(head | {"choices": choices, "usage": counts})
        await send({}, result.finish_reason)
        await stream.write(
            b"".join(map(event, [*map(to_json, usage_chunks(body, head, counts)), DONE]))
        )
        return stream
