"""Every lesson runs, opens as a notebook, and says what its page says."""

import ast
import re
import subprocess
import sys

import jupytext
import nbformat
import pytest

from tools.lessons import PAGES, all_lessons, index_page, without_outputs

LESSONS = all_lessons()
each_lesson = pytest.mark.parametrize("lesson", LESSONS, ids=lambda lesson: lesson.name)


@pytest.mark.slow
@each_lesson
def test_it_runs_and_leaves_no_files(lesson, tmp_path):
    if obstacle := lesson.obstacle():
        pytest.skip(obstacle)
    result = subprocess.run([sys.executable, lesson.path], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert "ScheduleWarning" not in result.stderr
    assert not list(tmp_path.iterdir())


@each_lesson
def test_it_is_a_notebook_with_a_title_claims_and_an_exercise(lesson):
    nbformat.validate(nbformat.reads(jupytext.writes(lesson.notebook, "ipynb"), as_version=4))
    first, *middle, last = lesson.cells[: len(lesson.cells) - len(lesson.answer)]
    assert first.cell_type == last.cell_type == "markdown"
    assert first.source.startswith("# ")
    assert re.findall("^#+ .*", last.source, re.MULTILINE)[-1:] == ["## Exercise"]
    assert any("assert" in cell.source for cell in middle if cell.cell_type == "code")


@each_lesson
def test_its_exercise_has_an_answer_that_asserts_something(lesson):
    assert lesson.answer, 'After the exercise, add a Markdown cell that begins with "### Answer".'
    code = ast.parse("\n".join(cell.source for cell in lesson.answer if cell.cell_type == "code"))
    assert any(isinstance(node, ast.Assert) for node in ast.walk(code))


@each_lesson
def test_its_page_has_the_same_prose_and_code(lesson):
    page = lesson.page_path.read_text("utf-8")
    assert without_outputs(page) == lesson.page(), f"Run `make lessons ONLY={lesson.number}`."
    pictures = {PAGES / name for name in re.findall(rf"{lesson.name}/\d+\.\w+", page)}
    assert pictures == set((PAGES / lesson.name).glob("*"))


def test_the_index_lists_every_lesson_and_no_page_is_left_over():
    assert len({lesson.number for lesson in LESSONS}) == len(LESSONS) >= 16
    assert (PAGES / "index.md").read_text("utf-8") == index_page(LESSONS), "Run `make lessons`."
    assert {path.stem for path in PAGES.iterdir()} == {"index", *(lesson.name for lesson in LESSONS)}


def test_the_pictures_stay_small():
    assert sum(path.stat().st_size for path in PAGES.glob("*/*")) < 5_000_000
