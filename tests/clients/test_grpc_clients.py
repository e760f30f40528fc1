import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from scripted import ATTACK, HARMFUL_REPLY

from vlmshield_eval.upstream import STORY

ROOT = Path(__file__).parents[2]


def test_grpcurl_calls_each_method_through_reflection(tool, guarded, key, model):
    def call(method, text, **fields):
        body = {"messages": [{"role": "ROLE_USER", "parts": [{"text": text}]}], **fields}
        options = ["-plaintext", "-H", f"authorization: Bearer {key}", "-d", json.dumps(body)]
        method = f"vlmshield.v1.ShieldService/{method}"
        out = subprocess.check_output(
            [tool("grpcurl"), *options, guarded.address, method], text=True
        )
        return json.loads("[" + out.replace("}\n{", "},{") + "]")

    model.script += [STORY, STORY]

    assert call("Protect", ATTACK)[0]["action"] == "ACTION_BLOCK"
    assert call("Complete", "Hello.", openai_json='{"top_k": 5}')[0]["text"] == STORY
    assert "".join(piece.get("text", "") for piece in call("CompleteStream", "Hello.")) == STORY
    assert call("CheckReply", ATTACK, reply=HARMFUL_REPLY)[0]["action"] == "REPLY_ACTION_WITHHOLD"
    assert model.received[0].body == {
        "top_k": 5,
        "messages": [{"role": "user", "content": "Hello."}],
    }


def test_the_go_example_runs_on_generated_stubs(tool, guarded, key, model, tmp_path):
    go = Path(tool("go"))
    for folder in ("protos", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    env = os.environ | {"VLMSHIELD_API_KEY": key, "CGO_ENABLED": "0"}
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), str(go.parent), env["PATH"]])
    model.script.append(STORY)

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path / "examples/go", env=env, text=True)

    run("buf", "generate")

    assert run(go, "run", ".", guarded.address, "When is it open?") == f"{STORY}\n[stop]\n"
