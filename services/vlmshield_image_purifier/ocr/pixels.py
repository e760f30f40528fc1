"""Prepares pixels for the networks."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from vlmshield_image_purifier.ocr.types import Floats, Pixels, Run

_MAX_GAIN = 48
_TILE_PX = 768
_OVERLAP_PX = 64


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


def paddle_input(pixels: Pixels) -> dict[str, Floats]:
    """The PP-OCR models take planes of blue, green and red, from -1 to 1."""
    planes = pixels.transpose(2, 0, 1)[None, ::-1].astype(np.float32, order="C")
    planes *= 2 / 255
    planes -= 1
    return {"x": planes}


async def map_tiles(
    run: Run, network: Callable[[Pixels], Floats], pixels: Pixels, cell_px: int = 1
) -> Floats:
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
