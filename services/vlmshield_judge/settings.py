"""The judge's settings."""

from pathlib import Path
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, model_validator

from vlmshield_runtime.settings import Folder, LlmSettings, Probability, Section

REPLIES_FOLDER = "replies"

_SHIPPED = Path(__file__).parent / "weights"


class JudgeLlmSettings(LlmSettings):
    timeout_seconds: PositiveFloat = 20


class ReplySettings(Section):
    method: Literal["classifier", "keywords", "llm", "classifier+llm"] = "classifier"
    weights_dir: Folder = _SHIPPED / REPLIES_FOLDER
    llm: JudgeLlmSettings = JudgeLlmSettings()
    unsure: tuple[Probability, Probability] = (0.1, 0.9)
    """With `classifier+llm`, the LLM decides where the classifier's risk lies between these."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if "llm" in self.method and not self.llm.url:
            raise ValueError(f"the method {self.method} needs `llm.url`")
        if self.unsure[0] > self.unsure[1]:
            raise ValueError("`unsure` gives the lower risk first")
        return self


class JudgeSettings(Section):
    weights_dir: Folder = _SHIPPED
    """A folder that `vlmshield train judge` wrote."""

    replies: ReplySettings = ReplySettings()
    cache_bytes: NonNegativeInt = 64_000_000
