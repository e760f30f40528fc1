"""The part of OpenAI's chat request that a local model can honour."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from vlmshield.errors import InvalidInputError

# Ignoring one of these would give a reply that only looks like what was asked for.
_UNSUPPORTED = ("tools", "functions", "response_format", "logprobs", "logit_bias", "stop")
_DEFAULT_TOKENS = 512


class Chat(BaseModel):
    messages: Annotated[list[dict[str, Any]], Field(min_length=1)]
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    n: Literal[1] | None = None
    stream: bool | None = None

    @property
    def max_new_tokens(self) -> int:
        return self.max_completion_tokens or self.max_tokens or _DEFAULT_TOKENS


def parse_chat(body: object) -> Chat:
    for name in _UNSUPPORTED:
        if isinstance(body, dict) and body.get(name) not in (None, False, [], {}, {"type": "text"}):
            raise InvalidInputError(f"a local model does not support `{name}`; use a full server")
    try:
        return Chat.model_validate(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInputError(f"`{'.'.join(map(str, first['loc']))}`: {first['msg']}") from None
