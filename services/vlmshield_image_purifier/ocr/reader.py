"""Finds the lines of an image, reads them and puts them in order."""

import asyncio
from collections import deque
from functools import partial

from vlmshield_image_purifier.ocr.boxes import Box
from vlmshield_image_purifier.ocr.detector import Detector
from vlmshield_image_purifier.ocr.finder import Finder
from vlmshield_image_purifier.ocr.junk import without_junk
from vlmshield_image_purifier.ocr.lines import LineReader
from vlmshield_image_purifier.ocr.models import (
    DETECTOR_FILE,
    MODELS,
    PADDLE,
    RECOGNISER_FILE,
    SCOUT_FILE,
    SHIPPED,
)
from vlmshield_image_purifier.ocr.order import in_reading_order
from vlmshield_image_purifier.ocr.paddle import PaddleRecogniser
from vlmshield_image_purifier.ocr.scout import Scout
from vlmshield_image_purifier.ocr.scripts import SCRIPTS
from vlmshield_image_purifier.ocr.strips import Line, Recognisers
from vlmshield_image_purifier.ocr.tesseract import TesseractRecogniser
from vlmshield_image_purifier.ocr.types import Pixels, Run
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.workers import Workers

_SMALLEST_LETTER_PX = 5
_LARGEST_WAVE = 16
_FINDING_MS_PER_MEGAPIXEL = 50
_READING_MS_PER_LINE_HEIGHT = 0.7


class Reader:
    """Reads the words in images. One reader serves any number of concurrent calls."""

    def __init__(self, store: ModelStore, workers: Workers) -> None:
        paddle, shipped = store.require(PADDLE), store.require(SHIPPED)
        self.version = "-".join(model.version for model in MODELS)
        self._workers = workers
        self._finder = Finder(Scout(shipped / SCOUT_FILE), Detector(paddle / DETECTOR_FILE))
        self._recognisers = Recognisers(
            PaddleRecogniser(paddle / RECOGNISER_FILE),
            {script: TesseractRecogniser(shipped / script.file) for script in SCRIPTS},
        )

    async def read(self, pixels: Pixels) -> str:
        """Return the lines of an RGB image in reading order, joined by newlines."""
        height, width = pixels.shape[:2]
        if min(height, width) < _SMALLEST_LETTER_PX:
            return ""
        job_ms = _FINDING_MS_PER_MEGAPIXEL * height * width / 1e6
        boxes = await self._finder.find(partial(self._workers.run, job_ms=job_ms), pixels)
        if not boxes:
            return ""

        job_ms += _READING_MS_PER_LINE_HEIGHT * sum(box.aspect for box in boxes)
        run = partial(self._workers.run, job_ms=job_ms)
        lines = await _read_lines(run, LineReader(self._recognisers, pixels), boxes)
        return await run(lambda: in_reading_order(without_junk(lines)))


async def _read_lines(run: Run, reader: LineReader, boxes: list[Box]) -> list[Line]:
    """Read in waves whose sizes do not depend on the machine, so that the text does not either."""
    # Long lines go first: they show a pose and a script most clearly, for the others to follow.
    waiting = deque(sorted(boxes, key=lambda box: -box.aspect))
    lines: list[Line] = []
    while waiting:
        wave = [waiting.popleft() for _ in range(min(2 + len(lines), _LARGEST_WAVE, len(waiting)))]
        pieces = await asyncio.gather(*(run(partial(reader.read_piece, box)) for box in wave))
        read = [line for line, _ in pieces]
        reader.learn(read)
        lines += read
        waiting += (rest for _, rest in pieces if rest)
    return [await run(partial(reader.reconsider, line)) for line in lines]
