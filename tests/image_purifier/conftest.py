import io
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageDraw

from vlmshield.v1.image_purifier_pb2 import PURIFY_METHOD_NONE, PurifyImageRequest
from vlmshield_image_purifier.backends import InProcess
from vlmshield_image_purifier.denoiser import Denoiser, denoiser_model
from vlmshield_image_purifier.methods import OneStep, Untouched
from vlmshield_image_purifier.purifier import ImagePurifier
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.workers import Workers


class RecordingReader:
    version = "scripted"

    def __init__(self):
        self.seen = []

    async def read(self, pixels):
        self.seen.append(pixels)
        return "some words"


@pytest.fixture(scope="session")
def denoiser(tmp_path_factory):
    return Denoiser(
        denoiser_model(ImagePurifierSettings()), ModelStore(tmp_path_factory.mktemp("m"))
    )


@pytest.fixture
def reader():
    return RecordingReader()


@pytest.fixture
def make_purifier(denoiser, reader):
    def make(secret=b"secret", memory=None, **settings):
        budget = memory or MemoryBudget(2**28)
        chosen, workers = ImagePurifierSettings(device="cpu", **settings), Workers(2)
        network = InProcess(chosen, None, workers, denoiser).on_cpu()
        methods = {0: OneStep(network, denoiser.version, workers), PURIFY_METHOD_NONE: Untouched()}
        return ImagePurifier(chosen, denoiser, methods, reader, workers, budget, secret)

    return make


@pytest.fixture(scope="session")
def save():
    def save(image, kind="PNG", **options):
        file = io.BytesIO()
        (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
            file, kind, **options
        )
        return file.getvalue()

    return save


@pytest.fixture
def purify(make_purifier):
    """Purify a file of one page with the default settings."""

    async def purify(purifier, data, tenant="a", **options):
        (page,) = (await purifier.purify(tenant, PurifyImageRequest(data=data, **options))).pages
        return page

    return partial(purify, make_purifier())


@pytest.fixture(scope="session")
def photo():
    """Shaded, overlapping discs with a little grain."""
    rng = np.random.default_rng(0)
    image = Image.new("RGB", (448, 448), (110, 130, 90))
    for x, y, radius in rng.integers((0, 0, 8), (448, 448, 60), (80, 3)).tolist():
        ImageDraw.Draw(image).circle((x, y), radius, tuple(rng.integers(50, 200, 3).tolist()))
    shade = np.linspace(-20, 20, 224)[:, None, None] + rng.normal(0, 1.5, (224, 224, 1))
    return (np.asarray(image.reduce(2)) + shade).astype(np.uint8)


@pytest.fixture(scope="session")
def document():
    image = Image.new("RGB", (320, 200), "white")
    for line in range(8):
        text = f"Order {line * 731} - 2 x coffee, total {line}.50"
        ImageDraw.Draw(image).text((8, 8 + line * 22), text, "black", font_size=15)
    return np.asarray(image)
