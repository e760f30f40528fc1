"""The base of every service's settings."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict


class Section(BaseModel):
    """A group of settings. A misspelt name is an error, so that it cannot silently do nothing."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )


Folder = Annotated[Path, AfterValidator(Path.expanduser)]
