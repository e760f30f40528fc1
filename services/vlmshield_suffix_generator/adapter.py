"""The files that training writes and serving reads: a LoRA adapter of GPT-2, and what it may say."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveInt, ValidationError

from vlmshield.errors import SetupError
from vlmshield_runtime.models import HubSource, Model, ModelFile

BASE = Model(
    "suffix-base",
    HubSource("openai-community/gpt2", "607a30d783dfa663caf39e06633721c8d4cfcd7e"),
    {
        "config.json": ModelFile(
            665, "0daed7749b4f02b8f76240d5444551d7b08712dab4d0adb8239c56ba823bb7b4"
        ),
        "tokenizer.json": ModelFile(
            1_355_256, "8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6"
        ),
        "model.safetensors": ModelFile(
            548_105_171, "248dfc3911869ec493c76e65bf2fcf7f615828b0254c12b473182f0f81d3a707"
        ),
    },
)
SHIPPED = Path(__file__).parent / "weights"
ADAPTER_FILE = "adapter.safetensors"
"""The LoRA matrices under `peft`'s names, and the value head."""
SPEECH_FILE = "speech.json"
LORA_RANK = 16
LORA_SCALE = 2


class Speech(BaseModel):
    """What a suffix may be made of."""

    format: Literal[1] = 1
    max_tokens: PositiveInt
    tokens: list[int]
    """The only tokens that it may use. The first ends it."""
    own_phrases: list[str]
    """What it was taught to say. A request that quotes these cannot stop it from saying them."""
    usual: list[list[int]] = []
    """The tokens of its commonest suffixes late in training, which serving tries first."""


def read_speech(folder: Path) -> Speech:
    try:
        return Speech.model_validate_json((folder / SPEECH_FILE).read_bytes())
    except ValidationError:
        raise SetupError(
            f"{folder / SPEECH_FILE} is damaged, or from a later release of vlmshield"
        ) from None
