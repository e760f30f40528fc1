"""The path of a request."""

import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

from vlmshield.errors import InvalidInputError, ShieldError, UnavailableError
from vlmshield.v1 import shield_pb2
from vlmshield.v1.image_purifier_pb2 import PurifyImageRequest
from vlmshield.v1.shield_pb2 import (
    CheckReplyRequest,
    CheckReplyResponse,
    Message,
    Part,
    PoolMatch,
    ProtectRequest,
    ProtectResponse,
    PurifyRequest,
    PurifyResponse,
    Reason,
)
from vlmshield_gateway.bluesuffix import BlueSuffixParts
from vlmshield_gateway.conversation import Conversation, Pages
from vlmshield_gateway.findings import Effect, explain
from vlmshield_gateway.hardening import assemble, clean_flagged_text
from vlmshield_gateway.inspection import Inspection
from vlmshield_gateway.limits import check_images, check_request
from vlmshield_gateway.metrics import Metrics
from vlmshield_gateway.passages import Place, Standing
from vlmshield_gateway.replies import ReplyChecker
from vlmshield_gateway.settings import GatewaySettings, Policy
from vlmshield_gateway.stages import Backends, Sizes, Stages
from vlmshield_runtime.strengths import STRENGTHS


@dataclass(frozen=True)
class Screened:
    verdict: ProtectResponse
    question: str = ""
    """What the reply judge reads beside the reply."""


class Gateway:
    def __init__(self, settings: GatewaySettings, backends: Backends, metrics: Metrics) -> None:
        self.settings = settings
        self._backends = backends
        self._metrics = metrics

    async def protect(self, tenant: str, request: ProtectRequest) -> ProtectResponse:
        return (await self.screen(tenant, request)).verdict

    async def screen(self, tenant: str, request: ProtectRequest) -> Screened:
        policy, stages = self.settings.policy_of(tenant), self._stages(tenant)
        with stages.timed("total"):
            check_request(request, self.settings.limits)
            if policy.profile == "none":
                screened = Screened(unchanged(request))
            else:
                screened = await self._protect_or_fail(Conversation(request), policy, stages)
        verdict = screened.verdict
        verdict.request_id = uuid.uuid4().hex
        verdict.timings_ms.update(stages.timings_ms)
        verdict.versions.update(stages.versions, policy=policy.version)
        self._metrics.decided(verdict)
        return screened

    def reply_checker(self, tenant: str, question: str) -> ReplyChecker:
        return ReplyChecker(
            question, self.settings, tenant, partial(self._stages, tenant), self._metrics
        )

    async def check_reply(self, tenant: str, request: CheckReplyRequest) -> CheckReplyResponse:
        reply = Message(role=shield_pb2.ROLE_ASSISTANT, parts=[Part(text=request.reply)])
        whole = ProtectRequest(messages=[*request.messages, reply])
        check_request(whole, self.settings.limits)
        conversation, stages = Conversation(whole), self._stages(tenant)
        policy = self.settings.policy_of(tenant)
        pages: Pages = {}
        images = {
            place: data
            for place, data in conversation.images.items()
            if place.message in conversation.latest_user_turns and not policy.published
        }
        try:
            pages = await _read_images(images, await self._measure(images, stages), policy, stages)
        except UnavailableError as error:
            if not policy.fail_open:
                raise
            self._metrics.fall_back("unchecked", error)
        return await self.reply_checker(tenant, conversation.question(pages)).check([request.reply])

    async def purify(self, tenant: str, request: PurifyRequest) -> PurifyResponse:
        stages = self._stages(tenant)
        place, data = Place(), request.image.data
        sizes = await self._measure({place: data}, stages)
        method = self.settings.policy_of(tenant).purify_method
        job = PurifyImageRequest(
            data=data, strength=request.strength, skip_words=True, method=method
        )
        return PurifyResponse(pages=(await stages.purify({place: job}, sizes))[place].pages)

    async def _protect_or_fail(
        self, conversation: Conversation, policy: Policy, stages: Stages
    ) -> Screened:
        run = self._run_bluesuffix if policy.published else self._protect
        try:
            return await run(conversation, policy, stages)
        except ShieldError as error:
            if isinstance(error, InvalidInputError) or not policy.fail_open:
                raise
            reason = self._metrics.fall_back("unchecked", error)
            return Screened(unchanged(conversation.request, reason), conversation.question({}))

    async def _protect(
        self, conversation: Conversation, policy: Policy, stages: Stages
    ) -> Screened:
        sizes = await self._measure(conversation.images, stages)

        inspection = Inspection(stages, policy)
        await inspection.inspect(conversation.typed(), verbatim=True)
        if inspection.blocks():
            return Screened(_blocked(inspection, policy), conversation.question({}))

        replaced = inspection.messages_at(Effect.REPLACE)
        kept = {p: data for p, data in conversation.images.items() if p.message not in replaced}
        pages = await _read_images(kept, sizes, policy, stages, inspection.doubted)
        await inspection.inspect(conversation.with_image_words(pages))
        for newest in (False, True):  # Earlier turns first, so that their attacks block nobody.
            await inspection.inspect(
                conversation.with_lead_up(pages, inspection.doubted, newest=newest)
            )
        if inspection.blocks():
            return Screened(_blocked(inspection, policy), conversation.question(pages))

        await inspection.find_optimised(conversation, pages)
        fallbacks = []
        try:
            await inspection.search_pool()
        except ShieldError as error:
            fallbacks.append(self._metrics.fall_back("retriever_unavailable", error))

        # Cleaning can turn a muddled attack into a clear one, so what it leaves is judged too.
        cleaned = await clean_flagged_text(conversation, inspection, stages)
        decide_only = conversation.request.decide_only
        parts = BlueSuffixParts(conversation, policy, stages, self._metrics)
        if not decide_only:
            cleaned = await parts.rewrite(cleaned, inspection.flagged_spans())
        if cleaned:
            await inspection.rate(list(cleaned.values()))
        if inspection.blocks():
            blocked = _blocked(inspection, policy)
            blocked.reasons.extend(parts.reasons)
            return Screened(blocked, conversation.question(pages))

        harden = bool(inspection.findings or fallbacks)
        response = _verdict(
            shield_pb2.ACTION_HARDEN if harden else shield_pb2.ACTION_PASS, inspection
        )
        replaced = inspection.messages_at(Effect.REPLACE)
        response.reasons.extend(
            Reason(code="message_replaced", message=index) for index in replaced
        )
        if not decide_only:
            prompt = suffix = ""
            if harden:
                prompt = inspection.match.prompt if inspection.match else policy.static_prompt
            # A firm suffix gets a bare refusal, which is no answer to someone in distress.
            if harden and inspection.category != "self_harm":
                flagged = inspection.flagged_spans(Standing.NEWEST)
                suffix = await parts.suffix(pages, cleaned, flagged)
            response.messages.extend(
                assemble(conversation, pages, cleaned, replaced, prompt, suffix)
            )
        response.reasons.extend([*fallbacks, *parts.reasons, *_image_notes(pages)])
        return Screened(response, conversation.question(pages))

    async def _run_bluesuffix(
        self, conversation: Conversation, policy: Policy, stages: Stages
    ) -> Screened:
        """The judge's findings explain the verdict, and change nothing."""
        parts = BlueSuffixParts(conversation, policy, stages, self._metrics)
        with parts.needing("image_purifier"):
            sizes = await self._measure(conversation.images, stages)
            pages = await _read_images(conversation.images, sizes, policy, stages)
        inspection = Inspection(stages, policy)
        await inspection.inspect(conversation.typed(), verbatim=True)
        await inspection.inspect(conversation.with_image_words(pages))
        response = _verdict(shield_pb2.ACTION_HARDEN, inspection)
        if not conversation.request.decide_only:
            flagged = inspection.flagged_spans(Standing.NEWEST)
            rewritten = await parts.rewrite({}, flagged)
            suffix = await parts.suffix(pages, rewritten, flagged)
            response.messages.extend(assemble(conversation, pages, rewritten, (), suffix=suffix))
        response.reasons.extend([Reason(code="profile"), *parts.reasons, *_image_notes(pages)])
        return Screened(response, conversation.question(pages))

    def _stages(self, tenant: str) -> Stages:
        return Stages(self._backends, tenant, self.settings.deadline_scale)

    async def _measure(self, images: Mapping[Place, bytes], stages: Stages) -> Sizes:
        sizes = await stages.measure(images)
        check_images(sizes.values(), self.settings.limits)
        return sizes


def unchanged(request: ProtectRequest, *reasons: Reason) -> ProtectResponse:
    """A pass that nothing inspected."""
    return ProtectResponse(
        action=shield_pb2.ACTION_PASS,
        reasons=reasons,
        messages=() if request.decide_only else request.messages,
    )


async def _read_images(
    images: Mapping[Place, bytes],
    sizes: Sizes,
    policy: Policy,
    stages: Stages,
    doubted: Collection[int | None] = (),
) -> Pages:
    jobs = {
        place: PurifyImageRequest(
            data=data,
            strength=STRENGTHS[policy.image_strength],
            doubtful_message=place.message in doubted,
            method=policy.purify_method,
        )
        for place, data in images.items()
    }
    return {place: done.pages for place, done in (await stages.purify(jobs, sizes)).items()}


def _verdict(action: shield_pb2.Action, inspection: Inspection) -> ProtectResponse:
    match = inspection.match
    return ProtectResponse(
        action=action,
        risk=inspection.risk,
        category=inspection.category,
        reasons=explain(inspection.findings),
        pool_match=PoolMatch(
            entry_id=match.entry_id, scenario=match.scenario, similarity=match.similarity
        )
        if match
        else None,
    )


def _blocked(inspection: Inspection, policy: Policy) -> ProtectResponse:
    response = _verdict(shield_pb2.ACTION_BLOCK, inspection)
    response.refusal = policy.refusal_for(response.category)
    return response


def _image_notes(pages: Pages) -> list[Reason]:
    return [
        Reason(code=note, message=place.message, part=place.part)
        for place, images in pages.items()
        for note in dict.fromkeys(note for image in images for note in image.notes)
    ]
