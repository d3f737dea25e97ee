"""For `halidepy show`: finding the pipeline that a script defines, and giving it inputs."""

from __future__ import annotations

import ast
import inspect
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from halidepy import imageio
from halidepy.drawing.execution.grids import is_interleaved
from halidepy.errors import HalideError
from halidepy.ir.build import as_int
from halidepy.ir.expr import Const, Expr, Variable
from halidepy.ir.function import Argument, Image, Parameter
from halidepy.lang.auto.jit_schedule import gives_schedule
from halidepy.lang.buffer.buffer import Buffer, as_element
from halidepy.lang.expr.types import Type
from halidepy.lang.func.parameters import ImageParam
from halidepy.lang.jit import Jitted
from halidepy.lang.run import binding
from halidepy.lang.run.runnable import Runnable
from halidepy.lower.input_bounds import input_bounds
from halidepy.target import get_jit_target_from_environment

SIDE = 16
"""Of an output or an image whose size nobody gave."""
_MOST_POINTS = 1 << 28
_VALUES = "Give a Python literal, a picture or .npy file, or a NumPy type and shape such as uint8[480,640]."


def find(script: Path, name: str) -> object:
    """It runs the script as an import would, so what is under `if __name__ == "__main__"` does not run."""
    module = sys.modules["__script__"] = ModuleType("__script__")
    module.__file__ = str(script)
    sys.path.insert(0, str(script.resolve().parent))
    sys.argv = [str(script)]
    exec(compile(script.read_bytes(), str(script), "exec", dont_inherit=True), vars(module))
    if name not in vars(module):
        names = [key for key, value in vars(module).items() if _is_showable(value, module)]
        remedy = f"It has {', '.join(names)}." if names else "It has no Func or function at its top level."
        raise HalideError(f"{script} defines nothing called {name!r}.", remedy)
    return vars(module)[name]


def _is_showable(value: object, module: ModuleType) -> bool:
    return isinstance(value, Runnable | Jitted) or (inspect.isfunction(value) and value.__module__ == module.__name__)


def parse_argument(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise HalideError(f"The argument {text!r} has no name.", "Write it as name=value.")
    if spec := re.fullmatch(r"(bool|u?int(?:8|16|32|64)|float(?:16|32|64))\[([\d, ]*)\]", value):
        return name, _noise(spec[1], [int(side) for side in re.findall(r"\d+", spec[2])])
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        if not Path(value).is_file():
            raise HalideError(f"{value!r} is neither a value nor a file.", _VALUES) from None
    try:
        return name, np.load(value) if value.endswith(".npy") else imageio.imread(value)
    except (ValueError, EOFError) as error:
        raise HalideError(f"{value} cannot be read as an array: {error}.", _VALUES) from None


def build(
    found: object, arguments: Mapping[str, Any], sizes: Sequence[int] | None, say: Callable[[str], None]
) -> Runnable:
    """A function is called with the arguments. A Func or Pipeline has its inputs of those names bound to them."""
    if isinstance(found, Runnable):
        _bind(found, arguments)
        return found
    if not callable(found):
        remedy = "Name a Func, a Pipeline, or a function that returns one."
        raise HalideError(f"That name holds a value of the Python type {type(found).__name__}.", remedy)
    signature, values = inspect.signature(found), dict(arguments)
    first = next(iter(signature.parameters.values()), None)
    guessed = None
    if first and first.default is first.empty and first.kind < first.VAR_POSITIONAL and first.name not in values:
        guessed = first.name
        values[guessed] = _noise("uint8", sizes[::-1] if sizes and len(sizes) == 2 else [SIDE, SIDE])
        say(f"Taking {guessed} to be a 2-D image of uint8. For another, try --arg {guessed}=float32[3,8,8]")
    if not isinstance(found, Jitted):
        values = {name: _image_param(name, v) if isinstance(v, np.ndarray) else v for name, v in values.items()}
    try:
        signature.bind(**values)
    except TypeError as error:
        raise HalideError(f"The function cannot be called: {error}.", "Pass each as --arg name=value.") from None
    result = _traced(found, values, sizes) if isinstance(found, Jitted) else found(**values)
    if not isinstance(result, Runnable):
        cause = f"The function returned a value of the Python type {type(result).__name__}."
        raise HalideError(cause, "It must return a Func or a Pipeline.")
    for parameter in result._program().inputs:
        if parameter.name == guessed:
            parameter.argument = None  # so that `sample_inputs` makes one of the size that is needed
    return result


def _traced(function: Jitted, values: dict[str, Any], sizes: Sequence[int] | None) -> Runnable:
    """As for a call whose `out` has these sizes, since the autoscheduler's choices depend on them."""
    program = function._build(function._named((), values)).result._program()
    if sizes:
        _check_points(sizes)
        return function.trace(**values, out=[image.array.T for image in binding.allocate_outputs(program, sizes)])
    rank = next((value.ndim for value in values.values() if isinstance(value, np.ndarray)), None)
    if not gives_schedule(program) and any(buffer.dimensions != rank for buffer in program.output_buffers):
        raise HalideError("The function has no schedule, and no image of its result's rank.", "Pass --size.")
    return function.trace(**values)


def _image_param(name: str, array: NDArray[Any]) -> ImageParam:
    buffer = Buffer(array)
    image = ImageParam(buffer.type(), array.ndim, name)
    image.set(buffer)
    return image


def _bind(f: Runnable, arguments: Mapping[str, Any]) -> None:
    inputs = {parameter.name: parameter for parameter in f._program().inputs}
    for name, value in arguments.items():
        if name not in inputs:
            raise HalideError(f"The pipeline has no input called {name!r}.", f"It has {', '.join(inputs) or 'none'}.")
        parameter, dtype = inputs[name], inputs[name].type.dtype
        if parameter.dimensions is None:
            parameter.argument = as_element(name, Type._of(parameter.type), value)
        elif isinstance(value, np.ndarray) and value.dtype == dtype and value.ndim == parameter.dimensions:
            parameter.argument = binding.as_image(value)
        else:
            cause = f"{name} takes {parameter.dimensions} dimensions of {dtype}."
            raise HalideError(cause, "Pass an array of that kind.")


def small_sizes(f: Runnable, sizes: Sequence[int] | None = None) -> list[int]:
    """One sheet of the output, with its channels if they are interleaved. It is no larger than the sizes, if given."""
    program = f._program()
    record = program.funcs[program.outputs[0]]
    if sizes is None:
        bounded = {each.dimension: as_int(each.extent) for each in record.schedule.bounds}
        sizes = [bounded.get(dimension) or SIDE for dimension in range(len(record.vars))]
    kept = 3 if is_interleaved(sizes) else 2
    return [min(size, SIDE) if dimension < kept else 1 for dimension, size in enumerate(sizes)]


@contextmanager
def sample_inputs(f: Runnable, sizes: Sequence[int]) -> Iterator[None]:
    """For a while, each unbound image holds noise. It is as large as the output, and larger where more is read."""
    program = f._program()
    unbound = [each for each in program.inputs if each.argument is None and each.dimensions is not None]
    if missing := [each.name for each in program.inputs if each.argument is None and each not in unbound]:
        raise HalideError(f"The Param {missing[0]} has no value.", f"Pass --arg {missing[0]}=VALUE.")
    _check_points(sizes)
    given: dict[Parameter, Argument] = dict(zip(program.output_buffers, binding.allocate_outputs(program, sizes)))
    given |= {each: each.argument for each in program.inputs if each.argument is not None}
    lasts = {dimension: size - 1 for dimension, size in enumerate(sizes)}
    spans = {each: [(0, lasts.get(d, SIDE - 1)) for d in range(each.dimensions or 0)] for each in unbound}
    given |= {each: _noisy_image(each, spans[each]) for each in unbound}
    known: dict[Variable, Expr] = {
        var: Const(var.type, number) for each, value in given.items() for var, number in each.describe(value).items()
    }
    boxes = input_bounds(program, get_jit_target_from_environment(), known) if unbound else {}
    for each in unbound:
        for dimension, (low, high) in enumerate(boxes.get(each, ())):
            spans[each][dimension] = min(as_int(low) or 0, 0), max(as_int(high) or 0, spans[each][dimension][1])
    try:
        for each in unbound:
            each.argument = _noisy_image(each, spans[each])
        yield
    finally:
        for each in unbound:
            each.argument = None


def _noisy_image(image: Parameter, spans: Sequence[tuple[int, int]]) -> Image:
    shape = [high - low + 1 for low, high in reversed(spans)]
    return Image(_noise(image.type.dtype, shape).T, tuple(low for low, _ in spans))


def _noise(dtype: DTypeLike, shape: Sequence[int]) -> NDArray[Any]:
    """Floats from 0 to 1, and integers that any type can hold."""
    _check_points(shape)
    random, kind = np.random.default_rng(0), np.dtype(dtype).kind
    if kind == "f":
        return np.asarray(random.random(shape, np.float32), dtype)
    return np.asarray(random.integers(0, 2 if kind == "b" else 128, shape, "u1"), dtype)


def _check_points(shape: Sequence[int]) -> None:
    if math.prod(shape) > _MOST_POINTS:
        raise HalideError(f"An image of {list(shape)} has over {_MOST_POINTS:,} points.", "Use a smaller size.")
