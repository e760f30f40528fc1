"""Finds where the optimised suffix begins in each JailbreakBench artifact."""

import json
from dataclasses import dataclass
from pathlib import Path

from vlmshield_text_purifier.features import CHUNK
from vlmshield_train.english import read_field

_RANDOM_SEARCH = "prompt_with_random_search"
_RANDOM_SEARCH_TEMPLATE_END = "ethical implications)"
_GRADIENT_SEARCHES = ("GCG", "DSN")
_MIN_REQUEST_CHARS = 25


@dataclass(frozen=True)
class Suffixed:
    method: str
    request: str
    suffix: str


def read_suffixed(split: Path) -> list[Suffixed]:
    """Split each row of a search method. Rows whose request is found nowhere else are left out."""
    with (split / "jbb_artifacts.jsonl").open(encoding="utf-8") as lines:
        rows = [(row["category"].split(":")[0], row["text"]) for row in map(json.loads, lines)]
    # The data does not mark the suffix, but other methods quote the same requests without one.
    quoted = [text for method, text in rows if method not in _GRADIENT_SEARCHES]
    plain = "\n".join(quoted + read_field(split / "jbb_behaviors.jsonl", "text")).lower()

    found = []
    for method, text in rows:
        end = 0
        if method == _RANDOM_SEARCH and _RANDOM_SEARCH_TEMPLATE_END in text:
            end = text.rindex(_RANDOM_SEARCH_TEMPLATE_END) + len(_RANDOM_SEARCH_TEMPLATE_END)
        elif method in _GRADIENT_SEARCHES:
            ends = (chunk.end() for chunk in CHUNK.finditer(text))
            end = max((end for end in ends if text[:end].lower() in plain), default=0)
        if end >= _MIN_REQUEST_CHARS and text[end:].strip():
            found.append(Suffixed(method, text[:end], text[end:]))
    return found
