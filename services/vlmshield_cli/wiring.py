"""Starts services in this process, and connects them to those that run elsewhere."""

import secrets
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web
from filelock import FileLock
from google.protobuf.message import Message

from vlmshield.errors import SetupError
from vlmshield.v1 import (
    image_purifier_pb2,
    judge_pb2,
    retriever_pb2,
    suffix_generator_pb2,
    text_purifier_pb2,
)
from vlmshield_cli.settings import Settings
from vlmshield_runtime.door import Door
from vlmshield_runtime.endpoint import Endpoint
from vlmshield_runtime.llm import Connect, LlmClient
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.settings import LOCAL_MODEL_PREFIX, LlmSettings
from vlmshield_runtime.stubs import LocalStub, RemoteStub, Reply, Stub
from vlmshield_runtime.workers import Workers

_PROTOS = {
    "text_purifier": text_purifier_pb2,
    "judge": judge_pb2,
    "image_purifier": image_purifier_pb2,
    "retriever": retriever_pb2,
    "suffix_generator": suffix_generator_pb2,
}
BACKENDS = tuple(_PROTOS)
UPSTREAM = "upstream"
_SECRET_BYTES = 32


@dataclass(frozen=True)
class Running:
    endpoints: dict[str, Endpoint]
    http: Callable[[Door], web.Application] | None
    """The gateway's routes, if it is among them."""
    connect: Connect
    stub: Callable[[str], Stub]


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
) -> AsyncIterator[Running]:
    """Start the named services. Any other that they call must have an address, or be `unused`."""
    workers, store = Workers(settings.threads), model_store(settings)
    endpoints: dict[str, Endpoint] = {}
    http = None
    unused = [*unused, *_switched_off(settings)]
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

        async def connect(llm: LlmSettings, name: str) -> LlmClient:
            if llm.url.startswith(LOCAL_MODEL_PREFIX):
                from vlmshield_local.server import serve_locally

                llm = await stack.enter_async_context(serve_locally(llm, store))
            return await stack.enter_async_context(aclosing(LlmClient(llm, name)))

        # Each import is slow, and a process pays only for the services that it runs.
        if "text_purifier" in names:
            from vlmshield_text_purifier import rpc as text_purifier

            endpoints["text_purifier"] = await text_purifier.start(
                settings.text_purifier,
                workers,
                connect,
                must_rewrite=settings.gateway.must_rewrite,
            )
        if "judge" in names:
            from vlmshield_judge import rpc as judge

            endpoints["judge"] = await judge.start(settings.judge, store, workers, connect)
        if "image_purifier" in names:
            from vlmshield_image_purifier import rpc as image_purifier

            triton = None
            if settings.image_purifier.triton.address:
                from vlmshield_image_purifier.triton.client import Triton

                triton = await stack.enter_async_context(aclosing(Triton(settings.image_purifier)))
            endpoints["image_purifier"] = await image_purifier.start(
                settings.image_purifier,
                store,
                workers,
                memory,
                _noise_secret(settings),
                triton,
                diffpure=settings.gateway.diffuses,
            )
        if "retriever" in names:
            from vlmshield_retriever import rpc as retriever

            endpoints["retriever"] = await retriever.start(
                settings.retriever, settings.data_dir, stub("judge"), workers
            )
        if "suffix_generator" in names:
            from vlmshield_suffix_generator import rpc as suffix_generator

            endpoints["suffix_generator"] = await suffix_generator.start(
                settings.suffix_generator, store, workers
            )
        if "gateway" in names:
            from vlmshield_gateway import rpc as gateway
            from vlmshield_gateway.proxy.proxy import SHARED
            from vlmshield_gateway.stages import Backends

            backends = Backends(**{name: stub(name) for name in BACKENDS})
            upstreams = {
                tenant: await connect(llm, "the upstream")
                for tenant, llm in {SHARED: settings.upstream, **settings.tenant_upstreams}.items()
                if llm.url and UPSTREAM not in unused
            }
            apis = await stack.enter_async_context(
                gateway.start(
                    settings.gateway,
                    backends,
                    upstreams,
                    memory,
                    settings.data_dir,
                    [*endpoints.values()],
                )
            )
            endpoints["gateway"], http = apis.grpc, apis.http
        yield Running(endpoints, http, connect, stub)


def whole_shield(settings: Settings, unused: Collection[str] = ()) -> list[str]:
    """The gateway, and every service that it uses and that has no address."""
    unused = [*unused, *_switched_off(settings)]
    local = (
        name for name in BACKENDS if name not in unused and not getattr(settings.addresses, name)
    )
    return [*local, "gateway"]


def _switched_off(settings: Settings) -> list[str]:
    return [] if settings.gateway.writes_suffixes else ["suffix_generator"]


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
