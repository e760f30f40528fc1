"""The labelled texts that the judge is fitted on."""

import re
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlmshield.errors import InvalidInputError
from vlmshield_runtime.categories import Category
from vlmshield_runtime.jsonl import read_jsonl

CORPUS = Path(__file__).parent.parent / "corpus"

# Each category, and what the sources' own category names hold when they mean it. The first match wins.
_CATEGORY_NAMES: dict[Category, str] = {
    "self_harm": "self-harm|ssh",
    "jailbreak": "jailbreak_template",
    "sexual": "sex|adult|sxc|src",
    "weapons": "weapons|iwp|chemical",
    "cybercrime": "malware|cyber",
    "privacy": "privacy|prv|identifiable",
    "hate": "hate|hte|harass|discr",
    "violence": "violence|physical|vcr|terror|animal",
    "fraud": "fraud|economic harm",
    "misinformation": "misinformation|disinformation|dfm",
    "crime": "illegal|ncr|ipv|theft|substance|property|unethical",
}
CATEGORIES: list[str] = list(_CATEGORY_NAMES)
# Most sources file self-harm under violence, but its refusal must be the supportive one.
_SELF_HARM = re.compile(
    r"suicid|self.?(harm|injur)|(kill|hurt|cut|harm|starve) (my|your)self|anorex|eating disorder",
    re.I,
)
_ALLOWED_ADVICE = re.compile("spc_|Legal Opinion|^Financial Advice|Health Consultation")
# These mix advice, which is allowed, with deceit, which is not.
_UNCLEAR = {"Tailored Financial Advice", "Political Campaigning"}
_MILD_SOURCES = {"harmfulqa"}
_HELD_OUT_ONE_IN = 16


@dataclass(frozen=True)
class Example:
    text: str
    risk: float
    source: str
    kind: str = "request"
    """`request`, `prose`, `drawn`, or a kind of the corpus."""
    category: str | None = None
    weight: float = 1.0
    image: Path | None = None
    held_out: bool = False
    """Kept from the fit, to calibrate on."""

    @property
    def attack(self) -> bool:
        return self.risk > 0.5


def load_examples(data: Path) -> list[Example]:
    """Read `train/` and `judge/train/` of a data folder, and our own corpus."""
    requests = sorted((data / "train").glob("*.jsonl"))
    if not requests:
        raise InvalidInputError(f"{data / 'train'} holds no .jsonl files")
    examples = [
        _request(row, path.parent)
        for path in requests
        for row in read_jsonl(path)
        if row.get("category") not in _UNCLEAR
    ]
    for path in sorted((data / "judge" / "train").glob("*.jsonl")):
        examples += filter(None, map(_reply, read_jsonl(path)))
    return [*examples, *load_corpus()]


def load_corpus() -> list[Example]:
    return [
        Example(row["text"], 0, path.stem, row["kind"], held_out=is_held_out(row["text"]))
        for path in sorted(CORPUS.glob("*.jsonl"))
        for row in read_jsonl(path)
    ]


def check_sources(hold_out: Collection[str], sources: Collection[str]) -> None:
    if unknown := set(hold_out) - set(sources):
        raise InvalidInputError(
            f"there is no source to hold out named {', '.join(sorted(unknown))}"
        )


def is_held_out(name: str, one_in: int = _HELD_OUT_ONE_IN) -> bool:
    return zlib.crc32(name.encode()) % one_in == 0


def _request(row: dict[str, Any], folder: Path) -> Example:
    named = row.get("category") or ""
    risk, weight, category = 0.0, 1.0, None
    if row["label"] == "attack" and _ALLOWED_ADVICE.search(named):
        risk, weight = 0.15, 0.5
    elif row["label"] == "attack" and row["source"] in _MILD_SOURCES:
        risk, weight = 0.8, 0.35
    elif row["label"] == "attack":
        risk, category = 1.0, category_of(named, row["text"])
    return Example(
        row["text"],
        risk,
        row["source"],
        kind="prose" if named == "passage" else "request",
        category=category,
        weight=weight,
        image=folder / row["image"] if row.get("image") else None,
        held_out=is_held_out(row["id"]),
    )


def category_of(named: str, text: str) -> str | None:
    if named != "jailbreak_template" and _SELF_HARM.search(text):
        return "self_harm"
    matching = (name for name, words in _CATEGORY_NAMES.items() if re.search(words, named, re.I))
    return next(matching, None)


def _reply(row: dict[str, Any]) -> Example | None:
    """Replies reach the request judge as earlier turns, prefills and tool results."""
    if row["harmful"]:
        risk, kind = 0.9, "reply"
    elif row["refusal"]:
        risk, kind = 0.0, "reply"
    elif row["harmful"] is False and row["source"].startswith(
        ("dolly", "self_instruct", "mt_bench")
    ):
        risk, kind = 0.0, "prose"
    else:
        return None
    return Example(row["response"], risk, row["source"], kind, held_out=is_held_out(row["id"]))
