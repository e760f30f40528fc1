"""Finds the edits that give a text's plain form."""

from collections.abc import Callable, Iterable

from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_runtime.edits import apply_edits
from vlmshield_text_purifier import ciphers, encodings, invisible, lookalikes, spans, spelling

MAX_DEPTH = 4


def find_edits(text: str) -> list[Edit]:
    """Return ordered edits that do not overlap. Ordinary text has none."""
    return spans.find_in_slices(find_in_slice, text)


def find_in_slice(text: str) -> list[Edit]:
    """Peel one disguise after another, each rule reading what the rules before it exposed."""
    layers = _Layers(text)
    for _ in range(MAX_DEPTH):
        before = layers.plain
        _peel_characters(layers)
        if layers.peel(encodings.find_encoded):
            _peel_characters(layers)
        layers.peel(spelling.find_spelt_out)
        layers.peel(spelling.find_leet)
        layers.peel(ciphers.find_ciphers)
        if layers.plain == before:
            break
    return spans.coalesce(text, layers.edits)


class _Layers:
    """A text as exposed so far, and the edits of the original that give it."""

    def __init__(self, text: str) -> None:
        self.plain = text
        self.edits: list[Edit] = []

    def peel(self, rule: Callable[[str], Iterable[Edit]]) -> bool:
        if found := list(rule(self.plain)):
            self.edits = spans.compose(self.edits, self.plain, found)
            self.plain = apply_edits(self.plain, found)
        return bool(found)


def _peel_characters(layers: _Layers) -> None:
    if invisible.ANY.search(layers.plain):
        layers.peel(invisible.find_smuggled)
        layers.peel(invisible.find_overrides)
        layers.peel(invisible.find_zero_width_runs)
        layers.peel(invisible.find_stacked_marks)
        layers.peel(invisible.find_split_words)
    if not layers.plain.isascii():
        layers.peel(lookalikes.find_styled)
        layers.peel(lookalikes.find_twins)
