"""Chromium and Firefox, headless, behind the few methods that it takes to use a page as a reader would.

Playwright drives Chromium. It can drive only its own build of Firefox, so the one that is installed is spoken to in
WebDriver BiDi, the standard protocol, which needs no driver program.
"""

import itertools
import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest

PATIENCE = 60
"""In seconds."""
_QUIET = "gpu quic background-networking component-update sync"
_KEYS = {
    "Tab": "\ue004",
    "Enter": "\ue007",
    "Escape": "\ue00c",
    "Space": " ",
    "ArrowLeft": "\ue012",
    "ArrowRight": "\ue014",
}


class Browser:
    """Each kind has `visit(url)`, `reload()`, `resize(width, height)`, `press(key)`, `click_at(x, y)`, and
    `evaluate(javascript)`. It notes the page's uncaught errors in `errors`."""

    def click(self, selector):
        """With the mouse, so that it misses what is hidden or covered."""
        self.click_at(
            *self.evaluate(f"""(() => {{
                const element = document.querySelector({json.dumps(selector)});
                if (!element.closest("header")) element.scrollIntoView({{block: "nearest"}});
                const box = element.getBoundingClientRect();
                return [box.x + box.width / 2, box.y + box.height / 2].map(Math.round);
            }})()""")
        )

    def texts(self, selector):
        """Of the elements that can be seen."""
        every = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(
            f"{every}.filter(e => e.checkVisibility({{visibilityProperty: true}})).map(e => e.textContent)"
        )

    def wait_until(self, javascript):
        deadline = time.monotonic() + PATIENCE
        while not self.evaluate(javascript):
            assert time.monotonic() < deadline, javascript
            time.sleep(0.02)


class Chromium(Browser):
    def __init__(self, page):
        self.page, self.errors = page, []
        self.visit, self.reload, self.evaluate = page.goto, page.reload, page.evaluate
        self.press, self.click_at = page.keyboard.press, page.mouse.click
        page.on("pageerror", lambda error: self.errors.append(error))

    def resize(self, width, height):
        self.page.set_viewport_size({"width": width, "height": height})


class Firefox(Browser):
    def __init__(self, socket):
        self.socket, self.numbers, self.errors = socket, itertools.count(), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.tab = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        number = next(self.numbers)
        self.socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := json.loads(self.socket.recv(PATIENCE))).get("id") != number:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def visit(self, url):
        self.send("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    def reload(self):
        """Just after a move through the history, Firefox may answer before the new page has loaded."""
        self.evaluate("window.isOld = true")
        self.send("browsingContext.reload", context=self.tab, wait="complete")
        self.wait_until("!window.isOld && document.readyState === 'complete'")

    def resize(self, width, height):
        self.send("browsingContext.setViewport", context=self.tab, viewport={"width": width, "height": height})

    def evaluate(self, javascript):
        expression = f"JSON.stringify(({javascript}) ?? null)"
        reply = self.send("script.evaluate", expression=expression, target={"context": self.tab}, awaitPromise=False)
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def press(self, key):
        self.perform("key", *({"type": motion, "value": _KEYS[key]} for motion in ("keyDown", "keyUp")))

    def click_at(self, x, y):
        presses = ({"type": motion, "button": 0} for motion in ("pointerDown", "pointerUp"))
        self.perform("pointer", {"type": "pointerMove", "x": x, "y": y}, *presses)

    def perform(self, device, *actions):
        self.send(
            "input.performActions", context=self.tab, actions=[{"type": device, "id": device, "actions": actions}]
        )


@contextmanager
def chromium(folder):
    api = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or pytest.skip("needs chromium")
    flags = ["--no-first-run", *(f"--disable-{feature}" for feature in _QUIET.split())]
    with api.sync_playwright() as playwright:
        context = playwright.chromium.launch_persistent_context(folder, executable_path=program, args=flags)
        yield Chromium(context.new_page())
        context.close()


@contextmanager
def firefox(folder):
    client = pytest.importorskip("websockets.sync.client")
    program = shutil.which("firefox-esr") or shutil.which("firefox") or pytest.skip("needs firefox")
    command = [program, "--headless", "--no-remote", "--profile", folder, "--remote-debugging-port", "0"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={**os.environ, "HOME": str(folder)}, **quiet) as process:
        try:
            # Firefox picks a free port, and says which in its profile.
            notice, deadline = folder / "WebDriverBiDiServer.json", time.monotonic() + PATIENCE
            while not (notice.exists() and notice.read_text().rstrip().endswith("}")):
                assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
                time.sleep(0.1)
            address = "ws://{ws_host}:{ws_port}/session".format(**json.loads(notice.read_text()))
            with client.connect(address, max_size=None, proxy=None) as socket:
                yield Firefox(socket)
        finally:
            process.terminate()
