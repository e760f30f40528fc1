"""Lines of text that follow an arc or a wave."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from vlmshield_image_purifier.ocr.boxes import Box
from vlmshield_image_purifier.ocr.types import Pixels

Points = NDArray[np.float64]

_BENT = 1.8  # A straight box around the line would be this many times too high.
_SHORTEST = 6


@dataclass(frozen=True)
class CurvedBox(Box):
    """A band of even height along a curve. Its pose is that of the curve's chord."""

    spine: tuple[tuple[float, float], ...]
    """Evenly spaced points, as offsets from the box's place in line heights, from either end."""

    @cached_property
    def _rails(self) -> Points:
        """The spine from left to right, with the downward direction at each of its points."""
        spine = np.array(self.spine)
        if (spine[-1] - spine[0]) @ self.pose.axes[0] < 0:
            spine = spine[::-1]
        along = np.gradient(spine, axis=0)
        along /= np.linalg.norm(along, axis=1, keepdims=True)
        return np.hstack([spine, along[:, ::-1] * ((1, -1) if self.pose.mirrored else (-1, 1))])

    def points(self, fractions: Points) -> Points:
        known = np.linspace(-0.5, 0.5, len(self.spine))
        rails = np.column_stack([np.interp(fractions[:, 0], known, rail) for rail in self._rails.T])
        offsets: Points = rails[:, :2] + fractions[:, 1:] * rails[:, 2:]
        return offsets * self.height + (self.x, self.y)

    def outline(self) -> Points:
        top = np.linspace((-0.5, -0.5), (0.5, -0.5), len(self.spine))
        return self.points(np.vstack([top, -top]))

    def part(self, start: float, end: float) -> Box:
        first, last = [(place / self.aspect - 0.5, 0) for place in (start, end)]
        points = self.points(np.linspace(first, last, 3 + round(2 * (end - start))))
        return _along(self, points, self.height)

    def trimmed(self, pixels: Pixels) -> Box:
        return self

    def _warp(self, view: Pixels, corner: Points, columns: int, rows: int) -> Pixels:
        grid = np.meshgrid(*((np.arange(count) + 0.5) / count - 0.5 for count in (columns, rows)))
        sources = self.points(np.stack(grid, axis=-1).reshape(-1, 2)) - corner - 0.5
        x, y = sources.T.reshape(2, rows, columns).astype(np.float32)
        strip = cv2.remap(view, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        return np.asarray(strip, np.uint8)


def bent_to(core: Box, contour: Points, reach: float) -> CurvedBox | None:
    """If a line's core is curved, return a band along it that is `reach` thicknesses higher."""
    along, down = ((contour - (core.x, core.y)) @ core.pose.axes.T).T
    columns = ((along - along.min()) / 2).astype(int)
    tops, bottoms = np.full(columns.max() + 1, np.inf), np.full(columns.max() + 1, -np.inf)
    np.minimum.at(tops, columns, down)
    np.maximum.at(bottoms, columns, down)
    thickness = np.percentile(bottoms - tops, 40) + 1
    if core.height < _BENT * thickness or core.length < _SHORTEST * thickness:
        return None

    places = along.min() + 1 + 2 * np.arange(len(tops))
    middles = cv2.GaussianBlur((tops + bottoms)[None] / 2, (0, 1), thickness / 2)[0]
    step = max(1, round(thickness / 2))
    spine = np.column_stack([places, middles])[step // 2 :: step]
    # The core stops short of the first and last letters.
    before, after = 3 * spine[0] - 2 * spine[1], 3 * spine[-1] - 2 * spine[-2]
    spine = np.vstack([before, spine, after]) @ core.pose.axes + (core.x, core.y)
    return _along(core, spine, thickness * (1 + reach))


def _along(box: Box, points: Points, height: float) -> CurvedBox:
    walked = np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())
    stops = np.linspace(0, walked[-1], len(points))
    even = np.column_stack([np.interp(stops, walked, axis) for axis in points.T])
    x, y = middle = even.mean(axis=0)
    spine = tuple(map(tuple, (even - middle) / height))
    return CurvedBox(x, y, walked[-1], height, box.pose, box.is_sure, spine)
