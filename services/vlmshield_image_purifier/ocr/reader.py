"""Finds the lines of an image and reads them."""

from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from vlmshield_image_purifier.ocr.models import DETECTOR_FILE, PADDLE, RECOGNISER_FILE
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.sessions import open_session
from vlmshield_runtime.workers import Workers


class Reader:
    """Reads upright lines, from the top down."""

    def __init__(self, store: ModelStore, workers: Workers) -> None:
        folder = store.require(PADDLE)
        self.version = PADDLE.version
        self._workers = workers
        self._detector = open_session(folder / DETECTOR_FILE, arena=False)
        self._recogniser = open_session(folder / RECOGNISER_FILE)
        characters = self._recogniser.get_modelmeta().custom_metadata_map["character"]
        self._alphabet = ["", *characters.splitlines(), " "]

    async def read(self, pixels: NDArray[np.uint8]) -> str:
        """Return the lines of an RGB image, joined by newlines."""
        run = partial(self._workers.run, job_ms=pixels.size / 10_000)
        lines = [await run(partial(self._read, c)) for c in await run(partial(self._find, pixels))]
        return "\n".join(line for line in lines if len(line) > 1)

    def _find(self, pixels: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
        height, width = pixels.shape[:2]
        padded = np.pad(pixels, ((0, -height % 32), (0, -width % 32), (0, 0)), "edge")
        mask = self._detector.run(None, {"x": _tensor(padded)})[0][0, 0] > 0.3
        contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, 2)
        crops = []
        for x, y, w, h in sorted(map(cv2.boundingRect, contours), key=lambda r: (r[1], r[0])):
            grow = round(0.8 * w * h / (w + h))
            if w > h >= 3:
                crops.append(
                    padded[max(0, y - grow) : y + h + grow, max(0, x - grow) : x + w + grow]
                )
        return crops

    def _read(self, crop: NDArray[np.uint8]) -> str:
        strip = np.asarray(cv2.resize(crop, (max(16, 40 * crop.shape[1] // len(crop)), 48)))
        best = self._recogniser.run(None, {"x": _tensor(strip)})[0][0].argmax(axis=1)
        return "".join(self._alphabet[i] for i in best[np.diff(best, prepend=0) != 0]).strip()


def _tensor(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    return (pixels.transpose(2, 0, 1)[None, ::-1] / 127.5 - 1).astype(np.float32)
