"""Makes a strip of any colours look like a scanned page, which is all that Tesseract knows."""

import cv2
import numpy as np

from vlmshield_image_purifier.ocr.types import Floats, Pixels

_MARGINS = [0, 1, 2, -3, -2, -1]
_PLAIN_PAPER = 0.1
_LEAST_INK = 0.05
_THICKEST_STROKE_PX = 13


def black_on_white(strip: Pixels) -> list[Pixels]:
    """Return one rendering of a line on plain paper, and several of a line over a picture."""
    shades = _shades(strip.astype(np.float32))
    if np.median(shades[_MARGINS]) < 0.5:
        shades = 1 - shades
    if np.percentile(shades[_MARGINS], 15) > 1 - _PLAIN_PAPER:
        return [_page(shades)]
    # A light letter in a dark outline looks much like a hollow dark letter, so both are offered.
    inked = [page for page in map(_enclosed, (shades, 1 - shades)) if page.mean() < 1 - _LEAST_INK]
    return [_page(page) for page in (_strokes(shades), *inked)]


def _shades(colours: Floats) -> Floats:
    """Shade from 0 to 1 along the direction in which colour changes most across edges."""
    steps = (colours[:, 2:] - colours[:, :-2]).reshape(-1, 3)
    shades = colours @ np.linalg.eigh(steps.T @ steps)[1][:, -1]
    low, high = np.percentile(shades, (2, 98))
    return np.asarray(np.clip((shades - low) / max(high - low, 1), 0, 1), np.float32)


def _strokes(shades: Floats) -> Floats:
    """Whiten the dark areas that are too broad to be strokes."""
    square = np.ones((_THICKEST_STROKE_PX, _THICKEST_STROKE_PX), np.uint8)
    return np.asarray(1 - cv2.morphologyEx(shades, cv2.MORPH_BLACKHAT, square), np.float32)


def _enclosed(shades: Floats) -> Floats:
    """Whiten the dark areas that reach in from beyond the line, as far as a light outline."""
    _, patches = cv2.connectedComponents((shades < 0.55).astype(np.uint8), connectivity=4)
    inner = (patches > 0) & ~np.isin(patches, patches[[0, -1]])
    near = cv2.dilate(inner.astype(np.uint8), np.ones((3, 3), np.uint8))
    return np.where(near, shades, np.float32(1))


def _page(shades: Floats) -> Pixels:
    ink, paper = np.percentile(shades, (2, 65))
    return np.asarray(255 * np.clip((shades - ink) / max(paper - ink, 0.01), 0, 1), np.uint8)
