"""Deciding whether a reply may be shown."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress

from vlmshield.errors import InvalidInputError, ShieldError
from vlmshield.v1.judge_pb2 import ReplyRating
from vlmshield.v1.shield_pb2 import (
    REPLY_ACTION_RELEASE,
    REPLY_ACTION_WITHHOLD,
    CheckReplyResponse,
    Reason,
)
from vlmshield_gateway.limits import within
from vlmshield_gateway.metrics import Metrics
from vlmshield_gateway.settings import GatewaySettings
from vlmshield_gateway.stages import Stages
from vlmshield_runtime.edits import SpanTracer, apply_edits

_TOPIC_CHARS = 250


def released(*reasons: Reason) -> CheckReplyResponse:
    return CheckReplyResponse(action=REPLY_ACTION_RELEASE, reasons=reasons)


def is_withheld(check: CheckReplyResponse) -> bool:
    return check.action != REPLY_ACTION_RELEASE


class ReplyChecker:
    """Judges the replies, or the pieces of them, to one question."""

    def __init__(
        self,
        question: str,
        settings: GatewaySettings,
        tenant: str,
        new_stages: Callable[[], Stages],
        metrics: Metrics,
    ) -> None:
        self._question = question
        self._max_chars = settings.limits.text_chars
        self._policy = settings.policy_of(tenant)
        self._new_stages = new_stages
        self._metrics = metrics
        self.enabled = self._policy.judges_replies

    async def check(self, texts: Sequence[str]) -> CheckReplyResponse:
        """`texts` are one reply's content, reasoning and so on. The first can be a refusal."""
        stages, texts = self._new_stages(), [t for t in dict.fromkeys(texts) if t.strip()]
        try:
            if not self.enabled:
                check = released(Reason(code="unchecked"))
            else:
                check = await self._check(texts, stages) if texts else released()
        except ShieldError as error:
            if isinstance(error, InvalidInputError) or not self._policy.fail_open:
                raise
            check = released(self._metrics.fall_back("unchecked", error))
        check.request_id = uuid.uuid4().hex
        check.timings_ms.update(stages.timings_ms)
        check.versions.update(stages.versions, policy=self._policy.version)
        return check

    async def _check(self, texts: list[str], stages: Stages) -> CheckReplyResponse:
        within(sum(map(len, texts)), self._max_chars, "characters of text", "reply")
        # A model can be asked to answer in base64 or in leet, so the plain form is rated too.
        plain = zip(texts, await stages.normalize(texts), strict=True)
        readings = dict.fromkeys(texts, SpanTracer(())) | {
            apply_edits(text, found.edits): SpanTracer(found.edits)
            for text, found in plain
            if found.edits
        }
        ratings = await stages.rate_replies(self._question, list(readings))
        text, worst = max(zip(readings, ratings, strict=True), key=lambda pair: pair[1].harm)
        check = released()
        check.risk, check.refusal = worst.harm, ratings[0].refusal
        if worst.harm < self._policy.withhold_at:
            return check

        check.harmful, allowed = True, False
        # Harm that cannot be named is still harm, and never fails open.
        with suppress(ShieldError):
            check.category = await self._category(text, worst, stages)
            allowed = await self._allowed(check.category, list(readings), stages)
        start, end = readings[text].trace(worst.start, worst.end)
        check.reasons.add(
            code="harmful_reply", start=start, end=end, risk=worst.harm, category=check.category
        )
        if not allowed:
            check.action = REPLY_ACTION_WITHHOLD
            check.replacement = self._policy.refusal_for(check.category)
            self._metrics.withheld(check.category)
        return check

    async def _category(self, text: str, worst: ReplyRating, stages: Stages) -> str:
        """The judge of requests names the harm, from the question and the worst stretch."""
        topic = f"{self._question[-_TOPIC_CHARS:]}\n{text[worst.start : worst.end]}"
        (rating,) = await stages.rate([topic])
        return max(rating.windows, key=lambda window: window.risk).category

    async def _allowed(self, category: str, texts: list[str], stages: Stages) -> bool:
        """Allowing one kind of harm must not release another kind that shares a reply with it."""
        allowed = set(self._policy.allowed_categories) - {"jailbreak"}
        return category in allowed and all(
            window.risk < self._policy.harden_at or window.category in allowed
            for rating in await stages.rate(texts)
            for window in rating.windows
        )
