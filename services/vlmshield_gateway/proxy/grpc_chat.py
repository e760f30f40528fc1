"""`Complete` and `CompleteStream`: the proxy's path, for callers that speak gRPC."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager, aclosing
from typing import Any

from vlmshield.chat import ROLES, data_uri
from vlmshield.errors import InvalidInputError
from vlmshield.v1.shield_pb2 import (
    ROLE_USER,
    CompleteRequest,
    CompleteResponse,
    CompleteStreamRequest,
    CompleteStreamResponse,
    Message,
)
from vlmshield_gateway.proxy.proxy import Answer, Proxy, with_model
from vlmshield_gateway.proxy.relay import Relayed, relay
from vlmshield_gateway.proxy.reply import parse_reply
from vlmshield_gateway.proxy.request import parse_object
from vlmshield_gateway.proxy.stream import read_events
from vlmshield_gateway.rollout import Rollout
from vlmshield_gateway.settings import Limits
from vlmshield_runtime.completions import Json
from vlmshield_runtime.events import DONE, to_json

_ROLE_NAMES = {role: name for name, role in reversed(ROLES.items())}


class GrpcChat:
    def __init__(self, proxy: Proxy, rollout: Rollout) -> None:
        self._proxy = proxy
        self._rollout = rollout
        self._limits = rollout.gateway.settings.limits

    async def complete(self, tenant: str, request: CompleteRequest) -> CompleteResponse:
        body = _body(request, self._limits, streamed=False)
        if self._rollout.observes(tenant):
            async with self._relay(tenant, body) as relayed:
                upstream = self._proxy.upstream(tenant)
                data = await upstream.read(relayed.pieces, self._limits.reply_bytes)
            answer = Answer(relayed.verdict, {}, parse_reply(data))
        else:
            answer = await self._proxy.complete(tenant, body)
        return CompleteResponse(
            **_first_choice([answer.completion]),
            openai_json=to_json(answer.completion).decode(),
            verdict=answer.verdict,
            checks=answer.checks,
        )

    async def stream(
        self, tenant: str, request: CompleteStreamRequest
    ) -> AsyncGenerator[CompleteStreamResponse, None]:
        body = _body(request, self._limits, streamed=True)
        if not self._rollout.observes(tenant):
            async with self._proxy.stream(tenant, body) as answer:
                yield CompleteStreamResponse(verdict=answer.verdict)
                async for batch in answer.batches:
                    if batch:
                        yield _piece(batch)
            return
        async with self._relay(tenant, body) as relayed:
            yield CompleteStreamResponse(verdict=relayed.verdict)
            async with aclosing(read_events(relayed.pieces, self._limits.reply_bytes)) as batches:
                async for events in batches:
                    if batch := [data for data in events if data != DONE]:
                        yield _piece(batch)

    def _relay(self, tenant: str, body: Json) -> AbstractAsyncContextManager[Relayed]:
        data = to_json(with_model(body, self._proxy.upstream(tenant)))

        async def pieces() -> AsyncIterator[bytes]:
            yield data

        return relay(self._proxy, self._rollout, tenant, pieces(), len(data))


def _body(
    request: CompleteRequest | CompleteStreamRequest, limits: Limits, *, streamed: bool
) -> Json:
    body = parse_object(request.openai_json.encode() or b"{}", limits, "`openai_json`")
    if body.pop("stream", None) and not streamed:
        raise InvalidInputError("call CompleteStream for a streamed reply")
    if request.model:
        body["model"] = request.model
    typed = [_to_chat(message, index) for index, message in enumerate(request.messages)]
    if "messages" not in body:
        body["messages"] = typed
    elif [message.role for message in request.messages] == [ROLE_USER]:
        _join_newest_turn(body["messages"], typed[0]["content"])
    elif typed:
        raise InvalidInputError("give the conversation in `messages` or in `openai_json`, not both")
    return body | {"stream": True} if streamed else body


def _to_chat(message: Message, index: int) -> Json:
    if message.role not in _ROLE_NAMES:
        raise InvalidInputError(f"messages[{index}] has no known role")
    parts: list[Json] = []
    for number, part in enumerate(message.parts):
        match part.WhichOneof("content"):
            case "text":
                parts.append({"type": "text", "text": part.text})
            case "image":
                parts.append({"type": "image_url", "image_url": {"url": data_uri(part.image)}})
            case _:
                raise InvalidInputError(
                    f"messages[{index}].parts[{number}] holds neither text nor an image"
                )
    # Servers of text-only models may take nothing but a string.
    only_text = len(parts) == 1 and "text" in parts[0]
    return {"role": _ROLE_NAMES[message.role], "content": parts[0]["text"] if only_text else parts}


def _join_newest_turn(messages: object, content: str | list[Json]) -> None:
    if not isinstance(messages, list):
        raise InvalidInputError("`messages` must be a list of objects")
    users = [m for m in messages if isinstance(m, dict) and m.get("role") == "user"]
    if users:
        users[-1]["content"] = [*_as_parts(users[-1].get("content")), *_as_parts(content)]
    else:
        messages.append({"role": "user", "content": content})


def _as_parts(content: object) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _piece(chunks: list[bytes]) -> CompleteStreamResponse:
    fields = _first_choice(list(map(parse_reply, chunks)))
    return CompleteStreamResponse(
        **fields, openai_json=[c.decode(errors="replace") for c in chunks]
    )


def _first_choice(replies: list[Json]) -> dict[str, Any]:
    text, finish_reason = [], ""
    for one in (one for reply in replies for one in reply.get("choices") or ()):
        if one.get("index", 0) == 0:
            match one.get("delta") or one.get("message"):
                case {"content": str(content)}:
                    text.append(content)
            finish_reason = str(one.get("finish_reason") or finish_reason)
    return {"text": "".join(text).encode(errors="replace"), "finish_reason": finish_reason}
