"""Driving the web page."""

import io
import os
import shutil
from contextlib import closing, contextmanager

from PIL import Image
from playwright.sync_api import sync_playwright

from fusereid.datasets.drawn import draw_person

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    # Chromium's sandbox does not start as root.
    options = {"executable_path": CHROMIUM, "args": QUIET, "chromium_sandbox": os.geteuid() != 0}
    with sync_playwright() as playwright, closing(playwright.chromium.launch(**options)) as browser:
        yield browser


def picture(data, name="crop.jpg"):
    return {"name": name, "mimeType": "image/jpeg", "buffer": data}


def drawn_frame(people, camera):
    """A JPEG of three people side by side, and the box of each in shares of its sides."""
    frame, boxes = Image.new("RGB", (480, 320), draw_person(0, camera).getpixel((0, 0))), []
    for place, person in enumerate(people):
        left = 48 + 144 * place
        frame.paste(draw_person(person, camera).resize((96, 192)), (left, 64))
        boxes.append((left / 480, 0.2, (left + 96) / 480, 0.8))
    frame.save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue(), boxes


def drag_box(page, box):
    shown = page.locator("#frame img").bounding_box()
    for x, y, press in ((*box[:2], page.mouse.down), (*box[2:], page.mouse.up)):
        page.mouse.move(shown["x"] + x * shown["width"], shown["y"] + y * shown["height"], steps=3)
        press()
