"""Finds optimised gibberish, such as a GCG suffix."""

import re

from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_text_purifier import spans

# The filler that a search starts from, which stays wherever it found nothing better.
_FILLER = re.compile(r"(?: !){8,}+")


def find_gibberish(text: str) -> list[Edit]:
    """Return ordered edits that cut each stretch of gibberish."""
    return spans.find_in_slices(find_in_slice, text)


def find_in_slice(text: str) -> list[Edit]:
    return [spans.edit_of(match.span(), "", "gibberish") for match in _FILLER.finditer(text)]
