"""Reading rows from JSON Lines."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from io import BufferedReader, TextIOWrapper

from vlmshield import InvalidInputError


@dataclass(frozen=True)
class Row:
    line: int
    id: object = None
    fields: Mapping[str, object] = field(default_factory=dict)
    error: str | None = None

    def text(self, name: str) -> str:
        """A field that is absent or null is empty."""
        value = self.fields.get(name)
        if not isinstance(value, str | None):
            raise InvalidInputError(f"`{name}` must be a string or null")
        try:
            return (value or "").encode().decode()
        except UnicodeError:
            raise InvalidInputError(
                "the text is not valid Unicode; save the file as UTF-8"
            ) from None


def read_rows(file: BufferedReader) -> Iterator[Row]:
    """Give a row for each line that is not blank. A bad one carries its error."""
    # Bytes that do not decode become half surrogates, so that they spoil only their own row.
    lines = TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "surrogateescape")
    try:
        yield from (_parse(line, number) for number, line in enumerate(lines, 1) if line.strip())
    except UnicodeError:
        yield Row(0, error="the rest of the file is not valid Unicode")


def _parse(line: str, number: int) -> Row:
    try:
        row = json.loads(line, strict=False)
    except (ValueError, RecursionError) as error:
        return Row(
            number,
            error=f"not JSON ({getattr(error, 'msg', 'too deep or too large')}); give one object a line",
        )
    if not isinstance(row, dict):
        return Row(number, error="not a JSON object; give one object a line")
    row_id = row.get("id")
    if not isinstance(row_id, str | int | None) and not (
        isinstance(row_id, float) and math.isfinite(row_id)
    ):
        return Row(number, error="`id` must be a string or a number")
    return Row(number, row_id, row)
