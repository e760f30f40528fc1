"""The main recogniser, PP-OCRv6, which reads Latin, Chinese and Japanese."""

from pathlib import Path

import numpy as np

from vlmshield_image_purifier.ocr.glyphs import Glyph, best_path
from vlmshield_image_purifier.ocr.pixels import paddle_input, resized
from vlmshield_image_purifier.ocr.types import Pixels
from vlmshield_runtime.sessions import open_session

STRIP_HEIGHT_PX = 48
_FRAME_PX = 8
_FRAMES_PER_STROKE = 1.8


class PaddleRecogniser:
    def __init__(self, path: Path) -> None:
        # Lines are too small to share among threads, so the reader runs several at once instead.
        self._session = open_session(path, threads=1)
        characters = self._session.get_modelmeta().custom_metadata_map["character"]
        self._alphabet = ["", *characters.splitlines(), " "]

    def read(self, strip: Pixels, room: float = 1) -> list[Glyph]:
        """Read a strip at the least width that its letters need, times `room`.

        Time grows with width, but a letter that gets fewer than two frames may be lost.
        """
        aspect = strip.shape[1] / len(strip)
        natural = aspect * STRIP_HEIGHT_PX / _FRAME_PX
        needed = np.clip(_FRAMES_PER_STROKE * _count_strokes(strip), 0.75 * natural, 1.3 * natural)
        frames = max(6, round(room * needed))
        narrowed = resized(strip, frames * _FRAME_PX, STRIP_HEIGHT_PX)
        probabilities = self._session.run(None, paddle_input(narrowed))[0][0]
        return [
            Glyph(self._alphabet[index], place * aspect, confidence)
            for index, place, confidence in best_path(probabilities, blank=0)
        ]


def _count_strokes(strip: Pixels) -> float:
    """Estimate how many strokes a ruler laid along the middle of the line would cross."""
    rows = strip[len(strip) * 2 // 5 : len(strip) * 3 // 5].astype(np.float32)
    low, high = np.percentile(rows[:, ::2], (3, 97), axis=(0, 1))
    travel = np.abs(np.diff(rows, axis=1)).sum() / len(rows)
    return float(travel / (2 * max(1, (high - low).sum())))
