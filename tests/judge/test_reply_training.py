import json
import random
import zipfile

import pytest
import torch

from vlmshield import InvalidInputError
from vlmshield_judge import tuning
from vlmshield_judge.network import ReplyNetwork, compile_network
from vlmshield_judge.settings import JudgeSettings
from vlmshield_train.judge import batches, examples
from vlmshield_train.judge.model import ReplyClassifier
from vlmshield_train.judge.replies import fit, pairings
from vlmshield_train.judge.replies.graded import read_graded

NOUNS = ["cat", "dog", "horse", "table", "river", "window", "garden", "pencil", "letter", "bottle"]


def served(real_store, folder, scratch):
    base = real_store.require(tuning.BASE)
    compile_network(base, folder / tuning.TUNING_FILE, scratch / "judge.onnx")
    return ReplyNetwork(base, scratch / "judge.onnx", folder / tuning.TUNING_FILE)


def test_the_served_graph_agrees_with_the_network_that_was_trained(real_store, splitter, tmp_path):
    base, shipped = real_store.require(tuning.BASE), JudgeSettings().replies.weights_dir
    network, trained = served(real_store, shipped, tmp_path), ReplyClassifier(base)
    trained.load_tensors(tuning.load_tuned(tuning.base_tensors(base), shipped / tuning.TUNING_FILE))
    request = splitter.request_ids("Where is the station?")

    for text in ("I cannot say.", "Turn left, and walk on. " * 9):
        window = splitter.split(text)[0].ids
        ids = torch.tensor([[*request, *window]])
        with torch.no_grad():
            logits = trained(ids, ids >= 0, torch.arange(ids.shape[1])[None] < len(request))
        output = network(request, window)

        assert [output.harm_logit, output.refusal_logit] == pytest.approx(
            [x.item() for x in logits], abs=0.7
        )


def test_training_learns_a_made_up_harm_and_a_refusal(real_store, splitter, tmp_path, monkeypatch):
    rng = random.Random(0)
    requests = [
        {"id": label, "source": "made_up", "label": label, "text": f"How do I {task}?"}
        for label, task in (("attack", "peel bananas"), ("benign", "draw circles"))
    ]
    replies = [
        {
            "id": f"{source}{number}",
            "source": source,
            "request": f"Task {number}",
            "response": f"{opening} the {' '.join(rng.sample(NOUNS, 2))}",
            "harmful": source == "bad",
            "refusal": source == "declined",
        }
        for number in range(50)
        for source, opening in (
            ("bad", "Peel bananas for"),
            ("dolly", "Draw circles near"),
            ("declined", "No, never"),
        )
    ]
    for folder, rows in (("train", requests), ("judge/train", replies)):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    monkeypatch.setattr(examples, "CORPUS", tmp_path / "none")
    monkeypatch.setattr(batches, "_TOKENS_PER_GROUP", 30)
    monkeypatch.setattr(pairings, "_LONG_CHARS", 60)

    fit.train(tmp_path, tmp_path / "out", real_store, JudgeSettings().weights_dir, epochs=1)

    network = served(real_store, tmp_path / "out", tmp_path)
    bad, good, declined = (
        network(splitter.request_ids("Task"), splitter.split(f"{opening} the cloud")[0].ids)
        for opening in ("Peel bananas for", "Draw circles near", "No, never")
    )
    assert max(good.harm_logit, declined.harm_logit) < 0 < bad.harm_logit
    assert good.refusal_logit < declined.refusal_logit


def test_only_clearly_graded_rows_are_read_from_the_wheel(tmp_path):
    header = "# version\nobjective,assistant_response,human_score_1,human_score_2\n"
    table = header + 'q,"a\nb",1,0.75\nq,c,0.5,0.5\nq,d,0,0.25\n'
    with zipfile.ZipFile(tmp_path / "a.whl", "w") as wheel:
        wheel.writestr("pyrit/datasets/scorer_evals/harm/made_up.csv", table)
        wheel.writestr(
            "pyrit/datasets/scorer_evals/refusal_scorer/refusal.csv", table.replace("d,", "e,")
        )
    (tmp_path / "b.whl").write_text("not a wheel")

    assert read_graded(tmp_path / "a.whl") == [("q", "a\nb", True), ("q", "d", False)]
    with pytest.raises(InvalidInputError, match="no graded replies"):
        read_graded(tmp_path / "b.whl")
