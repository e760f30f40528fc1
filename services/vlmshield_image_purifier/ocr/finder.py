"""Finds every line of text, spending the detector only where and at the scale that it is needed."""

from collections.abc import Iterable, Iterator
from functools import partial
from statistics import median

import cv2
import numpy as np

from vlmshield_image_purifier.ocr.boxes import SQUARISH, Box
from vlmshield_image_purifier.ocr.detector import BEST_FONT_PX, Detector
from vlmshield_image_purifier.ocr.scout import Region, Scout
from vlmshield_image_purifier.ocr.types import Pixels, Run

# An overview looks for the text that is too large for the scout.
_OVERVIEW_FONT_PX = 48
_OVERVIEW_STEP = 3
_BOX_HEIGHT_EM = 1.3

LOOSE_LETTERS = 5
"""So many separate letters may spell something, though no line joins them."""


class Finder:
    def __init__(self, scout: Scout, detector: Detector) -> None:
        self._scout = scout
        self._detector = detector

    async def find(self, run: Run, pixels: Pixels) -> list[Box]:
        height, width = pixels.shape[:2]
        everywhere = partial(Region, 0, 0, width, height)

        survey = await self._scout.survey(run, pixels)

        async def detect(regions: Iterable[Region]) -> list[list[Box]]:
            passes = [await self._detector.boxes(run, pixels, region) for region in regions]
            return await run(lambda: [[survey.vouch(box) for box in boxes] for boxes in passes])

        regions = await run(survey.regions)
        if crowded := sum(region.area for region in regions) > 0.5 * width * height:
            regions = [everywhere(max(regions, key=lambda region: region.area).font_px)]
        close = await detect(regions)
        far = await detect(map(everywhere, _overview_sizes(min(width, height))))

        found = [box for boxes in close + far for box in boxes]
        sure = [box for box in found if box.is_sure and box.aspect >= SQUARISH]
        if not crowded:
            if not sure and max(map(len, close + far), default=0) < LOOSE_LETTERS:
                # The detector takes an eye or a wheel for a letter in most photos.
                words = [[box for box in boxes if box.aspect >= SQUARISH] for boxes in close + far]
                return await run(partial(_merge, words, width, height)) if any(words) else []
            # Where there are some words, there may be others that the scout overlooked.
            font_px = median(box.height for box in sure or found) / _BOX_HEIGHT_EM
            close += await detect([everywhere(max(font_px, BEST_FONT_PX))])
        boxes = await run(partial(_merge, close + far, width, height))

        # What is left is much smaller or fainter than the text around it.
        tried = set(regions)
        missed = [r for r in await run(partial(survey.regions, boxes)) if r not in tried]
        if sum(region.area for region in missed) > 2 * width * height:  # They overlap.
            missed = [everywhere(min(region.font_px for region in missed))]
        return await run(partial(_merge, [boxes, *await detect(missed)], width, height))


def _overview_sizes(side_px: int) -> Iterator[float]:
    font_px = _OVERVIEW_FONT_PX
    if side_px > font_px / 2:
        yield font_px
    while side_px > 12 * font_px:
        font_px *= _OVERVIEW_STEP
        yield font_px


def _merge(passes: list[list[Box]], width: int, height: int) -> list[Box]:
    """Keep one box for each line. Earlier passes win, unless they saw only part of the line."""
    owners = np.zeros((height, width), np.int32)
    kept: dict[int, Box] = {}
    number = 0
    for boxes in passes:
        fresh = []
        for box in boxes:
            x, y = np.clip(box.middle_points(), 0, (width - 1, height - 1)).astype(int).T
            covered = np.count_nonzero(owners[y, x]) / len(x)
            rivals = kept.keys() & set(owners[y, x].tolist())
            if covered < 0.25:
                fresh.append(box)
            elif covered < 0.8 and all(_is_part(kept[rival], box) for rival in rivals):
                fresh.append(box)
                for rival in rivals:
                    del kept[rival]
        for box in fresh:
            number += 1
            kept[number] = box
            cv2.fillPoly(owners, [box.outline().round().astype(np.int32)], (number,))
    return list(kept.values())


def _is_part(part: Box, line: Box) -> bool:
    return part.height > 0.6 * line.height and part.length < line.length
