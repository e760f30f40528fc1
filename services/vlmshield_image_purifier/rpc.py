"""Loads the image purifier and binds it to its proto service."""

import numpy as np

from vlmshield.v1 import image_purifier_pb2
from vlmshield_image_purifier import ocr
from vlmshield_image_purifier.backends import Backend, InProcess
from vlmshield_image_purifier.denoiser import Denoiser, denoiser_model
from vlmshield_image_purifier.methods import Method, OneStep, Untouched
from vlmshield_image_purifier.purifier import ImagePurifier
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_runtime.endpoint import Endpoint
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.models import Model, ModelStore
from vlmshield_runtime.workers import Workers

SERVICE = image_purifier_pb2.DESCRIPTOR.services_by_name["ImagePurifierService"]


def models(settings: ImagePurifierSettings) -> list[Model]:
    return [denoiser_model(settings), *ocr.MODELS]


async def start(
    settings: ImagePurifierSettings,
    store: ModelStore,
    workers: Workers,
    memory: MemoryBudget,
    noise_secret: bytes,
    triton: Backend | None = None,
    *,
    diffpure: bool = False,
) -> Endpoint:
    """Load the models, and raise `SetupError` unless they answer."""
    denoiser = await workers.run(lambda: Denoiser(denoiser_model(settings), store), job_ms=0)
    await workers.run(denoiser.check, job_ms=0)
    backend = triton or InProcess(settings, store, workers, denoiser)
    methods: dict[int, Method] = {
        image_purifier_pb2.PURIFY_METHOD_UNSPECIFIED: OneStep(
            await backend.denoiser(denoiser.version), denoiser.version, workers
        ),
        image_purifier_pb2.PURIFY_METHOD_NONE: Untouched(),
    }
    if diffpure:
        from vlmshield_image_purifier.diffpure import DiffPure  # Imports torch.

        methods[image_purifier_pb2.PURIFY_METHOD_DIFFPURE] = DiffPure(
            settings.diffpure, *await backend.unet(), workers
        )
    reader = await workers.run(lambda: ocr.Reader(store, workers), job_ms=0)
    await reader.read(np.zeros((32, 32, 3), np.uint8))
    purifier = ImagePurifier(settings, denoiser, methods, reader, workers, memory, noise_secret)
    return Endpoint(
        SERVICE, backend.ready, MeasureImage=purifier.measure, PurifyImage=purifier.purify
    )
