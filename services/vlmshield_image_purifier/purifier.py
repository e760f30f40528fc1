"""Decodes an image, purifies it by one step of diffusion, and reads the words in the result."""

import asyncio
import math
from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from vlmshield.v1.image_pb2 import PurifiedImage
from vlmshield.v1.image_purifier_pb2 import (
    MeasureImageRequest,
    MeasureImageResponse,
    PurifyImageRequest,
    PurifyImageResponse,
)
from vlmshield_image_purifier.decode import decode_page, output_size
from vlmshield_image_purifier.denoiser import Denoiser
from vlmshield_image_purifier.encode import as_sent, encode
from vlmshield_image_purifier.headers import Size, page_sizes
from vlmshield_image_purifier.noise import Noise, noise_seed
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_image_purifier.strength import choose_level, is_perturbed
from vlmshield_image_purifier.tiles import Pixels, Tile, pad, padded_side, tiles
from vlmshield_runtime.cache import MessageCache, cache_key
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.workers import Workers

T = TypeVar("T")

# Rough costs, which only order the work and share out the memory.
_MS_PER_PIXEL = 1e-4
_MS_PER_FILE_BYTE = 1e-6
_BYTES_PER_DECODED_PIXEL = 16
_BYTES_PER_PURIFIED_PIXEL = 20


class WordReader(Protocol):
    @property
    def version(self) -> str: ...

    async def read(self, pixels: Pixels) -> str: ...


class ImagePurifier:
    def __init__(
        self,
        settings: ImagePurifierSettings,
        denoiser: Denoiser,
        reader: WordReader,
        workers: Workers,
        memory: MemoryBudget,
        noise_secret: bytes,
    ) -> None:
        self._settings = settings
        self._denoiser = denoiser
        self._reader = reader
        self._workers = workers
        self._memory = memory
        self._noise_secret = noise_secret
        self._cache = MessageCache(PurifyImageResponse, settings.cache_bytes)

    async def measure(self, tenant: str, request: MeasureImageRequest) -> MeasureImageResponse:
        sizes = await self._workers.run(partial(page_sizes, request.data, self._settings), job_ms=0)
        return MeasureImageResponse(pixels=sum(map(math.prod, sizes)), pages=len(sizes))

    async def purify(self, tenant: str, request: PurifyImageRequest) -> PurifyImageResponse:
        data = request.data  # Each read of the field copies it.
        sizes, seed = await self._workers.run(
            lambda: (
                page_sizes(data, self._settings),
                noise_seed(self._noise_secret, tenant, data),
            ),
            job_ms=len(data) * _MS_PER_FILE_BYTE,
        )
        versions = self._denoiser.version, self._reader.version
        options = request.strength, request.doubtful_message, request.skip_words
        # The seed is a digest of the content, so the file is hashed only once.
        key = cache_key(tenant, seed, versions, options, self._settings.max_output_pixels)
        if cached := self._cache.get(key):
            return cached

        response = PurifyImageResponse(denoiser_version=versions[0], reader_version=versions[1])
        job_ms = sum(map(math.prod, sizes)) * _MS_PER_PIXEL
        for index, size in enumerate(sizes):
            async with self._memory.reserve(self._working_bytes(size)):
                response.pages.append(await self._purify_page(request, data, index, seed, job_ms))
        self._cache.put(key, response)
        return response

    async def _purify_page(
        self, request: PurifyImageRequest, data: bytes, index: int, seed: bytes, job_ms: float
    ) -> PurifiedImage:
        run = partial(self._workers.run, job_ms=job_ms)
        page = await run(lambda: decode_page(data, index, self._settings))
        height, width = page.pixels.shape[:2]
        pixels, noise = await run(lambda: _with_noise(pad(page.pixels), seed, index))
        grid = tiles(*pixels.shape[:2])

        def estimate(tile: Tile) -> float:
            return self._denoiser.perturbation(pixels[tile.read])

        perturbation = float(np.max(await self._each(grid, estimate, job_ms)))
        level = choose_level(request, perturbation)
        canvas = np.empty_like(pixels)

        def denoise(tile: Tile) -> None:
            denoised = self._denoiser.purify(
                pixels[tile.read], noise.window(*tile.read), level.sigma
            )
            canvas[tile.write] = denoised[tile.keep]

        await self._each(grid, denoise, job_ms)
        encoded, media_type = await run(lambda: encode(canvas[:height, :width], page, level))
        words = ""
        if not request.skip_words:
            words = await self._reader.read(await run(lambda: as_sent(encoded)))
        return PurifiedImage(
            data=encoded,
            media_type=media_type,
            width=width,
            height=height,
            words=words,
            perturbation=perturbation,
            noise_sigma=level.sigma,
            notes=[*page.notes, *["perturbed_image"] * is_perturbed(perturbation)],
        )

    async def _each(self, grid: list[Tile], work: Callable[[Tile], T], job_ms: float) -> list[T]:
        """Run a slice for each tile. Those that have not started are dropped on cancellation."""
        return await asyncio.gather(
            *(self._workers.run(partial(work, tile), job_ms=job_ms) for tile in grid)
        )

    def _working_bytes(self, size: Size) -> int:
        padded = map(padded_side, output_size(size, self._settings.max_output_pixels))
        return max(
            math.prod(size) * _BYTES_PER_DECODED_PIXEL,
            math.prod(padded) * _BYTES_PER_PURIFIED_PIXEL,
        )


def _with_noise(pixels: Pixels, seed: bytes, page: int) -> tuple[Pixels, Noise]:
    return pixels, Noise(seed, page, *pixels.shape[:2])
