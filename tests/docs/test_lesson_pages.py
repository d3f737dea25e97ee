"""The tool that makes the lessons' pages."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image
from skimage import data

from tools.displays import Pictures, as_markdown
from tools.lesson_pages import run_cells, write_page_in_new_process
from tools.lessons import Lesson, fenced, is_installed, without_outputs

SOURCE = """\
# %% [markdown]
# # A title
#
# See [the next](02_next.py) and [the manual](../docs/scheduling.md).

# %%
import sys

print("line", sys._getframe().f_lineno)
6 * 7

# %%
"hidden";

# %% [markdown]
# ## Exercise
#
# Draw a square.

# %% [markdown]
# ### Answer
#
# It is *black*.

# %% alt="A black square"
from PIL import Image

Image.new("L", (4, 4))
"""


def lesson_of(folder, source):
    path = folder / "01_example.py"
    path.write_text(source)
    return Lesson(path)


def showing(**methods):
    return type("Value", (), {name: lambda self, form=form, **_: form for name, form in methods.items()})()


def test_cells_give_their_text_and_last_value(tmp_path):
    assert list(run_cells(lesson_of(tmp_path, SOURCE), {}))[:3] == [("", None), ("line 9\n", 42), ("", None)]


@pytest.mark.slow
def test_a_page_is_its_source_with_output_and_outlives_a_failed_run(tmp_path):
    lesson, pages = lesson_of(tmp_path, SOURCE), tmp_path / "pages"
    assert write_page_in_new_process(lesson.path, pages)
    page = (pages / "01_example.md").read_text()
    assert "```text\nline 9\n```\n\n```text\n42\n```" in page
    assert "[the next](02_next.md) and [the manual](../scheduling.md)" in page
    assert Image.open(pages / "01_example" / "1.png").size == (4, 4)
    assert "![A black square](01_example/1.png)\n\n<!-- end of output -->\n\n</details>" in page
    assert without_outputs(page) == lesson.page()

    broken = lesson_of(tmp_path, SOURCE.replace("6 * 7", "6 / 0"))
    assert without_outputs(page) != broken.page()
    assert not write_page_in_new_process(broken.path, pages)
    assert (pages / "01_example.md").read_text() == page


def test_the_answer_is_folded(tmp_path):
    lesson = lesson_of(tmp_path, SOURCE)
    before, folded, after = re.split("</?details.*>", lesson.page())
    assert before.endswith("Draw a square.\n\n")
    assert folded.startswith("\n<summary>Answer</summary>\n\nIt is *black*.\n\n```python\nfrom PIL")
    assert "This page is" in after


@pytest.mark.parametrize("value", [Image.new("L", (4, 4)), showing(_repr_html_='<img alt="" src="a.png">')])
def test_a_picture_needs_alternative_text(value):
    with pytest.raises(ValueError, match="has no alternative text"):
        as_markdown(value, Pictures("p"))
    with pytest.raises(ValueError, match="no picture for the alternative text 'Two'"):
        as_markdown(value, Pictures("p"), ["One", "Two"])


def test_alternative_text_stays_text_and_goes_to_the_pictures_in_order():
    assert as_markdown(Image.new("L", (4, 4)), Pictures("p"), ["f[x] < 2"]) == r"![f\[x\] &lt; 2](p/1.png)"
    two = showing(_repr_html_='<img src="a.png" alt="Old"><img alt="b &amp; c" src="b.png">')
    html = as_markdown(two, Pictures("p"), ['"a"'])
    assert '<img alt="&quot;a&quot;" src="a.png"><img alt="b &amp; c" src="b.png">' in html


def test_a_photo_becomes_a_small_jpeg():
    as_markdown(Image.fromarray(data.chelsea()), pictures := Pictures("p"), ["A cat"])
    jpeg = pictures.files["p/1.jpg"]
    assert len(jpeg) < 40_000
    assert np.abs(np.asarray(Image.open(io.BytesIO(jpeg)), int) - data.chelsea()).mean() < 4


def test_drawings_and_animations_are_kept_as_they_are():
    pictures, gif = Pictures("p"), base64.b64encode(b"GIF89a").decode()
    as_markdown(showing(_repr_svg_="<svg/>", _repr_png_=None), pictures, ["A drawing"])
    as_markdown(showing(_repr_mimebundle_=({"image/gif": gif, "text/plain": "film"}, {})), pictures, ["A film"])
    html = as_markdown(showing(_repr_html_=f'<p><img alt="film" src="data:image/gif;base64,{gif}"></p>'), pictures)
    assert '<p><img alt="film" src="p/3.gif"></p>' in html
    assert pictures.files == {"p/1.svg": b"<svg/>", "p/2.gif": b"GIF89a", "p/3.gif": b"GIF89a"}


def test_text_and_html_stay_in_one_block():
    assert fenced("a\n```\nb", "text") == "````text\na\n```\nb\n````"
    html = as_markdown(showing(_repr_html_="<pre>a\n\nb</pre>"), Pictures("p"))
    assert html == "<div>\n<pre>a&#10;\nb</pre>\n</div>"


def test_a_lesson_says_what_it_needs(tmp_path, monkeypatch):
    lesson = lesson_of(tmp_path, "# %% [markdown]\n# # T\n# It **needs the\n# internet**, and needs the `dask` extra\n")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert lesson.obstacle() == "needs the internet"
    monkeypatch.delenv("HF_HUB_OFFLINE")
    assert lesson.obstacle() == (None if is_installed("dask") else "needs the dask extra")
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: iter([]))
    assert lesson.obstacle() == "needs the dask extra"
