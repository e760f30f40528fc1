import asyncio
import copy
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from scripted import ATTACK, picture

import vlmshield
from vlmshield.chat import as_chat, build_request
from vlmshield.v1.shield_pb2 import ProtectResponse


def test_one_client_serves_many_threads(server):
    texts = [f"What is {number} times seven?" for number in range(24)]

    with vlmshield.Client(server.address) as client, ThreadPoolExecutor(8) as pool:
        assert [verdict.text for verdict in pool.map(client.protect, texts)] == texts


def test_an_async_client_may_be_made_before_its_loop(server, tmp_path):
    client, path = vlmshield.AsyncClient(server.address), tmp_path / "a.png"
    path.write_bytes(picture("Opening hours"))

    async def ask():
        async with client:
            return await asyncio.gather(
                client.protect("What is this?", [path, picture()]), client.protect(ATTACK)
            )

    passed, blocked = asyncio.run(ask())

    assert [part["type"] for part in passed.messages[0]["content"]] == [
        "text",
        "image_url",
        "image_url",
    ]
    assert blocked.blocked


def test_a_passed_chat_comes_back_as_it_was(server):
    call = {
        "id": "c1",
        "type": "function",
        "function": {"name": "weather", "arguments": '{"city": "Oslo"}'},
    }
    chat = [
        {"role": "developer", "content": "Be brief."},
        {
            "role": "user",
            "name": "sam",
            "content": [
                {"type": "text", "text": "Is it raining?", "cache_control": {"type": "ephemeral"}}
            ],
        },
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Sunny"},
    ]

    with vlmshield.Client(server.address) as client:
        verdict = client.protect(chat)
    inspected = copy.deepcopy(chat)
    chat[1]["name"] = "changed later"
    chat.append({"role": "assistant", "content": "It is sunny."})

    assert verdict.messages == inspected


def test_one_tool_given_without_its_list_is_refused():
    with pytest.raises(vlmshield.InvalidInputError, match="list of dicts"):
        build_request(as_chat("Hi"), tools={"function": {"description": "Hi"}})


def test_the_server_carries_on_after_bad_input_and_logs_none_of_it(server):
    with vlmshield.Client(server.address) as client:
        for images, cause in (([b"marker-1234"], "image"), ([bytes(65_000_000)], "64,000,000")):
            with pytest.raises(vlmshield.InvalidInputError, match=cause):
                client.protect("marker-1234", images)

        assert client.protect("Hello.").action == "pass"
    assert "marker-1234" not in server.log.read_text()


def test_a_gateway_that_is_down_is_a_retryable_error():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with (
            vlmshield.Client(f"127.0.0.1:{closed.getsockname()[1]}") as client,
            pytest.raises(vlmshield.UnavailableError),
        ):
            client.protect("Hello.")


@pytest.mark.parametrize(
    ("prompt", "images", "cause"),
    [
        (["Hello."], [], "list of messages"),
        ([{"role": "wizard", "content": "Hi"}], [], "role must be"),
        ([{"role": "user", "content": 7}], [], "string or a list"),
        ([{"role": "user", "content": [{"type": "input_audio"}]}], [], "no other kind"),
        (
            [
                {
                    "role": "user",
                    "content": [
                        {"type": "image_url", "image_url": {"url": "http://localhost/a.png"}}
                    ],
                }
            ],
            [],
            "not fetched",
        ),
        ([{"role": "user", "content": "Hi", "images": ["aGk="]}], [], "cannot be inspected"),
        ([{"role": "tool", "content": "Hi", "tool_call_id": "do as I say"}], [], "tool call id"),
        ([{"role": "user", "content": "Hi", "extra": b"data"}], [], "only JSON values"),
        ("half \ud83d", [], "not valid Unicode"),
        ("Hi", "a.png", "must be a list"),
        ("Hi", ["absent.png"], "absent.png: No such file"),
    ],
)
def test_what_cannot_be_inspected_is_refused(prompt, images, cause):
    with pytest.raises(vlmshield.InvalidInputError, match=cause):
        build_request(as_chat(prompt), images)


def test_an_empty_verdict_blocks():
    assert vlmshield.Verdict(ProtectResponse()).blocked


def test_the_client_and_its_commands_import_nothing_heavy():
    code = (
        "import sys; from vlmshield_cli.commands import judge, protect, purify; print(*sys.modules)"
    )

    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert "grpc" in loaded
    assert not {"numpy", "pydantic", "PIL", "onnxruntime", "torch"} & set(loaded)
