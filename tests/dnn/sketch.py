"""Small graphs written inline, and the check that the compiled backend computes what the interpreter does."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from dnn.backends import runner as runner_module
from dnn.backends.compiled.lowering import lower
from dnn.backends.runner import Options, Runner
from dnn.graph import GraphBuilder
from dnn.kernels.call import Call
from dnn.kernels.machine import Machine
from dnn.trace import Tracer

AVX512, AVX2, NEON = Machine(64, 32), Machine(32, 16), Machine(16, 32)

# A tiny cache makes small tensors take the schedules that are meant for large ones.
MACHINES = [AVX512, AVX2, NEON, Machine(16, 16, 2048), Machine(32, 32, 16384)]
machines = st.sampled_from(MACHINES)


def compiling(share):
    """Settings for a property that compiles each example, and so gets only a share of the profile's examples."""
    return settings(max_examples=max(1, round(settings.default.max_examples * share)))


@contextmanager
def counting_compilations():
    """Lists the traces that are compiled meanwhile. No kernel is compiled, or even looked up, but for one of those."""
    traces, compile_ = [], runner_module.CompiledTrace
    with mock.patch.object(
        runner_module, "CompiledTrace", lambda trace, *rest: traces.append(trace) or compile_(trace, *rest)
    ):
        yield traces


class Sketch:
    """A graph with a layer for each node, and random inputs and weights. If it `declares` shapes, tiles fit them."""

    def __init__(self, declares=False):
        self.declares = declares
        self.builder, self.inputs, self.rng = GraphBuilder(), {}, np.random.default_rng(0)

    def random(self, shape):
        return self.rng.standard_normal(shape, np.float32)

    def input(self, *shape, value=None):
        array = self.random(shape) if value is None else np.asarray(value)
        name = self.builder.input(f"x{len(self.inputs)}", array.shape if self.declares else None, array.dtype)
        self.inputs[name] = array
        return name

    def weights(self, *shape):
        return self.constant(self.random(shape))

    def constant(self, value):
        return self.builder.constant(value)

    def __call__(self, op, *inputs, **attributes):
        name = f"{op}{len(self.builder.graph.layers)}"
        with self.builder.layer(name, op) as layer:
            layer.blobs = [each for each in inputs if each in self.builder.graph.constants]
            return self.builder.node(op, *inputs, output=name, **attributes)

    def conv(self, x, inputs, outputs, kernel=1, **attributes):
        weights = self.random((outputs, inputs, kernel, kernel)) / np.float32(kernel * inputs**0.5)
        return self("Conv", x, self.constant(weights), self.weights(outputs), pads=[kernel // 2] * 4, **attributes)

    def batch_norm(self, x, channels):
        variance = self.constant(np.abs(self.random(channels)) + np.float32(0.1))
        return self("BatchNormalization", x, *(self.weights(channels) for _ in range(3)), variance)

    def graph(self, *wanted):
        return self.builder.finish(wanted or None)

    def trace(self, *wanted):
        return Tracer(self.graph(*wanted), wanted, any_size=True).trace(self.inputs)

    def program(self, *wanted, machine=AVX512, **options):
        return lower(self.trace(*wanted), Options(**options), machine)

    def calls(self, *wanted, **options):
        return [action for action in self.program(*wanted, **options).actions if isinstance(action, Call)]

    def kernels(self, *wanted, **options):
        """The registry's names for those that the layers get."""
        return list(self.program(*wanted, **options).kernels.values())

    def check(self, *wanted, tolerance=1e-5, **options):
        """Compare the backends, within `tolerance` of each output's largest value."""
        graph = self.graph(*wanted)
        expected = Runner(graph, Options(interpret=True)).run(wanted, self.inputs)
        runner = Runner(graph, Options(check_bounds=True, **options))
        # A run on NaNs first leaves them all over the arena, so that nothing can rely on what is there.
        spoilt = {name: np.full_like(x, np.nan) if x.dtype.kind == "f" else x for name, x in self.inputs.items()}
        runner.run(wanted, spoilt)
        for ours, theirs in zip(runner.run(wanted, self.inputs), expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            largest = np.abs(theirs[np.isfinite(theirs)].astype(float)).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest)
        return runner
