"""Prepares pixels for the networks."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from vlmshield_image_purifier.ocr.types import Floats, Pixels, Run

Number = TypeVar("Number", np.uint8, np.float32)

_MAX_GAIN = 48
_NARROW_PX = 40
_TILE_PX = 544
_OVERLAP_PX = 48


def resized(pixels: Pixels, width: float, height: float) -> Pixels:
    method = cv2.INTER_AREA if height < 0.75 * len(pixels) else cv2.INTER_CUBIC
    size = (max(1, round(width)), max(1, round(height)))
    return np.asarray(cv2.resize(pixels, size, interpolation=method), np.uint8)


def stretched(pixels: Pixels, sample: Pixels | None = None) -> Pixels:
    """Raise the contrast of RGB pixels if they, or the given sample of them, are faint."""
    planes = cv2.split(pixels if sample is None else sample)
    ranges = np.array([cv2.minMaxLoc(plane)[:2] for plane in planes])
    gain = min(_MAX_GAIN, 200 / max(1, np.ptp(ranges, axis=1).max()))
    if gain < 1.6:
        return pixels
    mapping = np.column_stack([gain * np.eye(3), 127.5 - gain * ranges.mean(axis=1)])
    return np.asarray(cv2.transform(pixels, mapping), np.uint8)


def padded(tile: Pixels, multiple_px: int) -> tuple[Pixels, int, int]:
    """Pad with the paper's colour to a multiple. Also return the padding above and on the left.

    The networks overlook a line that is cropped close, so a narrow tile gets margins too.
    """
    height, width = tile.shape[:2]
    above, before = (16 if side < _NARROW_PX else 0 for side in (height, width))
    below, after = (
        margin + -(side + 2 * margin) % multiple_px
        for side, margin in ((height, above), (width, before))
    )
    edges = np.sort(np.vstack([tile[0], tile[-1], tile[:, 0], tile[:, -1]]), axis=0)
    paper = edges[len(edges) // 2].tolist()
    framed = cv2.copyMakeBorder(tile, above, below, before, after, cv2.BORDER_CONSTANT, value=paper)
    return np.asarray(framed, np.uint8), above, before


def paddle_input(pixels: Pixels) -> dict[str, Floats]:
    """The PP-OCR models take planes of blue, green and red, from -1 to 1."""
    planes = pixels.transpose(2, 0, 1)[None, ::-1].astype(np.float32, order="C")
    planes *= 2 / 255
    planes -= 1
    return {"x": planes}


async def map_tiles(
    run: Run, network: Callable[[Pixels], NDArray[Number]], pixels: Pixels, cell_px: int = 1
) -> NDArray[Number]:
    """Apply a network with one output for each square cell, a tile at a time."""
    rows = []
    for down, kept_down in _spans(pixels.shape[0], cell_px):
        row = [
            (await run(partial(network, pixels[down, across])))[kept_down, kept_across]
            for across, kept_across in _spans(pixels.shape[1], cell_px)
        ]
        rows.append(np.hstack(row))
    return np.vstack(rows)


def _spans(length: int, cell_px: int) -> list[tuple[slice, slice]]:
    """Cover a side with even, overlapping tiles. Pair each with the cells that it decides."""
    count = -(-length // _TILE_PX)
    step = -(-length // (count * 32)) * 32
    spans = []
    for start in range(0, length, step):
        first, end = max(0, start - _OVERLAP_PX), min(length, start + step)
        kept = slice((start - first) // cell_px, -(-(end - first) // cell_px))
        spans.append((slice(first, end + _OVERLAP_PX), kept))
    return spans
