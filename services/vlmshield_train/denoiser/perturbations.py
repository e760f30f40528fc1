"""Random patterns that look like adversarial perturbations, made without attacking any model.

Gradient attacks leave noise that differs between colour channels, favours some band of
frequencies, forms short stripes, and saturates at its bound. Each trait is drawn from a wide range
here, so that what we fit is not tied to one victim.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

SIDE = 128

_ROWS = np.fft.fftfreq(SIDE)[:, None]
_COLUMNS = np.fft.rfftfreq(SIDE)[None, :]
_OCTAVE = np.log2(np.maximum(np.hypot(_ROWS, _COLUMNS), 1 / SIDE))
_ANGLE = np.arctan2(_ROWS, _COLUMNS)
_DIRECTIONS = 4


def perturbation(rng: np.random.Generator) -> NDArray[np.float32]:
    """Return a square RGB pattern of `SIDE` pixels with a root mean square of 1."""
    shared = rng.uniform(0, 0.7) if rng.random() < 0.85 else rng.uniform(0.7, 1)
    pattern = np.sqrt(shared) * _band(rng, 1) + np.sqrt(1 - shared) * _band(rng, 3)
    pattern += rng.standard_normal(pattern.shape) * rng.uniform(0, 0.9)
    pattern = np.tanh(pattern * np.exp(rng.uniform(-1, 1.5)))
    return np.asarray((pattern / pattern.std()).transpose(1, 2, 0), np.float32)


def _band(rng: np.random.Generator, channels: int) -> NDArray[np.float64]:
    """Band-limited noise whose stripes turn from place to place."""
    period_pixels = np.exp(rng.uniform(np.log(2.2), np.log(10)))
    band = np.exp(-0.5 * ((_OCTAVE + np.log2(period_pixels)) / rng.uniform(0.4, 1.5)) ** 2)
    spectrum = np.fft.rfft2(rng.standard_normal((channels, SIDE, SIDE))) * band
    stripiness, cells = rng.uniform(0, 1.2), int(rng.integers(8, 28))
    noise = np.zeros((channels, SIDE, SIDE))
    for angle in np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS + rng.uniform(0, np.pi):
        stripes = np.fft.irfft2(spectrum * np.cos(_ANGLE - angle) ** 6)
        where = cv2.resize(rng.standard_normal((cells, cells)), (SIDE, SIDE))
        noise += stripes * np.exp(where * stripiness)
    return noise / float(noise.std())
