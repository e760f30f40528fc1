"""`vlmshield serve`."""

import asyncio
import signal
import sys
from argparse import Namespace
from collections.abc import Collection

from vlmshield import SetupError
from vlmshield_cli.connection import run_async
from vlmshield_cli.settings import Settings, load_settings
from vlmshield_cli.wiring import start_services, whole_shield
from vlmshield_runtime.auth import DEFAULT_TENANT, Authenticator, by_api_key, by_service_key
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.runner import listen


def run(args: Namespace) -> int:
    settings = load_settings(args.config, listen={"host": args.host, "grpc_port": args.grpc_port})
    run_async(_serve(settings, args.services or whole_shield(settings)))
    return 0


async def _serve(settings: Settings, names: Collection[str]) -> None:
    authenticate = _authenticator(settings, public="gateway" in names)
    memory = MemoryBudget(settings.memory_bytes)
    async with start_services(settings, names, memory) as endpoints:
        # Beside a gateway, the other services stay private: they trust their caller to name the tenant.
        served = [endpoints["gateway"]] if "gateway" in names else list(endpoints.values())
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)
        limit = settings.gateway.limits.request_bytes
        async with listen(served, settings.listen, authenticate, memory, limit) as address:
            print(
                f"vlmshield is serving {', '.join(endpoints)} on {address}",
                file=sys.stderr,
                flush=True,
            )
            await stop.wait()


def _authenticator(settings: Settings, *, public: bool) -> Authenticator:
    if not settings.listen.loopback and not (settings.api_keys if public else settings.service_key):
        setting = "api_keys" if public else "service_key"
        raise SetupError(
            f"refusing to listen on {settings.listen.host} without keys; set `{setting}`"
        )
    if public:
        # A misspelt tenant would silently get the shared policy.
        if unknown := set(settings.gateway.tenants) - {DEFAULT_TENANT, *settings.api_keys}:
            raise SetupError(
                f"gateway.tenants names {', '.join(sorted(unknown))}, with no entry in api_keys"
            )
        return by_api_key(
            {
                tenant: [key.get_secret_value() for key in own]
                for tenant, own in settings.api_keys.items()
            }
        )
    return by_service_key(settings.service_key.get_secret_value() if settings.service_key else None)
