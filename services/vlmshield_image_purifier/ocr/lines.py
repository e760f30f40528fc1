"""Reads each line of one image in whichever pose and script explains it best."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from vlmshield_image_purifier.ocr.boxes import Box, Pose
from vlmshield_image_purifier.ocr.glyphs import INK_SAMPLES, ink_along
from vlmshield_image_purifier.ocr.paddle import STRIP_HEIGHT_PX
from vlmshield_image_purifier.ocr.scripts import Script
from vlmshield_image_purifier.ocr.strips import Line, Recognisers, Strip
from vlmshield_image_purifier.ocr.types import Pixels

# Qualities, as `glyphs.quality` measures them. A wrong pose or script seldom passes 0.9.
_DECISIVE = 0.93
_FAIR = 0.8
_FAINT = 0.4
_HABIT_BONUS = 0.12

# Lengths, in line heights.
_LONGEST_PIECE = 32
_SAMPLE = 7
_SHORTEST_SEARCHED = 2
_SHORTEST_TELLING = 4

_LOWEST_SEARCHED_PX = 8
_MAX_HABITS = 4


@dataclass(frozen=True)
class _Habit:
    """A pose and script in which a line of this image was read well."""

    pose: Pose
    script: Script | None

    def fits(self, line: Line) -> bool:
        return line.box.pose.resembles(self.pose) and line.script in (None, self.script)


class LineReader:
    """Remembers the poses and scripts that have worked in an image, and tries those first."""

    def __init__(self, recognisers: Recognisers, pixels: Pixels) -> None:
        self._recognisers = recognisers
        self._pixels = pixels
        self._habits: list[_Habit] = []
        self._doubtful: dict[Line, list[_Habit]] = {}

    def read_piece(self, box: Box) -> tuple[Line, Box | None]:
        """Read a line, or if it is long its start, up to a gap between words. Return the rest."""
        if box.aspect <= _LONGEST_PIECE:
            return self._read(box), None
        start = 0.7 * _LONGEST_PIECE
        window = box.part(start, 0.9 * _LONGEST_PIECE).cut_from(self._pixels, STRIP_HEIGHT_PX)
        gap = np.convolve(ink_along(window), (1, 2, 1), "valid").argmin() + 1.5
        cut = start + float(gap) / INK_SAMPLES
        return self._read(box.part(0, cut)), box.part(cut, box.aspect)

    def learn(self, lines: list[Line]) -> None:
        """Take note of lines that were read together. Call it while nothing is being read."""
        self._doubtful |= {line: self._habits for line in lines if line.quality < _DECISIVE}
        for line in lines:
            telling = line.box.aspect >= _SHORTEST_SEARCHED and line.quality >= _FAIR
            if telling and not self._is_habit(line):
                self._habits = [_Habit(line.box.pose, line.script), *self._habits][:_MAX_HABITS]

    def reconsider(self, line: Line) -> Line:
        """Give a doubtful line the benefit of what the lines after it have shown."""
        tried = self._doubtful.get(line, self._habits)
        readings = [
            Strip(self._recognisers, self._pixels, line.box.facing(habit.pose)).read(habit.script)
            for habit in self._habits
            if habit not in tried
        ]
        return max([line, *readings], key=self._merit)

    def _read(self, box: Box) -> Line:
        strip = cache(partial(Strip, self._recognisers, self._pixels))
        box = box.trimmed(self._pixels)
        readings: list[Line] = []
        for line in self._attempts(box, strip, readings):
            readings.append(line)
            if line.quality >= _DECISIVE:
                break
        return max(readings, key=self._merit)

    def _attempts(
        self, box: Box, strip: Callable[[Box], Strip], so_far: list[Line]
    ) -> Iterator[Line]:
        """Give readings of a line from the cheapest and likeliest to a search of everything."""
        for habit in self._habits or [_Habit(Pose(), None)]:
            yield strip(box.facing(habit.pose)).read(habit.script)
        best = max(so_far, key=self._merit)
        if best.script is None and best.quality > _FAINT and box.is_sure:
            yield strip(best.box).mend(best)
            best = max(so_far, key=self._merit)
        if self._is_worth_a_search(best):
            yield from self._search(best.box, strip)
            best = max(so_far, key=self._merit)
        if best.script is not None and best.quality > _FAINT:
            yield strip(best.box).mend(best)

    def _is_worth_a_search(self, best: Line) -> bool:
        if self._is_habit(best):
            return best.quality < _FAIR and best.box.aspect >= _SHORTEST_TELLING
        return best.box.aspect >= (_SHORTEST_SEARCHED if best.box.is_sure else _SHORTEST_TELLING)

    def _search(self, box: Box, strip: Callable[[Box], Strip]) -> Iterator[Line]:
        """Try every pose and script on a short sample, and the promising ones on the whole line."""
        ways: list[tuple[Box, Script | None]] = [(turn, None) for turn in box.turns()]
        if box.is_sure and box.height >= _LOWEST_SEARCHED_PX:
            turns = box.turns() if box.aspect >= _SHORTEST_TELLING else [box]
            ways += [(turn, script) for turn in turns for script in self._recognisers.scripts]
        spare = (box.aspect - _SAMPLE) / 2
        promise = {}
        for turn, script in ways:
            sample = strip(turn.part(spare, spare + _SAMPLE) if spare > 1 else turn).read(script)
            if script is None or sample.script is script:
                if sample.quality >= _DECISIVE:
                    yield strip(turn).read(script)
                else:
                    promise[turn, script] = sample.quality
        for turn, script in sorted(promise, key=lambda way: -promise[way])[:3]:
            if promise[turn, script] > 0.75 * max(promise.values()):
                yield strip(turn).read(script)

    def _is_habit(self, line: Line) -> bool:
        return any(habit.fits(line) for habit in self._habits)

    def _merit(self, line: Line) -> float:
        return line.quality + _HABIT_BONUS * self._is_habit(line)
