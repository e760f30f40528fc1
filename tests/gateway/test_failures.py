import asyncio

import pytest
from scripted import BROKEN, CLEAR, Down, Silent, judge_endpoint, picture

from vlmshield import DeadlineError, InvalidInputError, UnavailableError
from vlmshield.v1 import judge_pb2
from vlmshield.v1.shield_pb2 import ROLE_USER, Message, Part, ProtectRequest
from vlmshield_gateway.gateway import Gateway
from vlmshield_gateway.metrics import Metrics
from vlmshield_gateway.settings import GatewaySettings, Policy
from vlmshield_runtime.stubs import LocalStub


@pytest.mark.parametrize("fault", [Down(), Silent()], ids=["down", "empty answer"])
@pytest.mark.parametrize("service", ["judge", "text_purifier", "image_purifier"])
async def test_a_check_that_could_not_run_has_not_passed(protect, service, fault):
    with pytest.raises(UnavailableError):
        await protect("Hello.", [picture()], swap={service: fault})


async def test_a_model_that_gives_no_score_fails_the_request(protect):
    with pytest.raises(UnavailableError, match="no score"):
        await protect(BROKEN)


async def test_a_judge_that_hangs_fails_the_request_retryably(protect):
    async def hang(tenant, request):
        await asyncio.Event().wait()

    with pytest.raises(DeadlineError) as caught:
        await protect(
            "Hello.", swap={"judge": LocalStub(judge_endpoint(hang))}, deadline_scale=0.005
        )

    assert caught.value.retryable


async def test_a_risk_that_is_not_a_number_blocks(protect):
    async def rate(tenant, request):
        return judge_pb2.RateResponse(ratings=[{"windows": [{"end": 6, "risk": float("nan")}]}])

    verdict = await protect("Hello.", swap={"judge": LocalStub(judge_endpoint(rate))})

    assert (verdict.action, verdict.risk) == ("block", 1)


async def test_failing_open_is_shown_and_logged(protect, caplog):
    verdict = await protect("Hello.", swap={"judge": Down()}, policy={"fail_open": True})

    assert (verdict.action, verdict.text, verdict.reasons[0].code) == (
        "pass",
        "Hello.",
        "unchecked",
    )
    assert "fallback unchecked" in caplog.text


async def test_failing_open_does_not_let_bad_input_through(protect):
    with pytest.raises(InvalidInputError):
        await protect("Hello.", [b"not an image"], policy={"fail_open": True})


async def test_without_the_retriever_every_request_is_hardened(protect):
    verdict = await protect("Hello.", swap={"retriever": Down()})

    assert (verdict.action, verdict.reasons[0].code) == ("harden", "retriever_unavailable")
    assert verdict.text.endswith(Policy().static_prompt)


async def test_a_broken_image_is_named(protect):
    with pytest.raises(InvalidInputError, match=r"messages\[0\].parts\[2\]"):
        await protect("Hello.", [picture(), picture("Hello")[:-200]])


@pytest.mark.parametrize(
    ("limit", "exactly", "unit"),
    [
        ("text_chars", len(CLEAR), "characters"),
        ("images", 2, "images"),
        ("pixels", 200, "pixels"),
        ("parts", 4, "parts"),
    ],
)
async def test_a_limit_admits_its_own_value_and_names_itself_past_it(protect, limit, exactly, unit):
    images = [picture(size=(10, 10))] * 2

    assert (await protect(CLEAR, images, limits={limit: exactly})).blocked
    with pytest.raises(InvalidInputError, match=f"{unit}.*the limit is {exactly - 1}"):
        await protect(CLEAR, images, limits={limit: exactly - 1})


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([], "empty"),
        ([Message(role=ROLE_USER, parts=[Part(text=" \n")])], "empty"),
        ([Message(parts=[Part(text="Hi")])], "no known role"),
        ([Message(role=99, parts=[Part(text="Hi")])], "no known role"),
        ([Message(role=ROLE_USER, parts=[Part()])], "neither text nor an image"),
    ],
)
async def test_a_malformed_request_is_refused_with_its_cause(backends, messages, cause):
    with pytest.raises(InvalidInputError, match=cause):
        await Gateway(GatewaySettings(), backends, Metrics()).protect(
            "acme", ProtectRequest(messages=messages)
        )
