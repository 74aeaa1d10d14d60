"""People drawn by code, for the demo and the tests: no data set and nobody's personal data."""

import io
import random
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter

Colour = tuple[int, int, int]
_SKINS = ((241, 204, 176), (214, 166, 128), (165, 114, 78), (104, 70, 48))
_HAIRS = ((24, 20, 18), (70, 46, 28), (168, 128, 66), (150, 150, 150))
_WIDTH, _HEIGHT = 128, 256


def draw_person(person: int, camera: int, shot: int = 0, cast: float = 0.06) -> Image.Image:
    """A 64×128 crop. The person fixes the clothes, the camera the scene and light, the shot the pose.

    `cast` is how far a camera may shift each colour channel.
    """
    scene = random.Random(f"camera {camera}")
    pose = random.Random(f"pose {person} {camera} {shot}")
    image = Image.new("RGB", (_WIDTH, _HEIGHT), _muted(scene))
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, pose.randint(90, 190), _WIDTH, _HEIGHT), _muted(scene))
    _draw_figure(pen, random.Random(f"person {person}"), pose)
    if pose.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    gains = [1 + scene.uniform(-cast, cast) for _ in range(3)]
    image = image.point([min(255, round(value * gain)) for gain in gains for value in range(256)])
    return image.filter(ImageFilter.GaussianBlur(scene.uniform(0.5, 1.5))).reduce(2)


def drawn_jpeg(person: int, camera: int, shot: int = 0, cast: float = 0.06) -> bytes:
    file = io.BytesIO()
    draw_person(person, camera, shot, cast).save(file, "JPEG", quality=92)
    return file.getvalue()


def write_people(folder: Path, people: range, cameras: range, shots: int, cast: float = 0.06) -> Path:
    """Fill `folder/<person>/<camera>/` with crops, and return it."""
    for person in people:
        for camera in cameras:
            place = folder / f"person-{person}" / f"camera-{camera}"
            place.mkdir(parents=True, exist_ok=True)
            for shot in range(shots):
                (place / f"{shot}.jpg").write_bytes(drawn_jpeg(person, camera, shot, cast))
    return folder


def _draw_figure(pen: ImageDraw.ImageDraw, looks: random.Random, pose: random.Random) -> None:
    skin, hair = looks.choice(_SKINS), looks.choice(_HAIRS)
    shirt, trim, trousers, shoes, bag = (_any_colour(looks) for _ in range(5))
    half, hem, cuff = looks.randint(21, 28), looks.choice((185, 236, 236)), looks.choice((0.45, 0.9))
    x, y, stride = 64 + pose.randint(-8, 8), pose.randint(-5, 7), pose.randint(0, 15)
    for side in (-1, 1):
        hip, foot = (x + side * 11, y + 130), (x + side * (10 + stride), y + 236)
        _limb(pen, hip, foot, (hem - 130) / 106, trousers, skin, 21)
        pen.ellipse((foot[0] - 12, foot[1] - 5, foot[0] + 12, foot[1] + 9), shoes)
        hand = (x + side * (half + pose.randint(4, 14)), y + 134)
        _limb(pen, (x + side * half, y + 56), hand, cuff, shirt, skin, 13)
    pen.rectangle((x - 6, y + 36, x + 6, y + 52), skin)
    pen.rounded_rectangle((x - half, y + 48, x + half, y + 138), 9, shirt)
    match looks.choice(("plain", "stripes", "badge", "jacket")):
        case "stripes":
            for top in range(y + 60, y + 130, 18):
                pen.rectangle((x - half, top, x + half, top + 7), trim)
        case "badge":
            pen.ellipse((x - 13, y + 70, x + 13, y + 98), trim)
        case "jacket":
            pen.rectangle((x - 7, y + 50, x + 7, y + 138), trim)
    pen.ellipse((x - 15, y + 6, x + 15, y + looks.choice((34, 34, 56))), hair)
    pen.ellipse((x - 11, y + 16, x + 11, y + 43), skin)
    if looks.random() < 0.4:
        pen.line((x - half + 4, y + 50, x + half, y + 120), bag, 4)
        pen.rounded_rectangle((x + half - 10, y + 112, x + half + 16, y + 146), 4, bag)


def _limb(
    pen: ImageDraw.ImageDraw,
    start: tuple[int, int],
    end: tuple[int, int],
    covered: float,
    cloth: Colour,
    skin: Colour,
    width: int,
) -> None:
    pen.line((start, end), skin, width * 2 // 3)
    pen.line((*start, *(a + covered * (b - a) for a, b in zip(start, end, strict=True))), cloth, width)


def _any_colour(source: random.Random) -> Colour:
    return source.randint(15, 235), source.randint(15, 235), source.randint(15, 235)


def _muted(source: random.Random) -> Colour:
    grey = source.randint(95, 165)
    return grey + source.randint(-12, 12), grey + source.randint(-12, 12), grey + source.randint(-12, 12)
