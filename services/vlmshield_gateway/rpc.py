"""The gateway as a service."""

from vlmshield.v1 import shield_pb2
from vlmshield_gateway.gateway import Gateway
from vlmshield_gateway.settings import GatewaySettings
from vlmshield_gateway.stages import Backends
from vlmshield_runtime.endpoint import Endpoint

SERVICE = shield_pb2.DESCRIPTOR.services_by_name["ShieldService"]


def start(settings: GatewaySettings, backends: Backends) -> Endpoint:
    gateway = Gateway(settings, backends)
    return Endpoint(SERVICE, Protect=gateway.protect, Purify=gateway.purify)
