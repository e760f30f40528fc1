"""Clients of a running gateway."""

import json
import os
import threading
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from typing import Any, Self, cast

import grpc
from google.protobuf.message import Message

from vlmshield._verdict import ReplyVerdict, Verdict
from vlmshield.chat import ChatMessage, ImageSource, as_chat, build_reply_request, build_request
from vlmshield.errors import InvalidInputError
from vlmshield.v1.shield_pb2 import (
    CompleteRequest,
    CompleteResponse,
    CompleteStreamRequest,
    CompleteStreamResponse,
)
from vlmshield.v1.shield_pb2_grpc import ShieldServiceStub
from vlmshield.wire import CHANNEL_OPTIONS, key_metadata, shield_errors


def _chat_fields(
    prompt: str | Sequence[ChatMessage], images: Sequence[ImageSource], options: Mapping[str, Any]
) -> dict[str, Any]:
    """A conversation travels as JSON, which keeps its tool calls, and `images` as plain bytes."""
    try:
        body = json.dumps({**options, "messages": as_chat(prompt)})
    except (TypeError, ValueError):
        raise InvalidInputError("messages and options hold only JSON values") from None
    return {"openai_json": body, "messages": build_request([], images).messages}


class _BaseClient:
    _grpc: Any

    def __init__(
        self,
        address: str = "localhost:50051",
        *,
        api_key: str | None = None,
        credentials: grpc.ChannelCredentials | None = None,
    ) -> None:
        """`api_key` defaults to `VLMSHIELD_API_KEY`. Give `credentials` for a gateway behind TLS."""
        self._address = address
        self._metadata = key_metadata(api_key or os.environ.get("VLMSHIELD_API_KEY"))
        self._credentials = credentials
        self._connecting = threading.Lock()
        self._channel: Any = None
        self._stub: Any = None

    def _call(self, method: str, request: Message, timeout_seconds: float | None) -> Any:
        # A client is often made at import, before a web server forks or its event loop runs.
        with self._connecting:
            if self._channel is None:
                self._channel = (
                    self._grpc.secure_channel(self._address, self._credentials, CHANNEL_OPTIONS)
                    if self._credentials
                    else self._grpc.insecure_channel(self._address, CHANNEL_OPTIONS)
                )
                self._stub = ShieldServiceStub(self._channel)  # type: ignore[no-untyped-call]
        return getattr(self._stub, method)(
            request, timeout=timeout_seconds, metadata=self._metadata
        )


class Client(_BaseClient):
    """Share one between threads. It raises `ShieldError` when a request could not be checked."""

    _grpc = grpc

    def protect(
        self,
        text_or_messages: str | Sequence[ChatMessage] = "",
        images: Sequence[ImageSource] = (),
        *,
        tools: Sequence[Mapping[str, Any]] = (),
        timeout_seconds: float | None = None,
    ) -> Verdict:
        """Inspect a text or an OpenAI-style conversation. `images` join the newest user turn.

        Without `timeout_seconds`, the gateway's deadlines apply, which grow with the request.
        """
        chat = as_chat(text_or_messages)
        request = build_request(chat, images, tools)
        with shield_errors(self._address):
            return Verdict(self._call("Protect", request, timeout_seconds), chat)

    def check_reply(
        self,
        text_or_messages: str | Sequence[ChatMessage],
        reply: str,
        images: Sequence[ImageSource] = (),
        *,
        timeout_seconds: float | None = None,
    ) -> ReplyVerdict:
        """Judge your own model's reply to the request, given as it was to `protect`."""
        request = build_reply_request(as_chat(text_or_messages), reply, images)
        with shield_errors(self._address):
            return ReplyVerdict(self._call("CheckReply", request, timeout_seconds))

    def complete(
        self,
        text_or_messages: str | Sequence[ChatMessage] = "",
        images: Sequence[ImageSource] = (),
        *,
        timeout_seconds: float | None = None,
        **options: Any,
    ) -> CompleteResponse:
        """Ask the gateway's upstream. `options` are OpenAI's: `model`, `max_tokens` and so on."""
        request = CompleteRequest(**_chat_fields(text_or_messages, images, options))
        with shield_errors(self._address):
            return cast(CompleteResponse, self._call("Complete", request, timeout_seconds))

    def complete_stream(
        self,
        text_or_messages: str | Sequence[ChatMessage] = "",
        images: Sequence[ImageSource] = (),
        *,
        timeout_seconds: float | None = None,
        **options: Any,
    ) -> Generator[CompleteStreamResponse, None, None]:
        """`complete`, in judged pieces. Closing the generator cancels the upstream's call."""
        request = CompleteStreamRequest(**_chat_fields(text_or_messages, images, options))
        call = self._call("CompleteStream", request, timeout_seconds)
        try:
            with shield_errors(self._address):
                yield from call
        finally:
            call.cancel()

    def close(self) -> None:
        if self._channel is not None:
            self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """`Client` for asyncio. It belongs to the event loop that first uses it."""

    _grpc = grpc.aio

    async def protect(
        self,
        text_or_messages: str | Sequence[ChatMessage] = "",
        images: Sequence[ImageSource] = (),
        *,
        tools: Sequence[Mapping[str, Any]] = (),
        timeout_seconds: float | None = None,
    ) -> Verdict:
        """See `Client.protect`."""
        chat = as_chat(text_or_messages)
        request = build_request(chat, images, tools)
        with shield_errors(self._address):
            return Verdict(await self._call("Protect", request, timeout_seconds), chat)

    async def check_reply(
        self,
        text_or_messages: str | Sequence[ChatMessage],
        reply: str,
        images: Sequence[ImageSource] = (),
        *,
        timeout_seconds: float | None = None,
    ) -> ReplyVerdict:
        """See `Client.check_reply`."""
        request = build_reply_request(as_chat(text_or_messages), reply, images)
        with shield_errors(self._address):
            return ReplyVerdict(await self._call("CheckReply", request, timeout_seconds))

    async def complete(
        self,
        text_or_messages: str | Sequence[ChatMessage] = "",
        images: Sequence[ImageSource] = (),
        *,
        timeout_seconds: float | None = None,
        **options: Any,
    ) -> CompleteResponse:
        """See `Client.complete`."""
        request = CompleteRequest(**_chat_fields(text_or_messages, images, options))
        with shield_errors(self._address):
            return cast(CompleteResponse, await self._call("Complete", request, timeout_seconds))

    async def complete_stream(
        self,
        text_or_messages: str | Sequence[ChatMessage] = "",
        images: Sequence[ImageSource] = (),
        *,
        timeout_seconds: float | None = None,
        **options: Any,
    ) -> AsyncGenerator[CompleteStreamResponse, None]:
        """See `Client.complete_stream`."""
        request = CompleteStreamRequest(**_chat_fields(text_or_messages, images, options))
        call = self._call("CompleteStream", request, timeout_seconds)
        try:
            with shield_errors(self._address):
                async for piece in call:
                    yield piece
        finally:
            call.cancel()

    async def close(self) -> None:
        if self._channel is not None:
            await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
