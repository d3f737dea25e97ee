"""The `halidepy` command."""

from __future__ import annotations

import io
import re
import sys
import timeit
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import graphviz
import numpy as np
import typer
from numpy.typing import NDArray
from PIL.Image import DecompressionBombError

import halidepy as hl
from halidepy import imageio, viz
from halidepy.demo import blur, test_card
from halidepy.drawing.digraph import INSTALL_GRAPHVIZ
from halidepy.lang.run.runnable import Runnable
from halidepy.viz import script

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def main() -> None:
    """The Halide language in Python."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may have characters that the locale's encoding lacks
        sys.stdout.reconfigure(errors="backslashreplace")


@app.command()
def demo(
    image: Annotated[Path | None, typer.Argument(help="The picture to blur. Without one, it draws its own.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The PNG file to write.")] = Path("blurred.png"),
) -> None:
    """Blur a picture with compiled code, and check the result against the interpreter."""
    try:
        pixels = test_card() if image is None else imageio.imread(image)
        imageio.imwrite(output, _blur_and_report(pixels.reshape(-1, *pixels.shape[-2:])), "png")
    except (OSError, DecompressionBombError, hl.HalideError) as error:
        _complain("halidepy", error)
        raise typer.Exit(1) from None
    typer.echo(f"Wrote {output}")


def _blur_and_report(pixels: NDArray[Any]) -> NDArray[Any]:
    source = hl.ImageParam(hl.Buffer(pixels).type(), 3, "image")
    source.set(hl.Buffer(pixels))
    blurred = blur(source)
    blurred.print_loop_nest()

    compiled, interpreted = np.empty_like(pixels, order="C"), np.empty_like(pixels, order="C")
    first_call = timeit.timeit(lambda: blurred.realize(compiled), number=1)
    compiled_time = min(timeit.repeat(lambda: blurred.realize(compiled), number=1, repeat=20))
    interpreted_time = timeit.timeit(lambda: hl.interpret(blurred, interpreted), number=1)
    channels, height, width = pixels.shape
    typer.echo(f"\n{width} x {height} pixels, {channels} channel(s) of {pixels.dtype}")
    typer.echo(f"Interpreter: {interpreted_time * 1e3:9.2f} ms")
    typer.echo(f"Compiled:    {compiled_time * 1e3:9.2f} ms  (the first call took {first_call:.2f} s)")
    if not np.array_equal(compiled, interpreted):
        typer.echo("halidepy: the compiled result differs from the interpreter's. Please report this.", err=True)
        raise typer.Exit(1)
    typer.echo("The two results are identical.")
    return compiled


class View(StrEnum):
    pipeline = "pipeline"
    loop_nest = "loop_nest"
    explore = "explore"
    explain = "explain"
    animate = "animate"


class Format(StrEnum):
    svg = "svg"
    png = "png"
    pdf = "pdf"


@app.command()
def show(
    what: Annotated[
        str, typer.Argument(metavar="SCRIPT:NAME", help="A Func, a Pipeline, or a function that returns one.")
    ],
    size: Annotated[str, typer.Option(help="The output's size, innermost first, such as 640x480x3.")] = "",
    animation_size: Annotated[str, typer.Option(help="The size to animate. By default, up to 16x16.")] = "",
    arg: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="Such as gain=1.5, image=photo.png, image=a.npy or image=uint8[480,640]."
        ),
    ] = None,
    view: Annotated[
        list[View] | None, typer.Option(metavar="NAME", help=f"Make only these: {', '.join(View)}.")
    ] = None,
    format: Annotated[Format, typer.Option(help="For the two graphs.")] = Format.svg,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The folder. By default, NAME_pictures.")
    ] = None,
) -> None:
    """Run a script, and draw, animate and explain a pipeline that it defines."""
    file, _, name = what.rpartition(":")
    if not file or not name.isidentifier():
        raise typer.BadParameter("write it as script.py:name", param_hint="SCRIPT:NAME")
    sizes, animated, folder = _sizes(size), _sizes(animation_size), output or Path(f"{name}_pictures")
    try:
        arguments = dict(map(script.parse_argument, arg or ()))
        f = script.build(script.find(Path(file), name), arguments, sizes, typer.echo)
        animated = animated or script.small_sizes(f, sizes)
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, DecompressionBombError, hl.HalideError) as error:
        _complain("halidepy", error, file)
        raise typer.Exit(1) from None
    failed = False
    for each in dict.fromkeys(view or View):  # a view that fails does not keep the others from being made
        try:
            _make(each, f, animated if each is View.animate else sizes, folder, format)
        except (OSError, hl.HalideError, graphviz.CalledProcessError) as error:
            _complain(f"halidepy: {each}", error, file)
            failed = True
    raise typer.Exit(int(failed))


def _sizes(text: str) -> list[int] | None:
    if text and not re.fullmatch(r"[1-9]\d{0,8}(x[1-9]\d{0,8})*", text):
        raise typer.BadParameter(f"{text!r} is not a size such as 640x480")
    return [int(side) for side in text.split("x")] if text else None


def _make(view: View, f: Runnable, sizes: Sequence[int] | None, folder: Path, format: Format) -> None:
    if view in (View.pipeline, View.loop_nest):
        graph = viz.pipeline(f) if view is View.pipeline else viz.loop_nest(f, sizes)
        source, path = Path(graph.save(folder / f"{view}.dot")), folder / f"{view}.{format}"
        try:
            path.write_bytes(graph.pipe(str(format)))
        except graphviz.ExecutableNotFound:
            typer.echo(f"Wrote {source}, but no picture of it. {INSTALL_GRAPHVIZ}")
            return
    elif view is View.explore:
        viz.explore(f, path := folder / "explore.html")
    else:
        remark = "" if sizes else " Pass --size for a real one."
        sizes = sizes or script.small_sizes(f)
        with script.sample_inputs(f, sizes):
            if view is View.animate:
                viz.animate(f, sizes, path := folder / "animate.gif")
            else:
                heading = f"For an output of {' x '.join(map(str, sizes)) or 'one point'}.{remark}"
                table = f"{heading}\n\n{viz.explain(f, sizes)}\n"
                (path := folder / "explain.txt").write_text(table, "utf-8")
                typer.echo(f"\n{table}")
    typer.echo(f"Wrote {path}")


def _complain(prefix: str, error: Exception, file: str | None = None) -> None:
    """The line at fault is given only if it is one of the script's."""
    if isinstance(error, hl.HalideError) and error.site.file != file:
        typer.echo(f"{prefix}: {error.cause} {error.remedy}", err=True)
    else:
        typer.echo(f"{prefix}: {error}", err=True)
