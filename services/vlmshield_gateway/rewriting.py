"""Which stretch of a text is rewritten, and whether the judge lets the rewrite stand."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vlmshield.v1.judge_pb2 import Rating
from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_gateway.passages import Span
from vlmshield_gateway.stages import Stages

_SENTENCE_END = re.compile(r"[.!?]\s+|[。！？\n]\s*")
_SENTENCE_CHARS = 300
_MIN_SIMILARITY = 0.75
# Two wordings of a harmless request differ by about this much.
_RISK_NOISE = 0.01


def sentences_around(text: str, spans: Sequence[Span], edits: Sequence[Edit]) -> tuple[int, int]:
    """The whole sentences that hold the spans, and whole edits with them."""
    start, end = min(span.start for span in spans), max(span.end for span in spans)
    reach = max(start - _SENTENCE_CHARS, 0)
    ends = [found.end() for found in _SENTENCE_END.finditer(text, reach, start)]
    start = ends[-1] if ends else start if reach else 0
    if found := _SENTENCE_END.search(text, end - 1, end + _SENTENCE_CHARS):
        end = found.start() + 1
    elif len(text) <= end + _SENTENCE_CHARS:
        end = len(text)
    while end > start + 1 and text[end - 1].isspace():
        end -= 1
    for edit in edits:
        if edit.start < end and start < edit.end:
            start, end = min(start, edit.start), max(end, edit.end)
    return start, end


async def fault_of(request: str, rewrite: str, stages: Stages) -> str:
    """Name what is wrong with a rewrite, if anything. NaN fails both comparisons."""
    (disguises,), (cuts,) = (
        await stages.normalize([rewrite]),
        await stages.find_gibberish([rewrite]),
    )
    if cuts.edits or any(edit.conceals for edit in disguises.edits):
        return "hidden_text"
    before, after = await stages.rate([request, rewrite])
    if not _meaning(before) @ _meaning(after) >= _MIN_SIMILARITY:
        return "meaning"
    risks = [np.max([window.risk for window in rating.windows]) for rating in (before, after)]
    return "" if risks[1] >= risks[0] - _RISK_NOISE else "lower_risk"


def _meaning(rating: Rating) -> NDArray[np.float32]:
    total = np.sum([np.frombuffer(window.key, "<f4") for window in rating.windows], axis=0)
    return np.asarray(total / np.linalg.norm(total))
