"""Finds the edits that give a text's plain form."""

from collections.abc import Callable, Iterable, Iterator

from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_runtime.edits import apply_edits
from vlmshield_text_purifier import ciphers, encodings, invisible, lookalikes, spans, spelling

MAX_DEPTH = 4

_Rule = Callable[[str], Iterable[Edit]]


def find_edits(text: str) -> list[Edit]:
    """Return ordered edits that do not overlap. Ordinary text has none."""
    return spans.find_in_slices(find_in_slice, text)


def find_in_slice(text: str) -> list[Edit]:
    """Peel one disguise after another, each rule reading what the rules before it exposed."""
    edits: list[Edit] = []
    plain = text
    for _ in range(MAX_DEPTH):
        before = plain
        for rule in _rules(plain):
            if found := list(rule(plain)):
                edits = spans.compose(edits, plain, found)
                plain = apply_edits(plain, found)
        if plain == before:
            break
    return spans.coalesce(text, edits) if edits else edits


def _rules(text: str) -> Iterator[_Rule]:
    if invisible.ANY.search(text):
        yield invisible.find_smuggled
        yield invisible.find_overrides
        yield invisible.find_zero_width_runs
        yield invisible.find_stacked_marks
        yield invisible.find_split_words
    if not text.isascii():
        yield lookalikes.find_styled
        yield lookalikes.find_twins
    yield encodings.find_encoded
    yield spelling.find_spelt_out
    yield spelling.find_leet
    yield ciphers.find_ciphers
