"""Conversations in the OpenAI chat format, to and from our own messages."""

import base64
import copy
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat, zip_longest
from pathlib import Path
from typing import Any

from vlmshield.errors import InvalidInputError
from vlmshield.v1 import shield_pb2
from vlmshield.v1.shield_pb2 import Image, Message, Part, ProtectRequest

ChatMessage = Mapping[str, Any]
ImageSource = str | os.PathLike[str] | bytes

_ROLES = {
    "system": shield_pb2.ROLE_SYSTEM,
    "developer": shield_pb2.ROLE_SYSTEM,
    "user": shield_pb2.ROLE_USER,
    "assistant": shield_pb2.ROLE_ASSISTANT,
    "tool": shield_pb2.ROLE_TOOL,
    "function": shield_pb2.ROLE_TOOL,
}
_STRUCTURAL_FIELDS = ("role", "content", "tool_call_id")
_MEDIA_FIELDS = ("images", "image", "audio")
_CALL_ID = r"[!-~]{0,128}"


def as_chat(prompt: str | Sequence[ChatMessage]) -> Sequence[ChatMessage]:
    """Return a copy, so that what the caller changes later cannot pass for inspected."""
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if not _is_chat(prompt):
        raise InvalidInputError("the prompt must be a string, or a list of messages as dicts")
    try:
        return [copy.deepcopy(dict(message)) for message in prompt]
    except RecursionError:
        raise InvalidInputError("a message is nested too deeply") from None


def _is_chat(prompt: object) -> bool:
    return isinstance(prompt, Sequence) and all(isinstance(item, Mapping) for item in prompt)


def read_image(source: ImageSource) -> Image:
    if isinstance(source, bytes | bytearray | memoryview):
        return Image(data=bytes(source))
    try:
        return Image(data=Path(source).read_bytes())
    except OSError as error:
        name = os.fspath(source)[:200]
        raise InvalidInputError(f"cannot read the image {name}: {error.strerror}") from None
    except (TypeError, ValueError):
        raise InvalidInputError("an image must be a file's path or its bytes") from None


def build_request(
    chat: Sequence[ChatMessage],
    images: Sequence[ImageSource] = (),
    tools: Sequence[Mapping[str, Any]] = (),
) -> ProtectRequest:
    """`images` join the newest user message."""
    if isinstance(images, str | bytes | os.PathLike):
        raise InvalidInputError("images must be a list, even of one")
    if not _is_chat(tools) or isinstance(tools, str):
        raise InvalidInputError("tools must be a list of dicts")
    try:
        request = ProtectRequest(tools=[_all_text(tool) for tool in tools])
        for index, message in enumerate(chat):
            request.messages.append(_to_message(message, f"messages[{index}]"))
    except UnicodeError:
        raise InvalidInputError(
            "the text is not valid Unicode: it holds half of a surrogate pair"
        ) from None
    if images:
        users = [message for message in request.messages if message.role == shield_pb2.ROLE_USER]
        newest = users[-1] if users else request.messages.add(role=shield_pb2.ROLE_USER)
        newest.parts.extend(Part(image=read_image(source)) for source in images)
    return request


def rebuild_chat(chat: Sequence[ChatMessage], protected: Sequence[Message]) -> list[dict[str, Any]]:
    """Put the protected content into copies of the caller's messages."""
    if not protected:
        return []
    pairs = zip_longest(chat, protected)
    return [_from_message(original or {"role": "user"}, message) for original, message in pairs]


def _to_message(message: ChatMessage, where: str) -> Message:
    role, content = message.get("role"), message.get("content")
    if not isinstance(role, str) or role not in _ROLES:
        raise InvalidInputError(f"{where}.role must be one of {', '.join(_ROLES)}")
    _check_fields(message, where)
    if isinstance(content, str):
        parts = [Part(text=content)]
    elif content is None or isinstance(content, list | tuple):
        parts = [
            _to_part(part, f"{where}.content[{index}]") for index, part in enumerate(content or ())
        ]
    else:
        raise InvalidInputError(f"{where}.content must be a string or a list of parts")
    if attachment := _attachment(message):
        parts.append(Part(attachment=attachment))
    return Message(role=_ROLES[role], parts=parts)


def _check_fields(message: ChatMessage, where: str) -> None:
    for field in _MEDIA_FIELDS:
        if message.get(field):
            raise InvalidInputError(f"{where}.{field} cannot be inspected; send images as parts")
    calls = message.get("tool_calls") or []
    if not _is_chat(calls):
        raise InvalidInputError(f"{where}.tool_calls must be a list of dicts")
    # An id outlives its message's removal, so it must be too plain to hold an attack.
    for call_id in (message.get("tool_call_id"), *(call.get("id") for call in calls)):
        if not re.fullmatch(_CALL_ID, str(call_id)):
            raise InvalidInputError(f"{where} has a tool call id with spaces, or too long")


def _to_part(part: object, where: str) -> Part:
    match part:
        case {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return Part(text=text)
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            header, _, payload = url.partition(",")
            if not (header.startswith("data:") and header.endswith(";base64")):
                raise InvalidInputError(f"{where} must be a base64 data URI; links are not fetched")
            try:
                return Part(image=Image(data=base64.b64decode(payload)))
            except ValueError:
                raise InvalidInputError(f"{where} is not valid base64") from None
    raise InvalidInputError(
        f"{where} must be a text or image_url part; no other kind can be inspected"
    )


def _attachment(message: ChatMessage) -> str:
    return _all_text(
        {field: value for field, value in message.items() if field not in _STRUCTURAL_FIELDS}
    )


def _all_text(value: object) -> str:
    """Gather a JSON value's words, without the escapes that would hide them from the judge."""
    try:
        return " ".join(_strings(value))
    except RecursionError:
        raise InvalidInputError("a tool or a tool call is nested too deeply") from None


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for field, item in value.items():
            if item is not None:
                yield f"{field}:"
                yield from _strings(_parsed(item) if field == "arguments" else item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, str | int | float | None):
        yield str(value)
    else:
        raise InvalidInputError(
            f"messages and tools hold only JSON values, not {type(value).__name__}"
        )


def _parsed(arguments: object) -> object:
    try:
        # Pairs, since a dict would drop all but the last of a repeated name.
        return (
            json.loads(arguments, object_pairs_hook=list)
            if isinstance(arguments, str)
            else arguments
        )
    except ValueError:
        return arguments


def _from_message(original: ChatMessage, message: Message) -> dict[str, Any]:
    parts = [part for part in message.parts if not part.HasField("attachment")]
    replaced = len(parts) == len(message.parts) and _attachment(original)
    rebuilt = _skeleton(original) if replaced else dict(original)
    given = original.get("content")
    if not parts:
        return rebuilt
    if not isinstance(given, list | tuple) and not any(part.HasField("image") for part in parts):
        return rebuilt | {"content": "\n\n".join(part.text for part in parts)}
    # Options such as `detail` stay with their part, unless a notice or a TIFF's pages moved the parts.
    kinds = ["image_url" if part.HasField("image") else "text" for part in parts]
    sources = list(given) if isinstance(given, list | tuple) and not replaced else []
    if [source["type"] for source in sources] != kinds[: len(sources)]:
        sources = []
    return rebuilt | {
        "content": [
            _from_part(part, source)
            for part, source in zip(parts, chain(sources, repeat({})), strict=False)
            if part.text or part.HasField("image")
        ]
    }


def _from_part(part: Part, source: Mapping[str, Any]) -> dict[str, Any]:
    options = {field: source[field] for field in ("cache_control",) if field in source}
    if not part.HasField("image"):
        return {"type": "text", "text": part.text, **options}
    image = {
        "url": f"data:{part.image.media_type};base64,{base64.b64encode(part.image.data).decode()}"
    }
    if (detail := source.get("image_url", {}).get("detail")) in ("auto", "low", "high"):
        image["detail"] = detail
    return {"type": "image_url", "image_url": image, **options}


def _skeleton(original: ChatMessage) -> dict[str, Any]:
    """Keep only what pairs a tool call with its result, which a model's API insists on."""
    kept = {field: original[field] for field in _STRUCTURAL_FIELDS if field in original}
    if original["role"] == "function":
        kept["name"] = _identifier(original.get("name"))
    if call := original.get("function_call"):
        kept["function_call"] = _emptied(call)
    if calls := original.get("tool_calls"):
        kept["tool_calls"] = [
            {"id": call.get("id"), "type": "function", "function": _emptied(call.get("function"))}
            for call in calls
        ]
    return kept


def _emptied(function: object) -> dict[str, str]:
    name = function.get("name") if isinstance(function, Mapping) else None
    return {"name": _identifier(name), "arguments": "{}"}


def _identifier(name: object) -> str:
    return name if isinstance(name, str) and re.fullmatch(r"[\w-]{1,64}", name) else "removed"
