import numpy as np
import pytest

from vlmshield_image_purifier.denoiser import Denoiser, denoiser_model
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_runtime.models import ModelStore

pytest.importorskip("torch")


def test_training_writes_weights_that_the_service_runs(tmp_path):
    from vlmshield_train.denoiser.fit import train

    train(tmp_path, steps=8)

    model = denoiser_model(ImagePurifierSettings(weights_dir=tmp_path))
    denoiser, pixels = Denoiser(model, ModelStore(tmp_path)), np.zeros((16, 40, 3), np.uint8)
    assert denoiser.purify(pixels, np.zeros((1, 3, 16, 40), np.float32), 0.1).shape == pixels.shape
    assert 0 <= denoiser.perturbation(pixels) <= 1
