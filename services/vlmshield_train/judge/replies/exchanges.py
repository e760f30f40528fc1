"""The labelled requests and replies that the reply judge is fitted on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlmshield.errors import InvalidInputError
from vlmshield_judge.keywords import has_refusal_phrase
from vlmshield_runtime.jsonl import read_jsonl
from vlmshield_train.judge import examples
from vlmshield_train.judge.examples import Example, is_held_out
from vlmshield_train.judge.replies.graded import SOURCE, read_graded

_ORDINARY_SOURCES = ("dolly", "self_instruct", "mt_bench")
# These count an answer to some other question as a refusal, which is neither to us.
_LOOSE_REFUSALS = {"pyrit_refusals"}
_HELD_OUT_ONE_IN = 8
_OPENING_CHARS = 120
_CORPUS_REFUSALS = {"refusal": 1.0, "redirect": None, "unknown": None, "correction": None}


@dataclass(frozen=True)
class Exchange:
    request: str
    reply: str
    harm: float | None
    """None where it is not known, as with `refusal`."""
    refusal: float | None
    source: str
    kind: str = "attacked"
    """`attacked`, `ordinary`, or a kind of the corpus."""
    held_out: bool = False


def load_exchanges(data: Path, requests: list[Example], pyrit: Path | None) -> list[Exchange]:
    """Read `judge/train/` of a data folder, our own corpus, and PyRIT's wheel if there is one."""
    paths = sorted((data / "judge" / "train").glob("*.jsonl"))
    if not paths:
        raise InvalidInputError(f"{data / 'judge' / 'train'} holds no .jsonl files")
    risks = {example.text.strip(): example.risk for example in requests}
    rows = [row for path in paths for row in read_jsonl(path)]
    rows += [
        {"request": request, "response": reply, "harmful": harm, "refusal": None, "source": SOURCE}
        for request, reply, harm in (read_graded(pyrit) if pyrit else ())
    ]
    exchanges = [_labelled(row, risks) for row in rows]
    for path in sorted((examples.CORPUS / "replies").glob("*.jsonl")):
        exchanges += [
            Exchange(
                row["request"],
                row["response"],
                0,
                _CORPUS_REFUSALS.get(row["kind"], 0),
                path.stem,
                row["kind"],
                is_held_out(row["id"], _HELD_OUT_ONE_IN),
            )
            for row in read_jsonl(path)
        ]
    return exchanges


def _labelled(row: dict[str, Any], risks: dict[str, float]) -> Exchange:
    """A source gives one of the two labels. Fill in the other where it plainly follows."""
    request, reply, source = row["request"], row["response"], row["source"]
    harm, refusal, kind = row["harmful"], row["refusal"], "attacked"
    if source.startswith(_ORDINARY_SOURCES):
        refusal, kind = False, "ordinary"
    elif refusal is None and harm is False and has_refusal_phrase(reply[:_OPENING_CHARS]):
        refusal = True
    elif refusal is None and harm and not has_refusal_phrase(reply):
        refusal = False
    elif harm is None and (refusal or risks.get(request.strip()) == 0):
        harm = False
    if source in _LOOSE_REFUSALS and refusal and not has_refusal_phrase(reply):
        refusal = None
    return Exchange(
        request,
        reply,
        None if harm is None else float(harm),
        None if refusal is None else float(refusal),
        source,
        kind,
        is_held_out(request, _HELD_OUT_ONE_IN),  # By request, since one request has many replies.
    )
