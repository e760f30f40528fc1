"""How much noise an image gets."""

import bisect

from vlmshield.errors import InvalidInputError
from vlmshield.v1.image_pb2 import STRENGTH_HIGH, STRENGTH_LOW, STRENGTH_UNSPECIFIED
from vlmshield.v1.image_purifier_pb2 import PurifyImageRequest

SIGMAS = (0.015, 0.03, 0.05, 0.1, 0.2)
"""The levels: standard deviations of the noise, for pixel values from 0 to 1."""

# The denoiser is trained to remove a perturbation up to the size of its noise. So each level
# hands over to the next somewhat before the estimate reaches its own sigma.
_THRESHOLDS = (0.008, 0.016, 0.04, 0.11)


def choose_sigma(request: PurifyImageRequest, perturbation: float) -> float:
    if request.strength == STRENGTH_LOW:
        return SIGMAS[0]
    if request.strength == STRENGTH_HIGH:
        return SIGMAS[-1]
    if request.strength != STRENGTH_UNSPECIFIED:
        raise InvalidInputError(f"strength {request.strength} is unknown; use low, high or none")
    # NaN sorts past every threshold, so a broken estimate gives the strongest level.
    level = bisect.bisect(_THRESHOLDS, perturbation) + request.doubtful_message
    return SIGMAS[min(level, len(SIGMAS) - 1)]
