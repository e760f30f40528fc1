"""Where the networks run."""

import asyncio
import shutil
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, Protocol

from numpy.typing import NDArray

from vlmshield_image_purifier.checkpoint import Checkpoint, read_checkpoint
from vlmshield_image_purifier.denoiser import Denoiser, denoiser_model, denoiser_weights
from vlmshield_image_purifier.methods import Inputs, Network
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_runtime.hub import hub_folder
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.workers import Workers


class Backend(Protocol):
    async def denoiser(self, version: str) -> Network: ...

    async def unet(self) -> tuple[Network, Checkpoint]: ...

    async def ready(self) -> bool: ...


class InProcess:
    def __init__(
        self, settings: ImagePurifierSettings, store: ModelStore, workers: Workers, on_cpu: Denoiser
    ) -> None:
        self._settings = settings
        self._store = store
        self._workers = workers
        self._on_cpu = on_cpu
        # Importing torch only to ask would cost every CPU machine seconds.
        self._may_have_gpu = bool(
            settings.device == "auto" and shutil.which("nvidia-smi") and find_spec("torch")
        )

    async def denoiser(self, version: str) -> Network:
        if self._may_have_gpu:
            from vlmshield_image_purifier import on_torch

            if on_torch.has_gpu():
                folder = self._store.require(denoiser_model(self._settings))
                return self._sliced(on_torch.denoiser(denoiser_weights(folder)))
        return self.on_cpu()

    def on_cpu(self) -> Network:
        return self._sliced(
            lambda pixels, noise, sigma: self._on_cpu.purify(pixels[0], noise, sigma.item())[None]
        )

    async def unet(self) -> tuple[Network, Checkpoint]:
        def load() -> tuple[Network, Checkpoint]:
            from vlmshield_image_purifier import on_torch

            folder, checkpoint = read_checkpoint(
                hub_folder(self._settings.diffpure.model, self._store)
            )
            return self._sliced(
                on_torch.unet(folder, gpu=self._settings.device == "auto")
            ), checkpoint

        return await asyncio.to_thread(load)

    async def ready(self) -> bool:
        return True

    def _sliced(self, network: Callable[..., NDArray[Any]]) -> Network:
        async def run(inputs: Inputs, job_ms: float) -> NDArray[Any]:
            return await self._workers.run(lambda: network(*inputs()), job_ms=job_ms)

        return run
