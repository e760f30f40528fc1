"""The base of every service's settings."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A group of settings. A misspelt name is an error, so that it cannot silently do nothing."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )
