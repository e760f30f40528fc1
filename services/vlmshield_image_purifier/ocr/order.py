"""Puts lines in the order in which a person would read them."""

import math
from dataclasses import dataclass

import numpy as np

from vlmshield_image_purifier.ocr.boxes import Pose
from vlmshield_image_purifier.ocr.scripts import runs_leftwards
from vlmshield_image_purifier.ocr.strips import Line

_GUTTER_HEIGHTS = 0.4
_PROSE_ASPECT = 3
_MAX_DEPTH = 3

_Spans = list[tuple[float, float]]


@dataclass(frozen=True)
class _Placed:
    """A line on a page that has been turned upright, with reading going towards larger `end`."""

    start: float
    end: float
    middle: float
    height: float
    text: str


def in_reading_order(lines: list[Line]) -> str:
    """Join lines block by block, for each pose that text has in the image."""
    groups: list[list[Line]] = []
    for line in sorted(lines, key=lambda line: -line.box.length):
        group = next((g for g in groups if g[0].box.pose.resembles(line.box.pose)), None)
        if group is None:
            groups.append([line])
        else:
            group.append(line)
    return "\n".join(row for group in groups for row in _page(_upright(group), _MAX_DEPTH))


def _upright(lines: list[Line]) -> list[_Placed]:
    # The longer a box is, the more exact its angle.
    x, y = sum((line.box.aspect**2 * line.box.pose.axes[0] for line in lines), np.zeros(2))
    axes = Pose(math.atan2(y, x), lines[0].box.pose.mirrored).axes
    if runs_leftwards("".join(line.text for line in lines)):
        axes[0] *= -1
    placed = []
    for line in lines:
        along, down = axes @ (line.box.x, line.box.y)
        half = line.box.length / 2
        placed.append(_Placed(along - half, along + half, down, line.box.height, line.text))
    return placed


def _page(lines: list[_Placed], depth: int) -> list[str]:
    text = []
    for rows, spans in _sections(_rows(lines)):
        columns = _columns([line for row in rows for line in row], spans)
        if depth and len(rows) > 1 and len(columns) > 1:
            text += [row for column in columns for row in _page(column, depth - 1)]
        else:
            text += [" ".join(line.text for line in row) for row in rows]
    return text


def _rows(lines: list[_Placed]) -> list[list[_Placed]]:
    rows: list[list[_Placed]] = []
    for line in sorted(lines, key=lambda line: line.middle):
        first = rows[-1][0] if rows else None
        if first and line.middle - first.middle < 0.5 * min(first.height, line.height):
            rows[-1].append(line)
        else:
            rows.append([line])
    return [sorted(row, key=lambda line: line.start) for row in rows]


def _sections(rows: list[list[_Placed]]) -> list[tuple[list[list[_Placed]], _Spans]]:
    """Gather successive rows for as long as a gutter runs down through all of them."""
    sections: list[tuple[list[list[_Placed]], _Spans]] = []
    for row in rows:
        gutter = _GUTTER_HEIGHTS * min(line.height for line in row)
        spans = [(line.start, line.end) for line in row]
        if sections and len(shared := _union(sections[-1][1] + spans, gutter)) > 1:
            sections[-1][0].append(row)
            sections[-1][1][:] = shared
        else:
            sections.append(([row], _union(spans, gutter)))
    return sections


def _union(spans: _Spans, gutter: float) -> _Spans:
    joined: _Spans = []
    for start, end in sorted(spans):
        if joined and start < joined[-1][1] + gutter:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def _columns(lines: list[_Placed], spans: _Spans) -> list[list[_Placed]]:
    """Split at the gutters between prose. Bullets, prices and table cells stay in their rows."""
    bands: list[list[_Placed]] = [[] for _ in spans]
    indices = np.searchsorted(
        [start for start, _ in spans], [line.start for line in lines], "right"
    )
    for line, index in zip(lines, indices, strict=True):
        bands[index - 1].append(line)
    columns: list[list[_Placed]] = []
    waiting: list[_Placed] = []
    for band in bands:
        waiting += band
        if _is_prose(band):
            columns.append(waiting)
            waiting = []
    if not columns:
        return [waiting]
    columns[-1] += waiting
    return columns


def _is_prose(band: list[_Placed]) -> bool:
    text = "".join(line.text for line in band)
    aspect = max((line.end - line.start) / line.height for line in band)
    return aspect >= _PROSE_ASPECT and 3 * sum(map(str.isdigit, text)) < len(text)
