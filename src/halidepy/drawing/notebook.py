"""How a Func or a Pipeline shows itself in Jupyter: its definitions, its graph and its loop nest."""

from __future__ import annotations

import base64
import html

import graphviz

from halidepy.drawing import loop_nest, pipeline
from halidepy.drawing.digraph import INSTALL_GRAPHVIZ
from halidepy.drawing.labels import printable
from halidepy.drawing.limits import within_limits
from halidepy.drawing.listing import definitions
from halidepy.drawing.outline import outline
from halidepy.errors import HalideError
from halidepy.ir.program import Program
from halidepy.target import Target

_MOST_LINES_UNFOLDED = 12


def as_html(program: Program, target: Target) -> str:
    """A cell shows a Func after each directive, so a schedule that is not yet whole is remarked on, not an error."""
    lines = [printable(line) for line in definitions(program).splitlines()]
    text = html.escape("\n".join(lines))
    is_open = " open" * (len(lines) <= _MOST_LINES_UNFOLDED)
    parts = [
        f'<details{is_open}><summary>Definitions</summary><pre style="white-space: pre-wrap">{text}</pre></details>'
    ]
    try:
        parts.append(_picture(pipeline.draw(program), "The pipeline's graph"))
        parts.append(_loops(program, target))
    except graphviz.ExecutableNotFound:
        parts.append(_remark(INSTALL_GRAPHVIZ))
    return f"<div>{''.join(parts)}</div>"


def _loops(program: Program, target: Target) -> str:
    for func in program.outputs:
        if (level := program.funcs[func].schedule.compute) and level.func:
            return _remark(
                f"{func.name} is computed inside {level.func.name}, so its loops are in that Func's picture."
            )
    try:
        with within_limits(program):
            return _picture(loop_nest.draw(outline(program, target, {})), "The loop nest")
    except HalideError as error:
        return _remark(f"No loop nest yet. {error.cause} {error.remedy}")


def _picture(graph: graphviz.Digraph, description: str) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(graph.pipe('svg')).decode()}"
    return f'<img alt="{description}" style="max-width: 100%; vertical-align: top; margin: 4px" src="{source}">'


def _remark(words: str) -> str:
    return f"<p><i>{html.escape(printable(words))}</i></p>"
