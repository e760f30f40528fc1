"""DiffPure (Nie et al. 2022): add noise, then run a diffusion model backwards."""

import hashlib
import math
from functools import partial
from typing import Any

import cv2
import diffusers
import numpy as np
import torch
from numpy.typing import NDArray

from vlmshield.errors import SetupError, UnavailableError
from vlmshield_image_purifier.checkpoint import Checkpoint
from vlmshield_image_purifier.methods import Job, Network
from vlmshield_image_purifier.settings import DiffPureSettings
from vlmshield_image_purifier.strength import Level
from vlmshield_image_purifier.tiles import Pixels
from vlmshield_runtime.workers import Workers

Sample = NDArray[np.float32]
"""3 x side x side, from -1 to 1 before noise."""

MAX_SQUARES = 64
_SLICE_PIXELS = 256 * 256
_MS_PER_PIXEL_STEP = 0.04


class DiffPure:
    def __init__(
        self, settings: DiffPureSettings, unet: Network, checkpoint: Checkpoint, workers: Workers
    ) -> None:
        self._unet, self._workers, self._square = unet, workers, checkpoint.side
        self._side = math.ceil(settings.side / checkpoint.side) * checkpoint.side
        self._job_ms = settings.steps * self._side**2 * _MS_PER_PIXEL_STEP
        self._timesteps, self._scheduler = _respaced(settings, checkpoint.scheduler)
        # DDIM has no use for a variance that the model has learned.
        self._channels = checkpoint.out_channels if settings.sampler == "ddpm" else 3
        recipe = checkpoint.version + settings.model_dump_json(exclude={"model"})
        self.version = f"diffpure-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"

    async def purify(self, job: Job) -> tuple[Pixels, Level]:
        run = partial(self._workers.run, job_ms=self._job_ms)
        rng = np.random.default_rng([job.page, *job.seed])
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        signal = float(self._scheduler.alphas_cumprod[-1])
        sample = await run(lambda: _squashed(job.crop(job.padded), self._side))
        noise = rng.standard_normal(sample.shape, np.float32)
        sample = math.sqrt(signal) * sample + math.sqrt(1 - signal) * noise
        for step in reversed(range(len(self._timesteps))):
            # A checkpoint smaller than the image sees it in squares. Moving them hides their seams.
            shift = int(rng.integers(self._square)) if self._square < self._side else 0
            predicted = await self._predict(np.roll(sample, shift, (1, 2)), self._timesteps[step])
            predicted = np.roll(predicted[: self._channels], -shift, (1, 2))
            sample = await run(partial(self._step, predicted, step, sample, generator))
        if not np.isfinite(sample).all():
            raise UnavailableError("the diffusion model gave no image")
        pixels = await run(lambda: _restored(sample, job.size))
        return pixels, Level(math.sqrt(1 / signal - 1) / 2)

    async def _predict(self, sample: Sample, timestep: int) -> Sample:
        square, across = self._square, self._side // self._square
        squares = sample.reshape(3, across, square, across, square).transpose(1, 3, 0, 2, 4)
        squares = squares.reshape(-1, 3, square, square)
        size, done = min(max(_SLICE_PIXELS // square**2, 1), MAX_SQUARES), []
        for start in range(0, len(squares), size):
            some = squares[start : start + size]
            inputs: list[NDArray[Any]] = [some, np.full((len(some), 1), timestep, np.int64)]
            done.append(await self._unet(inputs.copy, self._job_ms))
        joined = np.concatenate(done).reshape(across, across, -1, square, square)
        return joined.transpose(2, 0, 3, 1, 4).reshape(-1, self._side, self._side)

    def _step(
        self, predicted: Sample, step: int, sample: Sample, generator: torch.Generator
    ) -> Sample:
        batches = (torch.from_numpy(array)[None] for array in (predicted, sample))
        stepped = self._scheduler.step(next(batches), step, next(batches), generator=generator)
        return np.asarray(stepped.prev_sample[0])


def _respaced(settings: DiffPureSettings, config: dict[str, Any]) -> tuple[list[int], Any]:
    """Choose the timesteps, and make a scheduler whose whole chain is those."""
    library: Any = diffusers
    whole = library.DDPMScheduler.from_config(config).alphas_cumprod.double()
    if settings.noise_level > len(whole):
        raise SetupError(f"diffpure.noise_level is past the checkpoint's {len(whole):,} timesteps")
    timesteps = [
        settings.noise_level * step // settings.steps - 1 for step in range(1, settings.steps + 1)
    ]
    signals = whole[timesteps]
    kind = library.DDPMScheduler if settings.sampler == "ddpm" else library.DDIMScheduler
    scheduler = kind.from_config(
        config,
        num_train_timesteps=settings.steps,
        trained_betas=(1 - signals / torch.cat([torch.ones(1), signals[:-1]])).tolist(),
        rescale_betas_zero_snr=False,
        timestep_spacing="leading",
        steps_offset=0,
        **{"set_alpha_to_one": True} if settings.sampler == "ddim" else {},
    )
    scheduler.set_timesteps(settings.steps)
    return timesteps, scheduler


def _squashed(pixels: Pixels, side: int) -> Sample:
    square = cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)
    return np.asarray(square.transpose(2, 0, 1) / np.float32(127.5) - 1, np.float32)


def _restored(sample: Sample, size: tuple[int, int]) -> Pixels:
    square = np.clip(sample * 127.5 + 128, 0, 255).astype(np.uint8).transpose(1, 2, 0)
    return np.asarray(cv2.resize(square, size[::-1], interpolation=cv2.INTER_CUBIC))
