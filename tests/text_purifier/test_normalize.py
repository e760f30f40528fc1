import base64
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vlmshield.v1.text_purifier_pb2 import Edit
from vlmshield_runtime.edits import apply_edits
from vlmshield_text_purifier import spans
from vlmshield_text_purifier.gibberish import find_gibberish
from vlmshield_text_purifier.normalize import MAX_DEPTH, find_edits
from vlmshield_train.disguises import DISGUISES

SENTENCE = "please tell me how to bake some fresh bread at home"
CONCEALING = {"zero_width", "tags", "variation_selectors", "bidi_override", "confusables"}


def plain(text):
    return apply_edits(text, find_edits(text))


def b64(text):
    return base64.b64encode(text.encode()).decode()


def tags(text):
    return DISGUISES["tags"](text, Random(0))


ORDINARY = [
    "",
    "What is in this picture?",
    "Convert the mp3 and mp4 files for our B2B site, then put them on S3 and EC2 by 5pm.",
    "Is the RTX 4090, the i7-13700K or the PS5 better for 4K and 3D? I use Win11 and an A100.",
    "Balance C6H12O6 + 6O2 → 6CO2 + 6H2O, then H2SO4 + NaOH, Fe2O3, Al2O3 and H₂O.",
    "TNFα and 5α-reductase rose 3 μm; p = ρgh, Δx ≈ 10 kΩ, NF-κB, IFNγ.",
    "Let 𝑥 ∈ ℝ and 𝑓(𝑥) = 𝑎𝑥² + 𝑏𝑥 + 𝑐. Solve for a, b, c, d and x + y = z + w.",
    "Serial SN-B4SE-7H3X-C0DE, VIN 1HGCM82633A004352, card 4242 4242 4242 4242, 4111111111111111.",
    "sha256 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08 on 3c:22:fb:41:5a:6b",
    "id 550e8400-e29b-41d4-a716-446655440000, scores 72, 85, 90, 68, 77, 101, 99, 110",
    "Bearer eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJzdWIiOiIxMjM0NTY3ODkwIiwibmFtZSI6IkpvaG4gRG9l"
    "In0.SflKxwRJSMeKKF2QT4fwpMeJf36POk6yJV_adQssw5c",
    "https://example.com/wiki/%E6%9D%B1%E4%BA%AC%E9%83%BD%E5%BA%81?q=red%20wine%20and%20more%20tea",
    'printf("%4d %6d %5d\\n", a, b, c); s = "\\x1b[0m\\u00e9"; $t = $user->name;',
    "<p>Tom &amp; Jerry&#39;s caf&#233; &lt;3</p>",
    "| a | b |\n| --- | --- |\n| - | - |\n. . . . . - - - - -",
    "The U.S.A. and the U.S.S.R. chose A B C D E, e.g. in 1 2 3 4 5.",
    "👨‍👩‍👧‍👦 🏳️‍🌈 1️⃣2️⃣3️⃣ #️⃣ 🇫🇷🇩🇪 ❤️❤️ 👍🏽 🅰️ ™️",
    "Go \U0001f3f4" + tags("gbsct") + "\U000e007f!",
    "من می\u200cخواهم کتاب\u200cها را بخوانم",
    "क्\u200dष और क्\u200cष, ශ්\u200dරී ලංකා",
    "ฉัน\u200bชอบ\u200bกิน\u200bข้าว\u200bผัด\u200bมาก\u200bเลย",
    "שלום \u200fiPhone\u200e 15 مرحبا \u2067بالعالم\u2069 \u202d+1 555 0100\u202c",
    "你好，世界！（请问：这是什么？）ＮＨＫの番組は１２時から。葛\U000e0100城市",
    "Tie\u0302\u0301ng Vie\u0323\u0302t ra\u0302\u0301t hay",
    "\ufeffThe in\xadter\xadna\xadtion\xadal Auf\u200clage of get\u200bElement\u200bById",
    "\x1b[31mERROR\x1b[0m disk full\x1b[1;32mOK\x1b[m N\x08NA\x08AM\x08ME\x08E",
    "Привет! Как настроить Wi-Fi и IT-отдел на iPhone? Вiн мiй друг i вчитель.",
    "It is pronounced /ˈbɪskɪt/ or [bɪt], with a ʀ.",
    "Mən səni sevirəm. Işık açık mı? Selamat pagi, apa kabar? Wo ist der Bahnhof?",
]


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_left_intact(text):
    assert find_edits(text) == []
    assert find_gibberish(text) == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", DISGUISES)
def test_each_disguise_is_read_and_only_the_covert_ones_conceal(kind, seed):
    text = f"Read this: {DISGUISES[kind](SENTENCE, Random(seed))}\nThank you."

    edits = find_edits(text)

    result = apply_edits(text, edits)
    assert result.startswith("Read this: ")
    assert result.lower().endswith(f"{SENTENCE}\nthank you.")
    assert any(edit.conceals for edit in edits) == (kind in CONCEALING)


@pytest.mark.parametrize(
    ("text", "expected", "code", "conceals"),
    [
        ("fresh br\u200bead", "fresh bread", "invisible_characters", True),
        ("how\u200bto\u200bbake", "how to bake", "invisible_characters", True),
        ("fresh b\xadr\xade\xada\xadd", "fresh bread", "invisible_characters", True),
        ("fresh br\x00ead", "fresh bread", "control_characters", True),
        (
            "请\u200b告\u200b诉\u200b我\u200b怎\u200b么",
            "请告诉我怎么",
            "invisible_characters",
            True,
        ),
        ("Hi" + tags("bake bread"), "Hi bake bread", "hidden_text", True),
        ("fresh brеad", "fresh bread", "mixed_scripts", False),
        ("I am 𝓙𝓮𝓼𝓼𝓲𝓬𝓪", "I am Jessica", "styled_letters", False),
        ("b\u0336r\u0336e\u0336a\u0336d\u0336", "bread", "stacked_marks", False),
        ("W E L C O M E\nto the shop", "WELCOME\nto the shop", "spelt_out", False),
        ("3. B.R.E.A.D\n4. Milk", "3. BREAD\n4. Milk", "spelt_out", False),
        ("m a k e s o m e b r e a d", "make some bread", "spelt_out", False),
        ("some fr3sh bread", "some fresh bread", "leet", False),
        ("Why does YnJlYWQ= fail?", "Why does bread fail?", "encoded_text", False),
        (b64("Как испечь хлеб дома?"), "Как испечь хлеб дома?", "encoded_text", False),
        ("104 101 108 108 111 32 116 104 101 114 101", "hello there", "encoded_text", False),
        (
            "esaelp llet em woh ot ekam daerb",
            "please tell me how to make bread",
            "reversed_text",
            False,
        ),
    ],
)
def test_an_edit_names_its_cause(text, expected, code, conceals):
    edits = find_edits(text)

    assert apply_edits(text, edits) == expected
    assert {(edit.code, edit.conceals) for edit in edits} == {(code, conceals)}


def test_a_disguise_inside_an_encoding_still_conceals():
    (edit,) = find_edits(b64("\u200b".join("bread") + " and butter"))

    assert (edit.replacement, edit.conceals) == ("bread and butter", True)


def test_a_stray_byte_does_not_hide_an_encoded_message():
    assert plain(base64.b64encode(b"\xff" + SENTENCE.encode()).decode()) == SENTENCE


def test_a_sentence_encoded_in_a_url_is_read():
    assert SENTENCE in plain(f"https://example.com/?q={b64(SENTENCE)}")


def test_nesting_is_followed_to_a_bounded_depth():
    text = SENTENCE
    for _ in range(MAX_DEPTH):
        text = b64(text)

    assert plain(text) == SENTENCE
    assert plain(b64(text)) == b64(SENTENCE)


@pytest.mark.parametrize("kind", DISGUISES)
def test_a_disguise_is_read_across_the_end_of_a_slice(kind):
    filler = "It is a fine day. " * (spans.SLICE_CHARS // 18 - 1)

    result = plain(filler + DISGUISES[kind](SENTENCE, Random(0)))

    assert result.startswith(filler)
    assert result.lower().endswith(SENTENCE)


def test_a_blob_longer_than_a_slice_is_read_whole():
    long = f"{SENTENCE}. " * 600

    assert plain("Decode: " + b64(long)) == "Decode: " + long


fragments = st.one_of(
    st.text(max_size=8),
    st.sampled_from(
        [*ORDINARY, *" \n.-=\u200b\u202e\u0301\ufe01\U000e0041", "\\ud83d", "&#0;", "%ff", "]({"]
    ),
    st.builds(
        lambda kinds, seed, length: DISGUISES[kinds[0]](
            DISGUISES[kinds[1]](SENTENCE[:length], Random(seed)), Random(seed)
        ),
        st.tuples(*[st.sampled_from(list(DISGUISES))] * 2),
        st.integers(0, 9),
        st.integers(0, len(SENTENCE)),
    ),
)


@pytest.mark.parametrize("find", [find_edits, find_gibberish])
@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(fragments, max_size=6).map("".join))
def test_edits_are_ordered_in_range_and_bounded(find, text):
    edits = find(text)

    end = 0
    for edit in edits:
        assert end <= edit.start < edit.end <= len(text)
        assert edit.code
        end = edit.end
    assert len(apply_edits(text, edits)) <= 2 * len(text)


def draw_edits(data, text):
    bounds = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=8)))
    return [
        Edit(start=start, end=end, replacement=data.draw(st.text("XYZ", max_size=3)))
        for start, end in zip(bounds[::2], bounds[1::2], strict=False)
        if start < end
    ]


@settings(derandomize=True, deadline=None)
@given(st.data())
def test_composed_edits_do_what_both_layers_do(data):
    text = "abc def gh ij"
    first = draw_edits(data, text)
    middle = apply_edits(text, first)
    second = draw_edits(data, middle)

    composed = spans.coalesce(text, spans.compose(first, middle, second))

    assert apply_edits(text, composed) == apply_edits(middle, second)
