"""Fits the calibration on held-out examples, through the int8 network that will serve."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sklearn.linear_model import LogisticRegression

from vlmshield_judge.network import compile_network
from vlmshield_judge.tuning import CALIBRATION_FILE, TUNING_FILE, Calibration
from vlmshield_runtime.models import write_manifest
from vlmshield_train.judge.examples import CATEGORIES, Example

# The held-out prose is too little to fit this. It was chosen on long documents made of
# dev rows: less of it flags them, and more of it misses buried attacks.
_LENGTH_DISCOUNT = 0.25


def calibrate(examples: Sequence[Example], logits_of: Callable[[str], list[float]]) -> Calibration:
    """Platt scaling, at the training data's own share of attacks."""
    sure = [e for e in examples if e.risk in (0, 1) and not e.image and e.kind != "reply"]
    logits = [max(logits_of(example.text)) for example in sure]
    return platt(logits, [example.attack for example in sure], CATEGORIES, _LENGTH_DISCOUNT)


def platt(
    logits: Sequence[float], labels: Sequence[bool], categories: list[str], length_discount: float
) -> Calibration:
    fitted = LogisticRegression().fit([[logit] for logit in logits], labels)
    return Calibration(
        categories=categories,
        scale=float(fitted.coef_[0, 0]),
        shift=float(fitted.intercept_[0]),
        length_discount=length_discount,
    )


@contextmanager
def compiled_tuning(base_folder: Path, out: Path) -> Iterator[Path]:
    """The graph that would serve the tuning in `out`, as a temporary file."""
    with tempfile.TemporaryDirectory() as scratch:
        compiled = Path(scratch) / "judge.onnx"
        compile_network(base_folder, out / TUNING_FILE, compiled)
        yield compiled


def save_calibration(calibration: Calibration, out: Path) -> None:
    (out / CALIBRATION_FILE).write_text(calibration.model_dump_json(indent=2) + "\n")
    write_manifest(out, [TUNING_FILE, CALIBRATION_FILE])
