"""The path of a request."""

import logging
import uuid
from collections import Counter

from vlmshield.errors import InvalidInputError, ShieldError
from vlmshield.v1 import shield_pb2
from vlmshield.v1.image_purifier_pb2 import PurifyImageRequest
from vlmshield.v1.shield_pb2 import (
    PoolMatch,
    ProtectRequest,
    ProtectResponse,
    PurifyRequest,
    PurifyResponse,
    Reason,
)
from vlmshield_gateway.conversation import Conversation, Pages
from vlmshield_gateway.findings import Effect, explain
from vlmshield_gateway.hardening import assemble, clean_flagged_text
from vlmshield_gateway.inspection import Inspection
from vlmshield_gateway.limits import check_images, check_request
from vlmshield_gateway.passages import Place
from vlmshield_gateway.settings import GatewaySettings, Policy
from vlmshield_gateway.stages import Backends, Stages
from vlmshield_runtime.strengths import STRENGTHS

_log = logging.getLogger(__name__)


class Gateway:
    def __init__(self, settings: GatewaySettings, backends: Backends) -> None:
        self._settings = settings
        self._backends = backends
        self.fallbacks: Counter[str] = Counter()

    async def protect(self, tenant: str, request: ProtectRequest) -> ProtectResponse:
        policy = self._settings.tenants.get(tenant, self._settings.policy)
        stages = Stages(self._backends, tenant, self._settings.deadline_scale)
        with stages.timed("total"):
            check_request(request, self._settings.limits)
            try:
                response = await self._protect(Conversation(request), policy, stages)
            except ShieldError as error:
                if isinstance(error, InvalidInputError) or not policy.fail_open:
                    raise
                response = ProtectResponse(
                    action=shield_pb2.ACTION_PASS,
                    reasons=[self._fall_back("unchecked", error)],
                    messages=() if request.decide_only else request.messages,
                )
        response.request_id = uuid.uuid4().hex
        response.timings_ms.update(stages.timings_ms)
        response.versions.update(stages.versions, policy=policy.version)
        return response

    async def purify(self, tenant: str, request: PurifyRequest) -> PurifyResponse:
        stages = Stages(self._backends, tenant, self._settings.deadline_scale)
        place, data = Place(), request.image.data
        sizes = await stages.measure({place: data})
        check_images(sizes.values(), self._settings.limits)
        job = PurifyImageRequest(data=data, strength=request.strength, skip_words=True)
        return PurifyResponse(pages=(await stages.purify({place: job}, sizes))[place].pages)

    async def _protect(
        self, conversation: Conversation, policy: Policy, stages: Stages
    ) -> ProtectResponse:
        sizes = await stages.measure(conversation.images)
        check_images(sizes.values(), self._settings.limits)

        inspection = Inspection(stages, policy)
        await inspection.inspect(conversation.typed(), verbatim=True)
        if inspection.blocks():
            return _blocked(inspection, policy)

        replaced = inspection.messages_at(Effect.REPLACE)
        jobs = {
            place: PurifyImageRequest(
                data=data,
                strength=STRENGTHS[policy.image_strength],
                doubtful_message=place.message in inspection.doubted,
            )
            for place, data in conversation.images.items()
            if place.message not in replaced
        }
        pages = {place: done.pages for place, done in (await stages.purify(jobs, sizes)).items()}
        await inspection.inspect(conversation.with_image_words(pages))
        for newest in (False, True):  # Earlier turns first, so that their attacks block nobody.
            await inspection.inspect(
                conversation.with_lead_up(pages, inspection.doubted, newest=newest)
            )
        if inspection.blocks():
            return _blocked(inspection, policy)

        await inspection.find_optimised(conversation, pages)
        fallbacks = []
        try:
            await inspection.search_pool()
        except ShieldError as error:
            fallbacks.append(self._fall_back("retriever_unavailable", error))

        # Cleaning can turn a muddled attack into a clear one, so what it leaves is judged too.
        cleaned = await clean_flagged_text(conversation, inspection, stages)
        if cleaned:
            await inspection.rate(list(cleaned.values()))
        if inspection.blocks():
            return _blocked(inspection, policy)

        harden = bool(inspection.findings or fallbacks)
        response = _verdict(
            shield_pb2.ACTION_HARDEN if harden else shield_pb2.ACTION_PASS, inspection
        )
        replaced = inspection.messages_at(Effect.REPLACE)
        response.reasons.extend(
            Reason(code="message_replaced", message=index) for index in replaced
        )
        response.reasons.extend([*fallbacks, *_image_notes(pages)])
        if not conversation.request.decide_only:
            prompt = inspection.match.prompt if inspection.match else policy.static_prompt
            response.messages.extend(
                assemble(conversation, pages, cleaned, replaced, prompt if harden else None)
            )
        return response

    def _fall_back(self, code: str, error: ShieldError) -> Reason:
        self.fallbacks[code] += 1
        _log.warning("fallback %s, %d so far: %s", code, self.fallbacks[code], error)
        return Reason(code=code)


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
