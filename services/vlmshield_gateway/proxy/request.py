"""An OpenAI chat request: what to inspect in it, and what to send on."""

import json
import re
from typing import Any

from vlmshield.chat import build_request, rebuild_chat
from vlmshield.errors import InvalidInputError
from vlmshield.json_text import check_names
from vlmshield.v1.shield_pb2 import ProtectRequest, ProtectResponse
from vlmshield_gateway.limits import within
from vlmshield_gateway.settings import Limits
from vlmshield_runtime.completions import Json

_LISTED_DEFINITIONS = ("tools", "functions")
_DEFINITIONS = ("response_format", "tool_choice", "function_call")
# No model reads these as words. Ids and labels in them would only raise false alarms.
_NOT_PROMPT = {
    *("messages", "model", "user", "safety_identifier", "metadata", "store", "service_tier"),
    *("prompt_cache_key", "prompt_cache_retention", "stream_options", "modalities"),
    *("stop", "logit_bias"),
}
# Each should be one word, and some chat templates print whatever it is.
_LEVELS = ("reasoning_effort", "verbosity")
_MARKS_PER_CHAR, _MARKS_PER_PART = 2, 10
_MAX_CHOICES = 128
_DATA_URI = re.compile(r" data:[^,\s]{0,100};base64,")


def parse_object(data: bytes | bytearray, limits: Limits, what: str = "the body") -> Json:
    # Each value takes far more memory and time than its bytes, so they are counted before parsing.
    most = _MARKS_PER_CHAR * limits.text_chars + _MARKS_PER_PART * limits.parts
    if len(data) > most:
        within(sum(map(data.count, b",[{")), most, "commas and brackets")
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "not Unicode, too deep, or a number too long")
        raise InvalidInputError(f"{what} is not JSON ({cause})") from None
    if not isinstance(value, dict):
        raise InvalidInputError(f"{what} must be a JSON object")
    return value


def is_streamed(body: Json) -> bool:
    if not isinstance(streamed := body.get("stream"), bool | None):
        raise InvalidInputError("`stream` must be true or false")
    return bool(streamed)


def choices_wanted(body: Json) -> int:
    count = 1 if body.get("n") is None else body["n"]
    if type(count) is not int or not 1 <= count <= _MAX_CHOICES:
        raise InvalidInputError(f"`n` must be a whole number from 1 to {_MAX_CHOICES}")
    return count


def find_images(body: Json, limits: Limits) -> dict[str, Json]:
    """Give each `image_url` object by its place. Whatever is malformed is left for `to_inspect`."""
    messages = body.get("messages")
    if not isinstance(messages, list) or not all(isinstance(m, dict) for m in messages):
        raise InvalidInputError("`messages` must be a list of objects")
    contents: list[list[Any]] = [
        m["content"] if isinstance(m.get("content"), list) else [] for m in messages
    ]
    within(
        max(len(messages) + sum(map(len, contents)), len(body)),
        limits.parts,
        "messages, parts or fields",
    )
    images = {}
    for index, content in enumerate(contents):
        for number, part in enumerate(content):
            match part:
                case {"type": "image_url", "image_url": str(url) | {"url": str(url)}}:
                    if part["image_url"] == url:  # Ollama's clients give the bare URL.
                        part["image_url"] = {"url": url}
                    images[f"messages[{index}].content[{number}]"] = part["image_url"]
    return images


def to_inspect(body: Json) -> ProtectRequest:
    """Every string that could reach the model, in fields that we know or not."""
    check_names(body, "")
    if body.get("modalities") not in (None, [], ["text"]):
        raise InvalidInputError("`modalities` may only be text; no other reply can be inspected")

    definitions, extras = [], []
    for name, value in body.items():
        if name in _NOT_PROMPT or not (value and isinstance(value, str | list | dict)):
            continue
        if name in _LEVELS and re.fullmatch("[a-z]{1,12}", str(value)):
            continue
        if name in _LISTED_DEFINITIONS and isinstance(value, list):
            definitions += value
        elif name in _DEFINITIONS:
            definitions.append({name: value})
        else:
            extras.append({name: value})
    request = build_request(body["messages"], tools=definitions, extras=extras)
    if any(map(_DATA_URI.search, request.extras)):
        raise InvalidInputError(
            "a data URI outside an image_url part cannot be inspected; send images as parts"
        )
    return request


def to_send(body: Json, verdict: ProtectResponse) -> Json:
    return body | {"messages": rebuild_chat(body["messages"], verdict.messages)}
