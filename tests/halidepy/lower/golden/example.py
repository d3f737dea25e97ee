"""One pass's example: a text file that holds a small program, and its listings before and after the pass."""

from pathlib import Path

import numpy as np

import halidepy as hl
from halidepy.ir import stmt as s
from halidepy.ir.printer import format_block
from halidepy.ir.schedule import ROOT
from halidepy.lower import passes

FOLDER = Path(__file__).parent
NAMES = [each.name for each in passes.PASSES]
TARGET = "x86-64-linux-avx2-no_asserts"
BEFORE, AFTER = "\n--- before ---\n", "\n--- after ---\n"


class Example:
    """README.md says what a program may use and what it must set."""

    def __init__(self, name):
        self.name, self.path = name, FOLDER / f"{name}.txt"
        self.recorded = self.path.read_text(encoding="utf-8")
        self.source = self.recorded.partition(BEFORE)[0]
        names = {"hl": hl, "image": image, "target": TARGET}
        names |= {each: hl.Var(each) for each in ("x", "y", "c", "xo", "xi")}
        names |= {each: hl.Func(each) for each in ("f", "g", "out")}
        # With the file's own name, an error points at the line in it.
        exec(compile(self.source, self.path.name, "exec"), names)
        self.out, self.target = names["out"], hl.Target(names["target"])
        self.sizes = names["sizes"]
        _fix_shape(self.out.output_buffer(), self.sizes)

    def listings(self):
        """The program before the pass, and after it. A pass that refuses the program gives its error instead."""
        program, position = self.out._program(), NAMES.index(self.name)
        if position:
            before = passes.lower(program, self.target, until=NAMES[position - 1])
        else:
            before = passes.Lowering(program, self.target, passes.Layouts.dense(program))
        try:
            after = _listing(passes.PASSES[position].run(before))
        except hl.HalideError as error:
            after = f"HalideError: {error}\n"
        return _listing(before), after

    def text(self, before, after):
        return self.source + BEFORE + before + AFTER + after


def image(name, dtype, *sizes):
    """An input of just these sizes, filled with numbers below 256. Each name gets different ones."""
    buffer = hl.Buffer(np.random.default_rng(list(name.encode())).integers(0, 256, sizes[::-1]).astype(dtype))
    result = hl.ImageParam(buffer.type(), len(sizes), name)
    result.set(buffer)
    _fix_shape(result, sizes)
    return result


def _fix_shape(buffer, sizes):
    stride = 1
    for dimension, size in enumerate(sizes):
        buffer.dim(dimension).set_bounds(0, size).set_stride(stride)
        stride *= size


def _listing(lowering):
    return format_block(lowering.body) if lowering.body else "".join(_definitions(lowering))


def _definitions(lowering):
    """There are no loops yet, so each stage is shown as one store, and marked if it is computed at the root."""
    for func, record in lowering.program.funcs.items():
        for number, stage in enumerate(record.stages):
            stage = lowering.clamped_stages.get((func, number), stage)
            text = format_block((s.Provide(func, stage.args, stage.values),)).rstrip()
            yield text + ("  # compute_root\n" if record.schedule.compute == ROOT else "\n")
