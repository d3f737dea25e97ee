"""The site's animations can be paused and stepped."""

import base64
import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests.halidepy.viz.browsers import chromium
from tools.animations import with_frames
from tools.lessons import ROOT

DOCS = ROOT / "docs"
MILLISECONDS = [100, 200, 300, 400]


def frame(index):
    """A square that crosses tiles, in a picture that is not a whole number of them."""
    pixels = np.full((45, 70, 3), 255, np.uint8)
    pixels[10 * index : 10 * index + 15, 18 * index : 18 * index + 15] = (60 * index, 0, 200)
    return pixels


@pytest.fixture
def folder(tmp_path):
    first, *others = (Image.fromarray(frame(index)) for index in range(len(MILLISECONDS)))
    first.save(tmp_path / "a b.gif", save_all=True, append_images=others, duration=MILLISECONDS)
    return tmp_path


def test_only_gifs_get_frames_and_they_keep_their_attributes(folder):
    others = '<img src="a.png"><code>&lt;img src="b.gif"&gt;</code><img src="https://example.org/c.gif">'
    assert with_frames(others, folder) == others
    for attributes in ' alt="A square" src="a%20b.gif" />', ' src="a b.gif">':
        tag = with_frames(f"<img{attributes}", folder)
        assert tag.startswith('<img data-animation="{') and tag.endswith(attributes)


def test_the_site_gives_a_page_its_frames_and_the_script(folder):
    hooks = pytest.importorskip("tools.site_hooks", reason="needs the docs extra", exc_type=ModuleNotFoundError)
    page = SimpleNamespace(file=SimpleNamespace(abs_src_path=str(folder / "page.md")))
    assert "data-animation" in hooks.on_page_content('<img src="a b.gif">', page=page)
    assert "extra_javascript: [animations.js]" in (ROOT / "mkdocs.yml").read_text("utf-8")


@pytest.fixture
def browser(tmp_path):
    with chromium(tmp_path / "profile") as opened:
        yield opened.page.context


@pytest.fixture
def visit(browser, folder):
    """Opens a page of one GIF from the disk. Its clock moves only when a test moves it."""
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    body = with_frames('<p class="md-typeset"><img alt="A &lt;b&gt; square" src="a%20b.gif"></p>', folder)
    style, script = (DOCS / "site.css").as_uri(), (DOCS / "animations.js").as_uri()
    (folder / "page.html").write_text(f'<link rel="stylesheet" href="{style}">{body}<script src="{script}"></script>')

    def visit(motion):
        page.emulate_media(reduced_motion=motion)
        page.clock.install(time=0)
        page.clock.pause_at(3600)
        page.goto((folder / "page.html").as_uri())
        page.get_by_role("img", name="A <b> square").and_(page.locator("canvas")).wait_for()
        return page

    yield visit
    page.close()
    assert not errors


def shown(page):
    """The number of the frame on the canvas, which the slider must agree with."""
    index = int(page.get_by_role("slider").input_value()) - 1
    png = base64.b64decode(page.locator("canvas").evaluate("canvas => canvas.toDataURL()").partition(",")[2])
    assert np.array_equal(Image.open(io.BytesIO(png)).convert("RGB"), frame(index))
    return index


@pytest.mark.slow
def test_it_plays_in_time_and_the_mouse_pauses_and_steps_it(visit):
    page = visit("no-preference")
    for milliseconds, index in (50, 0), (100, 1), (200, 2), (700, 0):
        page.clock.run_for(milliseconds)
        assert shown(page) == index
    for button, index in ("Pause", 0), ("Back", 3), ("Back", 2), ("Forward", 3), ("Play", 0), ("Forward", 1):
        page.get_by_role("button", name=button).click()
        page.clock.run_for(450)
        assert shown(page) == index


@pytest.mark.slow
def test_with_reduced_motion_it_waits_and_the_keyboard_works_it(visit):
    page = visit("reduce")
    page.clock.run_for(450)
    assert shown(page) == 0
    keys = [("Tab Enter", 2), ("Space", 2), ("Tab Enter", 1), ("Tab Enter", 2), ("Tab ArrowLeft", 1), ("End", 3)]
    for presses, index in keys:
        for key in presses.split():
            page.keyboard.press(key)
        page.clock.run_for(450)
        assert shown(page) == index
