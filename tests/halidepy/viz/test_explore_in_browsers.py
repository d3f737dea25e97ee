"""The explorer's page as a reader uses it, in Chromium and in Firefox."""

import pytest

from halidepy import viz
from tests.halidepy.viz import browsers
from tests.halidepy.viz.pictures import AWKWARD_NAMES, named
from tests.halidepy.viz.test_explore import sliding_blur

pytestmark = pytest.mark.slow

AWKWARD_NAME = " ".join([*AWKWARD_NAMES, "{{page.js}} `*a*"])
PHONE, DESKTOP = (380, 600), (1280, 600)


def heading(page):
    return page.texts("#about h2")[0]


def focused(page):
    return page.evaluate(
        "document.activeElement.id || document.activeElement.className || document.activeElement.localName"
    )


def tab_to(page, name):
    for _ in range(40):
        if focused(page) == name:
            return
        page.press("Tab")
    pytest.fail(f"Tab does not reach {name}")


def travel(page, entries, step):
    """As the Back and Forward buttons do."""
    page.evaluate(f"history.go({entries})")
    page.wait_until(f"document.querySelector('#about h2').textContent === '{step}'")


def stepping(open_at):
    page = open_at("")
    assert heading(page) == "algorithm" and page.texts("#previous[aria-disabled=true]")
    assert any("out(x, y) = rows(x, y - 1)" in line for line in page.texts("#listing .line"))
    assert page.texts("#beside .line") == ["out.vectorize(x, 8)", "rows.store_root().compute_at(out, y)"]
    page.click("#next")
    assert heading(page) == "loops"  # the passes before it changed nothing

    page.click("nav a[href='#sliding']")
    assert "folded the storage of rows to 4" in page.texts("#summary")[0]
    assert any("folded by 4" in words for words in page.texts("del + ins mark, ins + ins mark"))
    for panel, words in ("explanation", "Sliding windows"), ("schedule", "store_root"), ("key", "ramp(a, s, 8)"):
        assert words not in "".join(page.texts(f"#{panel} > :not(summary)"))
        page.click(f"#{panel} summary")
        assert words in "".join(page.texts(f"#{panel} > :not(summary)"))
    page.click("#removed")
    assert page.texts("#listing ins") and not page.texts("#listing del")


def idle_passes(open_at):
    page = open_at("#sliding")
    assert not page.texts("nav a.idle")
    page.click("#idle")
    assert "memoize" in page.texts("nav a.idle")
    page = open_at("#memoize")
    assert page.texts("#summary") == ["It changed nothing here."] and page.texts("nav a.idle") == ["memoize"]


def a_fold_opens_alone(open_at):
    page = open_at("#sliding")
    folds, shown = page.texts(".fold"), len(page.texts("#listing .line"))
    assert len(folds) > 1
    page.click(".fold")
    assert len(page.texts("#listing .line")) == shown + int(folds[0].split()[0])
    assert page.texts(".fold[aria-expanded=false]") == folds[1:]
    page.click(".fold")
    assert len(page.texts("#listing .line")) == shown
    page.click("#folded")
    assert not page.texts(".fold") and len(page.texts("#listing .line")) > shown


def back_restores_everything(open_at):
    def state():
        return (
            page.texts("#listing > *"),
            page.texts(":checked + *, label:has(:checked), [open] summary"),
            page.evaluate("scrollY"),
        )

    page = open_at("#sliding")
    for control in "#removed", "#schedule summary", ".fold":
        page.click(control)
    page.evaluate("scrollTo(0, 150)")
    left = state()
    assert left[2] == 150
    page.click("#next")
    later = heading(page)
    assert state()[1:] == (left[1], 0)  # the checkboxes go along, but a new step starts at its top
    for control in "#removed", "#folded", "#schedule summary":
        page.click(control)
    page.wait_until("!history.state.open.includes(true)")
    changed = state()

    travel(page, -1, "sliding")
    assert state() == left
    page.reload()
    assert state() == left
    travel(page, 1, later)
    assert state() == changed


def the_keyboard_alone(open_at):
    page = open_at("#bounds")
    tab_to(page, "next")
    page.press("Enter")
    assert heading(page) == "sliding" and focused(page) == "next"
    tab_to(page, "removed")
    page.press("Space")
    assert not page.texts("#listing del")
    tab_to(page, "fold")
    page.press("Enter")
    assert len(page.texts(".fold[aria-expanded=true]")) == 1 and focused(page) == "fold"
    for _ in page.texts("nav a"):
        page.press("ArrowRight")
    assert heading(page) == "assembly" and page.texts("#next[aria-disabled=true]")
    page.press("ArrowLeft")
    assert heading(page) == "optimised IR"


def on_a_phone(open_at):
    page = open_at("", PHONE)
    assert not page.texts("nav a")
    page.click("#menu")
    page.press("Escape")
    assert not page.texts("nav a") and focused(page) == "menu"
    page.click("#menu")
    page.click("nav a[href='#sliding']")
    assert heading(page) == "sliding" and not page.texts("nav a") and focused(page) == "h2"
    for panel in "explanation", "schedule", "key":
        page.click(f"#{panel} summary")
    while heading(page) != "assembly":
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE[0], heading(page)
        page.click("#next")


def luminance(colour):
    red, green, blue = (int(part) / 255 for part in colour.removeprefix("rgb(").removesuffix(")").split(","))
    linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in (red, green, blue)]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def light_and_dark(open_at):
    """All text has the contrast that WCAG asks for."""
    page = open_at("#flatten")
    for scheme in "light", "dark":
        page.evaluate(f"document.documentElement.style.colorScheme = '{scheme}'")
        pairs = page.evaluate("""[...document.querySelectorAll("body, body *")].filter(e => e.textContent).map(e => {
            const ink = getComputedStyle(e).color;
            while (getComputedStyle(e).backgroundColor.startsWith("rgba")) e = e.parentElement;
            return [ink, getComputedStyle(e).backgroundColor];
        })""")
        assert (luminance(pairs[0][1]) < 0.1) == (scheme == "dark")
        for pair in set(map(tuple, pairs)):
            darker, lighter = sorted(map(luminance, pair))
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair


def names_stay_text(open_at):
    page = open_at("", file="awkward.html")
    assert [page.evaluate("document.title")] == page.texts("h1") == [f"{AWKWARD_NAME}, pass by pass"]
    assert AWKWARD_NAME in page.texts("#beside")[0]
    for _ in range(3):
        assert AWKWARD_NAME in page.texts("#listing")[0]
        assert page.evaluate("[document.scripts.length, document.querySelectorAll('b, #summary em').length]") == [2, 0]
        page.click("#next")
    assert page.evaluate("performance.getEntriesByType('resource').length") == 0


USES = [
    stepping,
    idle_passes,
    a_fold_opens_alone,
    back_restores_everything,
    the_keyboard_alone,
    on_a_phone,
    light_and_dark,
    names_stay_text,
]


@pytest.mark.parametrize("start", [browsers.chromium, browsers.firefox], ids=lambda start: start.__name__)
def test_the_page(start, tmp_path):
    """It is one test, so that each browser starts once however the tests are shared among processes."""
    (tmp_path / "profile").mkdir()
    with start(tmp_path / "profile") as browser:
        viz.explore(sliding_blur(), tmp_path / "blur.html")
        viz.explore(named(AWKWARD_NAME), tmp_path / "awkward.html")

        def open_at(anchor, size=DESKTOP, file="blur.html"):
            browser.visit("about:blank")
            browser.resize(*size)
            browser.visit((tmp_path / file).as_uri() + anchor)
            return browser

        for use in USES:
            use(open_at)
            assert not browser.errors, use.__name__
