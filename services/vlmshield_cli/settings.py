"""All settings: flags first, then `VLMSHIELD_*` variables, then a YAML file."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Self

import platformdirs
from pydantic import AfterValidator, Field, PositiveInt, SecretStr, ValidationError, model_validator
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from vlmshield.errors import SetupError
from vlmshield.wire import KEY_PATTERN
from vlmshield_gateway.settings import GatewaySettings
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_judge.settings import JudgeSettings
from vlmshield_retriever.settings import RetrieverSettings
from vlmshield_runtime.auth import DEFAULT_TENANT
from vlmshield_runtime.runner import ListenSettings
from vlmshield_runtime.settings import Folder, LlmSettings, Section
from vlmshield_suffix_generator.settings import SuffixGeneratorSettings
from vlmshield_text_purifier.settings import TextPurifierSettings

_MIN_KEY_CHARS = 16
_CLIENT_VARIABLES = ("server", "api_key")
# Kubernetes sets these for every Service whose name begins with "vlmshield".
_KUBERNETES_LINK = r"_SERVICE_(HOST|PORT)|_PORT_\d+_|_PORT=tcp://"
_BAD_YAML = (
    "not valid YAML; indent with spaces, and quote a value that has `: ` or starts with a symbol"
)


def _strong(key: SecretStr) -> SecretStr:
    if len(key) < _MIN_KEY_CHARS or not re.fullmatch(KEY_PATTERN, key.get_secret_value()):
        raise ValueError(
            f"a key needs {_MIN_KEY_CHARS} or more printable ASCII characters, without spaces"
        )
    return key


_Key = Annotated[SecretStr, AfterValidator(_strong)]
_Tenant = Annotated[str, Field(pattern=r"^[a-z0-9_.-]{1,64}$")]


class Addresses(Section):
    """Services that run elsewhere, each as HOST:PORT."""

    text_purifier: str | None = None
    judge: str | None = None
    image_purifier: str | None = None
    retriever: str | None = None
    suffix_generator: str | None = None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="VLMSHIELD_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True
    )

    data_dir: Folder = Field(default_factory=lambda: platformdirs.user_data_path("vlmshield"))
    models_dir: Folder = Field(
        default_factory=lambda: platformdirs.user_cache_path("vlmshield") / "models"
    )
    offline: bool = False
    threads: PositiveInt | None = None
    memory_bytes: PositiveInt = 600_000_000

    api_keys: dict[_Tenant, list[_Key]] = Field(default_factory=dict)
    service_key: _Key | None = None
    noise_secret: _Key | None = None

    upstream: LlmSettings = LlmSettings()
    tenant_upstreams: dict[_Tenant, LlmSettings] = Field(default_factory=dict)
    """Each stands whole in the place of `upstream`, so that no key goes to another server."""

    listen: ListenSettings = ListenSettings()
    addresses: Addresses = Addresses()
    gateway: GatewaySettings = GatewaySettings()
    image_purifier: ImagePurifierSettings = ImagePurifierSettings()
    judge: JudgeSettings = JudgeSettings()
    retriever: RetrieverSettings = RetrieverSettings()
    suffix_generator: SuffixGeneratorSettings = SuffixGeneratorSettings()
    text_purifier: TextPurifierSettings = TextPurifierSettings()

    @model_validator(mode="after")
    def _tenants_apart(self) -> Self:
        keys = [key for own in self.api_keys.values() for key in set(own)]
        if len(set(keys)) < len(keys):
            raise ValueError("two tenants share an API key")
        if not all(upstream.url for upstream in self.tenant_upstreams.values()):
            raise ValueError("each of tenant_upstreams needs its own `url`")
        return self

    def with_policy(self, **changes: object) -> Self:
        """For a command, which is not traffic: one tenant, and a verdict even where a server shadows."""
        policy = self.gateway.policy_of(DEFAULT_TENANT)
        policy = policy.model_copy(update={"enforce_share": 1.0, "check_replies": True, **changes})
        gateway = self.gateway.model_copy(update={"policy": policy, "tenants": {}})
        return self.model_copy(update={"gateway": gateway})


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """`flags` are nested as in the file. Those that are None were not given."""
    _check_variables()
    from_file = _read_yaml(config) if config else {}

    class Layered(Settings):
        @classmethod
        def settings_customise_sources(
            cls,
            settings_cls: type[BaseSettings],
            init_settings: PydanticBaseSettingsSource,
            env_settings: PydanticBaseSettingsSource,
            dotenv_settings: PydanticBaseSettingsSource,
            file_secret_settings: PydanticBaseSettingsSource,
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            return init_settings, env_settings, InitSettingsSource(settings_cls, from_file)

    try:
        return Layered(**_given(flags))
    except ValidationError as error:
        problems = (f"{_name(item['loc'])}: {_plain(item['msg'])}" for item in error.errors())
        raise SetupError("; ".join(problems)) from None
    except SettingsError as error:
        raise SetupError(f"{error}: its VLMSHIELD_ variable must hold JSON") from None


def _check_variables() -> None:
    """pydantic ignores a variable that it does not know, which would hide a misspelt setting."""
    known = {*Settings.model_fields, *_CLIENT_VARIABLES}
    for name, value in os.environ.items():
        prefix, _, setting = name.lower().partition("_")
        unknown = prefix == "vlmshield" and setting.split("__")[0] not in known
        if unknown and not re.search(_KUBERNETES_LINK, f"{name}={value}"):
            raise SetupError(f"{name}: no such setting; two underscores join the levels of a name")


def _name(place: tuple[int | str, ...]) -> str:
    # Below `api_keys` a name may be a key that was written in the wrong place.
    shown = place[:1] if place[:1] == ("api_keys",) else place
    return ".".join(map(str, shown)) or "settings"


def _plain(message: str) -> str:
    return message.removeprefix("Value error, ").replace(
        "Extra inputs are not permitted", "no such setting"
    )


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {
        str(name): _given(value) if isinstance(value, dict) else value
        for name, value in values.items()
        if value is not None
    }


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = YAML(typ="safe", pure=True).load(path.read_bytes())
    except MarkedYAMLError as error:  # Its own text quotes the line, which may hold a key.
        problem = "duplicate name" if isinstance(error, DuplicateKeyError) else _BAD_YAML
        raise SetupError(f"{path}, line {error.problem_mark.line + 1}: {problem}") from None
    except YAMLError:
        raise SetupError(f"{path} is not UTF-8 text") from None
    except ValueError:
        raise SetupError(f"{path} holds an impossible date or number; put text in quotes") from None
    if not isinstance(values, dict | None):
        raise SetupError(f"{path} must hold `name: value` settings")
    # A section whose lines are all commented out is null. A tenant with no keys is a mistake.
    given = _given(values or {})
    return given | {"api_keys": values["api_keys"]} if values and "api_keys" in given else given
