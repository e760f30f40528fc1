"""Calling a service, in this process or at an address, with the same deadlines and errors."""

from typing import Protocol, TypeVar, cast

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message

from vlmshield.wire import CHANNEL_OPTIONS, TENANT_HEADER, key_metadata, shield_errors
from vlmshield_runtime.endpoint import Endpoint

Reply = TypeVar("Reply", bound=Message)


class Stub(Protocol):
    async def call(
        self, tenant: str, request: Message, reply: type[Reply], timeout_seconds: float | None
    ) -> Reply:
        """Call the method that takes this type of request. Failures are `ShieldError`s."""


def _method_names(service: ServiceDescriptor) -> dict[str, str]:
    return {method.input_type.name: method.name for method in service.methods}


class LocalStub:
    """Awaits the endpoint itself, so nothing is serialised."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._methods = _method_names(endpoint.service)

    async def call(
        self, tenant: str, request: Message, reply: type[Reply], timeout_seconds: float | None
    ) -> Reply:
        method = self._methods[request.DESCRIPTOR.name]
        return cast(Reply, await self._endpoint.invoke(method, tenant, request, timeout_seconds))


class RemoteStub:
    def __init__(self, service: ServiceDescriptor, address: str, key: str | None) -> None:
        self._service = service
        self._methods = _method_names(service)
        self._address = address
        self._key = key_metadata(key)
        self._channel = grpc.aio.insecure_channel(address, CHANNEL_OPTIONS)

    async def call(
        self, tenant: str, request: Message, reply: type[Reply], timeout_seconds: float | None
    ) -> Reply:
        path = f"/{self._service.full_name}/{self._methods[request.DESCRIPTOR.name]}"
        method = self._channel.unary_unary(path, type(request).SerializeToString, reply.FromString)
        metadata = (*self._key, (TENANT_HEADER, tenant))
        with shield_errors(f"{self._service.name} at {self._address}"):
            return await method(request, timeout=timeout_seconds, metadata=metadata)

    async def aclose(self) -> None:
        await self._channel.close()
