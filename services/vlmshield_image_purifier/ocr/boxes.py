"""The rectangle around a line of text, at any angle."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from vlmshield_image_purifier.ocr.pixels import resized, stretched
from vlmshield_image_purifier.ocr.types import Pixels

# Below this length for its height, a box's longer side does not tell which way its text runs.
SQUARISH = 1.6


@dataclass(frozen=True)
class Pose:
    """How text lies. The angle, in radians clockwise, is that of its left-to-right direction."""

    angle: float = 0
    mirrored: bool = False

    @property
    def axes(self) -> NDArray[np.float64]:
        """The text's rightward and downward directions in the image, as rows."""
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return np.array([[cos, sin], [sin, -cos] if self.mirrored else [-sin, cos]])

    def resembles(self, other: "Pose") -> bool:
        return self.mirrored == other.mirrored and math.cos(self.angle - other.angle) > 0.9


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    length: float
    height: float
    pose: Pose
    is_sure: bool
    """Whether it is plainly text, and so worth any effort, or may be a pattern in a photo."""

    @property
    def aspect(self) -> float:
        return self.length / self.height

    def points(self, fractions: NDArray[np.float64]) -> NDArray[np.float64]:
        """Place (along, down) pairs, each from -0.5 to 0.5, in the image."""
        return (fractions * (self.length, self.height)) @ self.pose.axes + (self.x, self.y)

    def outline(self) -> NDArray[np.float64]:
        return self.points(np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]]))

    def middle_points(self) -> NDArray[np.float64]:
        """Return points that are spread evenly along the middle of the line."""
        along = np.linspace(-0.48, 0.48, 4 + round(3 * self.aspect))
        return self.points(np.stack(np.meshgrid(along, (-0.2, 0, 0.2)), axis=-1).reshape(-1, 2))

    def part(self, start: float, end: float) -> "Box":
        """Return a stretch of the line. Places along a line are measured in its own heights."""
        x, y = self.points(np.array([(start + end) / 2 / self.aspect - 0.5, 0]))
        return replace(self, x=x, y=y, length=(end - start) * self.height)

    def facing(self, pose: Pose) -> "Box":
        """Return the same area, taken to lie as nearly like `pose` as its shape allows."""
        if self.aspect < SQUARISH:
            length, height = np.ptp(self.outline() @ pose.axes.T, axis=0)
            return replace(self, length=length, height=height, pose=pose)
        backwards = math.cos(self.pose.angle - pose.angle) < 0
        return replace(self, pose=Pose(self.pose.angle + math.pi * backwards, pose.mirrored))

    def turns(self) -> list["Box"]:
        """Return the line as it is, upside down, and in the mirror image of each."""
        return [
            replace(self, pose=Pose(self.pose.angle + turn, self.pose.mirrored != flip))
            for turn, flip in ((0, False), (math.pi, False), (math.pi, True), (0, True))
        ]

    def trimmed(self, pixels: Pixels) -> "Box":
        """Narrow the box to its ink and a margin. The detector is generous with small text."""
        if self.aspect < SQUARISH:
            return self
        rows = 32
        strip = self.cut_from(pixels, rows).astype(np.float32)
        ink = np.abs(np.diff(strip, axis=1)).sum(axis=(1, 2))
        blank = np.flatnonzero(ink - ink.min() < 0.04 * np.ptp(ink))
        top = blank[blank < 0.35 * rows].max(initial=-1) + 1
        bottom = blank[blank > 0.65 * rows].min(initial=rows)
        margin = 0.2 * (bottom - top)
        top, bottom = max(0, top - margin) / rows, min(rows, bottom + margin) / rows
        x, y = self.points(np.array([0, (top + bottom - 1) / 2]))
        return replace(self, x=x, y=y, height=self.height * (bottom - top))

    def cut_from(self, pixels: Pixels, height_px: int) -> Pixels:
        """Return the line as an upright strip, in full contrast."""
        outline = self.outline()
        last = np.array(pixels.shape[1::-1]) - 1
        left, top = corner = np.clip(outline.min(axis=0) - 2, 0, last).astype(int)
        right, bottom = np.clip(outline.max(axis=0) + 3, 0, last).astype(int) + 1
        # Warping does not filter, so large letters are cut out at their own size and then shrunk.
        rows = max(height_px, min(round(self.height), 4 * height_px))
        columns = max(1, round(rows * self.aspect))
        strip = self._warp(pixels[top:bottom, left:right], corner, columns, rows)
        return stretched(resized(strip, height_px * self.aspect, height_px))

    def _warp(self, view: Pixels, corner: NDArray[np.float64], columns: int, rows: int) -> Pixels:
        steps = self.pose.axes * self.height / rows
        origin = self.outline()[0] - corner + steps.sum(axis=0) / 2 - 0.5
        strip = cv2.warpAffine(
            view,
            np.column_stack([steps.T, origin]),
            (columns, rows),
            flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return np.asarray(strip, np.uint8)
