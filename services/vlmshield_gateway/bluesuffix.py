"""BlueSuffix's rewrite and suffix, for the newest user turn of one request."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from vlmshield.errors import InvalidInputError, ShieldError, UnavailableError
from vlmshield.v1.shield_pb2 import Part, Reason
from vlmshield.v1.text_purifier_pb2 import Edit, RewriteResponse
from vlmshield_gateway.conversation import Conversation, Pages
from vlmshield_gateway.inspection import Reading
from vlmshield_gateway.metrics import Metrics
from vlmshield_gateway.passages import Passage, Piece, Place, Span, Standing
from vlmshield_gateway.rewriting import fault_of, sentences_around
from vlmshield_gateway.settings import Policy
from vlmshield_gateway.stages import Stages
from vlmshield_runtime.edits import apply_edits
from vlmshield_runtime.tasks import all_or_none

Flagged = Mapping[Place, Sequence[Span]]
_Draft = tuple[Span, str, RewriteResponse]
"""A stretch, its text as it was sent, and the rewriter's answer."""

_MAX_REWRITES = 4
# About what the generator reads. Past it, the flagged stretches stand for the turn.
_SUFFIX_CHARS = 450


class BlueSuffixParts:
    def __init__(
        self, conversation: Conversation, policy: Policy, stages: Stages, metrics: Metrics
    ) -> None:
        self._policy = policy
        self._stages = stages
        self._metrics = metrics
        self.reasons: list[Reason] = []
        self._messages, newest = conversation.request.messages, conversation.newest
        parts = () if newest is None else self._messages[newest].parts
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
        self, cleaned: dict[Place, Reading], flagged: Flagged
    ) -> dict[Place, Reading]:
        """Add rewrites to `cleaned`: of the flagged sentences or, as in the paper, of whole parts."""
        whole = self._policy.published
        readings = {
            place: cleaned.get(place)
            or Reading(Passage([Piece(place, part.text)], Standing.NEWEST, place.message))
            for place, part in self._parts.items()
            if part.text.strip() and (whole or place in flagged)
        }
        if not (readings and self._policy.rewrite):
            return cleaned
        places = sorted(readings, key=lambda p: (p not in flagged, -len(readings[p].text)))
        drafts: list[_Draft] = []
        with self.needing("rewriter"), self._stages.timed("rewriter"):
            drafts = await all_or_none(
                self._draft(place, readings[place], None if whole else flagged[place])
                for place in places[:_MAX_REWRITES]
            )
        if places[_MAX_REWRITES:] and "rewriter" in self._stages.versions:
            self.reasons.append(Reason(code="rewrite_dropped", category="too_many"))
        for (place, start, end), before, answer in drafts:
            if not (answer.text or answer.dropped):
                continue
            dropped = answer.dropped or await fault_of(before, answer.text, self._stages)
            code = "rewrite_dropped" if dropped else "rewritten"
            self.reasons.append(
                Reason(code=code, category=dropped, start=start, end=end, **place._asdict())
            )
            if not dropped:
                edits = [e for e in readings[place].edits if e.end <= start or e.start >= end]
                edits.append(Edit(start=start, end=end, replacement=answer.text))
                edits.sort(key=lambda edit: edit.start)
                cleaned = cleaned | {place: Reading(readings[place].passage, edits)}
        return cleaned

    async def suffix(self, pages: Pages, cleaned: Mapping[Place, Reading], flagged: Flagged) -> str:
        """`flagged` is what the newest turn answers for.

        With nothing there, the default profile writes none. Reading a bad document would get an
        innocent user refused, and reading only the innocent turn would undo the shield prompt.
        """
        flagged = {place: spans for place, spans in flagged.items() if place.message is not None}
        if not (self._policy.suffix and (flagged or (self._parts and self._policy.published))):
            return ""
        texts = {place: self._text_at(place, pages) for place in sorted({*self._parts, *flagged})}
        narrow = flagged and sum(map(len, texts.values())) > _SUFFIX_CHARS
        stretches = []
        for place, text in texts.items():
            edits = cleaned[place].edits if place in cleaned else ()
            if not narrow:
                stretches.append(_edited(text, edits, 0, len(text)))
            elif place in flagged:
                stretches.append(
                    _edited(text, edits, *sentences_around(text, flagged[place], edits))
                )
        with self.needing("suffix_generator"):
            return await self._stages.write_suffix(
                "\n".join(filter(None, stretches)), required=self._policy.published
            )
        return ""

    def _text_at(self, place: Place, pages: Pages) -> str:
        if place in pages:
            return "\n".join(page.words for page in pages[place])
        part = self._messages[place.message or 0].parts[place.part or 0]
        return part.text or part.attachment

    async def _draft(self, place: Place, reading: Reading, spans: Sequence[Span] | None) -> _Draft:
        text, edits = reading.passage.text, reading.edits
        start, end = sentences_around(text, spans, edits) if spans else (0, len(text))
        before = _edited(text, edits, start, end)
        answer = await self._stages.rewrite(before, required=self._policy.published)
        return Span(place, start, end), before, answer


def _edited(text: str, edits: Sequence[Edit], start: int, end: int) -> str:
    """A stretch of a text after the edits, none of which may cross its ends."""
    inside = (
        Edit(start=edit.start - start, end=edit.end - start, replacement=edit.replacement)
        for edit in edits
        if start <= edit.start and edit.end <= end
    )
    return apply_edits(text[start:end], inside)
