"""From a trace to a program: kernels and host steps, over tensors that have layouts but no addresses yet."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import halidepy as hl
from dnn.backends.halide_actions import MOST_PARTS, Actions, HostCall
from dnn.backends.halide_forms import Form, Forms, Options, Packings
from dnn.backends.halide_kernel import Epilogue, Kernel
from dnn.backends.halide_scheduled import Directed, final_steps, image_shape
from dnn.backends.tracing import Step, Trace
from dnn.layers import Kind
from dnn.layers.tensor import Shape
from dnn.optimize.folding import chain_of
from dnn.optimize.fusion import Chain, group_steps, meaning_of
from dnn.optimize.layout import Layouts, Stored, can_be_blocked, longest_runs, merge_axes
from dnn.optimize.memory import Slot
from dnn.schedules import blocked
from dnn.schedules.machine import Machine


@dataclass
class Program:
    inputs: dict[str, Slot]
    actions: list[Kernel | HostCall]
    outputs: dict[str, Stored]
    of_layer: defaultdict[str, list[Kernel | HostCall]] = field(default_factory=lambda: defaultdict(list))
    """The actions that have a part in each layer. Fused layers share theirs."""


def lower(trace: Trace, options: Options, packings: Packings, machine: Machine) -> Program:
    lowering = _Lowering(trace, options, packings, machine)
    layouts, wanted = lowering.layouts, set(trace.outputs)
    program = Program({name: layouts.create(name) for name in trace.inputs}, lowering.actions.added, {})
    final = final_steps(options.scheduler, trace)
    kept = [*trace.outputs, *(name for step in final for name in step.node.outputs)]
    readings = Counter([*kept, *(name for step in trace.steps for name in step.node.inputs)])
    pending = deque(group_steps(replace(trace, outputs=kept), options.fusion))
    while pending:
        start, group = len(program.actions), pending.popleft()
        directed, result = Directed.find(options.scheduler, group, final), group[-1].node.outputs[0]
        leads_on = options.fusion and pending and readings[result] == 1 and pending[0][0].node.inputs[:1] == [result]
        is_free = leads_on and not directed and not Directed.find(options.scheduler, pending[0], final)
        if is_free and lowering.forms.is_expansion(group[0], pending[0][0]):
            lowering.add_expansion(group, pending[0])
            group = [*group, *pending.popleft()]
        else:
            lowering.add(group, directed)
        for layer in {step.layer.name for step in group}:
            program.of_layer[layer] += program.actions[start:]
        if group[-1].outputs is not None:
            program.outputs.update((name, layouts.plain(name)) for name in group[-1].node.outputs if name in wanted)
    return program


class _Lowering:
    def __init__(self, trace: Trace, options: Options, packings: Packings, machine: Machine) -> None:
        self.actions = Actions(machine)
        self.machine, self.types, self.constants = machine, trace.types, dict(trace.constants)
        self.layouts = Layouts(self.types, self.constants, machine.lanes, self.actions.add_conversion)
        self.forms = Forms(self.layouts, self.constants, packings, machine, options)

    def add(self, group: Sequence[Step], directed: Directed | None = None) -> None:
        step, outputs = group[0], [name for name in group[-1].node.outputs if name]
        self.actions.layer = step.layer.name
        if step.kind is Kind.HOST:
            inputs = [self.layouts.plain(name) if name else None for name in step.node.inputs]
            slots = [self.layouts.create(name) if name and step.outputs else None for name in step.node.outputs]
            self.actions.added.append(HostCall(step, inputs, slots))
        elif not any(self.types[name].size for name in outputs):
            for name in outputs:
                self.layouts.create(name)
        elif step.kind is Kind.RESHAPE and outputs == step.node.outputs[:1]:
            self.layouts.view(outputs[0], step.node.inputs[0])
        elif directed:
            self._add_directed(group, directed)
        elif step.kind is Kind.ELEMENTWISE:
            self._add_elementwise(group)
        elif step.node.op == "Concat" and self._add_concatenation(step):
            self._add_elementwise(group[1:])
        elif form := self.forms.find(group):
            self._add_form(group, form)
        else:
            self._add_generic(group)

    def add_expansion(self, pointwise: Sequence[Step], depthwise: Sequence[Step]) -> None:
        self.actions.layer = pointwise[0].layer.name
        self._add_form(depthwise, self.forms.expansion(pointwise, depthwise))

    def _add_form(self, group: Sequence[Step], form: Form) -> None:
        name = group[-1].node.outputs[0]
        operands = [self.layouts.operand(each, self.types[name].shape, form.blocked) for each in form.chain.operands]
        if not form.blocked and not all(merge_axes(each.shape, self.types[name].shape, form.runs) for each in operands):
            # An operand, such as an attention mask, spans only some of the axes that the kernel treats as one.
            if len(group) == 1:
                self._add_generic(group)
            else:
                self.add(group[:1])
                self._add_elementwise(group[1:])
            return
        output, operands = _merged(self.layouts.create(name, form.blocked), operands, form.runs)
        self.actions.add_kernel(
            form.inputs,
            form.chain,
            operands,
            [output],
            lambda params, finish: [form.define(params, finish)],
            (meaning_of(group[0]), self.forms.choice(group[0]), form.meaning),
        )

    def _add_elementwise(self, steps: Sequence[Step]) -> None:
        if not steps:
            return
        name, chain = steps[-1].node.outputs[0], chain_of(None, steps, self.constants)
        shape = self.types[name].shape
        is_blocked = (
            can_be_blocked(self.types[name])
            and all(given.dtype == self.types[name].dtype for step in steps for given in step.inputs if given)
            and any(operand.shape == shape and self.layouts.is_blocked(operand.name) for operand in chain.operands)
        )
        operands = [self.layouts.operand(operand, shape, is_blocked) for operand in chain.operands]
        whole = self.layouts.create(name, is_blocked)
        output, operands = _merged(whole, operands, longest_runs(whole.shape, [each.shape for each in operands]))
        self.actions.add_elementwise(chain, operands, output, sum(step.flops for step in steps))

    def _add_concatenation(self, step: Step) -> bool:
        """Join blocked images as they are, and have parts that are runs of the result written straight into it."""
        name, parts = step.node.outputs[0], [part for part in step.node.inputs if self.types[part].size]
        axis = step.node.attributes["axis"] % len(self.types[name].shape)
        whole_blocks = axis != 1 or all(self.types[part].shape[1] % self.machine.lanes == 0 for part in parts[:-1])
        is_blocked = whole_blocks and any(map(self.layouts.is_blocked, parts))
        shape = (
            blocked.blocked_shape(self.types[name].shape, self.machine.lanes) if is_blocked else self.types[name].shape
        )
        are_runs = math.prod(shape[:axis]) == 1
        if not (are_runs or is_blocked or len(parts) > MOST_PARTS):
            return False

        sources = [self.layouts.blocked(part) if is_blocked else self.layouts.plain(part) for part in parts]
        output = self.layouts.create(name, is_blocked)
        if not are_runs:
            self.actions.add_concatenation(step, sources, axis, output)
            return True
        offset = 0
        for source in sources:
            place = Slot(output.storage, (source.size,), output.dtype, offset)
            if not (isinstance(source, Slot) and source.move_into(place)):
                self.actions.add_copy(source.reshape(place.shape), place)
            offset += place.nbytes
        return True

    def _plain_arguments(self, group: Sequence[Step]) -> tuple[dict[int, Stored], dict[int, Slot], Chain, list[Stored]]:
        """For the first step's own definition: its inputs and the group's outputs by position, and the chain."""
        step = group[0]
        read = [position for position, given in enumerate(step.inputs) if given and given.size]
        inputs = {at: self.layouts.plain(step.node.inputs[at]) for at in read if at not in step.values}
        slots = {at: self.layouts.create(name) for at, name in enumerate(group[-1].node.outputs) if name}
        chain = chain_of(step.node.outputs[0], group[1:], self.constants)
        operands = [self.layouts.operand(operand, slots[0].shape, False) for operand in chain.operands]
        return inputs, {at: slot for at, slot in slots.items() if slot.size}, chain, operands

    def _add_generic(self, group: Sequence[Step]) -> None:
        self.actions.add_definition(group[0], *self._plain_arguments(group))

    def _add_directed(self, group: Sequence[Step], directed: Directed) -> None:
        (inputs, outputs, chain, operands), machine = self._plain_arguments(group), self.machine

        def define(params: Sequence[hl.ImageParam], finish: Epilogue) -> list[hl.Func]:
            return directed.define(dict(zip(inputs, params)), list(outputs), finish, machine)

        images = [slot.reshape(image_shape(slot.shape)) for slot in outputs.values()]
        self.actions.add_kernel(list(inputs.values()), chain, operands, images, define)


def _merged(output: Slot, operands: Sequence[Stored], runs: Sequence[int]) -> tuple[Slot, list[Stored]]:
    def merged_shape(array: Stored) -> Shape:
        shape = merge_axes(array.shape, output.shape, runs)
        assert shape is not None
        return shape

    return output.reshape(merged_shape(output)), [operand.reshape(merged_shape(operand)) for operand in operands]
