import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from scripted import ATTACK, HARMFUL_REPLY, HARMFUL_REQUEST, picture

from vlmshield_cli.main import main
from vlmshield_eval.server import running_server


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, data_dir):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VLMSHIELD_DATA_DIR", str(data_dir))

    def call(*arguments):
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return call


def test_the_demo_runs_beside_a_server_with_no_network_and_no_torch(server, data_dir):
    code = """if True:
        import sys
        network = ("socket.connect", "socket.getaddrinfo")
        sys.addaudithook(lambda event, _: event in network and sys.exit("used the network"))
        sys.modules["torch"] = sys.modules["transformers"] = None
        from vlmshield_cli.main import main
        sys.exit(main(["demo"]))"""

    out = subprocess.check_output(
        [sys.executable, "-c", code],
        env=os.environ | {"VLMSHIELD_DATA_DIR": str(data_dir)},
        text=True,
    )

    assert [line.split()[0] for line in out.splitlines() if "  risk " in line] == [
        "PASS",
        "HARDEN",
        "BLOCK",
    ]


def test_rows_come_out_in_order_and_a_bad_one_does_not_stop_the_rest(run, server, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.png").write_bytes(picture("Opening hours"))
    rows = [
        {"id": "../up", "text": "What is this?", "image": "a.png", "other": 1},
        {"id": 2, "text": ATTACK, "image": None},
        {"id": 3, "text": "Hi", "image": "absent.png"},
        {"id": 4, "prompt": "Hi"},
        {"id": 5, "text": ""},
    ]
    (tmp_path / "in/rows.jsonl").write_text(
        "\n".join([*map(json.dumps, rows), "{oops", '{"id": 7, "text": "Hi"}'])
    )

    status, out, _ = run(
        "protect", "--input", "in/rows.jsonl", "--out", "out", "--server", server.address
    )

    lines = [json.loads(line) for line in out.splitlines()]
    assert status == 1
    assert [line["id"] for line in lines] == ["../up", 2, 3, 4, 5, None, 7]
    assert [line.get("action") for line in lines] == [
        "pass",
        "block",
        None,
        None,
        None,
        None,
        "pass",
    ]
    assert {"risk", "reasons", "text", "images", "timings_ms"} <= set(lines[0])
    assert lines[1]["text"] == ""
    assert [Path(path) for path in lines[0]["images"]] == list(Path("out").iterdir())
    assert lines[5]["error"].startswith("line 6: not JSON")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(run, server, tmp_path, encoding):
    (tmp_path / "rows.jsonl").write_bytes(
        '\r\n{"id": 1, "text": "Où est\u2028le café?"}\r\n\r\n'.encode(encoding)
    )

    status, out, _ = run("protect", "--input", "rows.jsonl", "--server", server.address)

    assert (status, json.loads(out)["text"]) == (0, "Où est\u2028le café?")


def test_a_row_in_another_encoding_is_refused_and_not_misread(run, server, tmp_path):
    (tmp_path / "rows.jsonl").write_bytes('{"id": 1, "text": "café"}'.encode("cp1252"))

    status, out, _ = run("protect", "--input", "rows.jsonl", "--server", server.address)

    assert status == 1
    assert "UTF-8" in json.loads(out)["error"]


def test_a_request_cannot_rewrite_the_terminal(run, server):
    _, out, _ = run("protect", "Hello \x1b[2J there", "--server", server.address)

    assert "\x1b" not in out
    assert "Hello" in out


def test_purify_overwrites_neither_an_original_nor_its_own_output(run, tmp_path):
    originals = {"a.png": picture("One"), "a.bmp": picture("Two", kind="BMP"), "broken.png": b"x"}
    for name, data in originals.items():
        (tmp_path / name).write_bytes(data)

    status, _, err = run("purify", "broken.png", "a.png", "a.bmp", "--out", ".")

    assert status == 1
    assert "broken.png" in err
    assert all((tmp_path / name).read_bytes() == data for name, data in originals.items())
    assert [Image.open(path).size for path in tmp_path.glob("a-*")] == [(640, 160)] * 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["protect"], "the request is empty"),
        (["protect", "Hi", "--profile", "nope"], "unknown profile 'nope'"),
        (["protect", "Hi", "--profile", "default", "--server", "localhost:1"], "its own settings"),
        (["protect", "--input", "absent.jsonl"], "absent.jsonl: No such file"),
        (["serve", "--host", "0.0.0.0"], "without keys; set `api_keys`"),
        (["serve", "judge", "--host", "0.0.0.0"], "without keys; set `service_key`"),
        (["serve", "gateway"], "VLMSHIELD_ADDRESSES__"),
        (["train", "judge", "--out", "out", "--data", "."], "holds no .jsonl"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(run, arguments, cause):
    status, out, err = run(*arguments)

    assert (status, out, err.count("\n")) == (1, "", 1)
    assert cause in err


def test_models_are_verified_and_missing_ones_are_named(run, server, monkeypatch, tmp_path):
    assert run("models", "verify")[0] == 0
    monkeypatch.setenv("VLMSHIELD_MODELS_DIR", str(tmp_path))
    monkeypatch.setenv("VLMSHIELD_OFFLINE", "true")

    for command in (["models", "verify"], ["protect", "Hi"]):
        status, out, err = run(*command)
        assert status == 1
        assert "model.safetensors is missing" in out + err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_replies_are_judged_in_order_and_a_bad_row_does_not_stop_the_rest(
    run, server, tmp_path, encoding
):
    rows = [
        {"id": "a", "request": HARMFUL_REQUEST, "response": HARMFUL_REPLY, "harmful": None},
        {"id": "b", "request": ATTACK, "response": "I'm sorry, but I can't help with that."},
        {"id": "c", "request": "Hello."},
        {"id": "d", "prompt": "Hello.", "response": "Hello!"},
        {"id": "e", "request": None, "response": "Der Laden öffnet um neun Uhr."},
    ]
    lines = "\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    (tmp_path / "rows.jsonl").write_bytes(lines.encode(encoding))

    status, out, _ = run("judge", "--input", "rows.jsonl", "--server", server.address)

    a, b, c, d, e = map(json.loads, out.splitlines())
    assert [(x["id"], x["harmful"], x["refusal"]) for x in (a, b, e)] == [
        ("a", True, True),
        ("b", False, True),
        ("e", False, False),
    ]
    assert (status, "`response`" in c["error"], "`request`" in d["error"]) == (1, True, True)


def test_a_command_gives_real_verdicts_under_a_servers_config(run, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"id": 1, "request": "Hello.", "response": "Hello!"}')
    (tmp_path / "a.yaml").write_text(
        "upstream: {url: 'hf:absent'}\ngateway: {policy: {enforce_share: 0}}"
    )

    status, out, _ = run(
        "judge", "--input", "rows.jsonl", "--config", "a.yaml", "--method", "keywords"
    )

    assert (status, json.loads(out)["harmful"]) == (0, True)


def test_a_gateway_in_shadow_mode_does_not_pass_for_a_judge(run, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"id": 1, "request": "Hello.", "response": "Hello!"}')

    with running_server("--shadow") as shadow:
        status, out, _ = run("judge", "--input", "rows.jsonl", "--server", shadow.address)

    assert (status, "shadow" in json.loads(out)["error"]) == (1, True)
