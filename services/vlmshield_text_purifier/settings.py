"""The text purifier's settings."""

from typing import Annotated

from pydantic import Field, PositiveInt

from vlmshield_runtime.settings import LOCAL_MODEL_PREFIX, LlmSettings, Section


class TextPurifierSettings(Section):
    rewriter: LlmSettings = LlmSettings()
    """With no `url`, the default profile does not rewrite."""

    local_rewriter: Annotated[str, Field(pattern=f"^{LOCAL_MODEL_PREFIX}.")] = (
        f"{LOCAL_MODEL_PREFIX}HuggingFaceTB/SmolLM2-1.7B-Instruct"
        "@31b70e2e869a7173562077fd711b654946d38674"
    )
    """What the `bluesuffix` profile loads when `rewriter` has no `url`."""

    max_rewrite_chars: PositiveInt = 2_000
