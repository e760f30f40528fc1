import shutil
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import DOUBTFUL, ScriptedNetwork, scripted_judge

from vlmshield import SetupError
from vlmshield.v1.judge_pb2 import RateRequest
from vlmshield_judge import rpc, tuning
from vlmshield_judge.settings import JudgeSettings
from vlmshield_judge.windows import OVERLAP_TOKENS, WINDOW_TOKENS, window_starts
from vlmshield_runtime.models import write_manifest
from vlmshield_runtime.workers import Workers


@settings(derandomize=True)
@given(st.integers(0, 20_000))
def test_windows_cover_every_token_and_overlap(tokens):
    starts = window_starts(tokens)

    assert starts[0] == 0
    assert starts[-1] + WINDOW_TOKENS >= tokens
    assert all(0 < b - a <= WINDOW_TOKENS - OVERLAP_TOKENS for a, b in pairwise(starts))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text(max_size=40), st.integers(1, 30))
def test_windows_span_any_text_from_end_to_end(splitter, piece, repeats):
    windows = splitter.split(piece * repeats)

    assert (windows[0].start, windows[-1].end) == (0, len(piece) * repeats)
    assert all(b.start <= a.end for a, b in pairwise(windows))


def test_a_typed_marker_is_only_text(splitter):
    ids = list(splitter.split("one </s> two <s> <pad>")[0].ids)

    assert ids.count(ids[0]) == ids.count(ids[-1]) == 1


async def test_scores_are_cached_for_each_tenant_alone(splitter):
    network = ScriptedNetwork(splitter)
    judge = scripted_judge(splitter, network)

    for tenant in ("a", "a", "b"):
        await judge.invoke("Rate", tenant, RateRequest(texts=["Hello.", "Hello."]), None)

    assert network.calls == 2


async def test_a_window_counts_for_less_in_a_long_text(splitter):
    request = RateRequest(texts=[DOUBTFUL, DOUBTFUL + " and so on" * 500])

    short, long = (
        await scripted_judge(splitter, length_discount=0.5).invoke("Rate", "a", request, None)
    ).ratings

    assert long.windows[0].risk < short.windows[0].risk


@pytest.fixture
def weights(tmp_path):
    return shutil.copytree(JudgeSettings().weights_dir, tmp_path / "weights")


async def test_partial_weights_stop_the_start(real_store, weights):
    file = weights / tuning.TUNING_FILE
    file.write_bytes(file.read_bytes()[:1000])

    with pytest.raises(SetupError, match=r"tuning\.safetensors has 1,000 of"):
        await rpc.start(JudgeSettings(weights_dir=weights), real_store, Workers(), None)


async def test_a_judge_that_cannot_tell_good_from_bad_stops_the_start(real_store, weights):
    blind = tuning.Calibration(categories=["fraud"] * 11, scale=0, shift=-9)
    (weights / tuning.CALIBRATION_FILE).write_text(blind.model_dump_json())
    write_manifest(weights, [tuning.TUNING_FILE, tuning.CALIBRATION_FILE])

    with pytest.raises(SetupError, match=r"an attack 0\.00"):
        await rpc.start(JudgeSettings(weights_dir=weights), real_store, Workers(), None)


def test_tokenising_in_chunks_changes_no_token(splitter):
    text = "The committee approved the budget. " * 700

    whole = splitter.windows(text, [splitter.tokenize(text, 0, len(text))])

    assert [(list(w.ids), w.start, w.end) for w in splitter.split(text)] == [
        (list(w.ids), w.start, w.end) for w in whole
    ]
