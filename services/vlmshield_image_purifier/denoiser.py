"""The fitted networks: one estimates adversarial perturbation, the other removes noise."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from vlmshield.errors import SetupError
from vlmshield_image_purifier.noise import Noise
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_image_purifier.tiles import Pixels
from vlmshield_runtime.models import Model, ModelStore, fitted_model
from vlmshield_runtime.sessions import open_session

DENOISER_FILE = "denoiser.onnx"
ESTIMATOR_FILE = "estimator.onnx"

# In cells of 8 pixels. A smaller window finds smaller patches, but mistakes more textures for one.
_WINDOW = 5
_WEIGHT_PREFIX = "denoiser."


def denoiser_model(settings: ImagePurifierSettings) -> Model:
    return fitted_model("denoiser", settings.weights_dir or Path(__file__).parent / "weights")


def denoiser_weights(folder: Path) -> dict[str, NDArray[np.float32]]:
    """The denoiser's tensors, under the names that its torch twin has for them."""
    import onnx  # Slow to import, and only a GPU or an export needs it.

    return {
        tensor.name.removeprefix(_WEIGHT_PREFIX): onnx.numpy_helper.to_array(tensor)
        for tensor in onnx.load(folder / DENOISER_FILE).graph.initializer
        if tensor.name.startswith(_WEIGHT_PREFIX)
    }


class Denoiser:
    """Works on one padded tile at a time, from any thread."""

    def __init__(self, model: Model, store: ModelStore) -> None:
        self.version = model.version
        folder = store.require(model)
        self._denoiser = open_session(folder / DENOISER_FILE)
        # Too small a network to be worth waking a second thread.
        self._estimator = open_session(folder / ESTIMATOR_FILE, threads=1)

    def perturbation(self, pixels: Pixels) -> float:
        """Estimate the perturbation's root mean square, from 0 to 1, where it is strongest."""
        (cells,) = self._estimator.run(None, {"pixels": pixels})
        means = cv2.blur(cells, (_WINDOW, _WINDOW), borderType=cv2.BORDER_REFLECT)
        # A window that hangs over the edge counts the same few cells several times.
        top, left = (min(_WINDOW // 2, (side - 1) // 2) for side in means.shape)
        return float(means[top : means.shape[0] - top, left : means.shape[1] - left].max())

    def purify(self, pixels: Pixels, noise: NDArray[np.float32], sigma: float) -> Pixels:
        """Add `sigma` times the noise, and remove it in one step."""
        inputs = {"pixels": pixels, "noise": noise, "sigma": np.array([sigma], np.float32)}
        purified: Pixels = self._denoiser.run(None, inputs)[0]
        return purified

    def check(self) -> None:
        """Raise unless both networks run, and the denoiser gives a plain image back."""
        grey = np.full((32, 32, 3), 128, np.uint8)
        noise = Noise(b"check", 0, 32, 32).window(slice(None), slice(None))
        try:
            error = np.abs(self.purify(grey, noise, 0.05) - 128.0).mean()
            works = error < 8 and 0 <= self.perturbation(grey) < 0.01
        except Exception as cause:  # ONNX Runtime's errors share no narrower base.
            raise SetupError(f"the denoiser's weights do not run: {cause}") from cause
        if not works:
            raise SetupError("the denoiser's weights fail on a plain image; train them for longer")
