import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from vlmshield.errors import InvalidInputError
from vlmshield_image_purifier.decode import decode_page, output_size
from vlmshield_image_purifier.headers import page_sizes
from vlmshield_image_purifier.settings import ImagePurifierSettings

# pytest undoes the filter that the service sets for these.
pytestmark = pytest.mark.filterwarnings("ignore:::PIL.*")

FORMATS = ["PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF"]
RED, BLUE, WHITE = (200, 30, 30), (30, 30, 200), (255, 255, 255)


def decode(data, **limits):
    chosen = ImagePurifierSettings(**limits)
    return [decode_page(data, index, chosen) for index in range(len(page_sizes(data, chosen)))]


def colour(page):
    return pytest.approx(tuple(page.pixels[0, 0].tolist()), abs=3)


def plain(fill, size=(16, 16), mode="RGB"):
    return Image.new(mode, size, fill)


def png(width, height, depth=8, colour_type=0, rows=b"", **chunks):
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    data = b"\x89PNG\r\n\x1a\n"
    for name, body in {"IHDR": header, **chunks, "IDAT": zlib.compress(rows), "IEND": b""}.items():
        chunk = name.encode() + body
        data += struct.pack(">I", len(body)) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return data


@pytest.mark.parametrize("kind", FORMATS)
def test_each_supported_format_is_decoded(kind, photo, save):
    (page,) = decode(save(photo, kind))

    assert np.abs(page.pixels - photo.astype(int)).mean() < 6
    assert page.notes == []


@pytest.mark.parametrize("kind", ["PPM", "ICO", "TGA", "PCX", "EPS", "JPEG2000", "QOI"])
def test_pillows_other_formats_are_refused(kind, save):
    with pytest.raises(InvalidInputError, match="not a PNG, JPEG"):
        decode(save(plain(RED), kind))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_turned_upright_once(kind, orientation, photo, save):
    upright = photo[:64, :96]
    stored = upright.transpose(1, 0, 2) if orientation > 4 else upright
    stored = np.flip(stored, [(), (1,), (0, 1), (0,), (), (0,), (0, 1), (1,)][orientation - 1])
    exif = Image.Exif()
    exif[0x0112] = orientation

    (page,) = decode(save(stored, kind, exif=exif.tobytes()))

    assert np.abs(page.pixels - upright.astype(int)).mean() < 6


def test_a_turned_tiff_keeps_its_shape_when_scaled_down(save):
    exif = Image.Exif()
    exif[0x0112] = 6

    (page,) = decode(save(plain(RED, (80, 20)), "TIFF", exif=exif), max_output_pixels=400)

    assert page.pixels.shape == (40, 10, 3)


@pytest.mark.parametrize(
    ("image", "kind", "options", "expected"),
    [
        (plain((0, 0, 0, 0), mode="RGBA"), "PNG", {}, WHITE),
        (plain((0, 128), mode="LA"), "PNG", {}, (127, 127, 127)),
        (plain(RED).quantize(), "GIF", {"transparency": 0}, WHITE),
        (plain(RED).quantize(), "PNG", {}, RED),
        (plain(1, mode="1"), "TIFF", {}, WHITE),
        (plain((255, 0, 0, 0), mode="CMYK"), "JPEG", {}, (0, 255, 255)),
        (plain(0x4000, mode="I;16"), "PNG", {}, (64, 64, 64)),
        (plain(0x4000, mode="I;16"), "PNG", {"transparency": 0x4000}, WHITE),
        (plain(0x4000, mode="I;16"), "TIFF", {}, (64, 64, 64)),
        (plain(0, mode="I"), "TIFF", {}, (128, 128, 128)),
        (plain(0.25, mode="F"), "TIFF", {}, (64, 64, 64)),
        (plain(RED).convert("LAB"), "TIFF", {}, RED),
        (plain(RED), "JPEG", {"icc_profile": b"damaged", "exif": b"Exif\0\0damaged"}, RED),
    ],
)
def test_pixel_formats_become_rgb_on_white(image, kind, options, expected, save):
    (page,) = decode(save(image, kind, **options))

    assert page.pixels.shape == (16, 16, 3)
    assert colour(page) == expected


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "key"),
    [(4, 0, b"\x50", b"\0\x05"), (16, 2, b"\x10\x20" * 3, b"\x10\x20" * 3)],
)
def test_a_transparent_colour_is_found_at_any_bit_depth(depth, colour_type, row, key):
    (page,) = decode(png(1, 1, depth, colour_type, b"\0" + row, tRNS=key))

    assert colour(page) == WHITE


def test_an_icc_profile_is_applied(save):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    renamed = swapped.replace("sRGB".encode("utf-16-be"), "BGR ".encode("utf-16-be"))

    (page,) = decode(save(plain(RED), icc_profile=renamed))

    assert colour(page) == BLUE


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF", "MPO"])
def test_only_the_first_frame_is_kept(kind, save):
    (page,) = decode(save(plain(RED), kind, save_all=True, append_images=[plain(BLUE)]))

    assert colour(page) == RED
    assert page.notes == ([] if kind == "MPO" else ["first_frame_only"])


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_large_image_is_scaled_down_in_shape(kind, save):
    (page,) = decode(save(plain(RED, (800, 200)), kind), max_output_pixels=10_000)

    assert page.pixels.shape == (50, 200, 3)
    assert page.notes == ["image_downscaled"]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "1", "I;16"])
def test_a_much_larger_image_is_scaled_down_whole(mode, save):
    shade = Image.linear_gradient("L").resize((1200, 1200))
    deep = Image.fromarray(np.asarray(shade).astype(np.uint16) * 257)

    (page,) = decode(
        save(deep if mode == "I;16" else shade.convert(mode)), max_output_pixels=10_000
    )

    assert page.pixels.mean(axis=(1, 2)) == pytest.approx(np.linspace(0, 255, 100), abs=6)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 10**6), st.integers(1, 10**6), st.integers(1, 10**7))
def test_no_output_is_empty_enlarged_or_past_the_limit(width, height, limit):
    new_width, new_height = output_size((width, height), limit)

    assert 1 <= new_width <= width
    assert 1 <= new_height <= height
    assert new_width * new_height <= limit


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"plain text", "not a PNG"),
        (bytes(20_000_001), "20,000,001 bytes; the limit is 20,000,000"),
        (png(10_001, 10_000), "100,010,000 pixels; resize it to 100,000,000"),
        (png(60_000, 60_000), "resize it to 100,000,000"),
        (png(1, 2_000_000), "a side must be from 1 to 1,000,000"),
    ],
    ids=["empty", "text", "bytes", "pixels", "bomb", "side"],
)
def test_a_refusal_from_the_header_names_its_cause(data, cause):
    with pytest.raises(InvalidInputError, match=cause):
        page_sizes(data, ImagePurifierSettings())


@pytest.mark.parametrize(
    ("limit", "cause"),
    [({"max_pages": 2}, "pages; the limit is 2"), ({"max_image_pixels": 600}, "768 pixels")],
)
def test_limits_count_every_page(limit, cause, save):
    data = save(plain(RED), "TIFF", save_all=True, append_images=[plain(BLUE)] * 2)

    with pytest.raises(InvalidInputError, match=cause):
        decode(data, **limit)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_truncated_file_is_refused(kind, photo, save):
    data = save(photo, kind)

    with pytest.raises(InvalidInputError, match="damaged"):
        decode(data[: len(data) * 2 // 3])


@pytest.mark.parametrize("kind", FORMATS)
def test_a_corrupted_file_is_decoded_or_refused(kind, photo, save):
    whole = save(photo[:24, :24], kind)

    @settings(derandomize=True, deadline=None, max_examples=40)
    @given(st.dictionaries(st.integers(0, len(whole) - 1), st.integers(0, 255), max_size=4))
    def check(changes):
        data = bytes(changes.get(index, byte) for index, byte in enumerate(whole))
        with suppress(InvalidInputError):
            for page in decode(data, max_image_pixels=100_000):
                assert (page.pixels.dtype, page.pixels.shape[2]) == (np.uint8, 3)

    check()
