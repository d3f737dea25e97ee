"""Random graphs in bytes, and with their floats stored in 16 bits."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from dnn.backends.runner import Runner
from dnn.kernels.call import Call
from tests.dnn.graphs import checks
from tests.dnn.graphs.census import QUANTIZED_KERNELS, QUANTIZING
from tests.dnn.graphs.generator import graphs
from tests.dnn.graphs.quantized import check_quantized, numbered_quantized_graph, with_outputs_quantized


def some(share):
    return settings(max_examples=settings.default.max_examples // share, phases=[Phase.reuse, Phase.generate])


@pytest.mark.slow
@some(5)
@given(st.integers(0, 10**9).map(numbered_quantized_graph))
def test_each_requantised_value_is_within_one_step(case):
    check_quantized(case)


@pytest.mark.slow
def test_so_it_is_under_every_integer_kernel():
    missing = {*QUANTIZED_KERNELS, *QUANTIZING} - {"few bits", "integer winograd"}  # Small graphs do not get these.
    for number in range(40):
        program = check_quantized(numbered_quantized_graph(number))
        fused = " ".join(repr(action.key) for action in program.actions if isinstance(action, Call))
        missing -= {*program.kernels.values(), *(op for op in QUANTIZING if f"'{op}'" in fused)}
    assert not missing


def check_stored_as_bytes(case):
    quantized = with_outputs_quantized(case)
    names = [node.outputs[0] for node in quantized.nodes[len(case.nodes) :]]
    runner = Runner(quantized.graph(), case.options)
    reals = runner.run([name.removesuffix(" codes") for name in names], case.inputs)
    for codes, real in zip(runner.run(names, case.inputs), reals):
        expected = np.nan_to_num(np.rint(real.astype(float) / 0.02) + 3, nan=-128).clip(-128, 127)
        assert codes.dtype == np.int8 and np.abs(codes - expected).max() <= 1


@pytest.mark.slow
@some(8)
@given(graphs)
def test_any_float_kernel_can_store_bytes(case):
    check_stored_as_bytes(case)


def check_in_16_bits(case, floats):
    """As for float32, with every layer erring by a few roundings of the shorter type."""
    error = {"float16": 2**-10, "bfloat16": 2**-7}[floats]
    with mock.patch.multiple(checks, TOLERANCE=error, ELEMENTWISE_ERROR=error, SUM_ERROR=error):
        checks.check_compiled(replace(case, options=replace(case.options, floats=floats)))


@pytest.mark.slow
@some(5)
@given(graphs.filter(lambda case: case.options.winograd), st.sampled_from(["float16", "bfloat16"]))
def test_floats_stored_in_16_bits_stay_within_their_rounding(case, floats):
    check_in_16_bits(case, floats)
