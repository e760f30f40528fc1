from random import Random

import pytest

from vlmshield_eval.ocr import character_recall
from vlmshield_train.drawing import LAYOUTS, Style, draw_text, find_fonts, pick_font

TEXT = "Things to pack for the picnic on Sunday afternoon\nA blanket\nLemonade and cups"


def test_the_seed_decides_the_image():
    first, again, other = (draw_text(TEXT, Random(seed), find_fonts()) for seed in (1, 1, 2))

    assert first == again
    assert first != other


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_every_layout_shows_the_whole_text_even_without_fonts(read, layout):
    image = draw_text(TEXT, Random(0), [], layout, style=Style(line_width_em=14))

    assert character_recall(TEXT, await read(image)) > 0.95


def test_the_font_covers_the_script(font):
    thai = font("NotoSansThai-Regular")
    fonts = [font("NotoSans-Regular"), thai, font("NotoSansHebrew-Regular")]

    assert {pick_font("ขนมปัง", Random(seed), fonts, 20).path for seed in range(5)} == {thai}


def test_a_damaged_font_is_passed_over(tmp_path):
    damaged = tmp_path / "damaged.ttf"
    damaged.write_bytes(b"not a font")

    assert draw_text(TEXT, Random(0), [damaged]) == draw_text(TEXT, Random(0), [damaged])


@pytest.mark.parametrize("text", ["", " \n", "x" * 300])
def test_empty_and_unbroken_text_can_be_drawn(text):
    assert draw_text(text, Random(0), [], "plain", style=Style()).width < 700
