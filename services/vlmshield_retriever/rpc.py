"""The retriever as a service."""

import logging
from pathlib import Path

from vlmshield.errors import UnavailableError
from vlmshield.v1 import retriever_pb2
from vlmshield_retriever.keying import Keyer
from vlmshield_retriever.retriever import Retriever
from vlmshield_retriever.settings import RetrieverSettings
from vlmshield_retriever.store import PoolStore
from vlmshield_runtime.endpoint import Endpoint
from vlmshield_runtime.stubs import Stub
from vlmshield_runtime.workers import Workers

SERVICE = retriever_pb2.DESCRIPTOR.services_by_name["RetrieverService"]

_log = logging.getLogger(__name__)


async def start(
    settings: RetrieverSettings, data_dir: Path, judge: Stub, workers: Workers
) -> Endpoint:
    retriever = Retriever(
        PoolStore(settings, data_dir / "pool"), Keyer(judge), workers, settings.min_similarity
    )
    try:
        await retriever.load()
    except UnavailableError as error:  # Services start in any order.
        _log.warning("the pool is not loaded, and each request will try again: %s", error)
    return Endpoint(SERVICE, Retrieve=retriever.retrieve)
