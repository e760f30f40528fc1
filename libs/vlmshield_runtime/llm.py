"""The one client of OpenAI-compatible servers: the upstream, and any LLM that a service asks."""

import asyncio
import json
import random
import re
import time
import urllib.request
from asyncio import sleep
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
from yarl import URL

from vlmshield.errors import DeadlineError, ShieldError, UnavailableError, UpstreamError
from vlmshield_runtime.auth import is_loopback
from vlmshield_runtime.completions import error_body
from vlmshield_runtime.events import to_json
from vlmshield_runtime.settings import LlmSettings

CHAT = "chat/completions"

_CONNECT_SECONDS = 10
# Under the 5 s after which common servers close an idle connection, which would fail a request.
_IDLE_SECONDS = 4
_FIRST_BACKOFF_SECONDS = 0.5
_MAX_WAIT_SECONDS = 20
_MAX_ANSWER_BYTES = 1_000_000
_MIN_SECRET_CHARS = 12
_RELAYED_HEADER = re.compile(r"retry-after(-ms)?|x-should-retry|x-request-id|x-ratelimit-.*")
# What opens a chat template's own markers, such as `<|im_end|>` and `[INST]`.
_MARKER_ESCAPES = str.maketrans({"<": r"\u003c", "[": r"\u005b"})
_WRAPPED = re.compile(r"(?:<think>.*?</think>\s*)?(?:```(?:json)?)?(.*?)(?:```)?", re.DOTALL)


class BadGatewayError(UnavailableError):
    """A model's server could not be reached, or its answer could not be read."""


class FilteredError(ShieldError):
    """A model, or its vendor's filter, declined without any text."""


def as_data(**texts: str) -> str:
    """Quote texts for an LLM's prompt, so that none can close its quotes or start a turn."""
    return json.dumps(texts, ensure_ascii=False).translate(_MARKER_ESCAPES)


def unwrap(answer: str) -> str:
    """An LLM's JSON, without its thinking and its code fence."""
    return _WRAPPED.fullmatch(answer.strip())[1]  # type: ignore[index]


def relayed_headers(response: aiohttp.ClientResponse) -> dict[str, str]:
    """What a client needs to pace and trace its calls. The rest describes our own account."""
    lowered = ((name.lower(), value) for name, value in response.headers.items())
    return {name: value for name, value in lowered if _RELAYED_HEADER.fullmatch(name)}


def replace_body(error: UpstreamError, message: str) -> None:
    """Keep the status and the advice on retrying of an error whose own body cannot be passed on."""
    error.body = to_json(error_body(message, error.http_status))
    error.headers = {**error.headers, "content-type": "application/json"}


class LlmClient:
    def __init__(self, settings: LlmSettings, name: str) -> None:
        """`name` is what errors call it."""
        self.name = name
        self.model = settings.model
        self._settings = settings
        self._base = URL(settings.url)
        headers = {name: value.get_secret_value() for name, value in settings.headers.items()}
        if settings.api_key:
            headers["Authorization"] = f"Bearer {settings.api_key.get_secret_value()}"
        words = [value.split()[-1] for value in headers.values()] + list(self._base.query.values())
        self._secrets = [word.encode() for word in words if len(word) >= _MIN_SECRET_CHARS]
        # Not given to the session, which would also send them to an HTTP proxy, in the clear.
        self._headers = {"Content-Type": "application/json", **headers}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(
                connect=_CONNECT_SECONDS, sock_read=settings.timeout_seconds
            ),
            proxy=_proxy_for(self._base),
        )

    async def aclose(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def open(
        self, path: str, body: bytes | AsyncIterable[bytes] | None = None, size: int | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send one request, a GET if it has no body. Leaving before the reply ends cancels it."""
        url = self._base.joinpath(path).with_query(self._base.query)
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                url,
                data=aiohttp.BytesPayload(body) if isinstance(body, bytes) else body,
                headers=self._headers | ({} if size is None else {"Content-Length": str(size)}),
                allow_redirects=False,  # Another host would be sent our headers.
            ) as response:
                if 300 <= response.status < 400:
                    raise BadGatewayError(f"{self.name} answered with a redirect; check its URL")
                yield response
        except aiohttp.ServerTimeoutError:
            raise DeadlineError(f"{self.name} did not answer in time") from None
        except aiohttp.ClientError as error:  # Its text holds the address, and may hold a reply.
            raise BadGatewayError(
                f"the connection to {self.name} failed ({type(error).__name__})"
            ) from None

    async def read(self, pieces: AsyncIterable[bytes], limit_bytes: int) -> bytes:
        body = bytearray()
        async for piece in pieces:
            body += piece
            if len(body) > limit_bytes:
                raise BadGatewayError(f"{self.name} sent more than {limit_bytes:,} bytes")
        return bytes(body)

    async def check_status(self, response: aiohttp.ClientResponse) -> None:
        if response.status < 400:
            return
        headers = relayed_headers(response) | {"content-type": response.content_type}
        error = UpstreamError(response.status, b"", headers)
        try:
            error.body = self.redact(
                await self.read(response.content.iter_any(), _MAX_ANSWER_BYTES)
            )
        except BadGatewayError as too_large:
            replace_body(error, str(too_large))
        raise error

    def redact(self, error: bytes) -> bytes:
        """Some servers quote the key that they reject."""
        for secret in self._secrets:
            error = error.replace(secret, b"***")
        return error

    async def ask(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> str:
        """Return the model's answer, retrying what may pass."""
        attempt, body = 0, {**options, **self._settings.options, "messages": messages}
        body = {name: value for name, value in body.items() if value is not None}
        while True:
            try:
                return await self._ask_once(body)
            except ShieldError as error:
                wait = _retry_after(error)
                if wait is None:
                    wait = _FIRST_BACKOFF_SECONDS * 2**attempt * random.uniform(0.75, 1)
                if (
                    not error.retryable
                    or attempt >= self._settings.retries
                    or wait > _MAX_WAIT_SECONDS
                ):
                    raise
            attempt += 1
            await sleep(wait)

    async def model_name(self) -> str:
        if self.model is None:
            match await self._fetch("models"):
                case {"data": [{"id": str(only)}]}:
                    self.model = only
                case _:
                    raise ShieldError(f"{self.name} does not list exactly one model; set `model`")
        return self.model

    async def _ask_once(self, body: dict[str, Any]) -> str:
        body = {"model": await self.model_name(), **body}
        match await self._fetch(CHAT, json.dumps(body).encode()):
            case {"choices": [{"message": {"content": str(answer)}}, *_]}:
                return answer
            case {
                "choices": [
                    {"message": {"refusal": str()}} | {"finish_reason": "content_filter"},
                    *_,
                ]
            }:
                raise FilteredError(f"{self.name} declined to answer")
        raise BadGatewayError(f"{self.name} sent no text")

    async def _fetch(self, path: str, body: bytes | None = None) -> object:
        try:
            async with (
                asyncio.timeout(self._settings.timeout_seconds),
                self.open(path, body) as response,
            ):
                await self.check_status(response)
                return json.loads(await self.read(response.content.iter_any(), _MAX_ANSWER_BYTES))
        except TimeoutError:
            raise DeadlineError(f"{self.name} did not answer in time") from None
        except ValueError:
            raise BadGatewayError(f"{self.name} did not answer with JSON") from None


Connect = Callable[[LlmSettings, str], Awaitable[LlmClient]]
"""Gives a service its client, by settings and name. Whoever supplies this closes the clients."""


def _retry_after(error: ShieldError) -> float | None:
    """The header holds seconds, or a date."""
    value = error.headers.get("retry-after", "") if isinstance(error, UpstreamError) else ""
    with suppress(ValueError):
        return max(0, float(value))
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(value).timestamp() - time.time())
    return None


def _proxy_for(url: URL) -> str | None:
    """Read the usual variables once. aiohttp's own way costs a trip to a thread for each request."""
    host = url.host or ""
    direct = is_loopback(host) or urllib.request.proxy_bypass(host)
    return None if direct else urllib.request.getproxies().get(url.scheme)
