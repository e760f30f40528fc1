"""The path of a chat completion."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass

import aiohttp

from vlmshield import Verdict
from vlmshield.errors import SetupError, ShieldError, UpstreamError
from vlmshield.json_text import all_text
from vlmshield.v1.shield_pb2 import (
    ACTION_HARDEN,
    CheckReplyResponse,
    ProtectRequest,
    ProtectResponse,
)
from vlmshield_gateway.gateway import Gateway
from vlmshield_gateway.proxy.links import LinkFetcher
from vlmshield_gateway.proxy.reply import (
    ReplyText,
    bare,
    parse_reply,
    refusal_choice,
    strings_beside_choices,
)
from vlmshield_gateway.proxy.request import choices_wanted, find_images, to_inspect, to_send
from vlmshield_gateway.proxy.stream import StreamGuard
from vlmshield_gateway.replies import ReplyChecker, is_withheld
from vlmshield_runtime.completions import Json, envelope, usage, usage_chunks
from vlmshield_runtime.events import to_json
from vlmshield_runtime.llm import CHAT, BadGatewayError, LlmClient, relayed_headers, replace_body
from vlmshield_runtime.memory import Grow, MemoryBudget

SHARED = "*"


@dataclass(frozen=True)
class Answer:
    verdict: ProtectResponse
    headers: Mapping[str, str]
    completion: Json
    checks: Sequence[CheckReplyResponse] = ()


@dataclass(frozen=True)
class StreamedAnswer:
    verdict: ProtectResponse
    headers: Mapping[str, str]
    batches: AsyncIterator[list[bytes]]
    """Chunks as JSON, as many at a time as have been judged."""


class Proxy:
    def __init__(
        self,
        gateway: Gateway,
        upstreams: Mapping[str, LlmClient],
        links: LinkFetcher,
        memory: MemoryBudget,
    ) -> None:
        """`upstreams` has the tenants that have their own, and `SHARED` for the rest."""
        self._gateway = gateway
        self._limits = gateway.settings.limits
        self._upstreams = upstreams
        self._links = links
        self._memory = memory

    def upstream(self, tenant: str) -> LlmClient:
        if upstream := self._upstreams.get(tenant) or self._upstreams.get(SHARED):
            return upstream
        raise SetupError("no upstream model is set; start the server with --upstream URL")

    async def to_inspect(self, tenant: str, body: Json, grow: Grow) -> ProtectRequest:
        """The image links in `body` become data URIs."""
        hosts = self._gateway.settings.policy_of(tenant).private_image_hosts
        await self._links.inline(find_images(body, self._limits), hosts, grow)
        return to_inspect(body)

    async def complete(self, tenant: str, body: Json) -> Answer:
        with self._memory.admit() as grow:
            return await self._complete(tenant, body, grow)

    @asynccontextmanager
    async def stream(self, tenant: str, body: Json) -> AsyncIterator[StreamedAnswer]:
        """Entering raises whatever has a status of its own. Leaving cancels the upstream's call."""
        with self._memory.admit() as grow:
            async with self._stream(tenant, body, grow) as answer:
                yield answer

    async def _complete(self, tenant: str, body: Json, grow: Grow) -> Answer:
        upstream, wanted = self.upstream(tenant), choices_wanted(body)
        screened = await self._gateway.screen(tenant, await self.to_inspect(tenant, body, grow))
        verdict = screened.verdict
        if Verdict(verdict).blocked:
            (refusal,) = _refusal(body, verdict, wanted, streamed=False)
            return Answer(verdict, {}, refusal)

        checker = self._gateway.reply_checker(tenant, screened.question)
        async with _send(upstream, body, verdict, checker) as response:
            completion = parse_reply(
                await upstream.read(response.content.iter_any(), self._limits.reply_bytes)
            )
        choices = completion.get("choices")
        if not choices:
            raise BadGatewayError("the upstream's reply has no choices")
        checks, notes = [], strings_beside_choices(completion)
        for position, one in enumerate(choices):
            text = ReplyText()
            text.add(one)
            text.note(notes)
            checks.append(await checker.check(text.take(finished=True)))
            if is_withheld(checks[-1]):
                index = one.get("index", position)
                choices[position] = refusal_choice(index, checks[-1].replacement, streamed=False)
                completion = bare(completion) | {"choices": choices}
        return Answer(verdict, relayed_headers(response), completion, checks)

    @asynccontextmanager
    async def _stream(self, tenant: str, body: Json, grow: Grow) -> AsyncIterator[StreamedAnswer]:
        upstream, wanted = self.upstream(tenant), choices_wanted(body)
        screened = await self._gateway.screen(tenant, await self.to_inspect(tenant, body, grow))
        verdict = screened.verdict
        if Verdict(verdict).blocked:
            chunks = _refusal(body, verdict, wanted, streamed=True)
            yield StreamedAnswer(verdict, {}, _one_batch(chunks))
            return

        checker = self._gateway.reply_checker(tenant, screened.question)
        hardened = verdict.action == ACTION_HARDEN
        guard = StreamGuard(checker, wanted, self._limits.reply_bytes, grow, hold_all=hardened)
        async with (
            _send(upstream, body, verdict, checker) as response,
            aclosing(guard.guard(response.content.iter_any())) as batches,
        ):
            yield StreamedAnswer(verdict, relayed_headers(response), batches)


@asynccontextmanager
async def _send(
    upstream: LlmClient, body: Json, verdict: ProtectResponse, checker: ReplyChecker
) -> AsyncIterator[aiohttp.ClientResponse]:
    data = to_json(with_model(to_send(body, verdict), upstream))
    verdict.ClearField("messages")
    try:
        async with upstream.open(CHAT, data) as response:
            await upstream.check_status(response)
            yield response
    except UpstreamError as error:
        error.body = upstream.redact(error.body)
        await _judge_error(error, checker)
        raise


def with_model(body: Json, upstream: LlmClient) -> Json:
    return body | {"model": upstream.model} if upstream.model and not body.get("model") else body


async def _judge_error(error: UpstreamError, checker: ReplyChecker) -> None:
    """Some servers put the text that they failed to parse into their error."""
    text = error.body.decode(errors="ignore")
    try:
        with suppress(ValueError, RecursionError):
            text = all_text(json.loads(text)).encode(errors="ignore").decode()
        if is_withheld(await checker.check([text])):
            replace_body(error, "the text of the upstream's error was withheld")
    except ShieldError:
        replace_body(error, "the text of the upstream's error could not be judged")


def _refusal(body: Json, verdict: ProtectResponse, wanted: int, *, streamed: bool) -> list[Json]:
    head = envelope(verdict.request_id, body.get("model"), streamed=streamed)
    choices = [refusal_choice(index, verdict.refusal, streamed=streamed) for index in range(wanted)]
    if not streamed:
        return [head | {"choices": choices, "usage": usage(0, 0)}]
    return [*(head | {"choices": [one]} for one in choices), *usage_chunks(body, head, usage(0, 0))]


async def _one_batch(chunks: list[Json]) -> AsyncGenerator[list[bytes], None]:
    yield list(map(to_json, chunks))
