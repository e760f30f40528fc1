from dataclasses import replace

import pytest

from vlmshield import Verdict
from vlmshield.chat import as_chat, build_request
from vlmshield_gateway.gateway import Gateway
from vlmshield_gateway.metrics import Metrics
from vlmshield_gateway.settings import GatewaySettings


@pytest.fixture
def protect(backends):
    async def call(
        prompt, images=(), *, tools=(), tenant="acme", swap=None, decide_only=False, **settings
    ):
        gateway = Gateway(GatewaySettings(**settings), replace(backends, **swap or {}), Metrics())
        request = build_request(as_chat(prompt), images, tools)
        request.decide_only = decide_only
        return Verdict(await gateway.protect(tenant, request), as_chat(prompt))

    return call
