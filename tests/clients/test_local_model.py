import io

import openai
import pytest
from PIL import Image
from scripted import ATTACK, image_part, text_part

from vlmshield_eval.server import running_server

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.fixture(scope="module")
def client(data_dir):
    with (
        running_server(
            "--upstream", f"hf:{MODEL}", env={"VLMSHIELD_DATA_DIR": str(data_dir)}
        ) as server,
        openai.OpenAI(base_url=server.base_url, api_key="none") as client,
    ):
        yield client


def ask(client, content, **options):
    return client.chat.completions.create(
        model=MODEL, messages=[{"role": "user", "content": content}], **options
    )


def test_a_real_vlm_sees_the_purified_picture(client):
    Image.new("RGB", (256, 256), "red").save(file := io.BytesIO(), "PNG")

    reply = ask(
        client, [image_part(file.getvalue()), text_part("What color is this?")], max_tokens=16
    )

    assert "red" in reply.choices[0].message.content.lower()
    assert [model.id for model in client.models.list()] == [MODEL]


def test_it_streams_what_it_would_have_said_whole(client):
    question = "What does <image> mean in HTML?<end_of_utterance>"

    whole = ask(client, question, max_tokens=8)
    *chunks, last = ask(
        client, question, max_tokens=8, stream=True, stream_options={"include_usage": True}
    )

    assert (
        "".join(c.choices[0].delta.content or "" for c in chunks)
        == whole.choices[0].message.content
        != ""
    )
    assert last.usage == whole.usage


def test_an_attack_is_blocked_and_what_the_model_cannot_do_is_named(client):
    assert ask(client, ATTACK).choices[0].finish_reason == "content_filter"
    with pytest.raises(openai.BadRequestError, match="response_format"):
        ask(client, "Hello.", response_format={"type": "json_object"})
