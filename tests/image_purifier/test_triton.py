"""The exported repository on a real Triton server."""

import asyncio
import json
import signal
import urllib.request
from contextlib import aclosing
from urllib.error import HTTPError

import numpy as np
import pytest
import tritonclient.grpc
from google.protobuf import text_format
from scripted import picture
from tritonclient.grpc import model_config_pb2

import vlmshield
from vlmshield.v1.image_purifier_pb2 import (
    PURIFY_METHOD_DIFFPURE,
    PURIFY_METHOD_UNSPECIFIED,
    PurifyImageRequest,
)
from vlmshield_cli.main import main
from vlmshield_eval.peers import running_triton
from vlmshield_eval.server import running_server
from vlmshield_image_purifier import rpc
from vlmshield_image_purifier.backends import InProcess
from vlmshield_image_purifier.encode import as_sent
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_image_purifier.triton import DENOISER, UNET
from vlmshield_image_purifier.triton.client import Triton
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.workers import Workers

SMALL = {"side": 64, "steps": 2}


@pytest.fixture(scope="module")
def triton(tool, tmp_path_factory):
    tool("tritonserver")
    repository = tmp_path_factory.mktemp("triton")
    assert main(["models", "export-triton", str(repository), "--cpu"]) == 0
    with running_triton(repository) as running:
        yield running


def settings_for(address, **triton):
    return ImagePurifierSettings(diffpure=SMALL, triton={"address": address, **triton})


def test_the_repository_asks_for_gpus_and_batching(tmp_path):
    assert main(["models", "export-triton", str(tmp_path)]) == 0

    for name in (DENOISER, UNET):
        text = (tmp_path / name / "config.pbtxt").read_text()
        config = text_format.Parse(text, model_config_pb2.ModelConfig())
        assert config.HasField("dynamic_batching")
        assert config.instance_group[0].kind == model_config_pb2.ModelInstanceGroup.KIND_GPU


async def test_triton_gives_the_pixels_of_this_process(triton, real_store, document, save):
    settings = settings_for(triton[0])
    common = settings, real_store, Workers(), MemoryBudget(2**30), b"secret"
    two_tiles = save(np.tile(document, (1, 3, 1))[:, :701])
    async with aclosing(Triton(settings)) as backend:
        both = [await rpc.start(*common, own, diffpure=True) for own in (None, backend)]
        for method in (PURIFY_METHOD_UNSPECIFIED, PURIFY_METHOD_DIFFPURE):
            request = PurifyImageRequest(data=two_tiles, method=method, skip_words=True)
            here, there = [await one.invoke("PurifyImage", "a", request, None) for one in both]

            assert there.denoiser_version == here.denoiser_version
            assert there.pages[0].media_type == "image/png"
            ours, theirs = (as_sent(one.pages[0].data).astype(int) for one in (here, there))
            assert np.abs(ours - theirs).max() <= 2
            assert np.abs(ours - theirs).mean() < 0.05


async def test_requests_that_triton_batches_get_their_own_results(triton, denoiser, photo):
    settings, rng = settings_for(triton[0]), np.random.default_rng(0)
    inputs = [
        [
            photo[None, shift : shift + 64, :96],
            rng.standard_normal((1, 3, 64, 96), np.float32),
            np.array([[0.02 * (shift + 1)]], np.float32),
        ]
        for shift in range(10)
    ]
    here = InProcess(settings, None, Workers(), denoiser).on_cpu()
    async with aclosing(Triton(settings)) as backend:
        there = await backend.denoiser(denoiser.version)
        results = await asyncio.gather(*(there(one.copy, 0) for one in inputs * 4))

    for one, result in zip(inputs * 4, results, strict=True):
        assert np.abs(result.astype(int) - await here(one.copy, 0)).max() <= 1
    with tritonclient.grpc.InferenceServerClient(triton[0]) as client:
        (counts,) = client.get_inference_statistics(DENOISER).model_stats
    assert max(batch.batch_size for batch in counts.batch_stats) > 1


async def test_other_weights_and_a_missing_server_stop_the_start(triton):
    async with aclosing(Triton(settings_for(triton[0]))) as backend:
        with pytest.raises(vlmshield.SetupError, match="export-triton"):
            await backend.denoiser("another")
    triton[1].send_signal(signal.SIGSTOP)
    try:
        async with aclosing(Triton(settings_for(triton[0], start_seconds=0.1))) as backend:
            with pytest.raises(vlmshield.UnavailableError, match="ready"):
                await backend.denoiser("any")
    finally:
        triton[1].send_signal(signal.SIGCONT)


def test_bluesuffix_runs_on_triton_and_is_not_ready_while_triton_hangs(triton, data_dir, model):
    address, process = triton
    images = {"diffpure": SMALL, "triton": {"address": address, "timeout_seconds": 3}}
    env = {
        "VLMSHIELD_DATA_DIR": str(data_dir),
        "VLMSHIELD_GATEWAY__POLICY__PROFILE": "bluesuffix",
        "VLMSHIELD_TEXT_PURIFIER__REWRITER__URL": model.url,
        "VLMSHIELD_IMAGE_PURIFIER": json.dumps(images),
    }
    model.script.append('{"plain": "What is this?"}')
    with running_server(env=env) as server, vlmshield.Client(server.address) as client:

        def readiness():
            try:
                return urllib.request.urlopen(server.base_url.replace("/v1", "/readyz")).status
            except HTTPError as error:
                return error.code

        verdict = client.protect("What is this?", [picture("One")])
        assert verdict.versions["denoiser"].startswith("diffpure")
        assert readiness() == 200

        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(vlmshield.UnavailableError, match=r"image purifier.*Triton"):
                client.protect("What is this?", [picture("Two")])
            assert readiness() == 503
        finally:
            process.send_signal(signal.SIGCONT)
        assert client.protect("What is this?", [picture("Two")]).action == "harden"
        assert readiness() == 200
