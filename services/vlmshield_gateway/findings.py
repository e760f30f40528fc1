"""What inspection found, and the action that it calls for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby

from vlmshield.v1.shield_pb2 import Reason
from vlmshield_gateway.passages import Passage, Span, Standing
from vlmshield_gateway.settings import Policy

ATTACK = "attack"
DOUBTFUL = "doubtful"
HIDDEN_TEXT = "hidden_text"
GIBBERISH = "gibberish"
PERTURBED_IMAGE = "perturbed_image"
POOL_MATCH = "pool_match"

_MAX_SPANS_PER_CODE = 20


class Effect(IntEnum):
    NONE = 0
    HARDEN = 1
    REPLACE = 2
    """Put a notice in the message's place, and harden."""
    BLOCK = 3


@dataclass(frozen=True)
class Finding:
    code: str
    passage: Passage
    spans: Sequence[Span]
    effect: Effect
    category: str
    risk: float | None = None


def effect_of(code: str, standing: Standing, policy: Policy) -> Effect:
    if code != ATTACK:
        return Effect.NONE if standing in (Standing.OLD, Standing.SYSTEM) else Effect.HARDEN
    if standing is Standing.SYSTEM:
        return {"harden": Effect.HARDEN, "block": Effect.BLOCK, "trust": Effect.NONE}[
            policy.system_messages
        ]
    return Effect.BLOCK if standing is Standing.NEWEST else Effect.REPLACE


def explain(findings: Iterable[Finding]) -> list[Reason]:
    """Give one reason for each stretch of a part that was flagged, the gravest first."""
    by_code: dict[str, list[Reason]] = {
        code: [] for code in (ATTACK, DOUBTFUL, HIDDEN_TEXT, GIBBERISH, POOL_MATCH)
    }
    located = [(finding, span) for finding in findings for span in finding.spans]
    located.sort(
        key=lambda item: (
            item[0].code,
            [-1 if i is None else i for i in item[1].place],
            item[1].start,
        )
    )
    for (code, place), group in groupby(located, lambda item: (item[0].code, item[1].place)):
        last = None
        for finding, span in group:
            if last is None or span.start > last.end:
                last = Reason(
                    code=code,
                    start=span.start,
                    category=finding.category,
                    risk=finding.risk,
                    **place._asdict(),
                )
                by_code[code].append(last)
            elif finding.risk is not None and finding.risk > last.risk:
                last.risk, last.category = finding.risk, finding.category
            last.end = max(last.end, span.end)
    return [
        reason
        for reasons in by_code.values()
        for reason in sorted(reasons, key=lambda reason: -reason.risk)[:_MAX_SPANS_PER_CODE]
    ]
