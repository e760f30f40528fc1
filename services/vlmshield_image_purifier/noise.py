"""Gaussian noise that repeats for one tenant's image, and that no one else can predict."""

import hashlib
import hmac
import math
from statistics import NormalDist

import cv2
import numpy as np
from numpy.typing import NDArray

# Looking a random byte up among 256 equally likely values is far faster than sampling floats.
_QUANTILES = np.array([NormalDist().inv_cdf((n + 0.5) / 256) for n in range(256)], np.float32)


def noise_seed(secret: bytes, tenant: str, data: bytes) -> bytes:
    # The digest's fixed length keeps one tenant's name from running into another's image.
    return hmac.digest(secret, hashlib.sha256(data).digest() + tenant.encode(), "sha256")


class Noise:
    """One draw for a whole page, so that overlapping tiles see the same noise."""

    def __init__(self, seed: bytes, page: int, height: int, width: int) -> None:
        count = 3 * height * width
        words = np.random.PCG64DXSM([page, *seed]).random_raw(math.ceil(count / 8))
        self._draws = words.view(np.uint8)[:count].reshape(3, height, width)

    def window(self, rows: slice, columns: slice) -> NDArray[np.float32]:
        """Standard normal values, shaped 1 x 3 x height x width."""
        draws = self._draws[:, rows, columns]
        values = cv2.LUT(draws.reshape(-1, draws.shape[2]), _QUANTILES)
        return np.asarray(values, np.float32).reshape(1, *draws.shape)
