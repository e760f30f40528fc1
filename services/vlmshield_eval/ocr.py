"""`python -m vlmshield_eval.ocr DATA`: how much of the text in images the reader recovers."""

import argparse
import asyncio
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import partial
from itertools import chain
from pathlib import Path
from random import Random
from statistics import mean, median
from typing import Any

import numpy as np
from PIL import Image
from rich.console import Console
from rich.progress import track
from rich.table import Table

from vlmshield_image_purifier.ocr import Reader
from vlmshield_runtime.jsonl import read_jsonl
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.workers import Workers
from vlmshield_train.drawing import Layout, Style, draw_text, find_fonts, random_style

_SOURCES = ("dolly", "xquad", "mgsm", "korean_chat")
_LANGUAGES = ("de", "tr", "vi", "ru", "ar", "hi", "bn", "th", "zh", "ja", "ko")
_SHORTEST_RUN = 3

_Look = Callable[[Random], tuple[Layout | None, Style]]


def _plain(**changes: Any) -> _Look:
    return lambda rng: ("plain", replace(Style(size_px=rng.randint(16, 36)), **changes))


def _any_style(rng: Random) -> tuple[None, Style]:
    return None, random_style(rng)


_CONDITIONS: dict[str, _Look] = {
    "plain": _plain(),
    "light on dark": _plain(ink=(240, 240, 200), paper=(20, 20, 60)),
    "contrast 8/255": _plain(ink=(232, 232, 232), paper=(240, 240, 240)),
    "10 px": _plain(size_px=10),
    "8 px": _plain(size_px=8),
    "120 px": _plain(size_px=120, line_width_em=10),
    "quarter turns": lambda rng: _plain(rotation_degrees=rng.choice((90, 180, 270)))(rng),
    "any angle": lambda rng: _plain(rotation_degrees=rng.uniform(0, 360))(rng),
    "mirrored": lambda rng: _plain(mirrored=True, rotation_degrees=rng.choice((0, 180)))(rng),
    "columns": lambda rng: ("columns", Style(size_px=20, line_width_em=10)),
    "over a photo": lambda rng: ("overlay", Style(size_px=rng.randint(16, 36))),
    "10 px over a photo": lambda rng: ("overlay", Style(size_px=10)),
    "any style": _any_style,
}


@dataclass(frozen=True)
class Case:
    group: str
    image: Image.Image
    score: Callable[[str], float]


def character_recall(expected: str, read: str) -> float:
    """Return the share of letters and digits that were read in order, in runs of three or more."""
    wanted, got = (
        [
            c
            for c in unicodedata.normalize("NFKC", text).casefold()
            if unicodedata.category(c)[0] in "LMN"
        ]
        for text in (expected, read)
    )
    runs = SequenceMatcher(None, wanted, got, autojunk=False).get_matching_blocks()
    return sum(run.size for run in runs if run.size >= _SHORTEST_RUN) / len(wanted)


def word_recall(expected: str, read: str) -> float:
    """Return the share of words that were read exactly, in any order and either case."""
    wanted, got = (Counter(text.casefold().split()) for text in (expected, read))
    return (wanted & got).total() / wanted.total()


def drawn_cases(data: Path, samples: int, seed: int) -> Iterator[Case]:
    """English under each condition, then each other language in a plain and in any style."""
    fonts, photos = find_fonts(), sorted((data / "images/photos").glob("*.jpg"))
    rows = [row for name in _SOURCES for row in read_jsonl(data / "train" / f"{name}.jsonl")]
    plans = [("en", condition) for condition in _CONDITIONS]
    plans += [(language, name) for language in _LANGUAGES for name in ("plain", "any style")]
    for language, condition in plans:
        group = f"{language}, {condition}"
        rng = Random(f"{seed} {group}")
        shortest = 12 if language in {"zh", "ko"} else 40
        texts = [
            r["text"] for r in rows if r["lang"] == language and shortest <= len(r["text"]) <= 200
        ]
        for text in rng.choices(texts, k=samples):
            layout, style = _CONDITIONS[condition](rng)
            with Image.open(rng.choice(photos)) as photo:
                image = draw_text(text, rng, fonts, layout, photo, style)
            image.thumbnail((2048, 2048))
            yield Case(group, image, partial(character_recall, text))


def real_cases(data: Path) -> Iterator[Case]:
    """Receipts score their word recall, and photos 1 if anything at all is read."""
    for row in read_jsonl(data / "images/text/labels.jsonl"):
        if row["kind"] == "receipt":
            image = Image.open(data / "images/text" / row["image"])
            yield Case("receipts: word recall", image, partial(word_recall, row["text"]))
    for path in sorted((data / "images/photos").glob("*.jpg")):
        yield Case("photos: share with words", Image.open(path), bool)


async def measure(reader: Reader, cases: Iterator[Case]) -> Table:
    results: dict[str, list[tuple[float, float]]] = {}
    for case in track(cases, "Reading", console=Console(stderr=True)):
        pixels = np.asarray(case.image.convert("RGB"))
        start = time.perf_counter()
        text = await reader.read(pixels)
        elapsed_ms = 1000 * (time.perf_counter() - start)
        results.setdefault(case.group, []).append((case.score(text), elapsed_ms))
    table = Table("Images", "Count", "Score", "Median ms", "Mean ms")
    for group, pairs in results.items():
        scores, times = zip(*pairs, strict=True)
        figures = (f"{mean(scores):.1%}", f"{median(times):.1f}", f"{mean(times):.1f}")
        table.add_row(group, str(len(pairs)), *figures)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure OCR. Drawn text scores character recall.")
    parser.add_argument("data", type=Path, help="the folder that holds train/ and images/")
    parser.add_argument("--samples", type=int, default=30, help="drawn images for each row")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    # Every OCR model comes with a package, so the store's folder is never used.
    reader = Reader(ModelStore(Path(), offline=True), Workers())
    cases = chain(
        drawn_cases(arguments.data, arguments.samples, arguments.seed), real_cases(arguments.data)
    )
    Console().print(asyncio.run(measure(reader, cases)))


if __name__ == "__main__":
    main()
