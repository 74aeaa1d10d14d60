"""The web page, in a real Chromium."""

import pytest
from playwright.sync_api import expect

from browser import CHROMIUM, chromium, drag_box, drawn_frame, picture
from fusereid.datasets.drawn import drawn_jpeg
from harness import Server, all_records, post

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed: chromium must be on the PATH")
HOSTILE = "<script>document.title='run'</script><img src=x onerror=alert(1)>"
SECRET = "0123456789abcdef"
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def page(browser):
    """It fails the test if a script does, or if the page asks anything of another host."""
    with browser.new_context(timezone_id="Europe/Berlin") as context:
        opened, faults = context.new_page(), []
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("request", lambda request: "://127.0.0.1:" in request.url or faults.append(request.url))
        yield opened
        assert not faults


@pytest.fixture
def site(server, http, page):
    for camera, name in enumerate(["door", "hall", HOSTILE]):
        crops, people = [drawn_jpeg(person, camera) for person in range(5)], [f"p{person}" for person in range(5)]
        post(http, "/gallery", *crops, camera_id=name, person_id=people, captured_at=f"2026-03-01T1{camera}:00:00Z")
    page.goto(server.url)
    expect(page.locator("#count")).to_have_text("15 crops, 3 cameras")
    return page


def cards(page):
    return page.locator("#results button")


def test_upload_names_a_bad_file_and_shows_the_rest(server, http, page):
    page.goto(server.url)
    expect(page.get_by_text("The gallery is empty. Add crops under")).to_be_visible()
    page.get_by_role("link", name="Gallery").click()
    files = [picture(drawn_jpeg(person, 0)) for person in range(20)]
    page.get_by_label("Crops, one person").set_input_files([*files[:3], picture(b"text", "notes.jpg"), *files[3:]])
    page.locator("#upload").get_by_label("Camera").fill("<script>")
    page.get_by_label("Taken at").fill("2026-03-01T13:00")
    page.get_by_role("button", name="Upload").click()

    expect(page.locator("#uploaded")).to_contain_text("Added 20 crops. Passed over (notes.jpg): not a JPEG")
    expect(page.locator("#stored button")).to_have_count(20)
    expect(page.locator("#stored button").first).to_contain_text("<script>")
    expect(page.locator("#stored img").first).to_have_js_property("naturalWidth", 64)
    assert {record["captured_at"] for record in all_records(http)} == {"2026-03-01T12:00:00Z"}


def test_a_box_in_a_frame_finds_that_person_and_filters_narrow_it(site):
    frame, boxes = drawn_frame([1, 4, 2], camera=5)
    site.get_by_label("Choose a picture").set_input_files(picture(frame))
    expect(site.locator("#search-status")).to_contain_text("Drag a box")
    for place, person in ((1, "p4"), (2, "p2")):
        drag_box(site, boxes[place])
        expect(cards(site).first).to_contain_text(person)
    expect(site.locator("#timeline .track button")).to_have_count(15)
    expect(site.locator("#timeline .lane").first).to_have_text(HOSTILE)

    site.get_by_role("checkbox", name=HOSTILE).check()
    expect(cards(site)).to_have_count(5)
    expect(cards(site).first).to_contain_text(HOSTILE)
    site.get_by_label("Until").fill("2026-03-01T12:30")
    expect(site.locator("#search-status")).to_have_text("No crop meets these filters.")
    site.get_by_role("button", name="Clear filters").click()
    expect(cards(site)).to_have_count(15)
    assert (site.title(), site.locator("body script").count()) == ("fusereid", 0)


def test_a_result_shows_its_alignment_and_can_be_labelled_searched_from_and_erased(site, http):
    site.get_by_label("Choose a picture").set_input_files(picture(drawn_jpeg(3, 5)))
    cards(site).first.click()
    expect(site.locator("#alignment .part")).to_have_count(12)
    expect(site.locator("#alignment line")).to_have_count(11)
    site.get_by_role("dialog").get_by_label("Person").fill("<b>visitor</b>")
    site.get_by_role("button", name="Save label").click()
    expect(cards(site).first).to_contain_text("<b>visitor</b>")

    site.once("dialog", lambda question: question.accept())
    cards(site).first.click()
    site.get_by_role("button", name="Erase").click()
    expect(cards(site)).to_have_count(14)
    assert all_records(http, person_id="<b>visitor</b>") == []

    cards(site).filter(has_text="p0").first.click()
    site.get_by_role("button", name="Search from this crop").click()
    expect(cards(site).first).to_contain_text("p0")


def test_paste_and_the_keyboard_are_enough(site):
    paste = """bytes => {
        const clipboardData = new DataTransfer();
        clipboardData.items.add(new File([new Uint8Array(bytes)], "pasted.jpg"));
        document.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
    }"""
    site.evaluate(paste, list(b"not a picture"))
    expect(site.locator("#problem")).to_contain_text("not a JPEG")
    site.evaluate(paste, list(drawn_frame([1, 4, 2], camera=5)[0]))
    expect(site.locator("#search-status")).to_contain_text("Drag a box")
    for key in ("ArrowLeft", "ArrowRight", "Shift+ArrowDown", "Enter"):
        site.locator("#frame").press(key)
    expect(cards(site).first).to_contain_text("p4")
    cards(site).first.press("Enter")
    expect(site.locator("#detail")).to_be_visible()
    site.keyboard.press("Escape")
    expect(cards(site).first).to_be_focused()


def test_nothing_overflows_a_phone(site):
    site.set_viewport_size({"width": 360, "height": 700})
    site.get_by_label("Choose a picture").set_input_files(picture(drawn_jpeg(3, 5)))
    expect(cards(site)).to_have_count(15)
    assert site.evaluate("document.documentElement.scrollWidth") == 360


def test_a_wrong_key_a_weak_key_and_a_stopped_server_each_say_so(page, tmp_path):
    with Server(tmp_path, keys=f"desk:read:{SECRET}") as server:
        page.goto(f"{server.url}/#gallery")
        page.get_by_label("Key", exact=True).fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_text("That key was not accepted.")).to_be_visible()
        page.get_by_label("Key", exact=True).fill(SECRET)
        page.keyboard.press("Enter")
        expect(page.locator("#count")).to_have_text("0 crops, 0 cameras")

        page.get_by_label("Crops, one person").set_input_files(picture(drawn_jpeg(0, 0)))
        page.locator("#upload").get_by_label("Camera").fill("door")
        page.keyboard.press("Enter")
        expect(page.locator("#problem")).to_contain_text("needs the write role")
    page.get_by_role("link", name="Search").click()
    expect(page.locator("#problem")).to_contain_text("cannot be reached")
