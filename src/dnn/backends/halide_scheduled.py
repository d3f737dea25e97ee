"""Groups that a scheduler file names: how entries find their layers, and the plain NCHW kernels that they schedule."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import halidepy as hl
from dnn.backends.halide_kernel import Epilogue
from dnn.backends.tracing import Step, Trace
from dnn.errors import expect, located
from dnn.graph import Graph, Layer
from dnn.layers import Kind, Tensor, operator_of
from dnn.layers.tensor import Shape, cast, variables
from dnn.schedules import generic
from dnn.schedules.directed import AXES, Nest, accumulate_inside, place_helper, rehearse
from dnn.schedules.machine import Machine
from dnn.schedules.scheduler_file import Directive, SchedulerFile, in_entry

HELPERS = {"Conv": "constant_exterior", "LRN": "padded_sq"}
"""The tensor in an operator's definition that a file may place, as `<layer>_<tensor>`."""
TUNABLE = ("Conv", "Gemm", "MatMul")
"""The operators whose fast kernels have choices."""
_WITHOUT_LOOPS = (Kind.HOST, Kind.RESHAPE)


def check(file: SchedulerFile, graph: Graph) -> None:
    """Refuse all that is wrong whatever the input's shape, and warn of entries that can have no effect."""
    layers = {layer.name: layer for layer in graph.layers}
    owners = {f"{layer.name}_{HELPERS[node.op]}": layer for layer, node in graph.nodes() if node.op in HELPERS}
    idle: list[tuple[int, str]] = []
    # Helpers come last, so that a fault in a layer's entry is not laid at the door of its helper.
    for name, (line, directives) in sorted(file.functions.items(), key=lambda entry: entry[0] in owners):
        with located(file.path), in_entry(name):
            if name in owners:
                consumer = _check_consumer(graph, owners[name], directives)
                rehearse(_directives(file, consumer), directives)
            elif name not in layers:
                idle.append((line, f"'{name}' matches no layer"))
            else:
                rehearse(directives)
                if all(operator_of(node).kind in _WITHOUT_LOOPS for node in layers[name].nodes):
                    idle.append((line, f"the layer '{name}' has no loops to schedule"))
    for name, line in file.kernel_lines.items():
        if name not in layers or not any(node.op in TUNABLE for node in layers[name].nodes):
            idle.append((line, f"'{name}' matches no layer that has a convolution or a matrix product"))
    for line, cause in idle:
        warnings.warn(f"{file.path}: line {line}: {cause}", stacklevel=3)


def _check_consumer(graph: Graph, owner: Layer, directives: Sequence[Directive]) -> str:
    """The one layer that a helper's directives name, which must be its own or one that can be fused into that."""
    fused, tensors = {owner.name}, set(owner.outputs)
    for layer in graph.sorted_layers():
        is_elementwise = all(operator_of(node).kind is Kind.ELEMENTWISE for node in layer.nodes)
        if is_elementwise and tensors.intersection(layer.inputs):
            fused.add(layer.name)
            tensors.update(layer.outputs)
    named = _consumers(directives)
    for name, line in named.items():
        expect(name in fused, f"line {line}: '{name}' is not a layer in the fused group of '{owner.name}'")
        expect(name == next(iter(named)), f"line {line}: a helper is computed and stored in the same function")
    return next(iter(named), owner.name)


def _consumers(directives: Sequence[Directive]) -> dict[str, int]:
    return {each.names[0]: each.line for each in directives if each.kind.endswith("_at")}


def _directives(file: SchedulerFile, name: str) -> tuple[Directive, ...]:
    return file.functions[name].directives if name in file.functions else ()


def final_steps(file: SchedulerFile, trace: Trace) -> list[Step]:
    """The step that computes each layer that the file names. It ends its group, so no entry is fused away."""
    named = {*file.functions, *(name for entry in file.functions.values() for name in _consumers(entry.directives))}
    steps = [step for step in trace.steps if step.layer.name in named and step.kind not in _WITHOUT_LOOPS]
    return list({step.layer.name: step for step in steps}.values())


@dataclass
class Directed:
    """A group, with its directives. `helper` has those of its first step's helper, if that has an entry."""

    path: str
    group: Sequence[Step]
    directives: Sequence[Directive]
    helper: Sequence[Directive]

    @classmethod
    def find(cls, file: SchedulerFile, group: Sequence[Step], final: Sequence[Step]) -> Directed | None:
        first, name = group[0], group[-1].layer.name
        is_named = any(step is group[-1] for step in final)
        helper = _directives(file, f"{first.layer.name}_{HELPERS[first.node.op]}") if first.node.op in HELPERS else ()
        if _consumers(helper).keys() - ({name} if is_named else set()):
            helper = ()  # Its consumer is in another group: fusion is off, or a tensor between them was asked for.
        if not (is_named or helper):
            return None
        return cls(file.path, group, _directives(file, name) if is_named else (), helper)

    def define(
        self, sources: Mapping[int, hl.ImageParam], positions: Sequence[int], finish: Epilogue, machine: Machine
    ) -> list[hl.Func]:
        """The Funcs for the outputs at these positions, each over the `image_shape` of its tensor."""
        first, helper = self.group[0], None
        with located(self.path):
            for kind, _, line, _ in (*self.directives, *self.helper):
                remedy = "call setPreferableTarget with DNN_TARGET_OPENCL or DNN_TARGET_CUDA"
                expect(machine.is_gpu or not kind.startswith("gpu"), f"line {line}: {kind} is for a GPU; {remedy}")
        helper_name = _printable(f"{first.layer.name}_{HELPERS.get(first.node.op)}")
        inputs: list[hl.Func | hl.ImageParam | None] = [sources.get(at) for at in range(len(first.inputs))]
        if self.helper and (image := sources.get(0)) is not None:
            # A convolution that needs no padding has no such tensor, so its helper is a copy of its input.
            at = variables(image.dimensions())[::-1]
            helper = inputs[0] = hl.Func(helper_name)
            helper[at] = image[at]
        definition = first.define(inputs)
        for tensor in definition.tensors:
            if helper is not None and tensor.name == HELPERS[first.node.op]:
                tensor.name = helper_name
                helper = tensor.func

        outputs = [definition.outputs[position] for position in positions]
        nests, level = [self._output(output, finish) for output in outputs], None
        if helper is not None:
            with located(self.path), in_entry(helper_name):
                expect(helper.dimensions() == len(AXES), f"line {self.helper[0].line}: this needs an image of 4 axes")
                level = place_helper(helper, self.helper, nests[0])
        for stage in definition.stages:
            if stage is definition.stages[-1] and stage.domain is not None and [stage.shape] == _shapes(outputs):
                axes = dict(zip(_axis_names(stage.rank), variables(stage.rank)))
                accumulate_inside(stage.func, stage.domain, axes, nests[0], level)
            else:
                generic.schedule_stage(stage, machine)
        return [nest.func for nest in nests]

    def _output(self, output: Tensor, finish: Epilogue) -> Nest:
        func, sizes = hl.Func(_printable(self.group[-1].layer.name)), _image_sizes(output.shape)
        index = [hl.Var(name) for name in _axis_names(output.rank)]
        at = [hl.Var(name) for name in reversed(sizes)]
        func[tuple(at)] = cast(output.dtype, finish(output[index], index[::-1]))
        func.reorder(*map(hl.Var, AXES), *(var for var in at if var.name() not in AXES))
        with located(self.path), in_entry(self.group[-1].layer.name):
            return Nest(func, self.directives, sizes)


def image_shape(shape: Shape) -> Shape:
    """The same elements with axes n, c, y and x, where those that the tensor lacks have size 1."""
    return tuple(_image_sizes(shape).values())


def _axis_names(rank: int) -> list[str]:
    if rank < len(AXES):
        return list(("", "c", "nc", "ncx")[rank])
    return ["n", "c", *(f"axis{axis}" for axis in range(2, rank - 2)), "y", "x"]


def _image_sizes(shape: Shape) -> dict[str, int]:
    return dict.fromkeys(_axis_names(max(len(shape), len(AXES))), 1) | dict(zip(_axis_names(len(shape)), shape))


def _shapes(tensors: Sequence[Tensor]) -> list[Shape]:
    return [tensor.shape for tensor in tensors]


def _printable(name: str) -> str:
    """A loop nest has one construct on each line, whatever is in a layer's name."""
    return "".join(letter if letter.isprintable() else "?" for letter in name)
