"""Decodes an image, purifies it, and reads the words in the result."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Protocol

import numpy as np

from vlmshield.errors import SetupError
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
from vlmshield_image_purifier.methods import Job, Method
from vlmshield_image_purifier.noise import noise_seed
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_image_purifier.strength import choose_level, is_perturbed
from vlmshield_image_purifier.tiles import Pixels, pad, padded_side, tiles
from vlmshield_runtime.cache import MessageCache, cache_key
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.tasks import all_or_none
from vlmshield_runtime.workers import Workers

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
        methods: Mapping[int, Method],
        reader: WordReader,
        workers: Workers,
        memory: MemoryBudget,
        noise_secret: bytes,
    ) -> None:
        self._settings = settings
        self._denoiser = denoiser
        self._methods = methods
        self._reader = reader
        self._workers = workers
        self._memory = memory
        self._noise_secret = noise_secret
        self._cache = MessageCache(PurifyImageResponse, settings.cache_bytes)

    async def measure(self, tenant: str, request: MeasureImageRequest) -> MeasureImageResponse:
        sizes = await self._workers.run(partial(page_sizes, request.data, self._settings), job_ms=0)
        return MeasureImageResponse(
            pixels=sum(map(math.prod, sizes)),
            pages=len(sizes),
            diffpure_seconds=self._settings.diffpure.seconds_allowed,
        )

    async def purify(self, tenant: str, request: PurifyImageRequest) -> PurifyImageResponse:
        data = request.data  # Each read of the field copies it.
        sizes, seed = await self._workers.run(
            lambda: (
                page_sizes(data, self._settings),
                noise_seed(self._noise_secret, tenant, data),
            ),
            job_ms=len(data) * _MS_PER_FILE_BYTE,
        )
        if request.method not in self._methods:
            raise SetupError("the image purifier has not loaded DiffPure; give it the same profile")
        versions = self._methods[request.method].version, self._reader.version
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
        pixels = await run(lambda: pad(page.pixels))
        estimates = (
            run(partial(self._denoiser.perturbation, pixels[tile.read]))
            for tile in tiles(*pixels.shape[:2])
        )
        perturbation = float(np.max(await all_or_none(estimates)))
        job = Job(pixels, (height, width), choose_level(request, perturbation), seed, index, job_ms)
        purified, level = await self._methods[request.method].purify(job)
        encoded, media_type = await run(lambda: encode(purified, page, level))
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

    def _working_bytes(self, size: Size) -> int:
        padded = map(padded_side, output_size(size, self._settings.max_output_pixels))
        return max(
            math.prod(size) * _BYTES_PER_DECODED_PIXEL,
            math.prod(padded) * _BYTES_PER_PURIFIED_PIXEL,
        )
