"""The pool in Qdrant."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from qdrant_client import QdrantClient, models
from qdrant_client.http.exceptions import ApiException

from vlmshield.errors import SetupError, UnavailableError
from vlmshield_retriever.entries import FORMAT, Entry, Keyed
from vlmshield_retriever.settings import RetrieverSettings

_PAGE = 512
_WAIT_SECONDS = 30


class PoolStore:
    """Opens Qdrant for each operation: in local mode only one process may have it open."""

    def __init__(self, settings: RetrieverSettings, folder: Path) -> None:
        self._settings = settings
        self._collection = settings.collection
        self._folder = folder

    def read(self) -> list[Keyed]:
        stored: list[Keyed] = []
        with self._client() as client:
            offset, more = None, client.collection_exists(self._collection)
            while more:
                points, offset = client.scroll(
                    self._collection, limit=_PAGE, offset=offset, with_vectors=True
                )
                stored += map(self._parse, points)
                more = offset is not None
        return stored

    def write(self, changed: Sequence[Keyed], removed: Sequence[str] = ()) -> None:
        with self._client() as client:
            if changed and not client.collection_exists(self._collection):
                vectors = models.VectorParams(
                    size=len(changed[0].key), distance=models.Distance.COSINE
                )
                client.create_collection(self._collection, vectors)
            for first in range(0, len(changed), _PAGE):
                points = [
                    models.PointStruct(
                        id=item.entry.id, vector=item.key.tolist(), payload=item.entry.model_dump()
                    )
                    for item in changed[first : first + _PAGE]
                ]
                client.upsert(self._collection, points)
            if removed:
                client.delete(self._collection, models.PointIdsList(points=list(removed)))

    def _parse(self, point: models.Record) -> Keyed:
        found = (point.payload or {}).get("format")
        if found != FORMAT:
            raise SetupError(
                f"the collection {self._collection} holds entries in format {found!r}, and this "
                f"release reads format {FORMAT}; upgrade vlmshield, or choose another collection"
            )
        return Keyed(Entry.model_validate(point.payload), np.array(point.vector, np.float32))

    @contextmanager
    def _client(self) -> Iterator[QdrantClient]:
        url, key = self._settings.qdrant_url, self._settings.qdrant_api_key
        try:
            if url:
                api_key = key.get_secret_value() if key else None
                with closing(
                    QdrantClient(
                        url, api_key=api_key, timeout=_WAIT_SECONDS, check_compatibility=False
                    )
                ) as client:
                    yield client
            else:
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                with (
                    FileLock(self._folder / "turn.lock", timeout=_WAIT_SECONDS),
                    closing(QdrantClient(path=str(self._folder))) as client,
                ):
                    yield client
        except ApiException as error:
            status = getattr(error, "status_code", None)
            raise UnavailableError(
                f"Qdrant answered with status {status}" if status else "Qdrant cannot be reached"
            ) from error
        except Timeout as error:
            raise UnavailableError(
                f"another process is holding the pool in {self._folder}"
            ) from error
        except (ValueError, sqlite3.DatabaseError) as error:
            cause = (
                "retriever.qdrant_url is not a Qdrant address"
                if url
                else f"the pool in {self._folder} is damaged"
            )
            raise SetupError(f"{cause} ({type(error).__name__})") from error
        except OSError as error:
            raise SetupError(f"cannot open the pool in {self._folder}: {error.strerror}") from error
