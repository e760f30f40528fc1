"""The gRPC server that every service runs in."""

import ipaddress
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Annotated, Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from pydantic import Field, NonNegativeFloat, PositiveInt

from vlmshield.errors import InvalidInputError, OverloadedError, SetupError, ShieldError
from vlmshield.wire import KEEPALIVE_MS
from vlmshield_runtime.auth import Authenticator
from vlmshield_runtime.endpoint import Endpoint
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.settings import Section


class ListenSettings(Section):
    host: str = "127.0.0.1"
    grpc_port: Annotated[int, Field(ge=0, le=65_535)] = 50051
    """0 picks a free port."""

    max_concurrent_calls: PositiveInt = 256
    shutdown_grace_seconds: NonNegativeFloat = 25

    @property
    def loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


class _Door:
    """Authenticates, admits and parses a call, and turns its error into a status."""

    def __init__(
        self, authenticate: Authenticator, memory: MemoryBudget, max_calls: int, max_bytes: int
    ) -> None:
        self._authenticate = authenticate
        self._memory = memory
        self._max_calls = max_calls
        self._max_bytes = max_bytes
        self._calls = 0

    def handler(self, endpoint: Endpoint, method: MethodDescriptor) -> Any:
        parse = GetMessageClass(method.input_type).FromString

        async def handle(body: bytes, context: Any) -> bytes:
            self._calls += 1
            try:
                tenant = self._authenticate(dict(context.invocation_metadata()))
                if len(body) > self._max_bytes:
                    raise InvalidInputError(
                        f"the request has {len(body):,} bytes; the limit is {self._max_bytes:,}"
                    )
                # Counted here and not by gRPC, which would refuse health checks too.
                if self._calls > self._max_calls:
                    raise OverloadedError(
                        f"the server already has {self._max_calls} calls; try again"
                    )
                with self._memory.admit(len(body)):
                    try:
                        request = parse(body)
                    except DecodeError:
                        raise InvalidInputError(
                            f"the body is not a valid {method.input_type.name}"
                        ) from None
                    response = await endpoint.invoke(
                        method.name, tenant, request, context.time_remaining()
                    )
                    return response.SerializeToString()
            except ShieldError as error:
                await context.abort(grpc.StatusCode[error.status], str(error))
                raise
            finally:
                self._calls -= 1

        return grpc.unary_unary_rpc_method_handler(handle)


@asynccontextmanager
async def listen(
    endpoints: Sequence[Endpoint],
    settings: ListenSettings,
    authenticate: Authenticator,
    memory: MemoryBudget,
    max_request_bytes: int,
) -> AsyncIterator[str]:
    """Serve with health and reflection, and yield the address. On exit, calls in flight finish."""
    server = grpc.aio.server(
        options=[
            # With room to spare, so that a request past the limit gets our own error, which names it.
            ("grpc.max_receive_message_length", min(2 * max_request_bytes + 2**20, 2**31 - 1)),
            # Or a second server on the port would silently take half of the calls.
            ("grpc.so_reuseport", 0),
            ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MS // 2),
        ]
    )
    door = _Door(authenticate, memory, settings.max_concurrent_calls, max_request_bytes)
    checks = health.aio.HealthServicer()
    for endpoint in endpoints:
        name = endpoint.service.full_name
        handlers = {
            method.name: door.handler(endpoint, method) for method in endpoint.service.methods
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = [endpoint.service.full_name for endpoint in endpoints]
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )

    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    try:
        port = server.add_insecure_port(f"{host}:{settings.grpc_port}")
    except RuntimeError:
        raise SetupError(
            f"cannot listen on {host}:{settings.grpc_port}; is the port in use?"
        ) from None
    await server.start()
    try:
        yield f"{host}:{port}"
    finally:
        await checks.enter_graceful_shutdown()
        await server.stop(settings.shutdown_grace_seconds)
