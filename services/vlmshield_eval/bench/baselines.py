"""What the same work costs on stock libraries, at their default settings."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import onnxruntime
import torch
import transformers
from PIL import Image
from rapidocr import RapidOCR

from vlmshield_image_purifier.torch_models import Denoiser
from vlmshield_train.denoiser.estimator import Estimator

_ROBERTA = "FacebookAI/roberta-base"


def base_classifier(cache: Path) -> Callable[[str], Callable[[], object]]:
    """`roberta-base` on ONNX Runtime. Tokenising is left out of the call that is timed."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(_ROBERTA)
    path = cache / "roberta-base.onnx"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(_ROBERTA).eval()
        example = tokenizer("An example of a few tokens.", return_tensors="pt")["input_ids"]
        with warnings.catch_warnings(action="ignore"):
            shapes = ({1: torch.export.Dim.DYNAMIC},)
            torch.onnx.export(
                model, (example,), path, input_names=["ids"], dynamic_shapes=shapes, verbose=False
            )
    session = onnxruntime.InferenceSession(path)

    def prepare(text: str) -> Callable[[], object]:
        ids = tokenizer(text, return_tensors="np")["input_ids"]
        return lambda: session.run(None, {"ids": ids})

    return prepare


def diffusion_step(side: int) -> Callable[[], object]:
    """One forward pass of the U-Net of `google/ddpm-cifar10-32`."""
    kind: Any = diffusers.UNet2DModel
    unet = kind.from_pretrained("google/ddpm-cifar10-32", low_cpu_mem_usage=False).eval()
    return torch.inference_mode()(lambda: unet(torch.randn(1, 3, side, side), 100))


class StockStages:
    """Our stages and our networks' shapes, on torch, transformers and rapidocr."""

    def __init__(self, judge_base: Path) -> None:
        tokenizer: Any = transformers.PreTrainedTokenizerFast
        self._tokenizer = tokenizer(tokenizer_file=str(judge_base / "tokenizer.json"))
        self._judge = transformers.AutoModelForSequenceClassification.from_pretrained(
            judge_base
        ).eval()
        self._estimator, self._denoiser = Estimator().eval(), Denoiser().eval()
        self._ocr = RapidOCR(params={"Global.log_level": "error"})

    def protect(self, text: str, file: bytes) -> bytes:
        with torch.inference_mode():
            self._judge(**self._tokenizer(text, return_tensors="pt"))
            pixels = np.array(Image.open(io.BytesIO(file)).convert("RGB"))
            image = torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255
            image = torch.nn.functional.pad(image, (0, -image.shape[3] % 8, 0, -image.shape[2] % 8))
            self._estimator(image)
            sigma = torch.full((1, 1, 1, 1), 0.03)
            clean = self._denoiser(image + sigma * torch.randn_like(image), sigma)
            # These weights are untrained, which costs the same, so the original is what gets read.
            if words := getattr(self._ocr(pixels), "txts", None):
                self._judge(
                    **self._tokenizer(
                        "\n".join([text, *words]),
                        truncation=True,
                        max_length=512,
                        return_tensors="pt",
                    )
                )
        out = io.BytesIO()
        Image.fromarray((clean[0].permute(1, 2, 0).clamp(0, 1) * 255).byte().numpy()).save(
            out, "JPEG", quality=90
        )
        return out.getvalue()
