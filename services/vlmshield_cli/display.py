"""A verdict as a person reads it in a terminal, and as a JSON line."""

import os
import sys
import textwrap
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vlmshield import Action, Verdict
from vlmshield.v1.shield_pb2 import Reason

SUFFIXES = {"image/jpeg": ".jpg", "image/png": ".png"}

_COLOURS = {Action.PASS: "1;32", Action.HARDEN: "1;33", Action.BLOCK: "1;31"}
_MAX_SHOWN_CHARS = 2_000


def as_json(row_id: object, verdict: Verdict, images: Sequence[Path]) -> dict[str, Any]:
    match = verdict.pool_match
    return {
        "id": row_id,
        "action": verdict.action,
        "risk": round(verdict.risk, 4),
        "category": verdict.category or None,
        "reasons": [_fields(reason) for reason in verdict.reasons],
        "text": verdict.text,
        "refusal": verdict.refusal or None,
        "images": [str(path) for path in images],
        "pool_match": _fields(match) if match else None,
        "timings_ms": {stage: round(ms, 2) for stage, ms in sorted(verdict.timings_ms.items())},
        "request_id": verdict.request_id,
        "versions": dict(sorted(verdict.versions.items())),
    }


def show(verdict: Verdict, images: Sequence[Path] = ()) -> None:
    action = paint(verdict.action.upper(), _COLOURS[verdict.action])
    print(f"{action}  risk {verdict.risk:.2f}  {verdict.category}".rstrip())
    for reason in verdict.reasons:
        show_line("because", _describe(reason))
    if verdict.blocked:
        show_line("refusal", verdict.refusal)
    elif verdict.text:
        show_line("send", verdict.text)
    for path in images:
        show_line("image", str(path))
    if verdict.images and not images:
        show_line("images", f"{len(verdict.images)} purified")
    timings = verdict.timings_ms
    total = timings.pop("total")
    stages = ", ".join(
        f"{stage.replace('_', ' ')} {ms:.1f}" for stage, ms in sorted(timings.items())
    )
    show_line("time", f"{total:.1f} ms ({stages})")


def show_line(label: str, text: str) -> None:
    if len(text) > _MAX_SHOWN_CHARS:
        text = f"{text[:_MAX_SHOWN_CHARS]} [{len(text) - _MAX_SHOWN_CHARS:,} more characters; see --json]"
    lines = [
        line
        for paragraph in printable(text).split("\n")
        for line in textwrap.wrap(paragraph, 88, break_long_words=False, break_on_hyphens=False)
        or [""]
    ]
    print(f"  {paint(label.ljust(8), '2')} " + "\n           ".join(lines))


def printable(text: str) -> str:
    """Escape control characters, with which a request could rewrite the terminal."""
    return "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in ("Cc", "Cs") and char not in "\n\t"
        else char
        for char in text
    )


def paint(text: str, code: str) -> str:
    return (
        f"\x1b[{code}m{text}\x1b[0m"
        if sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        else text
    )


def _fields(message: Any) -> dict[str, Any]:
    return {
        field.name: round(value, 4) if isinstance(value, float) else value
        for field, value in message.ListFields()
    }


def _describe(reason: Reason) -> str:
    words = reason.code.replace("_", " ")
    if reason.category:
        words += f" ({reason.category})"
    if reason.HasField("part"):
        words += f" in part {reason.part}"
    if reason.HasField("start"):
        words += f", characters {reason.start} to {reason.end}"
    return words
