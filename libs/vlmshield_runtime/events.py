"""Server-sent events, as OpenAI-compatible servers stream them."""

import json
from typing import Any

DONE = b"[DONE]"
KEEP_ALIVE = b": keep-alive\n\n"


def event(data: bytes) -> bytes:
    return b"data: " + data + b"\n\n"


def to_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


class EventReader:
    """Turns a stream's bytes, divided anywhere, into the data of its events."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._after_return = False
        self.pending_bytes = 0
        """How much it holds of an event that has not ended."""

    def feed(self, piece: bytes) -> list[bytes]:
        """Raises `ValueError` on a line that is no part of an event."""
        if not piece:
            return []
        lines = (piece.removeprefix(b"\n") if self._after_return else piece).splitlines(True)
        self._after_return = piece.endswith(b"\r")
        events: list[bytes] = []
        for line in lines:
            self._line += line
            self.pending_bytes += len(line)
            if not line.endswith((b"\n", b"\r")):
                continue
            whole = bytes(self._line).rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
            self._line.clear()
            field, _, value = whole.partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
            elif not whole:
                events += filter(None, [b"\n".join(self._data).strip()])
                self._data, self.pending_bytes = [], 0
            elif field not in (b"", b"event", b"id", b"retry"):
                raise ValueError("not an event")
        return events

    def finish(self) -> list[bytes]:
        """Some servers leave out the blank line after their last event."""
        return self.feed(b"\n\n\n")
