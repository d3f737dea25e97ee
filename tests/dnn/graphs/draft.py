"""A graph while it is drawn. Each node is evaluated as it is added, so the next can suit its shape and its values."""

import numpy as np

from dnn.backends.runner import Options
from dnn.graph import Node
from dnn.scheduler_file import SchedulerFile
from tests.dnn.graphs.case import Case, evaluate
from tests.dnn.sketch import MACHINES
from tests.programs.dice import Dice

MOST_ELEMENTS = 100_000
LARGEST_VALUE = 1e3
"""Beyond this, rounding swamps what a later sine or remainder gives."""


class Unsuitable(Exception):
    """The layers that are being drawn do not suit their input."""


def require(condition):
    if not condition:
        raise Unsuitable


class Draft(Dice):
    def __init__(self, number):
        super().__init__(number)
        self.number, self.rng = number, np.random.default_rng(number)
        self.nodes, self.values, self.constant_names, self.choices = [], {}, set(), {}
        self.machine = self.pick(MACHINES)
        self.is_spoilt = self.chance(20)
        """Whether NaNs and infinities are sprinkled over the inputs."""
        self.is_portable = True

    def shape(self, name):
        return self.values[name].shape

    def is_finite(self, name):
        return np.isfinite(self.values[name]).all()

    def computed(self):
        """The float tensors so far, each of which may be read again or asked for."""
        return [name for node in self.nodes for name in node.outputs if self.values[name].dtype == np.float32]

    def normal(self, *shape):
        return self.rng.standard_normal(shape, np.float32)

    def input(self, *shape):
        value = self.normal(*shape)
        if self.is_spoilt and value.size > 8:
            value.flat[self.rng.integers(value.size, size=3)] = np.nan, self.pick([np.nan, np.inf]), -np.inf
        return self._named("x", value)

    def constant(self, value):
        """Python's floats become float32."""
        value = np.asarray(value)
        name = self._named("c", value.astype(np.float32) if value.dtype.kind == "f" else value)
        self.constant_names.add(name)
        return name

    def weights(self, shape, terms):
        """Scaled so that a sum of this many terms is as large as one. Layers share weights where shapes allow."""
        earlier = sorted(name for name in self.constant_names if self.shape(name) == tuple(shape))
        if earlier and len(shape) > 1 and self.chance(70):
            return self.pick(earlier)
        return self.constant(self.normal(*shape) / terms**0.5)

    def _named(self, prefix, value):
        name = f"{prefix}{len(self.values)}"
        self.values[name] = value
        return name

    def __call__(self, op, *inputs, **attributes):
        return self.several(1, op, *inputs, **attributes)[0]

    def several(self, count, op, *inputs, **attributes):
        """Add a node with this many outputs. An input is a tensor's name, "" for none, or a constant's contents."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        node = Node(op, names, [f"t{len(self.values) + position}" for position in range(count)], attributes)
        results = evaluate(node, self.values)
        for value in results.values():
            finite = value[np.isfinite(value)]
            require(0 < value.size <= MOST_ELEMENTS and np.abs(finite.astype(float)).max(initial=0) <= LARGEST_VALUE)
            # A tensor that is mostly NaN would agree with anything.
            require(finite.size >= value.size / 3 if self.is_spoilt else finite.size == value.size)
        self.values.update(results)
        self.nodes.append(node)
        return node.outputs

    def attempt(self, layers, x):
        """`layers(draft, x)`, which gives their last tensor. If they are unsuitable, they leave no node."""
        count, was_portable = len(self.nodes), self.is_portable
        try:
            return layers(self, x)
        except Unsuitable:
            self.nodes, self.is_portable = self.nodes[:count], was_portable
            return None

    def finish(self):
        # Winograd spreads a NaN over its whole tile, as the manual says.
        scheduler = SchedulerFile(kernels=self.choices)
        options = Options(
            fusion=self.chance(95),
            winograd=not self.is_spoilt,
            machine=self.machine,
            scheduler=scheduler,
            check_bounds=self.number % 4 > 0,
        )
        wanted = frozenset(name for name in self.computed() if self.chance(6))
        constants = frozenset(self.constant_names)
        return Case(self.number, tuple(self.nodes), self.values, constants, wanted, options, self.is_portable)
