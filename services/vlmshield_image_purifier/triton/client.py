"""Calls the networks on Triton, over gRPC."""

import asyncio
import time
from functools import partial
from typing import Any

from numpy.typing import NDArray
from tritonclient.grpc import aio as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from vlmshield.errors import DeadlineError, SetupError, UnavailableError
from vlmshield.wire import CHANNEL_OPTIONS
from vlmshield_image_purifier.checkpoint import Checkpoint
from vlmshield_image_purifier.methods import Inputs, Network
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_image_purifier.triton import DENOISER, IDENTITY, INPUTS, OUTPUT, UNET

_PROBE_SECONDS = 1
_RETRY_SECONDS = 0.25
# Each holds a tile's noise twice over, up to 14 MB.
_MAX_CALLS = 16


class Triton:
    def __init__(self, settings: ImagePurifierSettings) -> None:
        self._settings = settings.triton
        self._name = f"Triton at {settings.triton.address}"
        self._client = triton.InferenceServerClient(
            settings.triton.address, channel_args=list(CHANNEL_OPTIONS)
        )
        self._models: list[str] = []
        self._calls = asyncio.Semaphore(_MAX_CALLS)

    async def aclose(self) -> None:
        await self._client.close()

    async def denoiser(self, version: str) -> Network:
        if await self._identity(DENOISER) != version:
            raise SetupError(
                f"{self._name} holds another denoiser; run `vlmshield models export-triton` again"
            )
        return partial(self._infer, DENOISER)

    async def unet(self) -> tuple[Network, Checkpoint]:
        return partial(self._infer, UNET), Checkpoint.model_validate_json(
            await self._identity(UNET)
        )

    async def ready(self) -> bool:
        try:
            for model in self._models:
                if not await self._client.is_model_ready(model, client_timeout=_PROBE_SECONDS):
                    return False
        except InferenceServerException:
            return False
        return True

    async def _identity(self, model: str) -> str:
        """Wait until the model is ready, and say which weights it holds."""
        self._models.append(model)
        deadline = time.monotonic() + self._settings.start_seconds
        while not await self.ready():
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"{self._name} does not have {model} ready after "
                    f"{self._settings.start_seconds:g} s; is it serving the exported repository?"
                )
            await asyncio.sleep(_RETRY_SECONDS)
        try:
            found = await self._client.get_model_config(
                model, client_timeout=self._settings.timeout_seconds
            )
        except InferenceServerException as error:
            raise self._failure(error) from None
        return str(found.config.parameters[IDENTITY].string_value)

    async def _infer(self, model: str, inputs: Inputs, job_ms: float) -> NDArray[Any]:
        seconds = self._settings.timeout_seconds
        async with self._calls:
            try:
                result = await self._client.infer(
                    model, await asyncio.to_thread(_pack, model, inputs), client_timeout=seconds
                )
            except InferenceServerException as error:
                raise self._failure(error) from None
        output: NDArray[Any] = result.as_numpy(OUTPUT)
        return output

    def _failure(self, error: InferenceServerException) -> UnavailableError:
        if "DEADLINE_EXCEEDED" in str(error.status()):
            return DeadlineError(f"{self._name} did not answer in time")
        return UnavailableError(f"{self._name} failed: {str(error.message())[:200]}")


def _pack(model: str, inputs: Inputs) -> list[Any]:
    return [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(
            array
        )
        for name, array in zip(INPUTS[model], inputs(), strict=True)
    ]
