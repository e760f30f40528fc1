"""Reading requests from JSON Lines."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader, TextIOWrapper
from pathlib import Path


@dataclass(frozen=True)
class Row:
    line: int
    id: object = None
    text: str = ""
    image: Path | None = None
    error: str | None = None


def read_rows(file: BufferedReader, folder: Path) -> Iterator[Row]:
    """Give a row for each line that is not blank. A bad one carries its error."""
    # Bytes that do not decode become half surrogates, so that they spoil only their own row.
    lines = TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogateescape")
    try:
        yield from (
            _parse(line, number, folder) for number, line in enumerate(lines, 1) if line.strip()
        )
    except UnicodeError:
        yield Row(0, error="the rest of the file is not valid Unicode")


def _parse(line: str, number: int, folder: Path) -> Row:
    try:
        row = json.loads(line, strict=False)
    except (ValueError, RecursionError) as error:
        return Row(
            number,
            error=f"not JSON ({getattr(error, 'msg', 'too deep or too large')}); give one object a line",
        )
    if not isinstance(row, dict):
        return Row(number, error="not a JSON object; give one object a line")
    row_id, text, image = row.get("id"), row.get("text"), row.get("image")
    if not isinstance(row_id, str | int | None) and not (
        isinstance(row_id, float) and math.isfinite(row_id)
    ):
        return Row(number, error="`id` must be a string or a number")
    if "text" not in row and "image" not in row:
        return Row(number, row_id, error="the row has neither a `text` nor an `image` field")
    for field, value in (("text", text), ("image", image)):
        if not isinstance(value, str | None):
            return Row(number, row_id, error=f"`{field}` must be a string or null")
    try:
        f"{text}{image}".encode()
    except UnicodeError:
        return Row(number, row_id, error="the text is not valid Unicode; save the file as UTF-8")
    return Row(number, row_id, text or "", folder / image if image else None)
