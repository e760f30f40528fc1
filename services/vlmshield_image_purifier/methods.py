"""The ways to purify one decoded page."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from vlmshield_image_purifier.noise import Noise
from vlmshield_image_purifier.strength import Level
from vlmshield_image_purifier.tiles import Pixels, Tile, tiles
from vlmshield_runtime.tasks import all_or_none
from vlmshield_runtime.workers import Workers

Inputs = Callable[[], list[NDArray[Any]]]
"""Makes a batch of each of a network's inputs. They are large, so they are made when needed."""
Network = Callable[[Inputs, float], Awaitable[NDArray[Any]]]
"""Also takes the milliseconds that the whole job is expected to take."""


@dataclass(frozen=True)
class Job:
    padded: Pixels
    size: tuple[int, int]
    """The height and width without padding."""
    level: Level
    seed: bytes
    page: int
    job_ms: float

    def crop(self, padded: Pixels) -> Pixels:
        return padded[: self.size[0], : self.size[1]]


class Method(Protocol):
    version: str

    async def purify(self, job: Job) -> tuple[Pixels, Level]:
        """Return the page at its own size, and the level that was really applied."""


class Untouched:
    version = "none"

    async def purify(self, job: Job) -> tuple[Pixels, Level]:
        return job.crop(job.padded), Level(0)


class OneStep:
    def __init__(self, denoiser: Network, version: str, workers: Workers) -> None:
        self._denoiser = denoiser
        self.version = version
        self._workers = workers

    async def purify(self, job: Job) -> tuple[Pixels, Level]:
        height, width = job.padded.shape[:2]
        noise = await self._workers.run(
            partial(Noise, job.seed, job.page, height, width), job_ms=job.job_ms
        )
        canvas, sigma = np.empty_like(job.padded), np.array([[job.level.sigma]], np.float32)

        async def denoise(tile: Tile) -> None:
            (denoised,) = await self._denoiser(
                lambda: [job.padded[tile.read][None], noise.window(*tile.read), sigma], job.job_ms
            )
            canvas[tile.write] = denoised[tile.keep]

        await all_or_none(map(denoise, tiles(height, width)))
        return job.crop(canvas), job.level
