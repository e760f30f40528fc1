"""The image networks on a GPU and on the same machine's CPU: `python -m vlmshield_eval.bench.gpu`."""

import argparse
import asyncio
import time
from statistics import median
from typing import Literal

import numpy as np
import platformdirs
import torch

from vlmshield_image_purifier.backends import InProcess
from vlmshield_image_purifier.denoiser import Denoiser, denoiser_model
from vlmshield_image_purifier.diffpure import DiffPure
from vlmshield_image_purifier.methods import Job, Method, OneStep
from vlmshield_image_purifier.settings import DiffPureSettings, ImagePurifierSettings
from vlmshield_image_purifier.strength import LEVELS
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.workers import Workers

_DEVICES: tuple[Literal["cpu", "auto"], ...] = ("cpu", "auto")


async def _time_ms(method: Method, side: int, calls: int) -> float:
    rng, timings = np.random.default_rng(0), []
    for _ in range(calls + 1):
        pixels = rng.integers(0, 256, (side, side, 3), np.uint8)
        started = time.perf_counter()
        await method.purify(Job(pixels, (side, side), LEVELS[1], rng.bytes(32), 0, 0))
        timings.append((time.perf_counter() - started) * 1000)
    return median(timings[1:])


async def _measure(model: str) -> None:
    store, workers = ModelStore(platformdirs.user_cache_path("vlmshield") / "models"), Workers()
    print(f"{torch.cuda.get_device_name()}, {workers.threads} cores\n")
    print("| Work | Device | Calls | Median, ms |\n| --- | --- | --- | --- |")
    for device in _DEVICES:
        settings = ImagePurifierSettings(device=device, diffpure=DiffPureSettings(model=model))
        denoiser = Denoiser(denoiser_model(settings), store)
        backend = InProcess(settings, store, workers, denoiser)
        one_step, unet = OneStep(await backend.denoiser(""), "", workers), await backend.unet()
        cases: list[tuple[str, Method, int, int]] = [
            *((f"one step, {side:,} px", one_step, side, 20) for side in (224, 1024, 2048)),
            ("DiffPure, the defaults", DiffPure(settings.diffpure, *unet, workers), 256, 3),
        ]
        if device == "auto":
            paper = DiffPureSettings(noise_level=400, steps=400, sampler="ddpm")
            cases.append(("DiffPure, 400 steps", DiffPure(paper, *unet, workers), 256, 1))
        for name, method, side, calls in cases:
            elapsed_ms = await _time_ms(method, side, calls)
            print(f"| {name} | {device} | {calls} | {elapsed_ms:,.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DiffPureSettings().model, help="DiffPure's checkpoint")
    asyncio.run(_measure(parser.parse_args().model))
