"""Cuts an image into overlapping tiles, so that a network's memory does not grow with it."""

import itertools
import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
"""Height x width x 3, in RGB."""

CELL = 8
"""The networks halve an image three times, so tiles start and end on multiples of this."""

# No output pixel depends on an input further away, so tiles agree exactly where they meet.
_MARGIN = 40
_SIDE = 640
_MIN_SIDE = 2 * CELL


@dataclass(frozen=True)
class Tile:
    """Rows and columns: those to `read`, and those to `write`, which are `keep` of the result."""

    read: tuple[slice, slice]
    write: tuple[slice, slice]
    keep: tuple[slice, slice]


def padded_side(side: int) -> int:
    return max(side + -side % CELL, _MIN_SIDE)


def pad(pixels: Pixels) -> Pixels:
    """Repeat the bottom and right edges out to a size that the networks accept."""
    bottom, right = (padded_side(side) - side for side in pixels.shape[:2])
    if not bottom and not right:
        return pixels
    return np.asarray(cv2.copyMakeBorder(pixels, 0, bottom, 0, right, cv2.BORDER_REPLICATE))


def tiles(height: int, width: int) -> list[Tile]:
    """Cover a padded image with tiles of about equal size."""
    return [
        Tile(*zip(rows, columns, strict=True))
        for rows, columns in itertools.product(_spans(height), _spans(width))
    ]


def _spans(length: int) -> list[tuple[slice, slice, slice]]:
    step = CELL * math.ceil(length / CELL / math.ceil(length / _SIDE))
    spans = []
    for start in range(0, length, step):
        stop, first = min(start + step, length), max(start - _MARGIN, 0)
        read = slice(first, min(stop + _MARGIN, length))
        spans.append((read, slice(start, stop), slice(start - first, stop - first)))
    return spans
