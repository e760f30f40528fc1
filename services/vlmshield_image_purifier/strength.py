"""How strongly an image is purified."""

import bisect
from dataclasses import dataclass

from vlmshield.errors import InvalidInputError
from vlmshield.v1.image_pb2 import STRENGTH_HIGH, STRENGTH_LOW, STRENGTH_UNSPECIFIED
from vlmshield.v1.image_purifier_pb2 import PurifyImageRequest


@dataclass(frozen=True)
class Level:
    sigma: float
    """The noise's standard deviation, for pixel values from 0 to 1."""
    coarse_quality: int | None = None
    """If set, the image leaves as a JPEG of this quality, which removes more of an attack."""


LEVELS = (Level(0.01), Level(0.03), Level(0.06, 40), Level(0.15, 30), Level(0.2, 30))

# The denoiser is trained to remove a perturbation up to the size of its noise. So each level
# hands over to the next somewhat before the estimate reaches its own sigma.
_THRESHOLDS = (0.008, 0.016, 0.04, 0.11)
# An attack can hide from the estimate, so beside doubtful text the level is one that removes it anyway.
_DOUBTFUL_FLOOR = 2


def is_perturbed(perturbation: float) -> bool:
    """Say whether the estimate is past what grain and compression give."""
    return not perturbation < _THRESHOLDS[1]


def choose_level(request: PurifyImageRequest, perturbation: float) -> Level:
    if request.strength == STRENGTH_LOW:
        return LEVELS[0]
    if request.strength == STRENGTH_HIGH:
        return LEVELS[-1]
    if request.strength != STRENGTH_UNSPECIFIED:
        raise InvalidInputError(f"strength {request.strength} is unknown; use low, high or none")
    # NaN sorts past every threshold, so a broken estimate gives the strongest level.
    level = bisect.bisect(_THRESHOLDS, perturbation)
    if request.doubtful_message:
        level = max(level + 1, _DOUBTFUL_FLOOR)
    return LEVELS[min(level, len(LEVELS) - 1)]
