"""The gateway as a service."""

from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from aiohttp import web

from vlmshield.v1 import shield_pb2
from vlmshield_gateway.http.app import build_app
from vlmshield_gateway.metrics import Metrics
from vlmshield_gateway.proxy.grpc_chat import GrpcChat
from vlmshield_gateway.proxy.links import LinkFetcher
from vlmshield_gateway.proxy.proxy import Proxy
from vlmshield_gateway.rollout import Rollout
from vlmshield_gateway.settings import GatewaySettings
from vlmshield_gateway.stages import Backends
from vlmshield_runtime.door import Door
from vlmshield_runtime.endpoint import Endpoint
from vlmshield_runtime.llm import LlmClient
from vlmshield_runtime.memory import MemoryBudget

SERVICE = shield_pb2.DESCRIPTOR.services_by_name["ShieldService"]

_SHADOW_RECORDS = "shadow.jsonl"


@dataclass(frozen=True)
class Apis:
    grpc: Endpoint
    http: Callable[[Door], web.Application]


@asynccontextmanager
async def start(
    settings: GatewaySettings,
    backends: Backends,
    upstreams: Mapping[str, LlmClient],
    memory: MemoryBudget,
    data_dir: Path,
    beside: Collection[Endpoint] = (),
) -> AsyncIterator[Apis]:
    """The gateway is ready while the services `beside` it, in the same process, are."""

    async def ready() -> bool:
        return all([await endpoint.ready() for endpoint in beside])

    metrics = Metrics()
    async with (
        aclosing(LinkFetcher(settings.limits)) as links,
        aclosing(Rollout(settings, backends, metrics, data_dir / _SHADOW_RECORDS)) as rollout,
    ):
        proxy = Proxy(rollout.gateway, upstreams, links, memory)
        chat = GrpcChat(proxy, rollout)
        endpoint = Endpoint(
            SERVICE,
            ready,
            Protect=rollout.protect,
            CheckReply=rollout.check_reply,
            Complete=chat.complete,
            CompleteStream=chat.stream,
            Purify=rollout.gateway.purify,
        )
        yield Apis(endpoint, partial(build_app, proxy, rollout, metrics, ready))
