"""Clean training pictures: a few freely licensed photos, dead leaves and rendered documents."""

import string
from collections.abc import Mapping, Sequence
from importlib.resources import files

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Picture = NDArray[np.uint8]

SIDE = 192

# Only files whose package states a licence that allows this use. The model card credits each.
_COLOUR_PHOTOS = {
    "skimage.data": (
        "astronaut.png",
        "chelsea.png",
        "coffee.png",
        "hubble_deep_field.jpg",
        "ihc.png",
        "rocket.jpg",
    ),
    "sklearn.datasets.images": ("china.jpg", "flower.jpg"),
}
_GREY_PHOTOS = {"skimage.data": ("brick.png", "camera.png", "coins.png", "grass.png", "gravel.png")}
_CHARACTERS = list(
    string.ascii_lowercase * 2 + string.ascii_uppercase + string.digits * 2 + ".,:-/%"
)


def _load(names: Mapping[str, Sequence[str]]) -> list[Picture]:
    photos = []
    for package, in_package in names.items():
        for name in in_package:
            with (files(package) / name).open("rb") as file:
                photos.append(np.asarray(Image.open(file).convert("RGB")))
    return photos


class Painter:
    """Makes square RGB pictures of `SIDE` pixels."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._colour = _load(_COLOUR_PHOTOS)
        self._grey = _load(_GREY_PHOTOS)

    def picture(self) -> Picture:
        kinds = (self._photo, self._collage, self._dead_leaves, self._document)
        return self._age(kinds[self._rng.choice(len(kinds), p=(0.3, 0.25, 0.25, 0.2))]())

    def _view(self, photos: list[Picture]) -> Picture:
        """Cut a turned, scaled square out of one of the photos."""
        rng = self._rng
        photo = photos[rng.integers(len(photos))]
        scale = rng.uniform(0.3, 1)
        small = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        centre = rng.uniform(0.25, 0.75, 2) * small.shape[1::-1]
        turn = cv2.getRotationMatrix2D(centre.tolist(), rng.choice((0, rng.uniform(0, 360))), 1)
        turn[:, 2] += SIDE // 2 - centre.round()
        view = cv2.warpAffine(
            small, turn, (SIDE, SIDE), flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT
        )
        return np.asarray(view, np.uint8)

    def _photo(self) -> Picture:
        rng = self._rng
        view = self._view(self._colour if rng.random() < 0.75 else self._grey).astype(np.float32)
        grey = view.mean(axis=2, keepdims=True)
        view = grey + (view - grey) * rng.uniform(0.5, 1.5)
        if rng.random() < 0.5:
            view = view[..., rng.permutation(3)]
        return _bytes(view * rng.uniform(0.7, 1.2, 3) * rng.uniform(0.7, 1.3))

    def _collage(self) -> Picture:
        """Photos cut into blobs, which gives many more edges between textures than we have."""
        canvas = self._photo()
        for _ in range(self._rng.integers(1, 5)):
            blob = np.clip((self._smooth(self._rng.integers(3, 12)) - 0.4) * 20, 0, 1)
            canvas = _bytes(canvas * (1 - blob) + self._photo() * blob)
        return canvas

    def _dead_leaves(self) -> Picture:
        """Overlapping shapes with power-law sizes, whose statistics are close to a photo's."""
        rng, side, count = self._rng, SIDE * 2, 1500
        palette = self._photo().reshape(-1, 3)
        if rng.random() < 0.2:
            palette = rng.integers(0, 256, (rng.integers(2, 12), 3), np.uint8)
        colours = palette[rng.integers(len(palette), size=count)].tolist()
        radii = np.minimum(rng.uniform(2, 16) / np.sqrt(1 - rng.random(count)), side / 2)
        thinness = rng.uniform(rng.uniform(0.02, 1), 1, count) ** rng.uniform(1, 3)
        angles = rng.normal(rng.uniform(0, 180), rng.choice((10, 180)), count)
        centres = rng.uniform(0, side, (count, 2)).tolist()
        square = rng.random() < 0.3
        canvas = np.full((side, side, 3), colours[0], np.uint8)
        for centre, radius, thin, angle, colour in zip(
            centres, radii, thinness, angles, colours, strict=True
        ):
            box = (centre, (2 * radius, 2 * radius * thin), angle)
            if square:
                cv2.fillConvexPoly(canvas, cv2.boxPoints(box).astype(np.int32), colour)
            else:
                cv2.ellipse(canvas, box, colour, -1)
        leaves = cv2.resize(canvas, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
        texture = self._view(self._grey) / 128 - 1
        leaves = leaves * (1 + texture * rng.uniform(0, 0.5) + self._smooth(4) * 0.1)
        focus = np.clip(self._smooth(3) * 3 + rng.normal(1), 0, 1)
        blurred = cv2.GaussianBlur(leaves, (0, 0), rng.uniform(0.6, 3))
        return _bytes(leaves * focus + blurred * (1 - focus))

    def _document(self) -> Picture:
        rng = self._rng
        width, height = (int(SIDE * rng.choice((1, rng.uniform(1, 2)))) for _ in range(2))
        paper = rng.choice((255, rng.uniform(170, 255), rng.uniform(0, 70)), p=(0.4, 0.4, 0.2))
        page = Image.new("RGB", (width, height), (int(paper),) * 3)
        if rng.random() < 0.15:
            page = Image.fromarray(self._photo()).resize(page.size)
        draw = ImageDraw.Draw(page)
        contrast = rng.choice((1, rng.uniform(0.15, 1)))
        ink = (int(paper + contrast * ((0 if paper > 128 else 255) - paper)),) * 3
        top = 0
        while top < height:
            size = int(rng.choice((rng.uniform(9, 20), rng.uniform(20, 48)), p=(0.7, 0.3)))
            colour = ink if rng.random() < 0.75 else tuple(rng.integers(0, 256, 3).tolist())
            left, right = sorted(rng.integers(0, width, 2).tolist())
            if rng.random() < 0.25:
                fill = tuple(rng.integers(0, 256, 3).tolist()) if rng.random() < 0.6 else None
                draw.rectangle((left, top, right, top + size), fill, ink)
            if rng.random() < 0.1:
                draw.line(rng.integers(0, width, 6).tolist(), colour, int(rng.integers(1, 3)))
            words = ("".join(rng.choice(_CHARACTERS, rng.integers(1, 9))) for _ in range(8))
            font = ImageFont.load_default(size)
            bold = rng.choice((0, size / 30))
            draw.text((left // 3, top), " ".join(words), colour, font, stroke_width=bold)
            top += int(size * rng.uniform(1.1, 2))
        sheet = np.asarray(page.resize((SIDE, SIDE), Image.Resampling.LANCZOS), np.float32)
        if rng.random() < 0.4:  # Worn and scanned.
            wear = np.clip(self._smooth(SIDE // 2) * rng.uniform(0, 0.3), 0, 1)
            worn = sheet + (paper - sheet) * wear + self._smooth(4) * 5
            return _bytes(cv2.GaussianBlur(worn, (0, 0), rng.uniform(0.3, 0.9)))
        return _bytes(sheet)

    def _age(self, picture: Picture) -> Picture:
        """Sharpen and compress some pictures, as cameras and websites do."""
        rng = self._rng
        if rng.random() < 0.25:
            soft = cv2.GaussianBlur(picture, (0, 0), 1).astype(np.float32)
            picture = _bytes(picture + (picture - soft) * rng.uniform(0.2, 1.2))
        if rng.random() < 0.35:
            quality = (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 98)))
            encoded = cv2.imencode(".jpg", picture, quality)[1]
            picture = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR), np.uint8)
        return picture

    def _smooth(self, cells: int | np.integer) -> NDArray[np.float32]:
        """A random field that changes about `cells` times across the picture."""
        coarse = self._rng.standard_normal((cells, cells), np.float32)
        field = cv2.resize(coarse, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
        return np.asarray(field, np.float32)[..., None]


def _bytes(values: NDArray[np.floating | np.integer]) -> Picture:
    return np.asarray(np.clip(values + 0.5, 0, 255), np.uint8)
