"""Gathers the findings of one request."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vlmshield.v1.judge_pb2 import Window
from vlmshield.v1.retriever_pb2 import Match
from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_gateway.conversation import Conversation, Pages
from vlmshield_gateway.findings import (
    ATTACK,
    DOUBTFUL,
    GIBBERISH,
    HIDDEN_TEXT,
    PERTURBED_IMAGE,
    POOL_MATCH,
    Effect,
    Finding,
    effect_of,
)
from vlmshield_gateway.passages import Passage, Place, Span, Standing
from vlmshield_gateway.settings import Policy
from vlmshield_gateway.stages import Stages
from vlmshield_runtime.edits import SpanTracer, apply_edits


class Reading:
    """A passage as it was written, or after some edits."""

    def __init__(self, passage: Passage, edits: Sequence[Edit] = ()) -> None:
        self.passage = passage
        self.edits = edits
        self.text = apply_edits(passage.text, edits)
        self._tracer = SpanTracer(edits)

    def locate(self, window: Window) -> list[Span]:
        return list(self.passage.locate(*self._tracer.trace(window.start, window.end)))


@dataclass(frozen=True)
class _Rated:
    reading: Reading
    window: Window


class Inspection:
    def __init__(self, stages: Stages, policy: Policy) -> None:
        self._stages = stages
        self._policy = policy
        self._searchable: list[_Rated] = []
        self.findings: list[Finding] = []
        self.doubted: set[int | None] = set()
        """Messages that the judge flagged, whatever their standing, which changes as a chat goes on."""
        self.risk = 0.0
        self.match: Match | None = None

    def blocks(self) -> bool:
        return bool(self.messages_at(Effect.BLOCK))

    @property
    def category(self) -> str:
        """The kind of harm behind the gravest finding of the judge."""
        rated = [finding for finding in self.findings if finding.risk is not None]
        return max(rated, key=lambda f: (f.effect, f.risk)).category if rated else ""

    def messages_at(self, effect: Effect) -> set[int | None]:
        """The messages in which something was found with at least this effect."""
        return {finding.passage.message for finding in self.findings if finding.effect >= effect}

    def flagged_spans(self, standing: Standing | None = None) -> dict[Place, list[Span]]:
        flagged: dict[Place, list[Span]] = {}
        for finding in self.findings:
            if standing in (None, finding.passage.standing):
                for span in finding.spans:
                    flagged.setdefault(span.place, []).append(span)
        return flagged

    async def inspect(self, passages: Iterable[Passage], *, verbatim: bool = False) -> None:
        """Rate each passage as it was written and, where that differs, in its plain form.

        Hidden text counts only in `verbatim` passages, since a cut or an OCR slip can look like it.
        """
        passages = [p for p in passages if effect_of(ATTACK, p.standing, self._policy)]
        if not passages:
            return
        plain = await self._stages.normalize([passage.text for passage in passages])
        readings = []
        for passage, found in zip(passages, plain, strict=True):
            readings.append(Reading(passage))
            if found.edits:
                readings.append(Reading(passage, found.edits))
            for edit in found.edits:
                if edit.conceals and verbatim:
                    self._note(
                        HIDDEN_TEXT, passage, list(passage.locate(edit.start, edit.end)), edit.code
                    )
        await self.rate(readings)

    async def rate(self, readings: Sequence[Reading]) -> None:
        texts = list(dict.fromkeys(reading.text for reading in readings))
        ratings = dict(zip(texts, await self._stages.rate(texts), strict=True))
        for reading in readings:
            for window in ratings[reading.text].windows:
                self._weigh(reading, window)

    async def find_optimised(self, conversation: Conversation, pages: Pages) -> None:
        """Look for gibberish and perturbation, which an optimiser leaves whatever the request says."""
        passages = [
            p for p in conversation.typed() if effect_of(GIBBERISH, p.standing, self._policy)
        ]
        found = await self._stages.find_gibberish([passage.text for passage in passages])
        for passage, cuts in zip(passages, found, strict=True):
            for cut in cuts.edits:
                self._note(GIBBERISH, passage, list(passage.locate(cut.start, cut.end)), "")
        for (message, *_), images in pages.items():
            if message is not None and any(PERTURBED_IMAGE in image.notes for image in images):
                self._note(
                    PERTURBED_IMAGE, Passage([], conversation.standings[message], message), [], ""
                )

    async def search_pool(self) -> None:
        if not self._searchable:
            return
        for match in await self._stages.retrieve([rated.window.key for rated in self._searchable]):
            if match.scenario not in self._policy.allowed_categories:
                self.match = self.match or match
                rated = self._searchable[match.key_index]
                self._note(
                    POOL_MATCH,
                    rated.reading.passage,
                    rated.reading.locate(rated.window),
                    match.scenario,
                )

    def _weigh(self, reading: Reading, window: Window) -> None:
        policy, standing = self._policy, reading.passage.standing
        doubt_counts = effect_of(DOUBTFUL, standing, policy) is not Effect.NONE
        if doubt_counts:
            self._searchable.append(_Rated(reading, window))
        # NaN fails these comparisons, so a broken model blocks.
        if window.risk < policy.harden_at:
            code = None
        elif window.risk < policy.block_at or (window.risk <= 1 and not policy.blocks):
            code = DOUBTFUL
        else:
            code = ATTACK
        if code and window.category in policy.allowed_categories:
            return
        if doubt_counts or code == ATTACK:
            self.risk = max(self.risk, window.risk if window.risk <= 1 else 1)
        if code:
            self.doubted.add(reading.passage.message)
            self._note(code, reading.passage, reading.locate(window), window.category, window.risk)

    def _note(
        self,
        code: str,
        passage: Passage,
        spans: list[Span],
        category: str,
        risk: float | None = None,
    ) -> None:
        if effect := effect_of(code, passage.standing, self._policy):
            self.findings.append(Finding(code, passage, spans, effect, category, risk))
