"""The gRPC server that every service runs in."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Annotated, Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from pydantic import Field, NonNegativeFloat, PositiveInt

from vlmshield.errors import InvalidInputError, SetupError, ShieldError
from vlmshield.wire import KEEPALIVE_MS, error_trailers
from vlmshield_runtime.door import Door
from vlmshield_runtime.endpoint import Endpoint
from vlmshield_runtime.settings import Section

_HEALTH_SECONDS = 2
_STATUS = health_pb2.HealthCheckResponse


class ListenSettings(Section):
    host: str = "127.0.0.1"
    grpc_port: Annotated[int, Field(ge=0, le=65_535)] = 50051
    http_port: Annotated[int, Field(ge=0, le=65_535)] = 8080
    """For either, 0 picks a free port."""

    max_concurrent_calls: PositiveInt = 256
    shutdown_grace_seconds: NonNegativeFloat = 25

    @property
    def url_host(self) -> str:
        return f"[{self.host}]" if ":" in self.host else self.host


def _handler(door: Door, endpoint: Endpoint, method: MethodDescriptor) -> Any:
    """Authenticate, admit and parse a call, and turn its error into a status."""
    kind = GetMessageClass(method.input_type)

    def parse(body: bytes) -> Message:
        try:
            return kind.FromString(body)
        except DecodeError:
            raise InvalidInputError(f"the body is not a valid {method.input_type.name}") from None

    async def handle(body: bytes, context: Any) -> Message | None:
        try:
            tenant = door.authenticate(dict(context.invocation_metadata()))
            door.check_size(len(body))
            with door.enter(), door.memory.admit(len(body)):
                if method.server_streaming:
                    await endpoint.stream(method.name, tenant, parse(body), context.write)
                    return None
                return await endpoint.invoke(
                    method.name, tenant, parse(body), context.time_remaining()
                )
        except ShieldError as error:
            await context.abort(grpc.StatusCode[error.status], str(error), error_trailers(error))
            raise

    make = (
        grpc.unary_stream_rpc_method_handler
        if method.server_streaming
        else grpc.unary_unary_rpc_method_handler
    )
    return make(handle, response_serializer=GetMessageClass(method.output_type).SerializeToString)


async def _report_health(checks: Any, endpoints: Sequence[Endpoint]) -> None:
    ready = {endpoint.service.full_name: await endpoint.ready() for endpoint in endpoints}
    for name, serving in {**ready, "": all(ready.values())}.items():
        await checks.set(name, _STATUS.SERVING if serving else _STATUS.NOT_SERVING)


@asynccontextmanager
async def listen(
    endpoints: Sequence[Endpoint], settings: ListenSettings, door: Door
) -> AsyncIterator[str]:
    """Serve with health and reflection, and yield the address. On exit, calls in flight finish."""
    server = grpc.aio.server(
        options=[
            # With room to spare, so that a request past the limit gets our own error, which names it.
            ("grpc.max_receive_message_length", min(2 * door.max_bytes + 2**20, 2**31 - 1)),
            # Or a second server on the port would silently take half of the calls.
            ("grpc.so_reuseport", 0),
            ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MS // 2),
        ]
    )
    checks = health.aio.HealthServicer()
    for endpoint in endpoints:
        name = endpoint.service.full_name
        handlers = {
            method.name: _handler(door, endpoint, method) for method in endpoint.service.methods
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = [endpoint.service.full_name for endpoint in endpoints]
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )

    host = settings.url_host
    try:
        port = server.add_insecure_port(f"{host}:{settings.grpc_port}")
    except RuntimeError:
        raise SetupError(
            f"cannot listen on {host}:{settings.grpc_port}; is the port in use?"
        ) from None
    await _report_health(checks, endpoints)
    await server.start()

    async def watch() -> None:
        while True:
            await asyncio.sleep(_HEALTH_SECONDS)
            await _report_health(checks, endpoints)

    watching = asyncio.create_task(watch())
    try:
        yield f"{host}:{port}"
    finally:
        watching.cancel()
        await checks.enter_graceful_shutdown()
        await server.stop(settings.shutdown_grace_seconds)
