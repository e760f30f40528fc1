"""Writing a file so that neither a reader nor a kill meets half of it."""

import uuid
from pathlib import Path

from vlmshield.errors import SetupError


def write_whole(path: Path, data: bytes) -> None:
    unfinished = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            unfinished.write_bytes(data)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror}") from error
