"""`vlmshield serve`."""

import asyncio
import signal
import sys
from argparse import Namespace
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack

from vlmshield import SetupError
from vlmshield_cli.connection import run_async
from vlmshield_cli.settings import Settings, load_settings
from vlmshield_cli.wiring import start_services, whole_shield
from vlmshield_runtime.auth import (
    DEFAULT_TENANT,
    Authenticator,
    by_api_key,
    by_service_key,
    is_loopback,
)
from vlmshield_runtime.door import Door
from vlmshield_runtime.http import listen_http
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.runner import listen


def run(args: Namespace) -> int:
    settings = load_settings(
        args.config,
        listen={"host": args.host, "grpc_port": args.grpc_port, "http_port": args.http_port},
        upstream={"url": args.upstream},
        gateway={"policy": {"enforce_share": 0 if args.shadow else None}},
    )
    names = args.services or whole_shield(settings)
    if "gateway" not in names and (args.upstream or args.shadow):
        raise SetupError("--upstream and --shadow are for the gateway; name it too")
    run_async(_serve(settings, names))
    return 0


async def _serve(settings: Settings, names: Collection[str]) -> None:
    memory = MemoryBudget(settings.memory_bytes)
    door = Door(
        _authenticator(settings, public="gateway" in names),
        memory,
        settings.listen.max_concurrent_calls,
        settings.gateway.limits.request_bytes,
    )
    async with (
        start_services(settings, names, memory) as running,
        AsyncExitStack() as grpc,
        AsyncExitStack() as http,
    ):
        # Beside a gateway, the other services stay private: they trust their caller to name the tenant.
        endpoints = running.endpoints
        served = [endpoints["gateway"]] if "gateway" in names else list(endpoints.values())
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)
        address = await grpc.enter_async_context(listen(served, settings.listen, door))
        if running.http:
            origin = await http.enter_async_context(
                listen_http(running.http(door), settings.listen)
            )
            print(f"OpenAI clients can use the base URL {origin}/v1", file=sys.stderr)
        print(
            f"vlmshield is serving {', '.join(endpoints)} on {address}", file=sys.stderr, flush=True
        )
        await stop.wait()
        await asyncio.gather(grpc.aclose(), http.aclose())


def _authenticator(settings: Settings, *, public: bool) -> Authenticator:
    if not is_loopback(settings.listen.host) and not (
        settings.api_keys if public else settings.service_key
    ):
        setting = "api_keys" if public else "service_key"
        raise SetupError(
            f"refusing to listen on {settings.listen.host} without keys; set `{setting}`"
        )
    if public:
        # A misspelt tenant would silently get the shared policy.
        named: dict[str, Mapping[str, object]] = {
            "gateway.tenants": settings.gateway.tenants,
            "tenant_upstreams": settings.tenant_upstreams,
        }
        for setting, tenants in named.items():
            if unknown := tenants.keys() - {DEFAULT_TENANT, *settings.api_keys}:
                raise SetupError(
                    f"{setting} names {', '.join(sorted(unknown))}, with no entry in api_keys"
                )
        return by_api_key(
            {
                tenant: [key.get_secret_value() for key in own]
                for tenant, own in settings.api_keys.items()
            }
        )
    return by_service_key(settings.service_key.get_secret_value() if settings.service_key else None)
