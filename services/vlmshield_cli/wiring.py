"""Starts services in this process, and connects them to those that run elsewhere."""

import secrets
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from filelock import FileLock
from google.protobuf.message import Message

from vlmshield.errors import SetupError
from vlmshield.v1 import image_purifier_pb2, judge_pb2, retriever_pb2, text_purifier_pb2
from vlmshield_cli.settings import Settings
from vlmshield_runtime.endpoint import Endpoint
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.stubs import LocalStub, RemoteStub, Reply, Stub
from vlmshield_runtime.workers import Workers

_PROTOS = {
    "text_purifier": text_purifier_pb2,
    "judge": judge_pb2,
    "image_purifier": image_purifier_pb2,
    "retriever": retriever_pb2,
}
BACKENDS = tuple(_PROTOS)
_SECRET_BYTES = 32


class Absent:
    """Stands for a service that a command did not load because it has no use for it."""

    def __init__(self, name: str) -> None:
        self._name = name

    async def call(
        self, tenant: str, request: Message, reply: type[Reply], timeout_seconds: float | None
    ) -> Reply:
        raise SetupError(f"the {self._name} service is not running")


def model_store(settings: Settings) -> ModelStore:
    return ModelStore(settings.models_dir, offline=settings.offline)


@asynccontextmanager
async def start_services(
    settings: Settings, names: Collection[str], memory: MemoryBudget, unused: Collection[str] = ()
) -> AsyncIterator[dict[str, Endpoint]]:
    """Start the named services. Any other that they call must have an address, or be `unused`."""
    workers, store = Workers(settings.threads), model_store(settings)
    endpoints: dict[str, Endpoint] = {}
    needed = {
        *(BACKENDS if "gateway" in names else ()),
        *(["judge"] if "retriever" in names else ()),
    }
    for name in sorted(needed - {*names, *unused}):
        if not getattr(settings.addresses, name):
            raise SetupError(
                f"the {name} service is needed: name it too, "
                f"or set VLMSHIELD_ADDRESSES__{name.upper()}=HOST:PORT"
            )

    async with AsyncExitStack() as stack:

        def stub(name: str) -> Stub:
            if name in endpoints:
                return LocalStub(endpoints[name])
            if name in unused:
                return Absent(name)
            (service,) = _PROTOS[name].DESCRIPTOR.services_by_name.values()
            key = settings.service_key.get_secret_value() if settings.service_key else None
            remote = RemoteStub(service, getattr(settings.addresses, name), key)
            stack.push_async_callback(remote.aclose)
            return remote

        # Each import is slow, and a process pays only for the services that it runs.
        if "text_purifier" in names:
            from vlmshield_text_purifier import rpc as text_purifier

            endpoints["text_purifier"] = await text_purifier.start(workers)
        if "judge" in names:
            from vlmshield_judge import rpc as judge

            endpoints["judge"] = await judge.start(settings.judge, store, workers)
        if "image_purifier" in names:
            from vlmshield_image_purifier import rpc as image_purifier

            endpoints["image_purifier"] = await image_purifier.start(
                settings.image_purifier, store, workers, memory, _noise_secret(settings)
            )
        if "retriever" in names:
            from vlmshield_retriever import rpc as retriever

            endpoints["retriever"] = await retriever.start(
                settings.retriever, settings.data_dir, stub("judge"), workers
            )
        if "gateway" in names:
            from vlmshield_gateway import rpc as gateway
            from vlmshield_gateway.stages import Backends

            backends = Backends(**{name: stub(name) for name in BACKENDS})
            endpoints["gateway"] = gateway.start(settings.gateway, backends)
        yield endpoints


def whole_shield(settings: Settings, unused: Collection[str] = ()) -> list[str]:
    """The gateway, and every service that it uses and that has no address."""
    local = (
        name for name in BACKENDS if name not in unused and not getattr(settings.addresses, name)
    )
    return [*local, "gateway"]


def _noise_secret(settings: Settings) -> bytes:
    if settings.noise_secret:
        return settings.noise_secret.get_secret_value().encode()
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    path: Path = settings.data_dir / "noise.secret"
    with FileLock(settings.data_dir / "noise.lock"):
        # A crash can leave the file empty, and an empty secret is one that everybody knows.
        if not path.exists() or path.stat().st_size < _SECRET_BYTES:
            path.touch(mode=0o600)
            path.write_bytes(secrets.token_bytes(_SECRET_BYTES))
        return path.read_bytes()
