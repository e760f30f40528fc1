"""Fits the calibration on held-out examples, through the int8 network that will serve."""

import random
from collections.abc import Callable, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from vlmshield_judge.tuning import Calibration
from vlmshield_train.judge.examples import CATEGORIES, Example

_LONG_TEXT_WINDOWS = 50
_LONG_TEXT_FALSE_ALARMS = 0.03
_SAMPLE_CHARS = 300_000


def calibrate(
    examples: Sequence[Example], logits_of: Callable[[str], list[float]], rng: random.Random
) -> Calibration:
    """Platt scaling with attacks and harmless texts weighed equally, then the length discount."""
    sure = [e for e in examples if e.risk in (0, 1) and not e.image and e.kind != "reply"]
    logits = [[max(logits_of(example.text))] for example in sure]
    platt = LogisticRegression(class_weight="balanced").fit(logits, [e.attack for e in sure])
    scale, shift = float(platt.coef_[0, 0]), float(platt.intercept_[0])

    # Choose the least discount at which long harmless texts rarely hold a window above even odds.
    harmless = [example.text for example in sure if not example.attack]
    text = "\n".join(rng.choices(harmless, k=len(harmless) * 2))[:_SAMPLE_CHARS]
    per_window = (1 - _LONG_TEXT_FALSE_ALARMS) ** (1 / _LONG_TEXT_WINDOWS)
    tail = scale * float(np.quantile(logits_of(text), per_window)) + shift
    discount = min(max(tail / np.log(_LONG_TEXT_WINDOWS), 0.0), 1.0)
    return Calibration(categories=CATEGORIES, scale=scale, shift=shift, length_discount=discount)
