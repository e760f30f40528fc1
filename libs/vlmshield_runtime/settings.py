"""The base of every service's settings, and the settings that several of them have."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    SecretStr,
    field_validator,
)

LOCAL_MODEL_PREFIX = "hf:"


class Section(BaseModel):
    """A group of settings. A misspelt name is an error, so that it cannot silently do nothing."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True
    )


def _header_value(secret: SecretStr) -> SecretStr:
    # A key read from a file often ends in a line break.
    if not re.fullmatch("[ -~]+", value := secret.get_secret_value().strip()):
        raise ValueError("must be printable ASCII")
    return SecretStr(value)


Folder = Annotated[Path, AfterValidator(Path.expanduser)]
Probability = Annotated[float, Field(ge=0, le=1)]
_HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
_HeaderValue = Annotated[SecretStr, AfterValidator(_header_value)]


class LlmSettings(Section):
    """A chat model: an OpenAI-compatible server, or a Hugging Face model run in this process."""

    url: str = ""
    """A base URL that usually ends in `/v1`, or `hf:` and a repository or a folder."""

    model: str | None = None
    """The name to ask for when the caller gives none."""

    api_key: _HeaderValue | None = None
    headers: dict[_HeaderName, _HeaderValue] = Field(default_factory=dict)
    timeout_seconds: PositiveFloat = 600
    """The longest silence."""

    retries: NonNegativeInt = 2
    """For our own questions. A caller's request is sent once, and the caller retries it."""

    options: dict[str, JsonValue] = Field(default={"temperature": 0})
    """Further fields for our own questions. Null leaves out one that a model does not take."""

    @field_validator("url")
    @classmethod
    def _usable(cls, url: str) -> str:
        if not url or url.removeprefix(LOCAL_MODEL_PREFIX) not in (url, ""):
            return url
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("give a base URL such as http://localhost:8000/v1, or hf:MODEL")
        if parts.username or parts.password:
            raise ValueError("give the credentials as `api_key` or `headers`, not in the URL")
        if parts.path.rstrip("/").endswith("/chat/completions"):
            raise ValueError("give the base URL, without /chat/completions")
        return url.strip()
