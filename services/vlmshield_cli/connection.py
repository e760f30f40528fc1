"""The gateway that a command talks to: a running one, or one in this process."""

import asyncio
import os
from argparse import Namespace
from collections.abc import AsyncIterator, Collection, Coroutine
from contextlib import aclosing, asynccontextmanager
from importlib.util import find_spec
from typing import Any, TypeVar

from google.protobuf.message import Message

from vlmshield.errors import InvalidInputError
from vlmshield.v1 import shield_pb2
from vlmshield_runtime.auth import DEFAULT_TENANT
from vlmshield_runtime.stubs import LocalStub, RemoteStub, Reply, Stub

T = TypeVar("T")


class Shield:
    def __init__(self, stub: Stub) -> None:
        self._stub = stub

    async def call(self, request: Message, reply: type[Reply]) -> Reply:
        return await self._stub.call(DEFAULT_TENANT, request, reply, None)


def run_async(work: Coroutine[Any, Any, T]) -> T:
    if find_spec("uvloop"):  # Absent on Windows, and from the light client.
        import uvloop

        return uvloop.run(work)
    return asyncio.run(work)


@asynccontextmanager
async def connect(args: Namespace, unused: Collection[str] = ()) -> AsyncIterator[Shield]:
    """`unused` names the services that the command will not reach, which are then not loaded."""
    profile, method = getattr(args, "profile", None), getattr(args, "method", None)
    if args.server:
        if profile is not None or method is not None or args.config:
            raise InvalidInputError(
                "--profile, --method and --config do not go with --server, which has its own settings"
            )
        service = shield_pb2.DESCRIPTOR.services_by_name["ShieldService"]
        async with aclosing(
            RemoteStub(service, args.server, os.environ.get("VLMSHIELD_API_KEY"))
        ) as stub:
            yield Shield(stub)
        return

    from vlmshield_cli.settings import load_settings
    from vlmshield_cli.wiring import UPSTREAM, start_services, whole_shield
    from vlmshield_runtime.memory import MemoryBudget

    settings = load_settings(
        args.config, gateway={"policy": {"profile": profile}}, judge={"replies": {"method": method}}
    )
    hardens = "suffix_generator" not in unused
    settings = settings.with_policy() if hardens else settings.with_policy(rewrite=False)
    memory = MemoryBudget(settings.memory_bytes)
    async with start_services(
        settings, whole_shield(settings, unused), memory, unused=[*unused, UPSTREAM]
    ) as running:
        yield Shield(LocalStub(running.endpoints["gateway"]))
