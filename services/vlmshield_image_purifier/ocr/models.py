"""The weights that the reader uses."""

import importlib.util
from pathlib import Path

from vlmshield.errors import SetupError
from vlmshield_runtime.models import Model, ModelFile, fitted_model

DETECTOR_FILE = "PP-OCRv6_det_small.onnx"
RECOGNISER_FILE = "PP-OCRv6_rec_small.onnx"
SCOUT_FILE = "scout.onnx"
WEIGHTS = Path(__file__).parent / "weights"


def _rapidocr_models() -> Path:
    # We need only the package's files, and importing it is slow.
    spec = importlib.util.find_spec("rapidocr")
    if spec is None or spec.origin is None:
        raise SetupError("the OCR models are missing; run `pip install 'vlmshield[server]'`")
    return Path(spec.origin).parent / "models"


PADDLE = Model(
    "ocr",
    _rapidocr_models(),
    {
        DETECTOR_FILE: ModelFile(
            9_929_594, "090f04abcd9d9a7498bc4ebf677e4cb9bdce1fe4197ddb7e529f1ef44e1ff94f"
        ),
        RECOGNISER_FILE: ModelFile(
            21_234_383, "6f327246b50388f3c176ae304bd95767ea6dc0c9ae92153ef8cbe210b3c14884"
        ),
    },
)
SHIPPED = fitted_model("ocr-extras", WEIGHTS)
MODELS: list[Model] = [PADDLE, SHIPPED]
