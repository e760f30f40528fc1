"""Clients of a running gateway."""

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Self

import grpc

from vlmshield._verdict import Verdict
from vlmshield.chat import ChatMessage, ImageSource, as_chat, build_request
from vlmshield.v1.shield_pb2 import ProtectRequest
from vlmshield.v1.shield_pb2_grpc import ShieldServiceStub
from vlmshield.wire import CHANNEL_OPTIONS, key_metadata, shield_errors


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

    def _call(self, request: ProtectRequest, timeout_seconds: float | None) -> Any:
        # A client is often made at import, before a web server forks or its event loop runs.
        with self._connecting:
            if self._channel is None:
                self._channel = (
                    self._grpc.secure_channel(self._address, self._credentials, CHANNEL_OPTIONS)
                    if self._credentials
                    else self._grpc.insecure_channel(self._address, CHANNEL_OPTIONS)
                )
                self._stub = ShieldServiceStub(self._channel)  # type: ignore[no-untyped-call]
        return self._stub.Protect(request, timeout=timeout_seconds, metadata=self._metadata)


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
            return Verdict(self._call(request, timeout_seconds), chat)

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
            return Verdict(await self._call(request, timeout_seconds), chat)

    async def close(self) -> None:
        if self._channel is not None:
            await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
