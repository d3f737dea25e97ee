"""What the command shows: lines, tables, progress and errors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer
from PIL import Image
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from dnn.errors import error
from dnn.net.net import Net


def spelled(shape: Iterable[int | str | None]) -> str:
    return "x".join(str(size) if isinstance(size, int) else "?" for size in shape) or "scalar"


def _printable(text: str) -> Text:
    """Names come from files: neither markup nor a terminal's control codes in them may take effect."""
    return Text("".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text))


def say(text: str, stderr: bool = False) -> None:
    Console(stderr=stderr).print(_printable(text), soft_wrap=True)


def print_table(words: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in (*words, *numbers):
        table.add_column(heading, justify="right" if heading in numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_printable, row))
    # In a pipe or a file, each row stays on one line.
    Console(width=None if Console().is_terminal else 10_000).print(table)


@contextmanager
def bar(title: str) -> Iterator[Callable[[int, int], None]]:
    console = Console(stderr=True)
    columns = title, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


@contextmanager
def progress_of(net: Net) -> Iterator[None]:
    with bar("Compiling") as show:
        net.setProgressCallback(show)
        yield
    net.setProgressCallback(None)


@contextmanager
def errors_as_one_line() -> Iterator[None]:
    try:
        yield
    except (error, OSError, Image.DecompressionBombError) as problem:
        cause = str(problem)
        if isinstance(problem, OSError) and problem.filename:
            cause = f"{problem.filename}: {problem.strerror}"
        say(f"error: {cause}", stderr=True)
        raise typer.Exit(1) from None
