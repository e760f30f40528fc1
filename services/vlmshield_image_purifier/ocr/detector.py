"""Outlines the lines of text in one region, at one scale, with PP-OCRv6's detector."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from vlmshield_image_purifier.ocr.boxes import Box, Pose
from vlmshield_image_purifier.ocr.curves import bent_to
from vlmshield_image_purifier.ocr.pixels import map_tiles, padded, paddle_input, resized, stretched
from vlmshield_image_purifier.ocr.scout import Region
from vlmshield_image_purifier.ocr.types import Floats, Pixels, Run
from vlmshield_runtime.sessions import open_session

BEST_FONT_PX = 16
_MAX_SCALE = 2.0
_STRIDE_PX = 32
_CORE_PROBABILITY = 0.3
_LINE_PROBABILITY = 0.6
_SURE_PROBABILITY = 0.88
# Short patterns fool the detector. The scout vouches for short words, unless they are too large.
_SURE_ASPECT, _SURE_HEADLINE_ASPECT, _HEADLINE_PX = 6, 2.5, 60
# The network marks only the core of a line. This is how far a line reaches beyond its core, as a
# multiple of the core's area over its perimeter.
_REACH = 1.6


class Detector:
    def __init__(self, path: Path) -> None:
        self._session = open_session(path)

    async def boxes(self, run: Run, pixels: Pixels, region: Region) -> list[Box]:
        view = pixels[region.top :, region.left :][: region.height, : region.width]
        scale = min(_MAX_SCALE, BEST_FONT_PX / region.font_px)
        if 0.9 < scale < 1.15:
            scale = 1
        size = (region.width * scale, region.height * scale)
        view = await run(lambda: resized(stretched(view, region.lettering), *size))
        cores = await map_tiles(run, self._cores, view)
        across, down = region.width / view.shape[1], region.height / view.shape[0]
        return [
            replace(
                box,
                x=region.left + box.x * across,
                y=region.top + box.y * down,
                length=box.length / scale,
                height=box.height / scale,
            )
            for box in await run(partial(_outline, cores, scale))
        ]

    def _cores(self, tile: Pixels) -> Pixels:
        """Return each pixel's probability of being in the core of a line, in 255ths."""
        height, width = tile.shape[:2]
        framed, above, before = padded(tile, _STRIDE_PX)
        cores: Floats = self._session.run(None, paddle_input(framed))[0]
        return (255 * cores[0, 0, above:, before:][:height, :width]).astype(np.uint8)


def _outline(cores: Pixels, scale: float) -> list[Box]:
    mask = (cores > round(255 * _CORE_PROBABILITY)).astype(np.uint8)
    boxes = []
    for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        (x, y), (length, height), degrees = cv2.minAreaRect(contour)
        if length < height:
            length, height, degrees = height, length, degrees + 90
        length, height = length + 1, height + 1
        left, top, across, down = cv2.boundingRect(contour)
        window = np.s_[top : top + down, left : left + across]
        score = cv2.mean(cores[window], mask[window])[0] / 255
        if height < 2 or score < _LINE_PROBABILITY:
            continue
        pose = Pose(math.radians((degrees + 80) % 180 - 80))
        core = Box(x + 0.5, y + 0.5, length, height, pose, is_sure=False)
        reach = _REACH * length * height / (length + height)
        curved = bent_to(core, contour[:, 0].astype(np.float64) + 0.5, _REACH)
        box = curved or replace(core, length=length + reach, height=height + reach)
        shortest = _SURE_HEADLINE_ASPECT if box.height / scale > _HEADLINE_PX else _SURE_ASPECT
        boxes.append(replace(box, is_sure=score > _SURE_PROBABILITY and box.aspect > shortest))
    return boxes
