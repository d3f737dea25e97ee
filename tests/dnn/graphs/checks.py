"""The compiled backend and ONNX Runtime, each against the reference backend.

Results nearly always agree to within a few roundings. But a chain can magnify those without limit, as when a floor
follows a sum. So where they differ by more, the reference runs again with an error added to every layer's output, and
each element may be off by a few times as much as that moves it.
"""

import numpy as np

from dnn.backends.runner import Runner
from dnn.layers import Kind, operator_of
from tests.dnn.graphs.case import evaluate
from tests.dnn.onnx_models import run_onnxruntime

TOLERANCE = 1e-5
"""Of an element's magnitude plus the average one's."""
ELEMENTWISE_ERROR = 1e-6
"""Of one more than an element's magnitude."""
SUM_ERROR = 1e-5
"""Of the largest magnitude that a layer reads or writes. Winograd comes nearest to it."""
DISTURBED_PAIRS = 3
MARGIN = 3


class WrongResult(AssertionError):
    pass


def check_compiled(case):
    """Returns the program that ran."""
    runner = Runner(case.graph(), case.options)
    # A run on NaNs first leaves them all over the arena, so that nothing can rely on what is there.
    runner.run(
        case.outputs, {name: np.full_like(x, np.nan if x.dtype.kind == "f" else 0) for name, x in case.inputs.items()}
    )
    compare(case, runner.run(case.outputs, case.inputs))
    return runner.last_traces()[0].program


def check_onnx_runtime(case):
    if case.is_portable:
        compare(case, run_onnxruntime(case.onnx_model(), case.inputs))


def compare(case, results):
    slack = None
    for name, result in zip(case.outputs, results, strict=True):
        expected = case.values[name]
        if (result.shape, result.dtype) != (expected.shape, expected.dtype):
            raise WrongResult(f"{name} is {result.dtype}{result.shape}, not {expected.dtype}{expected.shape}")
        magnitudes = _magnitudes(expected)
        excess = _distance(result, expected) - TOLERANCE * (magnitudes + magnitudes.mean())
        if (excess > 0).any():
            slack = slack or sensitivities(case)
            if (wrong := np.argwhere(excess > MARGIN * slack[name])).size:
                at = tuple(map(int, wrong[0]))
                share = f"{len(wrong)} of {result.size} are wrong"
                raise WrongResult(f"{name}{list(at)} is {result[at]!s}, not {expected[at]!s}; {share}")


def sensitivities(case):
    """How far each element of each output moves when every layer errs a little.

    Each set of errors is tried with both signs, so that a value beside a step is pushed over it by one of them.
    """
    slack = dict.fromkeys(case.outputs, 0.0)
    for seed in range(DISTURBED_PAIRS):
        for sign in (1, -1):
            values, rng = dict(case.values), np.random.default_rng(seed)
            for node in case.nodes:
                for name, value in evaluate(node, values).items():
                    error = sign * rng.choice([-1, 1], value.shape) * _error_bound(node, name, case.values)
                    values[name] = (value + error).astype(value.dtype) if value.dtype == np.float32 else value
            slack = {name: np.maximum(most, _distance(values[name], case.values[name])) for name, most in slack.items()}
    return slack


def _error_bound(node, output, values):
    kind = operator_of(node).kind
    if kind is Kind.ELEMENTWISE:
        return ELEMENTWISE_ERROR * (1 + _magnitudes(values[output]))
    if kind is Kind.GENERAL:
        return SUM_ERROR * max(_magnitudes(values[name]).max() for name in (node.inputs[0], output))
    return 0.0


def _magnitudes(array):
    return np.abs(np.where(np.isfinite(array), array, 0).astype(float))


def _distance(a, b):
    """Zero between two NaNs or equal infinities, and infinite between either and anything else."""
    with np.errstate(invalid="ignore"):
        distance = np.nan_to_num(np.abs(a.astype(float) - b.astype(float)), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, distance)
