import diffusers
import numpy as np
import pytest
import torch

from vlmshield import SetupError, UnavailableError
from vlmshield_image_purifier import on_torch
from vlmshield_image_purifier.backends import InProcess
from vlmshield_image_purifier.checkpoint import Checkpoint, read_checkpoint
from vlmshield_image_purifier.denoiser import denoiser_model, denoiser_weights
from vlmshield_image_purifier.diffpure import DiffPure
from vlmshield_image_purifier.methods import Job
from vlmshield_image_purifier.noise import Noise
from vlmshield_image_purifier.settings import DiffPureSettings, ImagePurifierSettings
from vlmshield_image_purifier.strength import Level
from vlmshield_runtime.workers import Workers

SIGNAL = diffusers.DDPMScheduler().alphas_cumprod.numpy()
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def job(pixels, seed=b"seed"):
    return Job(pixels, pixels.shape[:2], Level(0.01), seed, 0, 0)


def tiny_checkpoint(folder, out_channels=3, **scheduler):
    torch.manual_seed(0)
    unet = diffusers.UNet2DModel(
        sample_size=16,
        out_channels=out_channels,
        block_out_channels=(32, 32),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    unet.save_pretrained(folder / "unet")
    diffusers.DDPMScheduler(**scheduler).save_pretrained(folder / "scheduler")
    return str(folder)


async def load(store=None, device="auto", **options):
    settings = ImagePurifierSettings(diffpure=options, device=device)
    unet = await InProcess(settings, store, Workers(), None).unet()
    return DiffPure(settings.diffpure, *unet, Workers())


@pytest.mark.parametrize(
    ("sampler", "noise_level", "steps"), [("ddpm", 400, 400), ("ddim", 400, 7), ("ddpm", 50, 1)]
)
async def test_a_model_that_knows_the_noise_gives_the_image_back(sampler, noise_level, steps):
    """So the timesteps that it is told are the ones that the noise really has."""
    colour, asked = np.array([200, 120, 40], np.uint8), []

    async def oracle(inputs, job_ms):
        sample, timesteps = inputs()
        asked.append(timesteps[0, 0])
        signal, clean = SIGNAL[asked[-1]], (colour / 127.5 - 1)[:, None, None]
        noise = ((sample - signal**0.5 * clean) / (1 - signal) ** 0.5).astype(np.float32)
        assert asked[-1] < 20 or noise.std() == pytest.approx(1, abs=0.1)
        return noise

    settings = DiffPureSettings(side=40, sampler=sampler, noise_level=noise_level, steps=steps)
    checkpoint = Checkpoint(version="", side=16, out_channels=3, scheduler={})

    pixels, level = await DiffPure(settings, oracle, checkpoint, Workers()).purify(
        job(np.tile(colour, (30, 70, 1)))
    )

    assert (pixels == colour).all()
    assert pixels.shape == (30, 70, 3)
    assert (len(asked), asked[0]) == (steps, noise_level - 1)
    assert asked == sorted(set(asked), reverse=True)
    assert level.sigma > 0.05


async def test_the_real_checkpoint_removes_a_perturbation_and_keeps_the_picture(real_store, photo):
    clean, diffpure = photo[:64, :64], await load(real_store, side=64)
    attacked = (clean + np.random.default_rng(0).choice([-12, 12], clean.shape)).astype(np.uint8)

    first, again, other = [
        (await diffpure.purify(job(attacked, seed)))[0] for seed in (b"a", b"a", b"b")
    ]

    assert np.abs(first.astype(int) - clean).mean() < 6
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("sampler", ["ddim", "ddpm"])
async def test_a_checkpoint_with_a_learned_variance_runs_from_a_folder(tmp_path, photo, sampler):
    model = tiny_checkpoint(tmp_path, out_channels=6, variance_type="learned_range")

    pixels, _ = await (await load(model=model, side=16, sampler=sampler)).purify(job(photo[:50]))

    assert pixels.shape == (50, 224, 3)


async def test_what_diffpure_cannot_use_is_named(tmp_path):
    with pytest.raises(SetupError, match="not a `diffusers` checkpoint"):
        read_checkpoint(tmp_path)
    with pytest.raises(SetupError, match="1,000 timesteps"):
        await load(model=tiny_checkpoint(tmp_path), noise_level=1001)
    (tmp_path / "vqvae").mkdir()
    with pytest.raises(SetupError, match="unconditional DDPM"):
        read_checkpoint(tmp_path)


async def test_a_model_that_overflows_fails_the_request(photo):
    async def broken(inputs, job_ms):
        return inputs()[0] * np.nan

    checkpoint = Checkpoint(version="", side=16, out_channels=3, scheduler={})
    with pytest.raises(UnavailableError, match="no image"):
        await DiffPure(DiffPureSettings(side=16), broken, checkpoint, Workers()).purify(job(photo))


@pytest.mark.parametrize("sigma", [0.01, 0.2])
def test_the_torch_denoiser_agrees_with_onnx_on_any_device(denoiser, photo, sigma):
    on_device = on_torch.denoiser(denoiser_weights(denoiser_model(ImagePurifierSettings()).source))
    noise = Noise(b"seed", 0, 224, 224).window(slice(None), slice(None))

    (pixels,) = on_device(photo[None], noise, np.array([[sigma]], np.float32))

    difference = np.abs(pixels.astype(int) - denoiser.purify(photo, noise, sigma))
    assert difference.max() <= 1
    assert difference.mean() < 0.1


@needs_gpu
async def test_diffpure_in_half_precision_agrees_with_the_cpu(tmp_path, photo):
    model = tiny_checkpoint(tmp_path)

    both = [await load(device=device, model=model, side=32) for device in ("cpu", "auto")]

    on_cpu, on_gpu = [(await one.purify(job(photo)))[0].astype(int) for one in both]
    assert torch.cuda.memory_allocated() > 0
    assert np.abs(on_cpu - on_gpu).max() <= 2
