"""The page at `/`, in headless Chromium."""

import json
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from passerby.runtime.bundle import SHIPPED
from tests.peers import program
from tests.pictures import astronaut, encode
from tests.servers import serving

JPEG = encode(astronaut()[:384])
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-fake-device-for-media-stream",
    "--use-fake-ui-for-media-stream",
]
HAND_OVER = """([kind, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], `${kind}.jpg`));
  const options = { bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data };
  document.body.dispatchEvent(new (kind === "drop" ? DragEvent : ClipboardEvent)(kind, options));
}"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def page(browser, server):
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
    page.on("filechooser", lambda _: None)  # Playwright starts to intercept only a while after it is asked.
    page.goto(server.url)
    expect(page.locator("#model option")).to_have_text(list(SHIPPED))
    yield page
    page.close()
    assert not faults


def file(name="a.jpg", content=JPEG):
    return {"name": name, "mimeType": "image/jpeg", "buffer": content}


def shows(page, result):
    """Wait until the table and the boxes are this result's."""
    people = result["predictions"]
    expect(page.locator("tr.person td.scale")).to_have_text([person["scale"] for person in people])
    expect(page.locator("#boxes rect").last).to_have_attribute("x", f"{people[0]['xyxy'][0]:g}")
    expect(page.locator("#boxes g").last).to_have_class(people[0]["scale"])
    cells = page.locator("tr.person").first.locator("td").all_inner_texts()[2:]
    scores = [people[0]["confidence"], *people[0]["scale_confidence"].values()]
    assert list(map(float, cells)) == pytest.approx(scores, abs=0.0051)


def test_by_keyboard_pick_a_picture_move_the_threshold_and_switch_the_model(page, server):
    page.get_by_role("link").focus()
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Choose pictures")).to_be_focused()
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Enter")
    chooser.value.set_files(file())
    expect(page.get_by_role("status")).to_contain_text("ms round trip")
    for model in (SHIPPED[0], "shdn"):
        page.get_by_label("Model").select_option(model)
        for key in ("Home", "ArrowRight", "ArrowRight"):
            page.get_by_label("Threshold").press(key)
        shows(page, server.detect(JPEG, model=model, min_confidence=0.03))
    expect(page.locator("tr.branches").first).to_contain_text("H4")
    page.get_by_label("Threshold").press("End")
    expect(page.get_by_role("status")).to_contain_text("Nobody found")


@pytest.mark.parametrize("kind", ["drop", "paste"])
def test_drop_and_paste(page, server, kind):
    page.get_by_label("Threshold").fill("0.05")
    page.evaluate(HAND_OVER, [kind, list(JPEG)])
    shows(page, server.detect(JPEG, min_confidence=0.05))


def test_a_files_name_stays_text_and_the_curl_command_runs(page, server, tmp_path):
    name = "<b id=bold>it's $HOME.jpg"
    page.get_by_label("Threshold").fill("0.05")
    page.set_input_files("#files", [file(name), file("broken.jpg", b"some text")])
    expect(page.locator("#name")).to_have_text(name)
    assert page.locator("#bold").count() == 0
    (tmp_path / name).write_bytes(JPEG)
    program("curl")
    reply = subprocess.check_output(["sh", "-c", page.inner_text("#curl")], cwd=tmp_path, timeout=120)
    shows(page, json.loads(reply)["results"][0])

    page.get_by_role("button", name="broken.jpg").click()
    expect(page.get_by_role("alert")).to_contain_text("supported format")
    expect(page.get_by_role("status")).to_have_text("No result")
    assert page.locator("#boxes rect").count() == 0


def test_the_webcam_sends_frames_until_it_is_stopped(page):
    page.get_by_role("button", name="Webcam").click()
    for _ in range(2):
        assert page.wait_for_event("response", lambda response: "/detect" in response.url, timeout=60_000).ok
    track = page.evaluate_handle("document.getElementById('video').srcObject.getTracks()[0]")
    page.get_by_role("button", name="Webcam").click()
    expect(page.get_by_role("status")).to_have_text("No picture yet")
    assert track.evaluate("track => track.readyState") == "ended"


def test_it_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.get_by_label("Threshold").fill("0.05")
    page.set_input_files("#files", file("a-long-name-" * 9 + ".jpg"))
    expect(page.locator("tr.person").first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#boxes").bounding_box() == page.locator("#photo").bounding_box()


def test_it_asks_for_the_key_and_keeps_it_out_of_the_curl_command(page):
    with serving("--api-key", "sesame") as keyed:
        page.goto(keyed.url)
        key = page.get_by_label("This service needs an API key")
        key.fill("guess")
        key.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("is wrong")
        key.fill("sesame")
        key.press("Enter")
        expect(key).to_be_hidden()
        page.set_input_files("#files", file())
        expect(page.get_by_role("status")).to_contain_text("512\N{MULTIPLICATION SIGN}384")
    assert "$PASSERBY_API_KEY" in page.inner_text("#curl") and "sesame" not in page.content()


def test_only_the_pages_own_files_are_served(server):
    assert server.http.get("/static/page.js").headers["content-type"].startswith("text/javascript")
    assert server.http.get("/static/absent.js").status_code == 404
