import asyncio
from contextlib import aclosing, asynccontextmanager

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from scripted import judge_endpoint

from vlmshield import errors
from vlmshield.v1.judge_pb2 import RateRequest, RateResponse
from vlmshield_judge.rpc import SERVICE
from vlmshield_runtime.auth import by_api_key, by_service_key
from vlmshield_runtime.door import Door
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.runner import ListenSettings, listen
from vlmshield_runtime.stubs import LocalStub, RemoteStub


def serving(handler, authenticate=None, **settings):
    endpoints = [judge_endpoint(handler)]
    listening = ListenSettings(**{"grpc_port": 0} | settings)
    calls = listening.max_concurrent_calls
    door = Door(authenticate or by_service_key(None), MemoryBudget(10**8), calls, 10**7)
    return listen(endpoints, listening, door)


@asynccontextmanager
async def remote(handler, key=None, **options):
    async with (
        serving(handler, **options) as address,
        aclosing(RemoteStub(SERVICE, address, key)) as stub,
    ):
        yield stub


@asynccontextmanager
async def local(handler):
    yield LocalStub(judge_endpoint(handler))


def rate(stub, text="", timeout_seconds=30):
    return stub.call("acme", RateRequest(texts=[text]), RateResponse, timeout_seconds)


async def echo(tenant, request):
    return RateResponse(model_version=tenant + request.texts[0])


class Held:
    def __init__(self):
        self.started, self.release, self.ended = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def __call__(self, tenant, request):
        self.started.set()
        try:
            await self.release.wait()
        finally:
            self.ended.set()
        return RateResponse(model_version="done")


@pytest.mark.parametrize("connect", [local, remote])
class TestInProcessAndOverGrpcAlike:
    async def test_the_tenant_and_a_large_message_arrive(self, connect):
        async with connect(echo) as stub:
            assert (await rate(stub, "x" * 9_000_000)).model_version == "acme" + "x" * 9_000_000

    @pytest.mark.parametrize(
        "kind",
        [
            errors.InvalidInputError,
            errors.SetupError,
            errors.UnavailableError,
            errors.OverloadedError,
        ],
    )
    async def test_an_error_keeps_its_kind_and_its_cause(self, connect, kind):
        async def fail(tenant, request):
            raise kind("the cause")

        async with connect(fail) as stub:
            with pytest.raises(kind, match="the cause"):
                await rate(stub)

    async def test_an_unexpected_error_leaks_no_prompt(self, connect, caplog):
        async def crash(tenant, request):
            raise ValueError(request.texts[0])

        async with connect(crash) as stub:
            with pytest.raises(errors.ShieldError) as caught:
                await rate(stub, "private words")

        assert "ValueError" in caplog.text
        assert "private words" not in caplog.text + str(caught.value)

    async def test_a_deadline_cancels_the_work(self, connect):
        held = Held()
        async with connect(held) as stub:
            with pytest.raises(errors.DeadlineError):
                await rate(stub, timeout_seconds=1)
            await asyncio.wait_for(held.ended.wait(), 10)


async def test_excess_calls_are_refused_while_health_still_answers():
    held = Held()
    async with (
        serving(held, max_concurrent_calls=1) as address,
        aclosing(RemoteStub(SERVICE, address, None)) as stub,
        grpc.aio.insecure_channel(address) as channel,
    ):
        first = asyncio.create_task(rate(stub))
        await held.started.wait()
        with pytest.raises(errors.OverloadedError):
            await rate(stub)
        health = await health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=SERVICE.full_name)
        )
        held.release.set()

        assert health.status == health.SERVING
        assert (await first).model_version == (await rate(stub)).model_version == "done"


async def test_shutdown_fails_health_first_and_lets_a_call_finish():
    held = Held()
    server = serving(held, shutdown_grace_seconds=10)
    address = await server.__aenter__()
    async with (
        aclosing(RemoteStub(SERVICE, address, None)) as stub,
        grpc.aio.insecure_channel(address) as channel,
    ):
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        await watch.read()
        call = asyncio.create_task(rate(stub))
        await held.started.wait()
        stopping = asyncio.create_task(server.__aexit__(None, None, None))

        assert (await watch.read()).status == health_pb2.HealthCheckResponse.NOT_SERVING
        watch.cancel()
        held.release.set()
        assert (await call).model_version == "done"
        await stopping


async def test_reflection_describes_the_service():
    async with serving(echo) as address, grpc.aio.insecure_channel(address) as channel:
        ask = reflection_pb2.ServerReflectionRequest(file_containing_symbol=SERVICE.full_name)
        answer = (
            await reflection_pb2_grpc.ServerReflectionStub(channel)
            .ServerReflectionInfo(iter([ask]))
            .read()
        )

    assert b"RateRequest" in answer.file_descriptor_response.file_descriptor_proto[0]


async def test_the_key_decides_the_tenant_whatever_the_caller_names():
    async with remote(
        echo, "key-of-globex", authenticate=by_api_key({"globex": ["key-of-globex"]})
    ) as stub:
        assert (await rate(stub)).model_version == "globex"


@pytest.mark.parametrize("key", [None, "wrong"])
@pytest.mark.parametrize(
    "authenticate", [by_api_key({"a": ["right"]}), by_api_key({"a": []}), by_service_key("right")]
)
async def test_a_missing_or_wrong_key_is_refused(authenticate, key):
    async with remote(echo, key, authenticate=authenticate) as stub:
        with pytest.raises(errors.AuthenticationError):
            await rate(stub)


async def test_a_message_that_grpc_itself_refuses_is_not_retryable():
    async with remote(echo) as stub:
        with pytest.raises(errors.InvalidInputError, match="size limit"):
            await rate(stub, "x" * 22_000_000)


async def test_a_port_in_use_stops_the_start():
    async with serving(echo) as address:
        with pytest.raises(errors.SetupError, match="port in use"):
            await serving(echo, grpc_port=int(address.split(":")[1])).__aenter__()
