"""The Python blocks of a page run, in order and in one namespace. The lessons' pages are tested with their sources."""

import re
import subprocess
import sys
import textwrap

import numpy as np
import onnx
import onnx.parser
import pytest
from PIL import Image
from skimage import data

from tools.lessons import PAGES, ROOT, is_installed

BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
GENERATED = PAGES, ROOT / "docs" / "gallery"
MANUAL = [ROOT / "README.md", *sorted(page for page in (ROOT / "docs").rglob("*.md") if page.parent not in GENERATED)]
EXTRA_OF_PAGE = {"dask.md": "dask", "torch.md": "torch"}

TINY_YOLO = """
[net]
width=320
height=320
channels=3
[convolutional]
filters=6
size=1
stride=32
activation=linear
[yolo]
mask=0
anchors=10,10
classes=1
num=1
"""
TINY_ONNX = """
<ir_version: 8, opset_import: ["" : 17]>
tiny (float[1, 3, height, width] image) => (float[1, 3, 1, 1] means) { means = GlobalAveragePool(image) }
"""


def supply_files(folder):
    """Those that the pages name as the reader's own."""
    Image.fromarray(data.chelsea()).save(folder / "photo.png")
    (folder / "yolo.cfg").write_text(TINY_YOLO)
    header, weights = np.array([0, 2, 0, 0, 0], "<i4"), np.ones(6 + 6 * 3, "<f4")
    (folder / "yolo.weights").write_bytes(header.tobytes() + weights.tobytes())
    onnx.save(onnx.parser.parse_model(TINY_ONNX), folder / "model.onnx")


def as_script(page):
    """The blocks, each on the lines that it has in the page, so that a traceback's numbers are the page's."""
    script = ""
    for block in BLOCK.finditer(page):
        script += "\n" * (page.count("\n", 0, block.start(2)) - script.count("\n")) + textwrap.dedent(block[2])
    return script


def test_blocks_keep_their_lines():
    page = "# Title\n```python\na = 1\n```\n```sh\nls\n```\n- Item\n  ```python\n  if a:\n      b = 2\n  ```\n"
    numbered = {number: line for number, line in enumerate(as_script(page).splitlines()[1:], 2) if line}
    assert numbered == {3: "a = 1", 10: "if a:", 11: "    b = 2"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [each for each in MANUAL if BLOCK.search(each.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_blocks_run(page, tmp_path):
    if (extra := EXTRA_OF_PAGE.get(page.name)) and not is_installed(extra):
        pytest.skip(f"needs the {extra} extra")
    supply_files(tmp_path)
    script = tmp_path / f"{page.name}.py"
    script.write_text(as_script(page.read_text("utf-8")), "utf-8")
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
