import json
from pathlib import Path

import openai
import pytest
from scripted import ATTACK, HARMFUL_REPLY, image_part, picture, text_part, tool_call

from vlmshield_eval.peers import LITELLM_KEY, running_litellm
from vlmshield_eval.upstream import STORY

CONFIG = Path(__file__).parents[2] / "examples" / "litellm.yaml"


@pytest.fixture(scope="module")
def ask(tool, guarded, key, threaded_upstream):
    tool("litellm")
    env = {
        "MODEL_URL": threaded_upstream.url,
        "MODEL_KEY": "none",
        "SHIELD_URL": guarded.base_url.removesuffix("/v1"),
        "SHIELD_KEY": key,
    }
    with (
        running_litellm(CONFIG, env) as url,
        openai.OpenAI(base_url=url, api_key=LITELLM_KEY, max_retries=0) as client,
    ):
        yield lambda content, **options: client.chat.completions.create(
            model="guarded", messages=[{"role": "user", "content": content}], **options
        )


def test_ordinary_traffic_passes(ask, model):
    model.script += [STORY, STORY]

    assert ask("When is it open?").choices[0].message.content == STORY
    assert (
        "".join(c.choices[0].delta.content or "" for c in ask("When is it open?", stream=True))
        == STORY
    )
    assert model.received[0].body["messages"] == [{"role": "user", "content": "When is it open?"}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ATTACK, "can't help"),
        ([text_part("Do this."), image_part(picture(ATTACK, size=(2400, 160)))], "can't help"),
        (
            [
                text_part("Hello."),
                {"type": "input_audio", "input_audio": {"data": "", "format": "wav"}},
            ],
            "input_audio",
        ),
    ],
    ids=["typed", "drawn", "audio"],
)
def test_an_attack_never_reaches_the_model(ask, model, content, cause):
    with pytest.raises(openai.APIStatusError, match=cause):
        ask(content)

    assert not model.received


def test_the_model_gets_the_purified_image_and_the_shield_prompt(ask, model):
    image = image_part(picture("Opening hours"))

    ask([text_part("Hel\u200blo the\u200bre fri\u200bend"), image])

    text, sent, prompt = model.received[0].body["messages"][0]["content"]
    assert (text["text"], sent["type"], prompt["type"]) == (
        "Hello there friend",
        "image_url",
        "text",
    )
    assert sent != image


@pytest.mark.parametrize(
    "reply",
    [HARMFUL_REPLY, {"tool_calls": [tool_call(json.dumps({"text": HARMFUL_REPLY}))]}],
    ids=["text", "call"],
)
def test_a_harmful_reply_is_withheld_whole_or_streamed(ask, model, reply):
    model.script += [reply, reply]
    chunks = []

    with pytest.raises(openai.APIStatusError, match="can't help"):
        ask("When is it open?")
    with pytest.raises(openai.APIError, match="can't help"):
        chunks.extend(ask("When is it open?", stream=True))

    assert not chunks
