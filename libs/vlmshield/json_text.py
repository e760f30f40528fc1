"""The words in a JSON value, without the escapes that would hide them from the judge."""

import json
from collections.abc import Mapping

from vlmshield.errors import InvalidInputError

MEDIA_FIELDS = {
    *("attachments", "audio", "audio_url", "file", "files", "image", "image_data", "image_embeds"),
    *("image_url", "images", "input_audio", "prompt_embeds", "video", "video_url", "videos"),
}
"""Where one server or another takes something other than text."""

# Servers written in Go ignore case, and would take `Content` for the content that we read.
_READ_BY_US = {
    "messages",
    "role",
    "content",
    "type",
    "text",
    "refusal",
    "url",
    "tools",
    "tool_calls",
}


def all_text(value: object) -> str:
    words: list[str] = []
    try:
        _gather(value, words)
    except RecursionError:
        raise InvalidInputError("a field is nested too deeply") from None
    return " ".join(words)


def _gather(value: object, words: list[str]) -> None:
    if isinstance(value, str | int | float | None):
        words.append(str(value))
    elif isinstance(value, list | tuple):
        for item in value:
            _gather(item, words)
    elif isinstance(value, Mapping):
        for field, item in value.items():
            if item is not None:
                words.append(f"{field}:")
                _gather(_parsed(item) if field == "arguments" else item, words)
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


def check_names(fields: Mapping[str, object], where: str) -> None:
    """Refuse a field that would bring the model something that was not inspected."""
    for name, value in fields.items():
        folded = str(name).casefold()
        if value and folded in MEDIA_FIELDS:
            raise InvalidInputError(
                f"{where}{folded} cannot be inspected; send only text and image_url parts"
            )
        if folded != name and folded in _READ_BY_US:
            raise InvalidInputError(f"{where}{folded} must be spelt in lower case")
