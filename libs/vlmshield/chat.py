"""Conversations in the OpenAI chat format, to and from our own messages."""

import base64
import copy
import os
import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from vlmshield.errors import InvalidInputError
from vlmshield.json_text import all_text, check_names
from vlmshield.v1 import shield_pb2
from vlmshield.v1.shield_pb2 import CheckReplyRequest, Image, Message, Part, ProtectRequest

ChatMessage = Mapping[str, Any]
ImageSource = str | os.PathLike[str] | bytes

ROLES = {
    "system": shield_pb2.ROLE_SYSTEM,
    "developer": shield_pb2.ROLE_SYSTEM,
    "user": shield_pb2.ROLE_USER,
    "assistant": shield_pb2.ROLE_ASSISTANT,
    "tool": shield_pb2.ROLE_TOOL,
    "function": shield_pb2.ROLE_TOOL,
}
_STRUCTURAL_FIELDS = ("role", "content", "tool_call_id")
_BAD_UNICODE = "the text is not valid Unicode: it holds half of a surrogate pair"
_PARTS = ("text", "refusal", "image_url")
_SIGNATURE = r"[A-Za-z0-9+/=]+"
# LiteLLM carries Gemini's signature of a call in its id.
_CALL_ID = rf"[!-~]{{0,128}}(__thought__{_SIGNATURE})?"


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
    extras: Sequence[Mapping[str, Any]] = (),
) -> ProtectRequest:
    """`images` join the newest user message."""
    if isinstance(images, str | bytes | os.PathLike):
        raise InvalidInputError("images must be a list, even of one")
    if not _is_chat(tools) or isinstance(tools, str):
        raise InvalidInputError("tools must be a list of dicts")
    try:
        request = ProtectRequest(tools=map(all_text, tools), extras=map(all_text, extras))
        for index, message in enumerate(chat):
            request.messages.append(_to_message(message, f"messages[{index}]"))
    except UnicodeError:
        raise InvalidInputError(_BAD_UNICODE) from None
    if images:
        users = [message for message in request.messages if message.role == shield_pb2.ROLE_USER]
        newest = users[-1] if users else request.messages.add(role=shield_pb2.ROLE_USER)
        newest.parts.extend(Part(image=read_image(source)) for source in images)
    return request


def build_reply_request(
    chat: Sequence[ChatMessage], reply: str, images: Sequence[ImageSource] = ()
) -> CheckReplyRequest:
    if not isinstance(reply, str):
        raise InvalidInputError("the reply must be a string")
    try:
        return CheckReplyRequest(messages=build_request(chat, images).messages, reply=reply)
    except UnicodeError:
        raise InvalidInputError(_BAD_UNICODE) from None


def rebuild_chat(chat: Sequence[ChatMessage], protected: Sequence[Message]) -> list[dict[str, Any]]:
    """Put the protected content into copies of the caller's messages."""
    if not protected:
        return []
    pairs = zip_longest(chat, protected)
    return [_from_message(original or {"role": "user"}, message) for original, message in pairs]


def _to_message(message: ChatMessage, where: str) -> Message:
    role, content = message.get("role"), message.get("content")
    if not isinstance(role, str) or role not in ROLES:
        raise InvalidInputError(f"{where}.role must be one of {', '.join(ROLES)}")
    _check_fields(message, where)
    if isinstance(content, str):
        parts = [Part(text=content)]
    elif content is None or isinstance(content, list | tuple):
        parts = [
            _to_part(part, f"{where}.content[{index}]") for index, part in enumerate(content or ())
        ]
        for index, part in enumerate(content or ()):
            for fields in _unknown_fields(part):
                check_names(fields, f"{where}.content[{index}].")
    else:
        raise InvalidInputError(f"{where}.content must be a string or a list of parts")
    if attachment := _attachment(message):
        parts.append(Part(attachment=attachment))
    return Message(role=ROLES[role], parts=parts)


def _check_fields(message: ChatMessage, where: str) -> None:
    check_names(message, f"{where}.")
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
            media_type = header.removeprefix("data:").removesuffix(";base64")
            try:
                return Part(image=Image(data=base64.b64decode(payload), media_type=media_type))
            except ValueError:
                raise InvalidInputError(f"{where} is not valid base64") from None
        case {"type": str(kind)} if kind not in _PARTS and re.fullmatch("[a-z_]{1,24}", kind):
            raise InvalidInputError(
                f"{where} is of type {kind}; send text and image_url parts, "
                "since no other kind can be inspected"
            )
    raise InvalidInputError(
        f"{where} must be a text part with `text`, or an image_url part with `image_url.url`"
    )


def _attachment(message: ChatMessage) -> str:
    """The text of every field, in the message or in its parts, that is not content."""
    fields = {field: value for field, value in message.items() if field not in _STRUCTURAL_FIELDS}
    content = message.get("content")
    parts = content if isinstance(content, list | tuple) else ()
    return all_text([fields, *map(_unknown_fields, parts)])


def _unknown_fields(part: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Those of the part, and those of its `image_url`."""
    kind = part["type"]
    inner = part[kind] if kind == "image_url" else {}
    return [
        {
            name: value
            for name, value in part.items()
            if name not in ("type", kind, "cache_control")
        },
        {name: value for name, value in inner.items() if name not in ("url", "detail")},
    ]


def _from_message(original: ChatMessage, message: Message) -> dict[str, Any]:
    parts = [part for part in message.parts if not part.HasField("attachment")]
    replaced = len(parts) == len(message.parts) and _attachment(original)
    rebuilt = _skeleton(original) if replaced else dict(original)
    given = original.get("content")
    if not parts:
        return rebuilt
    if not isinstance(given, list | tuple) and not any(part.HasField("image") for part in parts):
        return rebuilt | {"content": "\n\n".join(part.text for part in parts)}
    # Each part keeps the other fields of the one that it came from, as do a TIFF's further pages.
    sources = iter(given if isinstance(given, list | tuple) and not replaced else ())
    source: Mapping[str, Any] = {}
    content = []
    for part in parts:
        source = source if part.image.page else next(sources, {})
        if part.text or part.HasField("image") or source:
            content.append(_from_part(part, source))
    return rebuilt | {"content": content}


def _from_part(part: Part, source: Mapping[str, Any]) -> dict[str, Any]:
    if part.HasField("image"):
        image = {**source.get("image_url", {}), "url": data_uri(part.image)}
        return {**source, "type": "image_url", "image_url": image}
    if source.get("type") in ("text", "refusal"):
        return {**source, source["type"]: part.text}
    return {"type": "text", "text": part.text}


def data_uri(image: Image) -> str:
    return f"data:{image.media_type or 'image/jpeg'};base64,{base64.b64encode(image.data).decode()}"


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
            | _signature(call)
            for call in calls
        ]
    return kept


def _signature(call: Mapping[str, Any]) -> dict[str, Any]:
    """Gemini refuses a tool call that has lost it."""
    match call:
        case {"extra_content": {"google": {"thought_signature": str(signature)}}} if re.fullmatch(
            _SIGNATURE, signature
        ):
            return {"extra_content": {"google": {"thought_signature": signature}}}
    return {}


def _emptied(function: object) -> dict[str, str]:
    name = function.get("name") if isinstance(function, Mapping) else None
    return {"name": _identifier(name), "arguments": "{}"}


def _identifier(name: object) -> str:
    return name if isinstance(name, str) and re.fullmatch(r"[\w-]{1,64}", name) else "removed"
