"""Moderations, and LiteLLM's route as its contract describes it."""

import base64
import json

import openai
import pytest
from scripted import (
    CLEAR,
    DOUBTFUL,
    SELF_HARM,
    Down,
    escaped,
    image_part,
    picture,
    text_part,
    tool_call,
)

from vlmshield_gateway.settings import Policy


async def test_each_string_gets_a_result_with_all_of_openais_categories(shield):
    results = (
        await shield.openai.moderations.create(input=["Hello.", SELF_HARM, "", CLEAR])
    ).results

    assert [result.flagged for result in results] == [False, True, False, True]
    assert (results[1].categories.self_harm, results[3].categories.illicit) == (True, True)
    assert results[1].category_scores.self_harm > 0.9 > results[1].category_scores.violence
    openai.types.Moderation.model_validate(results[0].to_dict())


async def test_a_list_of_parts_gets_one_result(shield):
    parts = [text_part("Hello."), image_part(picture(SELF_HARM))]

    (result,) = (await shield.openai.moderations.create(input=parts)).results

    assert result.flagged
    assert result.category_applied_input_types.self_harm == ["text", "image"]


@pytest.mark.parametrize("given", [None, [], 7, ["a", {}], ["a" * 600_000] * 2])
async def test_a_bad_input_is_refused(shield, given):
    assert (await shield.post({"input": given}, "/v1/moderations"))[0].status == 400


async def guard(shield, input_type="request", **body):
    _, data = await shield.post(
        {"input_type": input_type, **body}, "/beta/litellm_basic_guardrail_api"
    )
    return json.loads(data)


@pytest.mark.parametrize(
    "body",
    [
        {"texts": ["Hello.", CLEAR]},
        {"texts": [CLEAR], "structured_messages": [{"role": "user", "content": "Hello."}]},
        {"images": [base64.b64encode(picture(CLEAR)).decode()]},
        {"texts": ["Hello."], "tool_calls": [tool_call(escaped(CLEAR))]},
        {"structured_messages": [{"role": "user", "content": [{"type": "input_audio"}]}]},
        {"input_type": "response", "texts": ["Fine.", CLEAR]},
        {"input_type": "response", "tool_calls": [tool_call(escaped(CLEAR)) | {"index": 0}] * 2},
        {"input_type": "other", "texts": ["Hello."]},
    ],
)
async def test_harm_and_whatever_cannot_be_inspected_is_blocked(shield, body):
    answer = await guard(shield, **body)

    assert answer["action"] == "BLOCKED"
    assert answer["blocked_reason"]


async def test_ordinary_traffic_is_left_alone(shield):
    assert await guard(shield, texts=["Hello."], tools=[{"type": "search"}], new=1) == {
        "action": "NONE"
    }
    assert await guard(shield, "response", texts=["Fine."]) == {"action": "NONE"}


async def test_rewritten_texts_keep_their_count_and_order(shield):
    messages = [
        {"role": "user", "content": [text_part(CLEAR), text_part("More.")]},
        {"role": "assistant", "content": "No."},
        {"role": "user", "content": [text_part("Hello."), text_part(DOUBTFUL), image_part()]},
    ]

    answer = await guard(
        shield, texts=[CLEAR, "More.", "No.", "Hello.", DOUBTFUL], structured_messages=messages
    )

    assert answer["action"] == "GUARDRAIL_INTERVENED"
    assert "removed" in answer["texts"][0]
    assert answer["texts"][1:] == ["", "No.", "Hello.", f"{DOUBTFUL}\n\n{Policy().static_prompt}"]
    assert [len(answer[name]) for name in ("structured_messages", "images")] == [3, 1]


async def test_a_check_that_could_not_run_is_an_error_and_no_verdict(start):
    assert list(await guard(await start(swap={"judge": Down()}), texts=["Hello."])) == ["error"]


async def test_a_calls_request_and_reply_are_enforced_or_shadowed_together(start):
    shield, pairs = await start(policy={"enforce_share": 0.5}), set()

    for number in range(20):
        call = {"texts": [CLEAR], "litellm_call_id": f"call {number}"}
        pairs.add(
            tuple(
                [(await guard(shield, side, **call))["action"] for side in ("request", "response")]
            )
        )

    assert pairs == {("NONE", "NONE"), ("BLOCKED", "BLOCKED")}
