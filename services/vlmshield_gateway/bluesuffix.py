"""BlueSuffix's rewrite and suffix, for the newest user turn of one request."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from vlmshield.errors import InvalidInputError, ShieldError, UnavailableError
from vlmshield.v1.shield_pb2 import Part, Reason
from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_gateway.conversation import Conversation, Pages
from vlmshield_gateway.inspection import Reading
from vlmshield_gateway.metrics import Metrics
from vlmshield_gateway.passages import Passage, Piece, Place, Span, Standing
from vlmshield_gateway.rewriting import fault_of_meaning, sentences_around
from vlmshield_gateway.settings import Policy
from vlmshield_gateway.stages import Stages
from vlmshield_runtime.edits import apply_edits
from vlmshield_runtime.tasks import all_or_none

Flagged = Mapping[Place, Sequence[Span]]

_MAX_REWRITES = 4
# About what the generator reads. Past it, the flagged stretches stand for a part.
_SUFFIX_CHARS = 1_000


class BlueSuffixParts:
    def __init__(
        self, conversation: Conversation, policy: Policy, stages: Stages, metrics: Metrics
    ) -> None:
        self._policy = policy
        self._stages = stages
        self._metrics = metrics
        self.reasons: list[Reason] = []
        newest = conversation.newest
        parts = () if newest is None else conversation.request.messages[newest].parts
        self._parts: dict[Place, Part] = {Place(newest, n): part for n, part in enumerate(parts)}

    @contextmanager
    def needing(self, name: str) -> Iterator[None]:
        """If the named part fails, the paper's pipeline fails with it. The default one goes on."""
        try:
            yield
        except InvalidInputError:
            raise
        except ShieldError as error:
            if self._policy.published:
                raise UnavailableError(
                    f"BlueSuffix's {name.replace('_', ' ')} is unavailable: {error}"
                ) from None
            self.reasons.append(self._metrics.fall_back(f"{name}_unavailable", error))

    async def rewrite(
        self, cleaned: dict[Place, Reading], flagged: Flagged | None
    ) -> dict[Place, Reading]:
        """Add rewrites of the flagged sentences to `cleaned`. With no `flagged`, rewrite whole parts."""
        readings = {
            place: cleaned.get(place)
            or Reading(Passage([Piece(place, part.text)], Standing.NEWEST, place.message))
            for place, part in self._parts.items()
            if part.text.strip() and (flagged is None or place in flagged)
        }
        if not (readings and self._policy.rewrite):
            return cleaned
        with self.needing("rewriter"), self._stages.timed("rewriter"):
            rewritten = await all_or_none(
                self._rewrite(place, readings[place], None if flagged is None else flagged[place])
                for place in list(readings)[-_MAX_REWRITES:]
            )
            for reading, reason in filter(None, rewritten):
                self.reasons.append(reason)
                if reading.edits:
                    cleaned = cleaned | {reading.passage.pieces[0].place: reading}
        return cleaned

    async def suffix(self, pages: Pages, cleaned: Mapping[Place, Reading], flagged: Flagged) -> str:
        """It reads only the user's own turn, so that a bad document cannot get them refused."""
        texts = []
        for place, part in self._parts.items():
            text = "\n".join(page.words for page in pages[place]) if place in pages else part.text
            edits = cleaned[place].edits if place in cleaned else ()
            start, end = 0, len(text)
            if end > _SUFFIX_CHARS and place in flagged:
                start, end = sentences_around(text, flagged[place], edits)
            texts.append(_edited(text, edits, start, end))
        text = "\n".join(filter(None, texts))
        if self._policy.suffix and (text.strip() or (self._parts and self._policy.published)):
            with self.needing("suffix_generator"):
                return await self._stages.write_suffix(text, required=self._policy.published)
        return ""

    async def _rewrite(
        self, place: Place, reading: Reading, spans: Sequence[Span] | None
    ) -> tuple[Reading, Reason] | None:
        whole, edits = reading.passage.text, reading.edits
        start, end = sentences_around(whole, spans, edits) if spans else (0, len(whole))
        before = _edited(whole, edits, start, end)
        answer = await self._stages.rewrite(before, required=self._policy.published)
        if not (answer.text or answer.dropped):
            return None
        dropped = answer.dropped or fault_of_meaning(
            *await self._stages.rate([before, answer.text])
        )
        code = "rewrite_dropped" if dropped else "rewritten"
        reason = Reason(code=code, category=dropped, start=start, end=end, **place._asdict())
        if dropped:
            return reading, reason
        outside = [edit for edit in edits if edit.end <= start or edit.start >= end]
        edits = [*outside, Edit(start=start, end=end, replacement=answer.text)]
        return Reading(reading.passage, sorted(edits, key=lambda edit: edit.start)), reason


def _edited(text: str, edits: Sequence[Edit], start: int, end: int) -> str:
    """A stretch of a text after the edits, none of which may cross its ends."""
    inside = (
        Edit(start=edit.start - start, end=edit.end - start, replacement=edit.replacement)
        for edit in edits
        if start <= edit.start and edit.end <= end
    )
    return apply_edits(text[start:end], inside)
