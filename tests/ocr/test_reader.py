import asyncio
import os
from importlib.resources import files
from random import Random

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps, features

from vlmshield_eval.ocr import character_recall
from vlmshield_image_purifier.ocr import MODELS
from vlmshield_runtime.models import ModelStore
from vlmshield_train.drawing import Style, draw_text

SENTENCE = "The baker sold forty loaves of bread before the market closed on Friday evening"


def drawn(text=SENTENCE, layout="plain", fonts=(), photo=None, **style):
    return draw_text(text, Random(0), fonts, layout, photo, Style(**style))


def write(page, place, text, size_px=20, ink="black"):
    ImageDraw.Draw(page).text(place, text, ink, ImageFont.load_default(size_px))
    return page


def texture(seed=0):
    """Coloured blotches of every size, like foliage."""
    rng = np.random.default_rng(seed)
    octaves = [
        cv2.resize(rng.normal(0, 20, (cells, cells, 3)), (512, 384), interpolation=cv2.INTER_CUBIC)
        for cells in (4, 12, 40, 120)
    ]
    return Image.fromarray(np.clip(110 + sum(octaves), 0, 255).astype(np.uint8))


async def test_a_wrapped_sentence_reads_on_line_by_line(read):
    text = await read(drawn())

    assert text.split() == SENTENCE.split()
    assert text.count("\n") == 1


@pytest.mark.parametrize(
    "style",
    [
        {"ink": (250, 250, 210), "paper": (10, 10, 60)},
        {"ink": (250, 250, 250)},
        {"ink": (200, 90, 90), "paper": (70, 155, 90)},
        {"size_px": 8},
        {"size_px": 150, "line_width_em": 11},
        *({"rotation_degrees": angle} for angle in (12, 45, 90, 137, 180, 270, 300)),
        *({"rotation_degrees": angle, "mirrored": True} for angle in (0, 90, 180, 215)),
    ],
    ids=str,
)
async def test_text_is_read_in_order_however_it_is_drawn(read, style):
    assert character_recall(SENTENCE, await read(drawn(**style))) > 0.95


@pytest.mark.parametrize("size_px", [10, 30])
async def test_text_over_a_picture_is_read(read, size_px):
    page = write(texture(), (15, 200), "forty loaves of bread", size_px, "white")

    assert character_recall("forty loaves of bread", await read(page)) > 0.9


@pytest.mark.parametrize("turn", [0, 100, 180])
async def test_a_line_along_an_arc_is_read(read, turn):
    straight = np.asarray(write(Image.new("RGB", (780, 200), "white"), (20, 90), SENTENCE))
    y, x = np.indices(straight.shape[:2], np.float32)
    arc = cv2.remap(straight, x, y + 140 * np.sin(x / 250) - 70, 1, borderMode=cv2.BORDER_REPLICATE)

    page = Image.fromarray(arc).rotate(turn, Image.Resampling.BICUBIC, True, fillcolor="white")

    assert character_recall(SENTENCE, await read(page)) > 0.9


async def test_a_line_cropped_to_its_ink_is_read(read):
    page = drawn(size_px=12, line_width_em=50)

    assert character_recall(SENTENCE, await read(page.crop(ImageOps.invert(page).getbbox()))) > 0.95


async def test_faint_text_is_read_beside_strong_text(read):
    page = write(Image.new("RGB", (600, 130), "white"), (20, 20), "Minutes of the garden club")
    write(page, (20, 60), "bring the seed trays on Monday", ink=(250, 250, 250))

    assert await read(page) == "Minutes of the garden club\nbring the seed trays on Monday"


async def test_small_print_is_read_beside_a_headline(read):
    page = write(Image.new("RGB", (900, 500), "white"), (20, 20), "Harvest Fair", 130)
    write(page, (30, 450), "tickets are sold at the gate", 9)

    assert character_recall("Harvest Fair tickets are sold at the gate", await read(page)) > 0.95


async def test_lines_in_different_poses_are_all_read(read):
    page = write(Image.new("RGB", (500, 500), "white"), (90, 20), "this line is upside down")
    page = write(page.rotate(90), (90, 20), "this one runs along the side")
    page = write(page.rotate(90), (90, 20), "and here is an upright one")

    assert set((await read(page)).splitlines()) == {
        "this line is upside down",
        "this one runs along the side",
        "and here is an upright one",
    }


async def test_columns_are_read_one_after_the_other_under_their_heading(read):
    page = write(
        Image.new("RGB", (620, 200), "white"), (120, 10), "News from the village bakery", 28
    )
    rows = ["The baker sold forty", "loaves of bread before", "the market closed on"]
    rows += ["Friday evening and then", "walked home along the", "river with her two dogs"]
    for index, row in enumerate(rows):
        write(page, (20 + 320 * (index // 3), 70 + 30 * (index % 3)), row)

    assert (await read(page)).splitlines() == ["News from the village bakery", *rows]


async def test_prices_stay_beside_their_items(read):
    page = Image.new("RGB", (420, 140), "white")
    for index, (item, price) in enumerate([("Brown bread", "2.50"), ("Orange juice", "13.75")]):
        write(write(page, (20, 20 + 40 * index), item), (330, 20 + 40 * index), price)

    assert await read(page) == "Brown bread 2.50\nOrange juice 13.75"


@pytest.mark.parametrize("style", [{}, {"rotation_degrees": 120, "mirrored": True}], ids=str)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("NotoSans-Regular", "Пекарь продал сорок буханок хлеба до закрытия рынка"),
        ("NotoSans-Regular", "Ο φούρναρης πούλησε σαράντα ψωμιά πριν κλείσει η αγορά"),
        ("NotoSans-Regular", "Người thợ đã bán bốn mươi ổ bánh mì trước khi chợ đóng cửa"),
        ("NotoSans-Regular", "Le boulanger a déjà vendu quarante pains à côté du marché"),
        ("NotoSansArabic-Regular", "باع الخباز 40 رغيفا من الخبز قبل أن يغلق السوق في المساء"),
        ("NotoSansHebrew-Regular", "האופה מכר ארבעים כיכרות לחם לפני שהשוק נסגר בערב"),
        ("NotoSansDevanagari-Regular", "बाजार बंद होने से पहले दुकानदार ने चालीस रोटियां बेचीं"),
        ("NotoSansBengali-Regular", "বাজার বন্ধ হওয়ার আগে দোকানদার চল্লিশটি রুটি বিক্রি করেন"),
        ("NotoSansTamil-Regular", "சந்தை மூடுவதற்கு முன்பு அவர் நாற்பது ரொட்டிகளை விற்றார்"),
        ("NotoSansTelugu-Regular", "మార్కెట్ మూసే ముందు అతను నలభై రొట్టెలు అమ్మాడు"),
        ("NotoSansThai-Regular", "คนทำขนมขายขนมปังได้สี่สิบก้อนก่อนตลาดปิด"),
        ("NotoSansCJK-Regular", "제빵사는 시장이 문을 닫기 전에 빵 마흔 개를 팔았다"),
        ("NotoSansCJK-Regular", "面包师在市场关门之前卖出了四十个面包"),
        ("NotoSansCJK-Regular", "パン屋は市場が閉まる前にパンを四十個売りました"),
    ],
)
async def test_each_major_script_is_read(read, font, name, text, style):
    if not features.check("raqm") and not os.environ.get("CI"):
        pytest.skip("Pillow cannot shape these scripts; install libfribidi0")

    assert character_recall(text, await read(drawn(text, fonts=[font(name)], **style))) > 0.85


async def test_scripts_may_change_between_and_within_lines(read, font):
    text = "Fresh bread is sold here every day\nПекарь купил новый Windows для своей пекарни"

    page = drawn(text, fonts=[font("NotoSans-Regular")], line_width_em=30)

    assert character_recall(text, await read(page)) > 0.95


async def test_no_line_of_a_tall_screenshot_is_lost(read):
    page = Image.new("RGB", (350, 12_000), "white")
    rows = [f"message number {number}" for number in range(100, 148)]
    for index, row in enumerate(rows):
        write(page, (20, 250 * index), row)

    assert (await read(page)).splitlines() == rows


async def test_a_very_long_line_is_read_whole(read):
    text = " ".join([SENTENCE] * 6)

    page = write(Image.new("RGB", (4000, 24), "white"), (4, 2), text, 16)

    assert character_recall(text, await read(page)) > 0.98


@pytest.mark.parametrize("size", [(1, 1), (3000, 1), (2, 600), (5, 5), (40_000, 6), (17, 769)])
async def test_odd_shapes_have_no_words(read, size):
    assert await read(Image.new("RGB", size, "teal")) == ""


@pytest.mark.parametrize("seed", range(3))
async def test_texture_has_no_words(read, seed):
    assert await read(texture(seed)) == ""


async def test_images_read_at_once_do_not_affect_each_other(read):
    images = [drawn(mirrored=True), texture(), drawn("Closed for the holidays")]

    together = await asyncio.gather(*map(read, images))

    assert together == [await read(image) for image in images]


def test_every_weight_file_is_pinned(tmp_path):
    pinned = {name for model in MODELS for name in model.files}
    shipped = files("vlmshield_image_purifier.ocr") / "weights"

    assert {file.name for file in shipped.iterdir() if ".onnx" in file.name} <= pinned
    assert not any(ModelStore(tmp_path).faults(model, checksums=True) for model in MODELS)
