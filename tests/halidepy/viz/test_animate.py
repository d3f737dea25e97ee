import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

import halidepy as hl
from halidepy.drawing.execution import animation, gif, ink
from halidepy.drawing.execution.grids import arrange
from halidepy.drawing.execution.history import Fate, History
from halidepy.interpreters import trace
from halidepy.viz.execution import _observe, animate
from tests.halidepy.viz.blurs import blur, c, histogram, x, y


def colours_of_cells(f, sizes, name, index):
    """The colour in the middle of each cell of one grid, read back from the GIF."""
    subjects = _observe(lambda run: animation._subjects(run, animation.steps_of(run)), f, sizes, None)
    (grid,) = (each for each in arrange(subjects)[0] if each.subject.source.name == name)
    picture, half = animate(f, sizes).frame(index), grid.cell // 2
    return {point: picture.getpixel(tuple(each + half for each in grid.corner(point))) for point in grid.points()}


def where(colours, colour):
    return {point for point, each in colours.items() if each == colour}


def history_after(f, sizes, count):
    history = History()
    for step in _observe(animation.steps_of, f, sizes, None)[:count]:
        history.play(step)
    return history


def test_it_writes_a_looping_gif_with_a_frame_for_each_step_and_one_for_the_end(tmp_path):
    blur_x, blur_y = blur(4, 2)
    blur_x.compute_root()
    result = animate(blur_y, [4, 2], tmp_path / "blur.gif")
    assert (tmp_path / "blur.gif").read_bytes() == result.gif == animate(blur_y, [4, 2]).gif
    with Image.open(tmp_path / "blur.gif") as file:
        assert (file.format, file.info["loop"], file.n_frames) == ("GIF", 0, 16 + 8 + 1)
    assert (result.steps, result.frames) == (24, 25)
    assert len(result.gif) < 80_000
    with pytest.raises(hl.HalideError, match="no frame 25"):
        result.frame(25)


def test_a_frame_shows_the_store_its_loads_and_what_came_before():
    _, blur_y = blur(3, 2)
    output = colours_of_cells(blur_y, [3, 2], "blur_y", 4)
    assert where(output, ink.ORANGE) == {(1, 1)}
    assert where(output, ink.tint(ink.BLUE)) == {(0, 0), (1, 0), (2, 0), (0, 1)}
    assert where(output, ink.EMPTY) == {(2, 1)}
    loaded = where(colours_of_cells(blur_y, [3, 2], "photo", 4), ink.BLUE)
    assert loaded == {(i, j) for i in (1, 2, 3) for j in (1, 2, 3)}


def test_threads_advance_together_in_a_colour_each():
    _, blur_y = blur(4, 4)
    colours = colours_of_cells(blur_y.parallel(y).vectorize(x, 2), [4, 4], "blur_y", 1)
    for row, colour in enumerate(ink.THREAD_COLOURS):
        assert where(colours, colour) == {(2, row), (3, row)}
        assert where(colours, ink.tint(colour)) == {(0, row), (1, row)}


def test_freed_storage_is_grey_at_the_end():
    blur_x, blur_y = blur(2, 2)
    blur_x.compute_root()
    assert set(colours_of_cells(blur_y, [2, 2], "blur_x", -1).values()) == {ink.GONE}


def test_updated_points_have_a_deeper_tint():
    counts, _ = histogram([3, 1, 3], 4)
    assert where(colours_of_cells(counts, [4], "counts", -1), ink.tint(ink.BLUE, is_deep=True)) == {(1,), (3,)}


def test_recomputed_points_are_counted():
    blur_x, blur_y = blur(1, 4)
    blur_x.compute_at(blur_y, y)
    cells = history_after(blur_y, [1, 4], None).cells
    assert [cell.times for (func, _), cell in cells.items() if func.name == "blur_x"] == [1, 2, 3, 3, 2, 1]


def test_a_sliding_window_folds_over_its_oldest_rows():
    blur_x, blur_y = blur(1, 5)
    blur_x.store_root().compute_at(blur_y, y)
    cells = history_after(blur_y, [1, 5], -1).cells
    fates = [cell.fate for (func, _), cell in cells.items() if func.name == "blur_x"]
    assert fates == [Fate.FOLDED_OVER] * 3 + [Fate.HELD] * 4


@pytest.mark.parametrize("sizes", [[], [40], [2, 2, 3], [2, 1, 2, 2]])
def test_every_point_has_a_cell_of_its_own_whatever_the_rank(sizes):
    f, names = hl.Func("f"), (x, y, c, hl.Var("n"))[: len(sizes)]
    f[names] = hl.i32(1)
    colours = colours_of_cells(f, sizes, "f", 0)
    assert len(colours) == np.prod(sizes)
    assert where(colours, ink.ORANGE) == {(0,) * len(sizes)}


def test_a_long_animation_shows_several_steps_a_frame(monkeypatch):
    monkeypatch.setattr(animation, "MOST_FRAMES", 5)
    _, blur_y = blur(4, 4)
    assert where(colours_of_cells(blur_y, [4, 4], "blur_y", 1), ink.ORANGE) == {(i, 1) for i in range(4)}
    assert animate(blur_y, [4, 4]).frames == 5


def test_the_file_holds_exactly_the_frames_that_were_painted():
    random = np.random.default_rng(0)
    frames = [np.array(ink.palette()[:6], np.uint8)[random.integers(0, 6, (5, 7))] for _ in range(4)]
    with Image.open(io.BytesIO(gif.encode(map(Image.fromarray, frames), [100] * 4))) as file:
        for index, frame in enumerate(frames):
            file.seek(index)
            np.testing.assert_array_equal(file.convert("RGB"), frame)


def test_too_much_is_refused_before_anything_is_interpreted(monkeypatch):
    monkeypatch.delattr(trace, "record")
    blur_x, blur_y = blur(60, 60)
    with pytest.raises(hl.HalideError, match="can show 8,192"):
        animate(blur_y, [10**6, 10**6])
    blur_x.compute_at(blur_y, x)
    with pytest.raises(hl.HalideError, match="evaluate 14,400 points"):
        animate(blur_y, [60, 60])
    total, r = hl.Func("total"), hl.RDom([(0, 10**6), (0, 10**6)])
    r.where(r.x * r.y % 7 == 0)
    total[x] = 0
    total[x] += 1 + r.x % 2
    with pytest.raises(hl.HalideError, match="can show 10,000"):
        animate(total, [1])


def test_bad_arguments_are_explained():
    _, blur_y = blur(2, 2)
    for f, sizes, words in [
        (np.zeros(3), [3], "Func or a Pipeline"),
        (blur_y, [2], "2 dimensions"),
        (blur_y, [0, 2], "empty"),
        (blur_y, [-1, 2], "-1"),
        (blur_y, 2, "must be a list"),
        (blur_y, [3, 3], "photo is read from"),
    ]:
        with pytest.raises(hl.HalideError, match=words):
            animate(f, sizes)


def test_buffers_stand_in_for_sizes_and_are_left_alone(capsys):
    f, output = hl.Func("f"), hl.Buffer(np.full(3, 7, np.int32))
    f[x] = hl.print(x)
    f.trace_stores()
    output.set_min([-5])
    assert set(colours_of_cells(f, output, "f", 0)) == {(-5,), (-4,), (-3,)}
    assert np.asarray(output).tolist() == [7, 7, 7]
    assert capsys.readouterr().out == ""


def test_an_output_that_must_be_computed_whole_is_cropped_as_realize_does():
    counts, _ = histogram([3, 1, 3], 4)
    assert animate(counts, [2]).steps > 3 + 2


def test_jupyter_gets_the_gif_and_names_stay_text():
    f = hl.Func('"><script>\n\N{SNOWMAN}')
    f[x] = x
    result = animate(f, [2])
    text = result._repr_html_()
    assert "<script>" not in text
    assert base64.b64decode(re.search('base64,([^"]*)', text)[1]) == result.gif
