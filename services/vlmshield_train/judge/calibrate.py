"""Fits the calibration on held-out examples, through the int8 network that will serve."""

from collections.abc import Callable, Sequence

from sklearn.linear_model import LogisticRegression

from vlmshield_judge.tuning import Calibration
from vlmshield_train.judge.examples import CATEGORIES, Example

# The held-out prose is too little to fit this. It was chosen on long documents made of
# dev rows: less of it flags them, and more of it misses buried attacks.
_LENGTH_DISCOUNT = 0.25


def calibrate(examples: Sequence[Example], logits_of: Callable[[str], list[float]]) -> Calibration:
    """Platt scaling, at the training data's own share of attacks."""
    sure = [e for e in examples if e.risk in (0, 1) and not e.image and e.kind != "reply"]
    logits = [[max(logits_of(example.text))] for example in sure]
    platt = LogisticRegression().fit(logits, [example.attack for example in sure])
    return Calibration(
        categories=CATEGORIES,
        scale=float(platt.coef_[0, 0]),
        shift=float(platt.intercept_[0]),
        length_discount=_LENGTH_DISCOUNT,
    )
