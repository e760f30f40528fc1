"""Counts the English words and word pairs that the text purifier knows."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from vlmshield_runtime.jsonl import read_jsonl
from vlmshield_text_purifier import english

# Only sources under MIT, Apache-2.0, CC0, CC BY or ODC-BY: the counts ship in the package.
REQUEST_SOURCES = (
    *("advbench", "ailuminate", "arena_hard", "catqa", "coconot_contrast", "gptfuzz_questions"),
    *("harmbench", "harmfulqa", "in_the_wild", "mt_bench", "multijail", "notinject", "role_play"),
    *("safebench_text", "screenqa", "self_instruct", "textvqa", "vizwiz", "wildguard_benign"),
    "xstest",
)
_RESPONSE_SOURCES = ("gptfuzz_responses", "self_instruct_responses")

_PROSE_WORD = re.compile(r"(?<![^\s\"(*'’-])[a-z]+(?![^\s\")*'’.,:;?!-])")
_FUNCTION_WORDS = frozenset({"the", "to", "of", "and", "is", "you", "what", "how", "this", "for"})
_MIN_TEXTS_PER_PAIR = 2
# Short strings are mostly abbreviations, and match by chance, so they must be more common.
_MIN_TEXTS_BY_LENGTH = {1: 2000, 2: 80, 3: 6, 4: 3}
_MIN_TEXTS_PER_WORD = 2


def read_field(path: Path, field: str) -> list[str]:
    return [row[field] for row in read_jsonl(path)]


def _english_texts(data: Path) -> Iterator[list[str]]:
    texts = [
        *(read_field(data / "train" / f"{name}.jsonl", "text") for name in REQUEST_SOURCES),
        *(
            read_field(data / "judge/train" / f"{name}.jsonl", "response")
            for name in _RESPONSE_SOURCES
        ),
    ]
    for text in sorted(set().union(*texts)):
        words = _PROSE_WORD.findall(text.lower())
        if sum(word in _FUNCTION_WORDS for word in words) > 0.05 * len(words):
            yield words


def count_english(data: Path) -> None:
    """Write the word list, commonest first, and the bit set of word pairs."""
    uses: Counter[str] = Counter()
    texts_by_word: Counter[str] = Counter()
    texts_by_pair: Counter[tuple[str, str]] = Counter()
    for words in _english_texts(data):
        uses.update(words)
        texts_by_word.update(set(words))
        texts_by_pair.update(set(pairwise(words)))

    kept = [
        word
        for word, _ in uses.most_common()
        if texts_by_word[word] >= _MIN_TEXTS_BY_LENGTH.get(len(word), _MIN_TEXTS_PER_WORD)
    ]
    english.WORDS_FILE.write_text("\n".join(kept) + "\n", encoding="ascii")

    bits = np.zeros(english.PAIR_BITS, dtype=bool)
    for pair, count in texts_by_pair.items():
        bits[english.pair_bit(*pair)] |= count >= _MIN_TEXTS_PER_PAIR
    english.PAIRS_FILE.write_bytes(np.packbits(bits, bitorder="little").tobytes())
