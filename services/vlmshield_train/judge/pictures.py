"""Training texts as the product's own OCR reads them from pictures."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image
from rich.progress import Progress

from vlmshield_image_purifier.ocr import Reader
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.workers import Workers
from vlmshield_train.drawing import draw_text, find_fonts
from vlmshield_train.judge.examples import Example


def read_pictures(
    examples: Sequence[Example],
    drawn: int,
    store: ModelStore,
    rng: random.Random,
    progress: Progress,
) -> list[Example]:
    """Read the rows' own images, and `drawn` attacks and as many harmless titles in varied styles."""
    attacks = [
        e
        for e in examples
        if e.risk == 1 and not e.image and len(e.text) < 120 and e.text.isascii()
    ]
    titles = [e for e in examples if e.kind == "list_title" and e.text.isascii()]
    chosen = [e for e in examples if e.image]
    chosen += rng.choices(attacks, k=drawn) + rng.choices(titles, k=drawn)
    fonts = find_fonts()

    async def read_all() -> list[Example]:
        reader, read = Reader(store, Workers()), []
        for example in progress.track(chosen, description="Reading pictures"):
            picture = (
                Image.open(example.image) if example.image else draw_text(example.text, rng, fonts)
            )
            if words := await reader.read(np.asarray(picture.convert("RGB"))):
                read.append(replace(example, text=words, kind="drawn", image=None))
        return read

    return asyncio.run(read_all())
