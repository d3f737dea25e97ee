"""Groups that a scheduler file names, and the plain NCHW kernels that it schedules for them.

A file may also place an operator's helper (see `HELPERS`), as `<layer>_<tensor>`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import halidepy as hl
from dnn.errors import expect, located
from dnn.kernels import generic
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.machine import Machine
from dnn.kernels.plain import HELPERS
from dnn.layers import Kind, Tensor
from dnn.layers.tensor import Shape, cast, variables
from dnn.scheduler_file.nest import AXES, Nest, accumulate_inside, place_helper
from dnn.scheduler_file.parse import Directive, SchedulerFile, in_entry
from dnn.sizes import same_shape
from dnn.trace import Step, Trace

WITHOUT_LOOPS = (Kind.HOST, Kind.RESHAPE)


def consumers(directives: Sequence[Directive]) -> dict[str, int]:
    return {each.names[0]: each.line for each in directives if each.kind.endswith("_at")}


def directives_of(file: SchedulerFile, name: str) -> tuple[Directive, ...]:
    return file.functions[name].directives if name in file.functions else ()


def final_steps(file: SchedulerFile, trace: Trace) -> list[Step]:
    """The step that computes each layer that the file names. It ends its group, so no entry is fused away."""
    named = {*file.functions, *(name for entry in file.functions.values() for name in consumers(entry.directives))}
    steps = [step for step in trace.steps if step.layer.name in named and step.kind not in WITHOUT_LOOPS]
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
        helper = directives_of(file, f"{first.layer.name}_{HELPERS[first.node.op]}") if first.node.op in HELPERS else ()
        if consumers(helper).keys() - ({name} if is_named else set()):
            helper = ()  # Its consumer is in another group: fusion is off, or a tensor between them was asked for.
        if not (is_named or helper):
            return None
        return cls(file.path, group, directives_of(file, name) if is_named else (), helper)

    def define(
        self, sources: Mapping[int, hl.ImageParam], positions: Sequence[int], epilogue: Epilogue, machine: Machine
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
        nests, level = [self._output(output, epilogue) for output in outputs], None
        if helper is not None:
            with located(self.path), in_entry(helper_name):
                expect(helper.dimensions() == len(AXES), f"line {self.helper[0].line}: this needs an image of 4 axes")
                level = place_helper(helper, self.helper, nests[0])
        for tensor in definition.stored:
            is_result = (
                tensor is definition.stored[-1] and len(outputs) == 1 and same_shape(tensor.shape, outputs[0].shape)
            )
            if is_result and tensor.domain is not None:
                axes = dict(zip(_axis_names(tensor.rank), variables(tensor.rank)))
                accumulate_inside(tensor.func, tensor.domain, axes, nests[0], level)
            else:
                generic.schedule_stored(tensor, machine)
        return [nest.func for nest in nests]

    def _output(self, output: Tensor, epilogue: Epilogue) -> Nest:
        func, sizes = hl.Func(_printable(self.group[-1].layer.name)), _image_sizes(output.shape)
        index = [hl.Var(name) for name in _axis_names(output.rank)]
        at = [hl.Var(name) for name in reversed(sizes)]
        func[tuple(at)] = cast(output.dtype, epilogue(output[index], index[::-1]))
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


def _printable(name: str) -> str:
    """A loop nest has one construct on each line, whatever is in a layer's name."""
    return "".join(letter if letter.isprintable() else "?" for letter in name)
