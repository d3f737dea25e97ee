"""Cutting a program into chunks never changes its result, whatever its schedule."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given

import halidepy as hl
from halidepy.ir.function import Image
from tests.programs.checks import reference
from tests.programs.program import programs, share_of_examples

da = pytest.importorskip("dask.array")
from halidepy.dask import graph  # noqa: E402


def realize_in_chunks(pipeline, buffers):
    """Dask's arrays start at 0. So other inputs stay in memory, and an output that starts elsewhere is moved."""
    assume(isinstance(pipeline, hl.Func))
    buffers = buffers if isinstance(buffers, list) else [buffers]
    mins, shape = buffers[0]._image.mins, np.shape(buffers[0])
    if any(mins):
        moved = pipeline.compute_root()[tuple(var + low for var, low in zip(pipeline.args(), mins))]
        pipeline = hl.lambda_func(*pipeline.args(), moved)
    program = pipeline._program()
    assume(all(each.argument is not None for each in program.inputs))  # a moved output's schedule may name its buffer
    chunked = {
        each: da.from_array(each.argument.array.T, tuple(size // 3 + 1 for size in each.argument.array.T.shape))
        for each in program.inputs
        if isinstance(each.argument, Image) and not any(each.argument.mins)
    }
    with mock.patch.object(graph.checks, "check_is_local"):  # these inputs are so small that many are needed whole
        results = graph.lazy_outputs(program, chunked, {}, shape, tuple(size // 3 + 1 for size in shape), None)
    for buffer, result in zip(buffers, results if len(buffers) > 1 else [results], strict=True):
        np.asarray(buffer)[...] = result.compute(scheduler="sync")


@pytest.mark.slow
@share_of_examples(25)
@given(programs())
def test_chunks_agree_with_the_interpreter(program):
    program.assert_same(program.run(hl, realize_in_chunks), reference(program))
