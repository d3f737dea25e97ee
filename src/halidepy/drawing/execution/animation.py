"""From a pipeline to a GIF of its loads and stores."""

from __future__ import annotations

import base64
import html
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING

from halidepy.drawing.execution.demand import Demand, hull, size_of
from halidepy.drawing.execution.grids import Subject, arrange, is_interleaved
from halidepy.drawing.execution.observed import Observed
from halidepy.errors import HalideError
from halidepy.interpreters import trace
from halidepy.ir import stmt as s
from halidepy.ir.function import Function, Source
from halidepy.ir.schedule import LoopKind
from halidepy.lower.loops.trim_loops import trim_loops
from halidepy.lower.loops.unroll import unroll
from halidepy.lower.state import Lowering
from halidepy.lower.vector.lane_reductions import needs_one_lane_at_a_time

if TYPE_CHECKING:
    from PIL import Image

MOST_POINTS = 8192
MOST_STORES = 10_000
MOST_FRAMES = 400
_USUAL_MS, _FRAME_MS, _PAUSE_MS = 16_000, (50, 400), 2500


@dataclass(frozen=True)
class Animation:
    """What `viz.animate` returns. Jupyter plays it."""

    gif: bytes = field(repr=False)
    """The whole file."""
    steps: int
    """How many steps the schedule takes, if a vector, and one store on each of four threads, each count as one."""
    frames: int
    """One for each step, or for several steps in a long animation, and a last one that shows the result."""
    _title: str = field(repr=False)

    def frame(self, index: int) -> Image.Image:
        """One frame as a still picture. Negative numbers count from the end, so -1 is the finished state."""
        from PIL import Image

        if not -self.frames <= index < self.frames:
            raise HalideError(f"There is no frame {index}.", f"Ask for one from 0 to {self.frames - 1}.")
        with Image.open(io.BytesIO(self.gif)) as image:
            image.seek(index % self.frames)
            return image.convert("RGB")

    def _repr_html_(self) -> str:
        description = html.escape(f"The order in which {self._title} is computed")
        return f'<img alt="{description}" src="data:image/gif;base64,{base64.b64encode(self.gif).decode()}">'


def animate(observed: Observed) -> Animation:
    from halidepy.drawing.execution import frames, gif  # Pillow is not loaded until it is needed

    demand = Demand(observed)
    _check_size(observed, demand)
    steps = steps_of(observed)
    # The last step may only release memory. If so, it belongs to the last frame.
    count = sum(bool(trace.stores_in([step])) for step in steps)
    if not count:
        raise HalideError("Nothing is stored at these sizes, so there is nothing to animate.", "Use larger sizes.")
    stride = -(-count // MOST_FRAMES)
    footnotes = [f"Each frame shows {stride} steps."] if stride > 1 else []
    if demand.inlined:
        footnotes.append(f"Inlined, so never stored: {', '.join(func.name for func in demand.inlined)}.")
    loops = (stmt for stmt in s.walk(observed.after("loops").body) if isinstance(stmt, s.For))
    worker = "multiprocessor" if any(loop.kind is LoopKind.GPU_BLOCK for loop in loops) else "thread"
    painter = frames.Painter(_subjects(observed, steps), steps, " ".join(footnotes), worker)

    cuts = [*range(0, count, stride), count, len(steps)]
    pictures = (painter.frame(steps[start:end], min(end, count)) for start, end in pairwise(cuts))
    delay = min(max(_USUAL_MS // len(cuts), _FRAME_MS[0]), _FRAME_MS[1]) // 10 * 10
    file = gif.encode(pictures, [*[delay] * (len(cuts) - 2), _PAUSE_MS])
    return Animation(file, count, len(cuts) - 1, ", ".join(func.name for func in observed.program.outputs))


def steps_of(observed: Observed) -> list[trace.Tick]:
    """The statements are run while they still use coordinates, with the vector loops that later passes will leave."""
    lowering = _without_idle_iterations(unroll(observed.after("constant_extents")))
    loops = (stmt for stmt in s.walk(observed.after("flatten").body) if isinstance(stmt, s.For))
    lane_by_lane = {loop.var for loop in loops if loop.kind is LoopKind.VECTORIZED and needs_one_lane_at_a_time(loop)}
    return trace.record(lowering.program, lowering.body, observed.bound, lane_by_lane)


def _without_idle_iterations(lowering: Lowering) -> Lowering:
    """A tile that suits a real image is nearly all idle here. Unlike the compiler, a trace can shorten vectors too."""
    loops = (stmt for stmt in s.walk(lowering.body) if isinstance(stmt, s.For))
    lanes = {loop.var for loop in loops if loop.kind is LoopKind.VECTORIZED}

    def with_vectors_as(kind: LoopKind, state: Lowering) -> Lowering:
        def rule(stmt: s.Stmt) -> Iterator[s.Stmt]:
            yield replace(stmt, kind=kind) if isinstance(stmt, s.For) and stmt.var in lanes else stmt

        return state.with_body(s.map_statements(state.body, rule))

    return with_vectors_as(LoopKind.VECTORIZED, trim_loops(with_vectors_as(LoopKind.SERIAL, lowering)))


def _check_size(observed: Observed, demand: Demand) -> None:
    """The interpreter is slow, so too much is refused before it starts. The quickest tests come first."""
    from halidepy.drawing.execution.tally import tally  # LLVM is not loaded until it is needed

    check_points(sum(map(size_of, demand.regions.values())))
    arrange([Subject(func, region, ()) for func, region in demand.regions.items() if region and size_of(region)])
    if (count := demand.swept()) > trace.MOST_ITERATIONS or (count := tally(observed).stores.total()) > MOST_STORES:
        raise HalideError(
            f"This would evaluate {count:,} points, and an animation can show {MOST_STORES:,}.",
            "Use smaller sizes and reduction domains: about 16 by 16 shows a schedule well.",
        )


def check_points(points: int) -> None:
    if points > MOST_POINTS:
        raise HalideError(
            f"The grids would have {points:,} points, and an animation can show {MOST_POINTS:,}.",
            "Use smaller sizes: about 16 by 16 shows a schedule well.",
        )


def _subjects(observed: Observed, steps: Sequence[trace.Tick]) -> list[Subject]:
    """The inputs and then the Funcs, each over the points that are touched."""
    touched: defaultdict[Source, set[trace.Point]] = defaultdict(set)
    for store in trace.stores_in(steps):
        for source, point in ((store.func, store.point), *store.loads):
            touched[source].add(point)
    program, subjects = observed.after("loops").program, []
    sources: list[Source] = [*program.inputs, *program.funcs]
    for source in sources:
        if source in touched:
            region = hull(tuple(zip(point, point)) for point in touched[source])
            if isinstance(source, Function):
                names = [var.name for var in program.funcs[source].vars]
            else:
                usual = "cxy" if is_interleaved([size_of([span]) for span in region]) else "xyc"
                names = [usual[d] if d < 3 else f"d{d}" for d in range(len(region))]
            subjects.append(Subject(source, region, names))
    check_points(sum(size_of(subject.region) for subject in subjects))
    return subjects
