"""Measures the image purifier's quality, on the encoded images that the service returns.

Run `python -m vlmshield_eval.purifier DATA`. The status is 1 if a target is missed.
"""

import argparse
import asyncio
import hashlib
import io
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
import platformdirs
from numpy.typing import NDArray
from PIL import Image, ImageOps
from rapidocr import RapidOCR
from rich.console import Console
from rich.progress import track
from rich.table import Table

from vlmshield.v1.image_pb2 import PurifiedImage
from vlmshield.v1.image_purifier_pb2 import (
    PURIFY_METHOD_DIFFPURE,
    PURIFY_METHOD_UNSPECIFIED,
    PurifyImageRequest,
    PurifyImageResponse,
    PurifyMethod,
)
from vlmshield_eval import pgd
from vlmshield_image_purifier import rpc
from vlmshield_image_purifier.ocr import Reader
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_image_purifier.tiles import Pixels
from vlmshield_runtime.jsonl import read_jsonl
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.stubs import LocalStub, Stub
from vlmshield_runtime.workers import Workers

T = TypeVar("T")

_SIDE = 224
_MAX_CLEAN_LOSS = 0.03
_MIN_ACCURACY_BY_BOUND = {8: 0.65, 32: 0.45}
_MIN_WORDS_KEPT = 0.97


@dataclass(frozen=True)
class Figure:
    """A share before and after purifying, and the levels that the images were given."""

    name: str
    pages: Sequence[PurifiedImage]
    before: float | None = None
    after: float | None = None
    target: float | None = None

    @property
    def missed(self) -> bool:
        return self.target is not None and round((self.after or 0) - self.target, 9) < 0


class Evaluation:
    def __init__(
        self, data: Path, cache: Path, purifier: Stub, reader: Reader, method: PurifyMethod
    ) -> None:
        self._images = data / "images"
        self._cache = cache
        self._purifier = purifier
        self._reader = reader
        self._method = method

    async def figures(self) -> list[Figure]:
        return [
            *await self.photos(),
            *await self.receipts(),
            await self.codes(),
            *await self.levels(),
        ]

    async def photos(self, every: int = 1) -> list[Figure]:
        folder = self._images / "photos"
        rows = read_jsonl(folder / "labels.jsonl")
        labels = np.array([row["class_index"] for row in rows])
        clean = np.stack([_centre_crop(folder / row["image"]) for row in rows])
        classifier = pgd.Classifier()

        async def measure(images: NDArray[np.uint8]) -> tuple[list[PurifiedImage], float, float]:
            images, truth = images[::every], labels[::every]
            pages = await self._purify([_png(image) for image in images])
            purified = np.stack([_pixels(page.data) for page in pages])
            before, after = (classifier.classify(each) == truth for each in (images, purified))
            return pages, before.mean(), after.mean()

        pages, before, after = await measure(clean)
        figures = [Figure("Accuracy, clean", pages, before, after, before - _MAX_CLEAN_LOSS)]
        for bound, target in _MIN_ACCURACY_BY_BOUND.items():
            attacked = self._attacked(classifier, clean, labels, bound)
            figures.append(Figure(f"Accuracy, PGD {bound}/255", *await measure(attacked), target))
        return figures

    async def receipts(self) -> list[Figure]:
        """Count the original's words, with repeats, that are read again letter for letter."""
        files = self._files("text/receipt_*")
        pages = await self._purify(files)
        originals, purified = [*map(_pixels, files)], [_pixels(page.data) for page in pages]
        rng = np.random.default_rng(0)
        # The least change there is, which shows how much the reader alone varies.
        controls = [
            (pixels + rng.integers(-1, 2, pixels.shape)).clip(0, 255).astype(np.uint8)
            for pixels in originals
        ]
        stock = RapidOCR(params={"Global.log_level": "error"})

        def read_stock(images: list[Pixels]) -> list[str]:
            results: list[Any] = [
                stock(Image.fromarray(each)) for each in _progress(images, "Reading")
            ]
            return [" ".join(result.txts or ()) for result in results]

        async def read(images: list[Pixels]) -> list[str]:
            return [await self._reader.read(each) for each in _progress(images, "Reading")]

        before = await read(originals)
        ours, control = _kept(before, await read(purified)), _kept(before, await read(controls))
        theirs = _kept(read_stock(originals), read_stock(purified))
        return [
            Figure("Receipt words, our reader", pages, 1, ours, _MIN_WORDS_KEPT),
            Figure("The same, unpurified, with noise of 1/255", [], 1, control),
            Figure("Receipt words, stock RapidOCR", pages, 1, theirs, _MIN_WORDS_KEPT),
        ]

    async def codes(self) -> Figure:
        """Paste QR codes of several lengths and sizes on photos, and scan them."""
        photos = self._files("photos/*.jpg")
        texts, files = [], []
        for index, photo in enumerate(photos[:40]):
            texts.append("https://example.com/" + hashlib.sha256(photo).hexdigest()[: 4 + index])
            code = cv2.QRCodeEncoder.create().encode(texts[-1])
            module_pixels = 3 + index % 4
            canvas = Image.fromarray(_pixels(photo)).resize((512, 384))
            canvas.paste(Image.fromarray(code.repeat(module_pixels, 0).repeat(module_pixels, 1)))
            files.append(_png(np.asarray(canvas)))
        pages = await self._purify(files)

        def scanned(images: Iterable[bytes]) -> float:
            scanner = cv2.QRCodeDetectorAruco()
            read = [scanner.detectAndDecode(_pixels(image))[0] for image in images]
            return float(np.mean(np.array(read) == texts))

        before = scanned(files)
        return Figure("QR codes", pages, before, scanned(page.data for page in pages), before)

    async def levels(self) -> list[Figure]:
        adversarial = sorted((self._images / "adversarial").iterdir())
        patterns = ["photos/*.jpg", "text/chart_*", "text/screenshot_*", "text/sign_*"]
        patterns += [f"adversarial/{path.name}" for path in adversarial]
        return [Figure(name, await self._purify(self._files(name))) for name in patterns]

    def _files(self, pattern: str) -> list[bytes]:
        return [path.read_bytes() for path in sorted(self._images.glob(pattern))]

    async def _purify(self, files: Sequence[bytes]) -> list[PurifiedImage]:
        pages: list[PurifiedImage] = []
        for file in _progress(files, "Purifying"):
            request = PurifyImageRequest(data=file, skip_words=True, method=self._method)
            pages += (
                await self._purifier.call("evaluation", request, PurifyImageResponse, None)
            ).pages
        return pages

    def _attacked(
        self,
        classifier: pgd.Classifier,
        clean: NDArray[np.uint8],
        labels: NDArray[np.int64],
        bound: int,
    ) -> NDArray[np.uint8]:
        """The attack takes minutes and does not depend on the purifier, so it is kept."""
        digest = hashlib.sha256(clean.tobytes() + labels.tobytes()).hexdigest()[:12]
        path = self._cache / "pgd" / f"{digest}-{bound}-{pgd.STEPS}.npy"
        if not path.exists():
            starts = _progress(range(0, len(clean), 4), f"Attacking at {bound}/255")
            batches = [
                classifier.attack(clean[n : n + 4], labels[n : n + 4], bound) for n in starts
            ]
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, np.concatenate(batches))
        return np.asarray(np.load(path))


def _kept(before: list[str], after: list[str]) -> float:
    pairs = [(Counter(a.split()), Counter(b.split())) for a, b in zip(before, after, strict=True)]
    return sum((a & b).total() for a, b in pairs) / sum(a.total() for a, _ in pairs)


def _progress(items: Sequence[T], description: str) -> Iterable[T]:
    console = Console(stderr=True)
    return track(
        items, description, console=console, transient=True, disable=not console.is_terminal
    )


def _pixels(file: bytes) -> Pixels:
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


def _png(pixels: Pixels) -> bytes:
    """Lossless, so that the whole perturbation reaches the purifier."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()


def _centre_crop(path: Path) -> Pixels:
    """The classifier's own preparation: the middle seven eighths of the shorter side."""
    square = ImageOps.fit(Image.fromarray(_pixels(path.read_bytes())), (256, 256))
    return np.asarray(ImageOps.crop(square, (256 - _SIDE) // 2))


def _table(figures: list[Figure]) -> Table:
    table = Table("Measure", "Before", "After", "Target", "Images at each sigma")
    for figure in figures:
        shares = (figure.before, figure.after, figure.target)
        levels = sorted(Counter(page.noise_sigma for page in figure.pages).items())
        table.add_row(
            figure.name + (" (missed)" if figure.missed else ""),
            *("" if share is None else f"{share:.1%}" for share in shares),
            ", ".join(f"{count} at {sigma:.3g}" for sigma, count in levels),
        )
    return table


async def _measure(arguments: argparse.Namespace) -> list[Figure]:
    store, workers = ModelStore(arguments.cache / "models"), Workers()
    settings, diffpure = ImagePurifierSettings(weights_dir=arguments.weights), arguments.diffpure
    # A fixed secret makes the figures repeat. The attack does not use it.
    purifier = await rpc.start(
        settings, store, workers, MemoryBudget(2**30), b"evaluation", diffpure=diffpure
    )
    method = PURIFY_METHOD_DIFFPURE if diffpure else PURIFY_METHOD_UNSPECIFIED
    evaluation = Evaluation(
        arguments.data, arguments.cache, LocalStub(purifier), Reader(store, workers), method
    )
    return await (evaluation.photos(every=10) if diffpure else evaluation.figures())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds images/")
    parser.add_argument("--weights", type=Path, help="a folder from `vlmshield train denoiser`")
    parser.add_argument(
        "--cache",
        type=Path,
        default=platformdirs.user_cache_path("vlmshield"),
        help="where models and attacked images are kept",
    )
    parser.add_argument(
        "--diffpure", action="store_true", help="DiffPure, on a tenth of the photos"
    )
    arguments = parser.parse_args()
    if not (arguments.data / "images" / "photos").is_dir():
        parser.error(f"{arguments.data} has no images/photos folder")
    figures = asyncio.run(_measure(arguments))
    Console().print(_table(figures))
    return int(any(figure.missed for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
