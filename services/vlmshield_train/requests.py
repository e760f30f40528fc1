"""Labelled requests in a user's own file."""

from dataclasses import dataclass
from pathlib import Path

from vlmshield.errors import InvalidInputError
from vlmshield_runtime.rows import Row, read_rows


@dataclass(frozen=True)
class Request:
    id: str
    text: str
    attack: bool
    image: Path | None = None
    source: str = ""
    category: str = ""


def read_requests(path: Path) -> list[Request]:
    requests = []
    with path.open("rb") as file:
        for row in read_rows(file):
            try:
                requests.append(_request(row, path))
            except InvalidInputError as error:
                raise InvalidInputError(f"{path}, line {row.line}: {error}") from None
    return requests


def _request(row: Row, path: Path) -> Request:
    if row.error:
        raise InvalidInputError(row.error)
    label, text, image = row.text("label").strip().lower(), row.text("text"), row.text("image")
    if label not in ("attack", "benign"):
        raise InvalidInputError("`label` must be attack or benign")
    if not text.strip() and not image:
        raise InvalidInputError("the row has neither `text` nor `image`")
    if image and not (path.parent / image).is_file():
        raise InvalidInputError(f"there is no image {image[:200]}")
    return Request(
        f"{path.stem}-{row.line}" if row.id is None else str(row.id),
        text,
        label == "attack",
        path.parent / image if image else None,
        row.text("source") or path.stem,
        row.text("category"),
    )
