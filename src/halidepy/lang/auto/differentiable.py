"""A pipeline that schedules itself when it is first run, and that can make the pipeline of its own gradients."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from halidepy.auto.gradients.merging import merge_scatters, scatters
from halidepy.auto.scheduler.copies import copied_outputs, without_schedules
from halidepy.ir.function import Argument, Image, Parameter
from halidepy.lang.auto.autoschedule import image_param
from halidepy.lang.auto.derivative import propagate_adjoints
from halidepy.lang.auto.jit_schedule import channels_of, compile_unscheduled, gives_schedule
from halidepy.lang.expr.expr import Var
from halidepy.lang.expr.operators import cast
from halidepy.lang.func.func import Func
from halidepy.lang.func.parameters import ImageParam
from halidepy.lang.func.pipeline import Pipeline
from halidepy.lang.jit.traces import tracing
from halidepy.lang.run import binding

if TYPE_CHECKING:
    from halidepy.runtime.jit.compiled import Compiled


class Differentiable:
    def __init__(self, result: Func | Pipeline, parameters: Sequence[Parameter], is_backward: bool = False) -> None:
        """`parameters` are given at each run, in this order. Any others keep what they are bound to."""
        self._result, self._parameters, self._is_backward = result, list(parameters), is_backward
        self._program = result._program()
        self.ranks = [buffer.dimensions or 0 for buffer in self._program.output_buffers]
        self.dtype_names = [buffer.type.dtype.name for buffer in self._program.output_buffers]
        self.fills_its_outputs = self._program.fills_its_outputs
        self._compiled: dict[Hashable, Compiled] = {}
        self._backward: dict[tuple[int, ...], Differentiable] = {}

    def run(self, inputs: Sequence[Argument], outputs: Sequence[Argument]) -> None:
        given = dict(zip(self._parameters, inputs))
        key = tuple(channels_of(each.array.shape, each.mins) for each in (*inputs, *outputs) if isinstance(each, Image))
        if key not in self._compiled:
            with tracing:
                self._compiled[key] = self._compile(given | dict(zip(self._program.output_buffers, outputs)))
        compiled = self._compiled[key]
        arguments = [
            given[each] if each in given else binding.current_argument(each) for each in compiled.program.inputs
        ]
        compiled.run_or_crop([*arguments, *outputs])

    def _compile(self, typical: dict[Parameter, Argument]) -> Compiled:
        if gives_schedule(self._program) and not self._is_backward:
            return self._result._compiled(None)
        return compile_unscheduled(self._result, typical, self._parameters, None, is_gradient=self._is_backward)

    def backward(self, wanted: tuple[int, ...]) -> Differentiable:
        """It takes these same parameters and then each float output's adjoint, and gives the wanted ones' gradients."""
        with tracing:
            if wanted not in self._backward:
                self._backward[wanted] = self._differentiated([self._parameters[position] for position in wanted])
            return self._backward[wanted]

    def _differentiated(self, wanted: Sequence[Parameter]) -> Differentiable:
        """A schedule that was written for the forward pass would not suit the adjoints that also read its Funcs."""
        adjoints, derivatives = [], []
        for output in map(Func, copied_outputs(without_schedules(self._program))):
            point = tuple(output.args())
            for element, type_ in enumerate(output.types()):
                if type_.is_float():
                    adjoints.append(ImageParam(type_, output.dimensions(), f"d_{output.name()}"))
                    part = output
                    if output.outputs() > 1:
                        part = Func(f"{output.name()}_{element}")
                        part[point] = output[point][element]
                    derivatives.append(propagate_adjoints(part, adjoints[-1]))
        for func in (func for derivative in derivatives for func in derivative.funcs()):
            merge_scatters(func._function)
        gradients = []
        for image in map(image_param, wanted):
            parts = [derivative[image] for derivative in derivatives if derivative[image].defined()]
            point, total = tuple(Var(f"d{number}") for number in range(image.dimensions())), Func(f"d_{image.name()}")
            total[point] = sum((part[point] for part in parts), cast(image.type(), 0))
            # A scatter is quickest into a layout of the autoscheduler's choosing, which an output cannot have.
            gradients.append(parts[0] if len(parts) == 1 and not scatters(parts[0]._function) else total)
        parameters = [*self._parameters, *(adjoint._parameter for adjoint in adjoints)]
        return Differentiable(Pipeline(gradients), parameters, is_backward=True)
