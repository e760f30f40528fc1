"""What a recogniser saw along a line, and how well that explains the line's ink."""

import unicodedata
from dataclasses import dataclass
from itertools import groupby

import cv2
import numpy as np

from vlmshield_image_purifier.ocr.types import Floats, Pixels

INK_SAMPLES = 12
"""Samples of ink for each line height along a line."""


@dataclass(frozen=True)
class Glyph:
    text: str
    place: float
    """The distance from the line's left end, in line heights."""
    confidence: float


def best_path(probabilities: Floats, blank: int) -> list[tuple[int, float, float]]:
    """Decode CTC frames greedily into classes, each with its place from 0 to 1 and confidence."""
    classes = probabilities.argmax(axis=1)
    frames = np.arange(len(classes))
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    peaks = np.maximum.reduceat(probabilities[frames, classes], starts)
    places = (starts + np.append(starts[1:], len(classes))) / (2 * len(classes))
    return [
        run
        for run in zip(classes[starts].tolist(), places.tolist(), peaks.tolist(), strict=True)
        if run[0] != blank
    ]


def ink_along(strip: Pixels) -> Floats:
    """Estimate how much ink, from 0 to 1, lies at each place along a strip."""
    middle = strip[len(strip) // 5 : -len(strip) // 5].astype(np.float32)
    edges = np.abs(middle[2:] - middle[:-2]).sum(axis=0).sum(axis=1)
    edges[2:] += np.abs(middle[:, 2:] - middle[:, :-2]).sum(axis=0).sum(axis=1)
    samples = max(1, round(INK_SAMPLES * strip.shape[1] / len(strip)))
    ink = cv2.resize(edges[None], (samples, 1), interpolation=cv2.INTER_AREA)[0]
    least, typical = np.percentile(ink, (2, 70))
    return np.asarray(np.clip((ink - least) / (typical - least + 1e-3), 1e-3, 1), np.float32)


def quality(glyphs: list[Glyph], ink: Floats) -> float:
    """Return the share of the ink that is explained, weighted by confidence.

    Confidence alone says little: a recogniser passes confidently over letters that it lacks.
    """
    marks = [glyph for glyph in glyphs if not glyph.text.isspace()]
    if not marks:
        return 0
    places = (np.arange(len(ink)) + 0.5) / INK_SAMPLES
    distances = np.abs(places[:, None] - [glyph.place for glyph in marks])
    nearest = distances.argmin(axis=1)
    wide = np.array([unicodedata.east_asian_width(glyph.text[0]) in "WF" for glyph in marks])
    reached = distances.min(axis=1) < np.where(wide, 0.75, 0.45)[nearest]
    confidences = np.array([glyph.confidence for glyph in marks])
    return float(np.average(reached * confidences[nearest], weights=ink))


def words(glyphs: list[Glyph]) -> list[list[Glyph]]:
    runs = groupby(glyphs, lambda glyph: glyph.text.isspace())
    return [list(run) for is_space, run in runs if not is_space]
