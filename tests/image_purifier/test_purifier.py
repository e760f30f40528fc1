import asyncio
import io
import math
import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from vlmshield.errors import InvalidInputError, SetupError
from vlmshield.v1.image_pb2 import STRENGTH_HIGH, STRENGTH_LOW
from vlmshield.v1.image_purifier_pb2 import MeasureImageRequest, PurifyImageRequest
from vlmshield_image_purifier import rpc
from vlmshield_image_purifier.denoiser import DENOISER_FILE, denoiser_model
from vlmshield_image_purifier.noise import Noise, noise_seed
from vlmshield_image_purifier.settings import ImagePurifierSettings
from vlmshield_image_purifier.strength import LEVELS, choose_level
from vlmshield_image_purifier.tiles import padded_side, tiles
from vlmshield_runtime.memory import MemoryBudget
from vlmshield_runtime.models import ModelStore
from vlmshield_runtime.workers import Workers

WHOLE = slice(None), slice(None)


def pixels(page):
    return np.asarray(Image.open(io.BytesIO(page.data))).astype(int)


def perturbed(image, bound, where=WHOLE):
    changed = image.astype(int)
    changed[where] += np.random.default_rng(1).choice((-bound, 0, bound), changed[where].shape)
    return changed.clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "media_type"), [("photo", "image/jpeg"), ("document", "image/png")]
)
async def test_a_clean_image_barely_changes(name, media_type, request, purify, save):
    image = request.getfixturevalue(name)

    page = await purify(save(image))

    assert page.media_type == media_type
    assert page.noise_sigma == pytest.approx(LEVELS[0].sigma)
    assert np.abs(pixels(page) - image).mean() < 3


@pytest.mark.parametrize("bound", [8, 32])
async def test_most_of_a_perturbation_is_removed(bound, photo, purify, save):
    attacked = perturbed(photo, bound)

    page = await purify(save(attacked))

    change = attacked - photo.astype(int)
    assert page.perturbation == pytest.approx(change.std() / 255, rel=0.4)
    assert ((pixels(page) - photo) * change).sum() < 0.2 * (change**2).sum()


async def test_a_perturbed_corner_of_a_large_image_is_noticed(photo, purify, save):
    attacked = perturbed(np.tile(photo, (4, 4, 1)), 16, np.s_[-48:, -48:])

    assert (await purify(save(attacked))).noise_sigma > LEVELS[1].sigma


@pytest.mark.parametrize(
    ("options", "perturbation", "level"),
    [
        ({}, 0, 0),
        ({}, 1, -1),
        ({}, math.nan, -1),
        ({"doubtful_message": True}, 0, 2),
        ({"doubtful_message": True}, 0.02, 3),
        ({"doubtful_message": True}, 1, -1),
        ({"strength": STRENGTH_HIGH}, 0, -1),
        ({"strength": STRENGTH_LOW, "doubtful_message": True}, 1, 0),
    ],
)
def test_strength_follows_the_request_and_the_estimate(options, perturbation, level):
    assert choose_level(PurifyImageRequest(**options), perturbation) == LEVELS[level]


async def test_an_unknown_strength_is_refused(photo, purify, save):
    with pytest.raises(InvalidInputError, match="strength 7"):
        await purify(save(photo), strength=7)


async def test_output_repeats_only_for_the_same_tenant_and_secret(photo, make_purifier, save):
    async def output(secret, tenant):
        return await make_purifier(secret).purify(tenant, PurifyImageRequest(data=save(photo)))

    first = await output(b"one", "a")

    assert first == await output(b"one", "a")
    assert first != await output(b"one", "b")
    assert first != await output(b"two", "a")


def test_noise_is_standard_normal_and_new_for_each_image_and_page():
    def draw(data, page):
        return Noise(noise_seed(b"secret", "a", data), page, 128, 128).window(*WHOLE).ravel()

    draws = np.stack([draw(b"x", 0), draw(b"x", 1), draw(b"y", 0)])

    assert draws.mean() == pytest.approx(0, abs=0.02)
    assert np.cov(draws) == pytest.approx(np.eye(3), abs=0.03)


async def test_the_cache_serves_only_an_identical_call(photo, purify, reader, save):
    data = save(photo)
    assert await purify(data) == await purify(data)
    assert len(reader.seen) == 1

    await purify(data, tenant="b")
    await purify(data, doubtful_message=True)
    await purify(data, strength=STRENGTH_HIGH)

    assert len(reader.seen) == 4
    assert (await purify(data, skip_words=True)).words == ""


@pytest.mark.parametrize(("strength", "kind"), [(STRENGTH_LOW, "png"), (STRENGTH_HIGH, "jpeg")])
async def test_words_are_read_from_the_pixels_that_are_sent(
    strength, kind, document, purify, reader, save
):
    page = await purify(save(document), strength=strength)

    assert page.media_type == f"image/{kind}"
    assert page.words == "some words"
    assert np.abs(reader.seen[0] - pixels(page)).max() <= 1


async def test_a_failed_reading_fails_the_call_and_is_not_cached(photo, purify, reader, save):
    reader.seen = None
    with pytest.raises(AttributeError):
        await purify(save(photo))
    reader.seen = []

    assert (await purify(save(photo))).words == "some words"


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
async def test_no_metadata_or_trailing_data_comes_out(kind, document, purify, save):
    exif = Image.Exif()
    exif[0x010E] = "PRIVATE"
    data = save(document, kind, exif=exif, comment="PRIVATE", icc_profile=b"PRIVATE") + b"PRIVATE"

    page = await purify(data)

    assert b"PRIVATE" not in page.data
    assert all(key.startswith("jfif") for key in Image.open(io.BytesIO(page.data)).info)


@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (2, 600), (350, 12_000), (66_000, 2)])
async def test_odd_shapes_keep_their_size_and_colour(size, purify, save):
    image = np.random.default_rng(0).integers(120, 124, (*size[::-1], 3), np.uint8)

    page = await purify(save(image))

    assert (page.width, page.height) == size == pixels(page).shape[1::-1]
    assert np.abs(pixels(page) - image).mean() < 3


def test_tiles_leave_no_seams(photo, denoiser):
    image = np.tile(photo, (4, 4, 1))
    noise, sigma = Noise(b"seed", 0, *image.shape[:2]), LEVELS[-1].sigma
    whole = denoiser.purify(image, noise.window(*WHOLE), sigma).astype(int)
    grid = tiles(*image.shape[:2])
    assert len(grid) >= 4

    for tile in grid:
        part = denoiser.purify(image[tile.read], noise.window(*tile.read), sigma)
        assert np.abs(part[tile.keep] - whole[tile.write]).max() <= 1


async def test_tiles_are_put_back_in_place(photo, purify, save):
    image = np.tile(photo, (4, 4, 1))[:701, :803]

    assert np.abs(pixels(await purify(save(image))) - image).mean() < 3


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 2500), st.integers(1, 2500))
def test_tiles_write_each_pixel_once(height, width):
    writes = np.zeros((padded_side(height), padded_side(width)), np.uint8)

    for tile in tiles(*writes.shape):
        assert all(side % 8 == 0 and 16 <= side <= 720 for side in writes[tile.read].shape)
        assert writes[tile.read][tile.keep].shape == writes[tile.write].shape
        writes[tile.write] += 1

    assert (writes == 1).all()


async def test_a_tiff_gives_one_image_a_page(photo, document, make_purifier, save):
    data = save(photo, "TIFF", save_all=True, append_images=[Image.fromarray(document)])

    size = await make_purifier().measure("a", MeasureImageRequest(data=data))
    response = await make_purifier().purify("a", PurifyImageRequest(data=data))

    assert (size.pages, size.pixels) == (2, 224 * 224 + 320 * 200)
    assert [(page.width, page.height) for page in response.pages] == [(224, 224), (320, 200)]


async def test_a_qr_code_still_scans(purify, save):
    code = cv2.QRCodeEncoder.create().encode("https://example.com/receipt/42")

    page = await purify(save(np.pad(code, 4, constant_values=255).repeat(4, 0).repeat(4, 1)))

    text = cv2.QRCodeDetectorAruco().detectAndDecode(pixels(page).astype(np.uint8))[0]
    assert text == "https://example.com/receipt/42"


async def test_a_cancelled_call_gives_its_memory_back(photo, make_purifier, reader, save):
    purifier, reading = make_purifier(memory=MemoryBudget(1)), asyncio.Event()

    async def read_for_ever(pixels):
        reading.set()
        await asyncio.Event().wait()

    reader.read = read_for_ever
    stuck = asyncio.create_task(purifier.purify("a", PurifyImageRequest(data=save(photo))))
    await reading.wait()
    stuck.cancel()

    assert await purifier.purify("a", PurifyImageRequest(data=save(photo), skip_words=True))


async def test_partial_weights_stop_the_start(tmp_path):
    shutil.copytree(denoiser_model(ImagePurifierSettings()).source, tmp_path / "weights")
    (tmp_path / "weights" / DENOISER_FILE).write_bytes(b"partial")
    chosen = ImagePurifierSettings(weights_dir=tmp_path / "weights")

    with pytest.raises(SetupError, match=f"{DENOISER_FILE} has 7 of"):
        await rpc.start(chosen, ModelStore(tmp_path), Workers(1), MemoryBudget(1), b"secret")
