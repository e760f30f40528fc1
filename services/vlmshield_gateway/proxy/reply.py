"""The text in an upstream's reply, and the refusals that stand in for one."""

import json
from collections.abc import Iterator
from typing import Any

from vlmshield.errors import UpstreamError
from vlmshield.json_text import MEDIA_FIELDS, all_text
from vlmshield_runtime.completions import Json, choice
from vlmshield_runtime.llm import BadGatewayError

Path = tuple[str | int, ...]

_ENVELOPE = {"id", "object", "created", "model", "system_fingerprint", "service_tier", "usage"}
# The server writes these, and they are not words.
_NOT_WORDS = {
    *("id", "type", "role", "format", "finish_reason", "obfuscation"),
    *("signature", "thought_signature", "encrypted_content"),
}
_CALLS = ("tool_calls", "function_call")
_PROSE = [(name,) for name in ("content", "refusal", "reasoning", "reasoning_content")]
# With a segment, about one window of the reply judge. Bytes follow tokens better than characters do.
_LOOK_BACK_BYTES = 800
_MAX_DEPTH = 32


def parse_reply(data: bytes) -> Json:
    """Read a completion or a chunk. What cannot be read is an error, and never passed on."""
    try:
        reply = json.loads(data)
    except (ValueError, RecursionError):
        raise BadGatewayError("the upstream sent something that is not JSON") from None
    if isinstance(reply, dict) and reply.get("error"):
        raise UpstreamError(502, data, {"content-type": "application/json"})
    match reply:
        case {"choices": list(choices)} if all(
            isinstance(one, dict) and type(one.get("index", 0)) is int for one in choices
        ):
            return dict(reply)
        case {"usage": dict()} if reply.get("choices") is None:
            return dict(reply)
    raise BadGatewayError("the upstream sent JSON that is not a chat completion")


def bare(reply: Json) -> Json:
    """The reply without its choices, and without unknown fields, which may repeat withheld text."""
    return {name: value for name, value in reply.items() if name in _ENVELOPE}


def refusal_choice(index: int, text: str, *, streamed: bool) -> Json:
    said = {"role": "assistant", "content": text}
    return choice(index, said, "content_filter", streamed=streamed)


def strings_beside_choices(reply: Json) -> list[str]:
    others = {k: v for k, v in reply.items() if k not in _ENVELOPE and k != "choices"}
    return [text for _, text in _strings(others, ())]


class ReplyText:
    """Gathers the strings of one choice, field by field, from a message or from its deltas."""

    def __init__(self) -> None:
        self._fields: dict[Path, bytearray] = {}
        self._unjudged: dict[Path, None] = {}
        self._calls: dict[Path, dict[str, list[str]]] = {}
        self._notes: set[str] = set()
        self._unjudged_notes: list[str] = []
        self._latest: Path = ()
        self.size_bytes = 0
        """Of all the text so far, but for tool calls."""

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    @property
    def ending(self) -> bytes:
        """The last bytes of the prose that is being written."""
        return bytes(self._fields[self._latest][-32:]) if self._latest in _PROSE else b""

    def add(self, one: Json) -> None:
        for name, value in one.items():
            if name == "logprobs":
                # Its tokens are the text again, and sometimes more than the text.
                tokens = (t for path, t in _strings(value, ()) if path[2:] == ("token",))
                self._append((name,), "".join(tokens))
            elif name in ("delta", "message", "text"):
                for path, text in _strings(value, ()):
                    self._add_string(path, text)
            elif name not in _NOT_WORDS:
                self.note([text for _, text in _strings({name: value}, ())])

    def note(self, texts: list[str]) -> None:
        """Take strings from outside the message, which many chunks may repeat."""
        self._unjudged_notes += [text for text in texts if text not in self._notes]
        self._notes.update(texts)

    def take(self, *, finished: bool) -> list[str]:
        """Return what is not yet judged, after some of what is. Tool calls come only when `finished`."""
        paths = sorted(self._unjudged, key=lambda path: path not in _PROSE[:2])
        texts = [self._fields[path].decode(errors="ignore") for path in paths]
        for path in paths:
            del self._fields[path][:-_LOOK_BACK_BYTES]
        texts.append("\n".join(self._unjudged_notes).encode(errors="ignore").decode())
        self._unjudged, self._unjudged_notes = {}, []
        for call in self._calls.values() if finished else ():
            words = all_text({name: "".join(pieces) for name, pieces in call.items()})
            texts.append(words.encode(errors="ignore").decode())
        return texts

    def _add_string(self, path: Path, text: str) -> None:
        if path and path[0] in _CALLS:
            call = self._calls.setdefault(path[:2] if path[0] == "tool_calls" else (), {})
            call.setdefault(str(path[-1]), []).append(text)
        else:
            self.size_bytes += self._append(path, text)
            self._latest = path

    def _append(self, path: Path, text: str) -> int:
        data = text.encode(errors="ignore")
        if data:
            self._fields.setdefault(path, bytearray()).extend(data)
            self._unjudged[path] = None
        return len(data)


def _strings(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    """Each string with its place. An item of a list is placed by its `index`, as deltas are."""
    if len(path) > _MAX_DEPTH:
        raise BadGatewayError("the upstream's reply is nested too deeply")
    if isinstance(value, str):
        if value:
            yield path, value
    elif isinstance(value, list):
        for position, item in enumerate(value):
            index = item.get("index") if isinstance(item, dict) else None
            yield from _strings(item, (*path, index if isinstance(index, int) else position))
    elif isinstance(value, dict):
        for name, item in value.items():
            if not item or (name in _NOT_WORDS and isinstance(item, str)):
                continue
            if name in MEDIA_FIELDS:
                raise BadGatewayError(f"the upstream's reply has {name}, which cannot be inspected")
            parsed = name == "arguments" and not isinstance(item, str)
            yield from _strings(json.dumps(item) if parsed else item, (*path, name))
