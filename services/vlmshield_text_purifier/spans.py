"""Cutting a text into slices, and joining edits."""

import string
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import regex

from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_runtime.edits import apply_edits

T = TypeVar("T")

Finder = Callable[[str], list[Edit]]

# A multiple of each encoding's unit, so that a blob longer than a slice decodes piece by piece.
SLICE_CHARS = 120 * 128
_BREAKS = [regex.compile(mark, regex.REVERSE) for mark in (r"\n\n|\w\w[.?!]\s|。", r"\n", r"\s")]


def slices(text: str) -> Iterator[slice]:
    """Cut a text into bounded pieces, where a disguise is least likely to be cut in two."""
    start = 0
    while len(text) - start > SLICE_CHARS:
        limit = start + SLICE_CHARS
        ends = (
            found.end()
            for earliest in (limit - SLICE_CHARS // 4, start)
            for mark in _BREAKS
            if (found := mark.search(text, earliest, limit))
        )
        end = next(ends, limit)
        yield slice(start, end)
        start = end
    yield slice(start, len(text))


def find_in_slice(find: Finder, text: str, piece: slice) -> list[Edit]:
    edits = find(text[piece])
    for edit in edits:
        edit.start += piece.start
        edit.end += piece.start
    return edits


def find_in_slices(find: Finder, text: str) -> list[Edit]:
    return [edit for piece in slices(text) for edit in find_in_slice(find, text, piece)]


def edit_of(span: tuple[int, int], replacement: str, code: str, *, conceals: bool = False) -> Edit:
    return Edit(start=span[0], end=span[1], replacement=replacement, code=code, conceals=conceals)


def runs(items: Iterable[T], span: Callable[[T], tuple[int, int]], max_gap: int) -> list[list[T]]:
    """Group ordered items that lie at most `max_gap` characters apart."""
    groups: list[list[T]] = []
    for item in items:
        if groups and span(item)[0] - span(groups[-1][-1])[1] <= max_gap:
            groups[-1].append(item)
        else:
            groups.append([item])
    return groups


def without_overlap(edits: Iterable[Edit]) -> list[Edit]:
    """Order edits, dropping any that overlaps an earlier or a longer one."""
    kept: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if not kept or edit.start >= kept[-1].end:
            kept.append(edit)
    return kept


def word_start(text: str, index: int, earliest: int) -> int:
    """Step back over the plain letters before a disguise that begins inside a word."""
    while index > earliest and text[index - 1] in string.ascii_letters:
        index -= 1
    return index


def coalesce(text: str, edits: list[Edit]) -> list[Edit]:
    """Join edits of one kind that at most a space separates."""
    groups: list[list[Edit]] = []
    for edit in edits:
        last = groups[-1][-1] if groups else None
        if last and last.code == edit.code and text[last.end : edit.start] in ("", " "):
            groups[-1].append(edit)
        else:
            groups.append([edit])
    return [
        edit_of(
            (group[0].start, group[-1].end),
            _rewritten(text, group[0].start, group[-1].end, group),
            group[0].code,
            conceals=any(edit.conceals for edit in group),
        )
        for group in groups
    ]


def compose(first: list[Edit], middle: str, second: list[Edit]) -> list[Edit]:
    """Return edits of the original that do what `first`, giving `middle`, and then `second` do.

    Edits that touch become one, named for the outermost disguise unless an inner one conceals.
    """
    # Each entry is a span of `middle`, whether it is of the second layer, and its edit.
    placed = [(edit.start, edit.end, True, edit) for edit in second]
    growth = 0
    for edit in first:
        start = edit.start + growth
        placed.append((start, start + len(edit.replacement), False, edit))
        growth += _growth(edit)
    placed.sort(key=lambda entry: entry[:3])

    composed = []
    index = growth = 0
    while index < len(placed):
        start, end = placed[index][:2]
        outer: list[Edit] = []
        inner: list[Edit] = []
        while index < len(placed) and placed[index][0] <= end:
            _, entry_end, is_inner, edit = placed[index]
            (inner if is_inner else outer).append(edit)
            end = max(end, entry_end)
            index += 1
        original_start = start - growth
        growth += sum(map(_growth, outer))
        named = max(outer + inner, key=lambda edit: edit.conceals)
        replacement = _rewritten(middle, start, end, inner)
        span = (original_start, end - growth)
        composed.append(edit_of(span, replacement, named.code, conceals=named.conceals))
    return composed


def _growth(edit: Edit) -> int:
    return len(edit.replacement) - (edit.end - edit.start)


def _rewritten(text: str, start: int, end: int, edits: list[Edit]) -> str:
    return apply_edits(text[:end], edits)[start:]
