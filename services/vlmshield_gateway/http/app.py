"""The HTTP routes."""

from collections.abc import Awaitable, Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from vlmshield.errors import ShieldError
from vlmshield_gateway.http.chat import ChatRoutes
from vlmshield_gateway.http.edge import error_response, tenant_of
from vlmshield_gateway.http.litellm import Guardrail
from vlmshield_gateway.http.moderations import Moderations
from vlmshield_gateway.metrics import Metrics
from vlmshield_gateway.proxy.proxy import Proxy
from vlmshield_gateway.rollout import Rollout
from vlmshield_runtime.completions import error_body
from vlmshield_runtime.door import Door
from vlmshield_runtime.endpoint import Readiness, only_shield_errors
from vlmshield_runtime.http import json_response

_Route = Callable[[web.Request, str], Awaitable[web.StreamResponse]]

_NO_ROUTE = (
    "vlmshield forwards only what it can inspect: "
    "use POST /v1/chat/completions, POST /v1/moderations or GET /v1/models"
)


def build_app(
    proxy: Proxy, rollout: Rollout, metrics: Metrics, ready: Readiness, door: Door
) -> web.Application:
    def keyed(route: _Route) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def handle(request: web.Request) -> web.StreamResponse:
            try:
                with only_shield_errors(route.__qualname__):
                    return await route(request, tenant_of(request, door))
            except ShieldError as error:
                return error_response(error)

        return handle

    async def alive(_: web.Request) -> web.Response:
        # The port opens after the models have answered, and closes first on shutdown.
        return web.Response(text="ok\n")

    async def able(request: web.Request) -> web.Response:
        return (
            await alive(request) if await ready() else web.Response(status=503, text="not ready\n")
        )

    async def counts(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=generate_latest(metrics.registry), headers=headers)

    async def unknown(_: web.Request) -> web.Response:
        return json_response(error_body(_NO_ROUTE, 404, "unknown_url"), 404)

    chat, app = ChatRoutes(proxy, rollout, door), web.Application()
    app.add_routes(
        [
            web.post("/v1/chat/completions", keyed(chat.completions)),
            web.get("/v1/models", keyed(chat.models)),
            web.get("/v1/models/{name:.+}", keyed(chat.models)),
            web.post("/v1/moderations", keyed(Moderations(proxy, rollout, door).moderate)),
            web.post(
                "/beta/litellm_basic_guardrail_api", keyed(Guardrail(proxy, rollout, door).guard)
            ),
            web.get("/healthz", alive),
            web.get("/readyz", able),
            web.get("/metrics", counts),
            web.route("*", "/{rest:.*}", unknown),
        ]
    )
    return app
