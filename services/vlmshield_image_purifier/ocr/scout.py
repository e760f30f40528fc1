"""Says where small text may be, for a tenth of the detector's work."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import cv2
import numpy as np

from vlmshield_image_purifier.ocr.boxes import Box
from vlmshield_image_purifier.ocr.pixels import map_tiles, padded
from vlmshield_image_purifier.ocr.types import Floats, Pixels, Run
from vlmshield_runtime.sessions import open_session

CELL_PX = 16

# A region is a patch of cells that may be text, and that together are good evidence of it.
_MAYBE_LOGIT = 0.0
_EVIDENCE = 3.0
_SURE_LOGIT = 3.5
_SAMPLED_CELLS = 32


@dataclass(frozen=True)
class Region:
    left: int
    top: int
    width: int
    height: int
    font_px: float
    lettering: Pixels | None = field(default=None, compare=False)
    """A typical patch of its text, which shows how much the contrast must be raised."""

    @property
    def area(self) -> int:
        return self.width * self.height


class Survey:
    """The scout's view of one image: each cell's logit of being text, and its log font size."""

    def __init__(self, pixels: Pixels, cells: Floats) -> None:
        self._pixels = pixels
        self._cells = cells

    def regions(self, explained: Sequence[Box] = ()) -> list[Region]:
        """Return the places that seem to hold text other than that in the given boxes."""
        known = np.zeros(self._cells.shape[:2], np.uint8)
        for box in explained:
            outline = (box.outline() / CELL_PX - 0.5).round().astype(np.int32)
            cv2.fillPoly(known, [outline], (1,))
        weights = np.maximum(self._cells[..., 0] - _MAYBE_LOGIT, 0) * (known == 0)
        near = cv2.dilate((weights > 0).astype(np.uint8), np.ones((3, 3), np.uint8))
        count, labels, bounds, _ = cv2.connectedComponentsWithStats(near)
        evidence = np.bincount(labels.ravel().astype(int), weights.ravel(), count)

        regions = []
        for label in np.flatnonzero(evidence > _EVIDENCE):
            x, y, across, down = bounds[label, :4].astype(int).tolist()
            window = np.s_[y : y + down, x : x + across]
            own = weights[window] * (labels[window] == label)
            sure = np.argwhere(own >= 0.4 * own.max()) + np.array([y, x])
            height, width = self._patch(y, x, down, across).shape[:2]
            font_px = np.exp(np.percentile(self._cells[*sure.T, 1], 30))
            patches = [self._patch(*cell) for cell in sure[:: 1 + len(sure) // _SAMPLED_CELLS]]
            patches.sort(key=lambda patch: np.ptp(patch, axis=(0, 1)).max())
            typical = patches[len(patches) * 2 // 3]
            regions.append(Region(x * CELL_PX, y * CELL_PX, width, height, font_px, typical))
        return regions

    def vouch(self, box: Box) -> Box:
        """Mark a box as sure if the scout saw text all along it."""
        cells = (box.middle_points() // CELL_PX).astype(int)
        x, y = np.clip(cells, 0, np.array(self._cells.shape[1::-1]) - 1).T
        return replace(box, is_sure=True) if self._cells[y, x, 0].mean() > _SURE_LOGIT else box

    def _patch(self, row: int, column: int, down: int = 1, across: int = 1) -> Pixels:
        return self._pixels[row * CELL_PX :, column * CELL_PX :][
            : down * CELL_PX, : across * CELL_PX
        ]


class Scout:
    def __init__(self, path: Path) -> None:
        self._session = open_session(path)

    async def survey(self, run: Run, pixels: Pixels) -> Survey:
        return Survey(pixels, await map_tiles(run, self._rate, pixels, CELL_PX))

    def _rate(self, tile: Pixels) -> Floats:
        framed, above, before = padded(tile, CELL_PX)
        cells: Floats = self._session.run(None, {"pixels": framed[None]})[0][0]
        return cells.transpose(1, 2, 0)[above // CELL_PX :, before // CELL_PX :]
