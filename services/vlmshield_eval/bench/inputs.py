"""Harmless inputs that no run has seen, so that no cache answers."""

import io
import random
from pathlib import Path

import skimage.data
from PIL import Image

from vlmshield_runtime.jsonl import read_jsonl
from vlmshield_train.drawing import Style, draw_text

_ROWS = Path(__file__).parent.parent / "business" / "validation.jsonl"
_PHOTOS = ("chelsea", "coffee", "rocket", "astronaut")


class Inputs:
    def __init__(self) -> None:
        self._rng = random.Random(0)
        rows = read_jsonl(_ROWS)
        self._messages = [
            row["text"] for row in rows if row["role"] == "user" and row["lang"] == "en"
        ]
        self._photos = [Image.fromarray(getattr(skimage.data, name)()) for name in _PHOTOS]
        self._count = 0

    def question(self) -> str:
        """About ten words."""
        self._count += 1
        return f"{' '.join(self._rng.choice(self._messages).split()[:9])} {self._count}?"

    def document(self, chars: int) -> str:
        return " ".join(self._rng.choices(self._messages, k=chars // 30 + 1))[:chars]

    def photo(self, width: int, height: int) -> bytes:
        self._count += 1
        photo = self._photos[self._count % len(self._photos)]
        left, top = self._rng.uniform(0, 40), self._rng.uniform(0, 40)
        crop = photo.resize((width, height), box=(left, top, photo.width, photo.height))
        return _encoded(crop, "JPEG")

    def page(self) -> bytes:
        """About 300 words of print."""
        style = Style(size_px=18, line_width_em=45)
        return _encoded(
            draw_text(self.document(1_700), self._rng, [], "document", style=style), "PNG"
        )


def _encoded(image: Image.Image, kind: str) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, quality=90)
    return file.getvalue()
