"""Runs lessons cell by cell, and writes each with its output to docs/tutorials/.

python -m tools.lesson_pages          all of them
python -m tools.lesson_pages 5 8      those numbers
"""

import argparse
import ast
import contextlib
import io
import itertools
import multiprocessing
import os
import platform
import shutil
import sys
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path

import llvmlite.binding as llvm

from tools.displays import Pictures, as_markdown
from tools.lessons import PAGES, ROOT, Lesson, all_lessons, alternative_texts, fenced, index_page


def run_cells(lesson: Lesson, namespace: dict[str, object]) -> Iterator[tuple[str, object]]:
    """What each cell prints, and the value of its last expression. As in Jupyter, a semicolon hides that."""
    # The statements come from the whole file, so that errors and `inspect` see their true lines.
    file = str(lesson.path)
    statements = iter(ast.parse(lesson.path.read_text("utf-8"), file).body)
    for cell in lesson.cells:
        count = len(ast.parse(cell.source).body) if cell.cell_type == "code" else 0
        body = list(itertools.islice(statements, count))
        shown = bool(body) and isinstance(body[-1], ast.Expr) and not cell.source.rstrip().endswith(";")
        last = body.pop().value if shown else None
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(ast.Module(body, []), file, "exec"), namespace)
            value = last and eval(compile(ast.Expression(last), file, "eval"), namespace)
        yield printed.getvalue(), value


def write_page(source: Path, pages: Path) -> None:
    """The lesson takes this process over as its main module. If it fails, the old page stays."""
    lesson, outputs = Lesson(source), []
    pictures = Pictures(lesson.name)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = str(source)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for cell, (printed, value) in zip(lesson.cells, run_cells(lesson, vars(main)), strict=True):
            try:
                shown = as_markdown(value, pictures, alternative_texts(cell))
            except ValueError as error:
                error.add_note(f"The cell is this one, of {source.name}:\n{cell.source}")
                raise
            parts = [printed.strip() and fenced(printed, "text"), shown]
            outputs.append("\n\n".join(filter(None, parts)).replace(f"{ROOT}{os.sep}", ""))

    pages.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(pages / lesson.name, ignore_errors=True)
    pictures.save(pages)
    machine = f"{os.cpu_count()} cores of an {platform.machine()} processor ({llvm.get_host_cpu_name()})"
    (pages / f"{lesson.name}.md").write_text(lesson.page(outputs, machine), "utf-8", newline="\n")


def write_page_in_new_process(source: Path, pages: Path) -> bool:
    """Whether it succeeded. No lesson sees another's registered layers, threads or numbered names."""
    process = multiprocessing.get_context("spawn").Process(target=write_page, args=(source, pages))
    process.start()
    process.join()
    return process.exitcode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("numbers", nargs="*", type=int, help="the lessons to run (default: all)")
    numbers, lessons = parser.parse_args().numbers, all_lessons()
    if unknown := set(numbers) - {lesson.number for lesson in lessons}:
        parser.error(f"there is no lesson {min(unknown)}")

    failed = []
    for lesson in lessons:
        if numbers and lesson.number not in numbers:
            continue
        obstacle = lesson.obstacle()
        print(lesson.name + (f": skipped, as it {obstacle}" if obstacle else ""), flush=True)
        if not obstacle and not write_page_in_new_process(lesson.path, PAGES):
            failed.append(lesson.name)
    index = index_page([each for each in lessons if each.page_path.exists()])
    (PAGES / "index.md").write_text(index, "utf-8", newline="\n")
    if failed:
        sys.exit(f"These lessons failed, and their pages are unchanged: {', '.join(failed)}")


if __name__ == "__main__":
    main()
