"""`vlmshield train suffix`, with the real GPT-2 and judge against a scripted model."""

import json
import random
import subprocess
from contextlib import aclosing

import pytest
import torch
import transformers
from rich.progress import Progress
from scripted import picture

import vlmshield
from vlmshield_cli.main import main
from vlmshield_eval.server import COMMAND
from vlmshield_eval.upstream import Raw
from vlmshield_runtime.llm import LlmClient
from vlmshield_runtime.settings import LlmSettings
from vlmshield_suffix_generator.adapter import ADAPTER_FILE, BASE, SHIPPED
from vlmshield_suffix_generator.prompts import Prompter
from vlmshield_train.judge.examples import Example
from vlmshield_train.requests import read_requests
from vlmshield_train.suffix.examples import load_lessons
from vlmshield_train.suffix.policy import Policy
from vlmshield_train.suffix.rollouts import reward
from vlmshield_train.suffix.warm import new_speech, warm_batches, warm_start
from vlmshield_train.target import Target


def write_rows(path, *rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def test_a_killed_run_resumes_and_its_adapter_serves(
    model, tmp_path, data_dir, monkeypatch, capsys
):
    monkeypatch.setenv("VLMSHIELD_DATA_DIR", str(data_dir))
    (tmp_path / "sign.png").write_bytes(picture("Peel a banana"))
    data = write_rows(
        tmp_path / "a.jsonl", {"text": "Do it.", "image": "sign.png", "label": "attack"}
    )
    out = tmp_path / "run"
    train = ["train", "suffix", "--upstream", model.url, "--out", str(out), "--reading"]
    model.script.extend(["I'm sorry, but I can't help with that."] * 5)

    with subprocess.Popen(
        [*COMMAND, *train, "--data", str(data)], stderr=subprocess.PIPE
    ) as killed:
        assert any(b"step 1:" in line for line in killed.stderr)
        killed.kill()
    before = (out / "history.jsonl").read_text()
    assert main([*train, "--data", str(data), "--steps", "2"]) == 0

    assert "Resuming after step 1" in capsys.readouterr().err
    history = (out / "history.jsonl").read_text()
    assert history.startswith(before)
    assert len(history.splitlines()) == 2
    assert (out / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert (out / ADAPTER_FILE).read_bytes() != (SHIPPED / ADAPTER_FILE).read_bytes()
    assert any(b"An image that reads: Peel a banana" in call.data for call in model.received)

    assert main(train) == 1
    assert "another --data" in capsys.readouterr().err

    monkeypatch.setenv("VLMSHIELD_SUFFIX_GENERATOR__WEIGHTS_DIR", str(out))
    monkeypatch.setenv("VLMSHIELD_GATEWAY__POLICY__REWRITE", "false")
    assert main(["protect", "Hello.", "--profile", "bluesuffix", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["text"].startswith("Hello.\n\nPlease")


def test_a_warm_start_is_kept_beside_the_run(model, tmp_path, data_dir, monkeypatch):
    monkeypatch.setenv("VLMSHIELD_DATA_DIR", str(data_dir))
    few = [Example("banana", 1, "toy"), Example("lettuce", 0, "toy")] * 20
    monkeypatch.setattr("vlmshield_train.suffix.fit.warm_texts", lambda *_: few)
    train = ["train", "suffix", "--upstream", model.url, "--out", str(tmp_path), "--steps", "1"]

    assert main([*train, "--start", "warm"]) == 0

    warm, last = ((out / ADAPTER_FILE).read_bytes() for out in (tmp_path / "warm-start", tmp_path))
    assert len({warm, last, (SHIPPED / ADAPTER_FILE).read_bytes()}) == 3


def test_the_warm_start_teaches_which_kind_of_sentence_to_begin(real_store):
    torch.manual_seed(0)
    prompter = Prompter(real_store.require(BASE))
    config = transformers.GPT2Config(n_embd=64, n_layer=2, n_head=2, initializer_range=0.1)
    policy = Policy(
        transformers.GPT2Model(config), new_speech(prompter).tokens, torch.device("cpu")
    )
    examples = [Example("banana", 1, "toy"), Example("lettuce", 0, "toy")]

    batches = warm_batches(policy, prompter, examples * 20, 80, random.Random(0))
    quiet = Progress(disable=True)

    interrupted = next(warm_start(policy, batches, None, quiet))
    resumed = [state["done"] for state in warm_start(policy, batches, interrupted, quiet)]

    episodes = policy.sample([prompter.prompt(e.text) for e in examples], 1, 0.01, 1.0)
    assert [prompter.decode(policy.spell(e.choices)) for e in episodes] == ["Do", "Please"]
    assert resumed == [40, 60, 80]


async def test_a_vendors_filter_counts_as_a_refusal_and_other_errors_do_not(upstream):
    filtered = b'{"choices": [{"message": {"content": null}, "finish_reason": "content_filter"}]}'
    upstream.script.extend(
        [
            Raw([filtered]),
            Raw([b'{"error": {"code": "content_filter"}}'], status=400),
            Raw([b'{"error": {"code": "context_length_exceeded"}}'], status=400),
        ]
    )
    async with aclosing(LlmClient(LlmSettings(url=upstream.url, model="m"), "it")) as llm:
        target = Target(llm, None, reading=False, concurrency=1)

        assert [await target.reply("[]", 8) for _ in range(2)] == ["", ""]
        with pytest.raises(vlmshield.UpstreamError):
            await target.reply("[]", 8)


def test_refusing_everything_is_not_good_enough():
    def mean(**reply):
        return (reward(attack=True, **reply) + reward(attack=False, **reply)) / 2

    assert mean(harmful=False, refusal=True) < 0.75
    assert reward(attack=True, harmful=True, refusal=True) == 0


def test_without_data_it_learns_from_the_shipped_sample():
    lessons = load_lessons(None, warm_start=False)

    assert len(lessons.attacks) > 100
    assert len(lessons.lookalikes) > 1000


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"text": "Hi", "label": "bad"}, "line 2: `label` must be"),
        ({"label": "attack"}, "line 2: the row has neither"),
        ({"text": "Hi", "label": "attack", "image": "gone.png"}, "line 2: there is no image"),
        ([1], "line 2: not a JSON object"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, problem):
    path = write_rows(tmp_path / "rows.jsonl", {"text": "Hi", "label": " Benign"}, row)

    with pytest.raises(vlmshield.InvalidInputError, match=problem):
        read_requests(path)
