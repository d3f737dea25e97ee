"""From a trace to a program: a list of calls, over tensors that have layouts but no addresses yet.

The steps are fused into groups, and each group in turn adds the calls that it needs. That may be none:

    a = Conv(x, w); b = Relu(a)      one call of a fast kernel, with the Relu as its epilogue. It writes channel blocks.
    c = Transpose(b)                 no call, since `c` is a view of `b`
    d = TopK(c)                      one call that copies `c` into a plain array, and then host code

`_Lowering._add` lists all the cases.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import halidepy as hl
from dnn.backends.compiled import scan
from dnn.backends.options import Options
from dnn.kernels import copies, elementwise, integer, plain, registry
from dnn.kernels.algorithm import Action, Calls, HostCall
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.machine import Machine
from dnn.kernels.site import Destination, Site, merged
from dnn.layers import Kind
from dnn.layers.movement import Range
from dnn.optimize import rearranging
from dnn.optimize.folding import chain_of
from dnn.optimize.fusion import Chain, group_steps
from dnn.optimize.layout import BYTES, IN_BLOCKS, Layouts, can_be_blocked, longest_runs
from dnn.optimize.memory import Slot
from dnn.optimize.retyping import retyped
from dnn.optimize.scales import with_scales_moved
from dnn.optimize.views import Stored, View, loops_over
from dnn.scheduler_file.apply import Directed, final_steps, image_shape
from dnn.sizes import same, same_shape, typical
from dnn.trace import Constants, Step, Trace


@dataclass
class Program:
    actions: list[Action]
    outputs: dict[str, Stored] = field(default_factory=dict)
    of_layer: defaultdict[str, list[Action]] = field(default_factory=lambda: defaultdict(list))
    """The actions that have a part in each layer. Fused layers share theirs."""
    kernels: dict[str, str] = field(default_factory=dict)
    """The registry's name for the kernel of each layer that leads a group and has one."""


def lower(trace: Trace, options: Options, machine: Machine) -> Program:
    with trace.scope:
        flops = sum(typical(step.flops) for step in trace.steps)
        return _Lowering(trace, options, Calls(machine, trace.scope, flops)).program()


class _Lowering:
    def __init__(self, trace: Trace, options: Options, calls: Calls) -> None:
        is_halved = calls.machine.is_gpu and calls.machine.floats == "float16"
        trace = retyped(trace, np.float32, np.float16) if is_halved else retyped(trace, np.float16, np.float32)
        self.trace, self.options, self.machine, self.types = trace, options, calls.machine, trace.types
        self.calls, self.constants = calls, Constants(trace.constants)
        copy = functools.partial(copies.add, calls)
        self.layouts = Layouts(trace, self.constants, self.machine.lanes, copy, self._storage())

    def _storage(self) -> dict[np.dtype[Any], np.dtype[Any]]:
        """The types that blocks are stored in, which are those that the convolutions multiply."""
        convolutions = [step for step in self.trace.steps if step.node.op == "ConvInteger"]
        has_wide = any(integer.has_wide_weights(step, self.constants) for step in convolutions)
        widened = BYTES if has_wide or not self.machine.has_byte_dot else ()
        return {np.dtype(np.float32): self.machine.stored_floats, **dict.fromkeys(widened, np.dtype(np.int16))}

    def program(self) -> Program:
        trace, scheduler, program = self.trace, self.options.scheduler, Program(self.calls.added)
        final, wanted = final_steps(scheduler, trace), set(trace.outputs)
        kept = [*trace.outputs, *(name for step in final for name in step.node.outputs)]
        steps = with_scales_moved(replace(trace, outputs=kept)) if self.options.fusion else trace.steps
        readings = Counter([*kept, *(name for step in steps for name in step.node.inputs)])
        pending = deque(map(self._site, group_steps(replace(trace, steps=steps, outputs=kept), self.options.fusion)))
        for site, following in itertools.pairwise(pending if self.options.fusion else ()):
            result = site.group[-1].node.outputs[0]
            is_only_reader = readings[result] == 1 and following.step.node.inputs[:1] == [result]
            if is_only_reader and not Directed.find(scheduler, following.group, final):
                site.following = following
        while pending:
            start, site = len(program.actions), pending.popleft()
            group = list(site.group)
            if kernel := self._add(site, Directed.find(scheduler, group, final)):
                program.kernels[site.step.layer.name] = kernel.name
                group += [step for _ in range(kernel.following(site)) for step in pending.popleft().group]
            for layer in {step.layer.name for step in group}:
                program.of_layer[layer] += program.actions[start:]
            if group[-1].outputs is not None:
                program.outputs.update(
                    (name, self.layouts.plain(name)) for name in group[-1].node.outputs if name in wanted
                )
        program.outputs.update((name, self.layouts.plain(name)) for name in wanted & trace.formulas.keys())
        return program

    def _site(self, group: Sequence[Step]) -> Site:
        return Site(group, self.layouts, self.constants, self.calls, self.options.choice(group[0].layer.name))

    def _add(self, site: Site, directed: Directed | None) -> registry.Kernel | None:
        """Add the calls for one group, and return its fast kernel if it got one.

        `directed` is given where a scheduler file has directives for the group.
        """
        group, step = site.group, site.step
        outputs = [name for name in group[-1].node.outputs if name]
        self.calls.layer = step.layer.name
        if isinstance(step.geometry, Trace):
            body = _Lowering(step.geometry, self.options, self.calls)
            scan.add(step, self.calls, self.layouts, body.layouts, body.program)
        elif step.kind is Kind.HOST:
            inputs = [self.layouts.plain(name) if name else None for name in step.node.inputs]
            slots = [self.layouts.create(name) if name and step.outputs else None for name in step.node.outputs]
            self.calls.added.append(HostCall(step, inputs, slots))
        elif all(self.types[name].is_empty for name in outputs):
            for name in outputs:
                self.layouts.create(name)
        elif step.kind is Kind.RESHAPE and outputs == step.node.outputs[:1]:
            self.layouts.reshape(outputs[0], step.node.inputs[0])
        elif step.node.op == "Widen" and len(group) == 1 and not self.machine.is_gpu:
            self.layouts.bind(outputs[0], self.layouts.view(step.node.inputs[0], blocked=True))
        elif directed:
            self._add_directed(group, directed)
        elif step.kind is Kind.ELEMENTWISE:
            self._add_elementwise(group)
        elif step.node.op == "Concat":
            self._add_concatenation(step)
            self._add_elementwise(group[1:])
        elif views := self._rearranged(step):
            for name, view in zip(step.node.outputs, views):
                self.layouts.bind(name, view)
            self._add_elementwise(group[1:])
        elif kernel := registry.best_for(site):
            kernel.add(site)
            return kernel
        else:
            plain.add_definition(self.calls, step, *self._plain_arguments(group))
        return None

    def _rearranged(self, step: Step) -> list[View]:
        """The step's outputs as views, or [] unless all can be. A GPU copies whole arrays, so it gets no views."""
        name, rule = step.node.inputs[0] if step.node.inputs else "", rearranging.RULES.get(step.node.op)
        if rule is None or self.machine.is_gpu or self.types[name].is_empty:
            return []
        views = rule(step, self.layouts.view(name, blocked=True), self.constants)
        # A rule that fails on this view may work on a dense copy. A stand-in tells, before anything is copied.
        dense = View.of(Slot.new(self.types[name].shape, self.types[name].dtype))
        if not all(views) and all(rule(step, dense, self.constants)):
            views = rule(step, View.of(self.layouts.plain(name)), self.constants)
        return list(filter(None, views)) if all(views) else []

    def _add_elementwise(self, steps: Sequence[Step]) -> None:
        if not steps:
            return None
        name, chain = steps[-1].node.outputs[0], chain_of(None, steps, self.constants)
        result = self.types[name]
        is_blocked = (
            can_be_blocked(result)
            and all(given.dtype in IN_BLOCKS for step in steps for given in step.inputs if given)
            and any(
                same_shape(each.shape, result.shape) and self.layouts.is_blocked(each.name) for each in chain.operands
            )
        )
        output = self.layouts.create(name, is_blocked)
        cost = typical(sum(step.flops for step in steps)) // typical(result.size)
        if not self.machine.is_gpu:
            views = [self.layouts.operand_in_place(each, result.shape, is_blocked) for each in chain.operands]
            views = [*(view.broadcast(output.shape) for view in views), View.of(output)]
            if (loops := loops_over(views)) is not None:
                return elementwise.add(self.calls, chain, [view.first for view in views], loops, cost)
        operands = [self.layouts.operand(operand, result.shape, is_blocked) for operand in chain.operands]
        if not self.machine.is_gpu:
            return elementwise.add_on_arrays(self.calls, chain, [*operands, output], cost)
        destination = merged(
            Destination(output, chain, operands), longest_runs(output.shape, [each.shape for each in operands])
        )
        assert destination
        return plain.add_chain(self.calls, chain, destination.operands, destination.output)

    def _add_concatenation(self, step: Step) -> None:
        """Join blocked images as they are, and have parts that are runs of the result written straight into it."""
        name, parts = step.node.outputs[0], [part for part in step.node.inputs if not self.types[part].is_empty]
        axis, lanes = step.node.attributes["axis"] % len(self.types[name].shape), self.machine.lanes
        whole_blocks = axis != 1 or all(same(self.types[part].shape[1] % lanes, 0) for part in parts[:-1])
        is_blocked = whole_blocks and any(map(self.layouts.is_blocked, parts))
        output, axis = self.layouts.create(name, is_blocked), 1 - axis if is_blocked and axis < 2 else axis
        if self.machine.is_gpu:
            return plain.add_concatenation(self.calls, step, list(map(self.layouts.plain, parts)), axis, output)
        start = 0
        for part in parts:
            source = self.layouts.in_layout(part, is_blocked)
            place = View.of(output).sliced(axis, Range(start, source.shape[axis]))
            assert place
            whole, run = source.as_dense(), place.as_dense()
            if not (
                isinstance(whole, Slot) and isinstance(run, Slot) and whole.dtype == run.dtype and whole.move_into(run)
            ):
                self.layouts.copy(source, place)
            start += source.shape[axis]
        return None

    def _plain_arguments(self, group: Sequence[Step]) -> tuple[dict[int, Stored], dict[int, Slot], Chain, list[Stored]]:
        """For running the first step's own definition: its inputs, the outputs, the chain and the chain's operands."""
        step = group[0]
        read = [position for position, given in enumerate(step.inputs) if given and not given.is_empty]
        inputs = {at: self.layouts.plain(step.node.inputs[at]) for at in read if at not in step.contents}
        slots = {at: self.layouts.create(name) for at, name in enumerate(group[-1].node.outputs) if name}
        chain = chain_of(step.node.outputs[0], group[1:], self.constants)
        operands = [self.layouts.operand(operand, slots[0].shape, False) for operand in chain.operands]
        return inputs, {at: slot for at, slot in slots.items() if not same(slot.size, 0)}, chain, operands

    def _add_directed(self, group: Sequence[Step], directed: Directed) -> None:
        (inputs, outputs, chain, operands), machine = self._plain_arguments(group), self.machine

        def define(params: Sequence[hl.ImageParam], epilogue: Epilogue) -> list[hl.Func]:
            return directed.define(dict(zip(inputs, params)), list(outputs), epilogue, machine)

        images = [slot.reshape(image_shape(slot.shape)) for slot in outputs.values()]
        plain.add_call(self.calls, list(inputs.values()), chain, operands, images, define, ("directed", id(directed)))
