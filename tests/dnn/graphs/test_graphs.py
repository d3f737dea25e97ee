"""Fusion, folding, layouts and the fast kernels never change a result, on random graphs."""

import importlib.util
import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import Phase, given, settings

from dnn.backends.compiled.lowering import lower
from dnn.optimize import folding
from dnn.trace import Tracer
from tests.dnn.graphs import hunt
from tests.dnn.graphs.census import FEATURES, census
from tests.dnn.graphs.checks import WrongResult, check_compiled, check_onnx_runtime, compare
from tests.dnn.graphs.generator import graphs, numbered_graph
from tests.dnn.graphs.resizing import check_any_size

HAS_ONNX_RUNTIME = importlib.util.find_spec("onnxruntime") is not None


def check(case):
    check_compiled(case)
    if HAS_ONNX_RUNTIME:
        check_onnx_runtime(case)


def features(case):
    trace = Tracer(case.graph(), case.outputs, any_size=True).trace(case.inputs)
    return census(case, lower(trace, case.options, case.options.machine)).keys()


@pytest.mark.slow
@settings(max_examples=settings.default.max_examples * 2 // 3, phases=[Phase.reuse, Phase.generate])
@given(graphs)
def test_both_backends_and_onnx_runtime_agree(case):
    check(case)


@pytest.mark.slow
@settings(max_examples=settings.default.max_examples // 4, phases=[Phase.reuse, Phase.generate])
@given(graphs)
def test_one_compilation_gives_the_references_results_and_errors_at_any_size(case):
    check_any_size(case)


@pytest.mark.slow
def test_most_graphs_really_run_at_other_sizes():
    ran, refused = np.sum([check_any_size(numbered_graph(number)) for number in range(1000, 1060)], axis=0)
    assert ran > 3 * 60 and refused > 60


@pytest.mark.slow
def test_they_agree_under_every_kernel_and_fusion():
    """After the first graphs, only one that has something new is worth compiling."""
    missing = set(FEATURES)
    for number in range(1500):
        case = numbered_graph(number)
        if (new := features(case) & missing) or number < 120:
            check(case)
        missing -= new
        if not missing and number >= 120:
            break
    assert not missing


@pytest.mark.slow
def test_the_allowance_for_rounding_does_not_hide_an_error_of_one_percent():
    cases, noticed = [numbered_graph(number) for number in range(50)], 0
    for case in cases:
        try:
            compare(case, [case.values[name] * np.float32(1.01) for name in case.outputs])
        except WrongResult:
            noticed += 1
    assert noticed >= 0.95 * len(cases)


@pytest.mark.slow
def test_the_hunt_finds_a_planted_bug_and_leaves_only_the_nodes_that_show_it():
    with mock.patch.object(folding, "swish", lambda x: x):
        outcomes = (hunt.examine(number, ["compiled"], timeout=300) for number in range(30))
        failure = next(outcome for outcome in outcomes if isinstance(outcome, hunt.Failure))
    assert failure.kind == "compiled: wrong result"
    assert [line.split()[2].partition("(")[0] for line in failure.report.splitlines()[2:-1]] == ["Sigmoid", "Mul"]


@pytest.mark.slow
def test_the_hunt_counts_what_ran(capsys):
    assert hunt.main(["--count", "3", "--steps", "compiled"]) == 0
    report = capsys.readouterr().out
    assert "0 of 3 failed" in report and re.search(r"^kernel: .* [1-9]", report, re.MULTILINE)
