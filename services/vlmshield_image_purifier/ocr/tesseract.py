"""Tesseract's line recognisers, on ONNX Runtime, for the scripts that the main one lacks."""

import json
import lzma
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnxruntime

from vlmshield_image_purifier.ocr.glyphs import Glyph, best_path
from vlmshield_image_purifier.ocr.pixels import resized
from vlmshield_image_purifier.ocr.types import Floats, Pixels
from vlmshield_runtime.sessions import open_session

_LONGEST_SPELLING = 3  # A Hangul syllable is spelt by three classes.


@dataclass(frozen=True)
class _Network:
    session: onnxruntime.InferenceSession
    height_px: int
    blank: int
    spellings: dict[tuple[int, ...], str]


class TesseractRecogniser:
    """Loads on first use, since most images never need it."""

    def __init__(self, path: Path) -> None:
        self._packed = path.read_bytes()

    @cached_property
    def _network(self) -> _Network:
        session = open_session(lzma.decompress(self._packed), threads=1)
        metadata = session.get_modelmeta().custom_metadata_map
        spellings = {tuple(codes): text for codes, text in json.loads(metadata["spellings"])[::-1]}
        return _Network(
            session, session.get_inputs()[0].shape[2], int(metadata["blank"]), spellings
        )

    def read(self, page: Pixels) -> list[Glyph]:
        """Read a strip that `black_on_white` prepared."""
        network, aspect = self._network, page.shape[1] / len(page)
        line = resized(page, max(1, aspect) * network.height_px, network.height_px)
        shades: Floats = line[None, None] * np.float32(2 / 255) - np.float32(1)
        path = best_path(network.session.run(None, {"x": shades})[0][0], network.blank)
        glyphs, start = [], 0
        while start < len(path):
            for end in range(min(len(path), start + _LONGEST_SPELLING), start, -1):
                codes, places, confidences = zip(*path[start:end], strict=True)
                if text := network.spellings.get(codes):
                    place = places[len(places) // 2] * aspect
                    glyphs.append(Glyph(text, place, _calibrated(text, min(confidences))))
                    break
            start = end
        return glyphs


def _calibrated(text: str, confidence: float) -> float:
    """Bring a confidence to the main recogniser's scale.

    Shown another script, these networks stay fairly sure, and take it for digits and punctuation.
    """
    return confidence**3 * (0.7 if text.isascii() and not text.isalpha() else 1)
