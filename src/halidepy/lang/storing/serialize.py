"""Halide's functions for storing a pipeline and reading it back."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeAlias, overload

from halidepy.errors import HalideError, counted
from halidepy.ir import function as ir
from halidepy.ir.foreign import Symbol
from halidepy.ir.program import Program
from halidepy.lang.func.func import Func
from halidepy.lang.func.pipeline import Pipeline
from halidepy.lang.keywords import also_takes
from halidepy.lang.run.runnable import program_of
from halidepy.lang.storing import reader
from halidepy.lang.storing.envelope import HEADER, check_header
from halidepy.lang.storing.limits import Refusal
from halidepy.lang.storing.parameter import Parameter
from halidepy.lang.storing.writer import program_to_bytes

Filename: TypeAlias = str | os.PathLike[str]
Stored: TypeAlias = bytes | bytearray | memoryview | Filename
Parameters: TypeAlias = dict[str, Parameter]


@overload
def serialize_pipeline(pipeline: Pipeline | Func, *, get_params: Literal[False] | None = None) -> bytes: ...
@overload
def serialize_pipeline(pipeline: Pipeline | Func, *, get_params: Literal[True]) -> tuple[bytes, Parameters]: ...
@overload
def serialize_pipeline(pipeline: Pipeline | Func, filename: Filename, *, get_params: Literal[True]) -> Parameters: ...
@overload
def serialize_pipeline(
    pipeline: Pipeline | Func, filename: Filename, *, get_params: bool | None = None
) -> Parameters | None: ...


def serialize_pipeline(
    pipeline: Pipeline | Func, filename: Filename | None = None, *, get_params: bool | None = None
) -> Any:
    """Write the algorithm, the schedule and what the inputs are bound to into a file, or else return them as bytes.

    With `get_params`, it also returns the pipeline's own parameters, by name.
    """
    if not isinstance(filename, str | os.PathLike | None):
        raise HalideError(f"{filename!r} is not the name of a file.", "Pass a path, or nothing to get bytes.")
    program = program_of(pipeline)
    data, parameters = program_to_bytes(program), _by_name(program) if get_params else None
    if filename is None:
        return (data, parameters) if get_params else data
    try:
        Path(filename).write_bytes(data)
    except OSError as error:
        raise HalideError(f"{os.fspath(filename)} cannot be written: {error.strerror}.", "Check the path.") from error
    return parameters


@also_takes(filename="data")
def deserialize_pipeline(
    data: Stored, user_params: Mapping[str, Parameter] | None = None, *, externs: Collection[str] | None = None
) -> Pipeline:
    """A new Pipeline from bytes or a file. Each of `user_params` takes the place of the stored input of that name.

    Running an extern stage calls whichever C function the file names. `externs` lists the only names to accept.
    """
    data, loaded = _read(data)
    outputs, requirements = loaded.program.outputs, loaded.program.requirements
    for each in loaded.program.inputs:
        if isinstance(each, Symbol) and externs is not None and each.name not in set(externs):
            cause = f"The stored pipeline calls the C function {each.name}."
            raise HalideError(cause, "If you trust it to, list that name in externs.")
    if replacements := _replacements(loaded.program, {} if user_params is None else user_params):
        contents = reader.read_again(data, loaded, replacements)
        outputs, requirements = contents.outputs, contents.requirements
    pipeline = Pipeline([Func(output) for output in outputs])
    pipeline._required = requirements
    return pipeline


@also_takes(filename="data")
def deserialize_parameters(data: Stored) -> Parameters:
    """New parameters like a stored pipeline's, by name. Set them, and pass them to `deserialize_pipeline`."""
    program = _read(data)[1].program
    for each in program.inputs:  # the wrappers belong to Funcs that the caller never sees
        each.record = replace(each.record, wrappers=())
    return _by_name(program)


def _read(source: Stored) -> tuple[bytes, reader.Loaded]:
    if not isinstance(source, bytes | bytearray | memoryview | str | os.PathLike):
        cause = f"A pipeline cannot be read from a value of the type {type(source).__name__}."
        raise HalideError(cause, "Pass bytes, or the name of a file.")
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "The data"
    try:
        data = _file_bytes(name) if isinstance(source, str | os.PathLike) else bytes(source)
        return data, reader.read(data, name)
    except Refusal as refusal:
        remedy = "Get a sound copy, or store the pipeline again."
        raise HalideError(f"{name} cannot be read as a pipeline: {refusal}.", remedy) from None


def _file_bytes(name: str) -> bytes:
    try:
        with open(name, "rb") as file:
            start = file.read(HEADER.size)
            if file.seekable():  # a pipe has no size yet
                check_header(start, os.fstat(file.fileno()).st_size, name)
            return start + file.read()
    except OSError as error:
        raise HalideError(f"{name} cannot be read: {error.strerror}.", "Check the path.") from error


def _inputs(program: Program) -> list[ir.Parameter]:
    """Those that a caller supplies. A Func's own buffer counts as an input wherever its shape is used."""
    buffers = {buffer for record in program.funcs.values() for buffer in record.outputs}
    return [each for each in program.inputs if not isinstance(each, Symbol) and each not in buffers]


def _refuse_namesakes(inputs: list[ir.Parameter]) -> None:
    for name, count in Counter(each.name for each in inputs).items():
        if count > 1:
            raise HalideError(f"The pipeline has {count} inputs named {name}.", "Give each a name of its own.")


def _by_name(program: Program) -> Parameters:
    _refuse_namesakes(inputs := _inputs(program))
    return {each.name: Parameter._of(each) for each in inputs}


def _replacements(program: Program, user_params: Mapping[str, Parameter]) -> dict[ir.Parameter, ir.Parameter]:
    """As in Halide, a name that the pipeline lacks is passed over, so one dictionary can serve several pipelines."""
    if not isinstance(user_params, Mapping) or not all(isinstance(each, Parameter) for each in user_params.values()):
        remedy = 'Write {"gain": gain.parameter()}, for a Param or an ImageParam.'
        raise HalideError("user_params must be a dictionary of names and Parameters.", remedy)
    _refuse_namesakes(named := [each for each in _inputs(program) if each.name in user_params])
    replacements = {each: user_params[each.name]._parameter for each in named}
    for stored, given in replacements.items():
        if (stored.type, stored.dimensions) != (given.type, given.dimensions):
            raise HalideError(
                f"The stored {stored.name} is {_describe(stored)}, but user_params gives {_describe(given)}.",
                "Give one of the same type and number of dimensions.",
            )
    return replacements


def _describe(parameter: ir.Parameter) -> str:
    if parameter.dimensions is None:
        return f"a scalar of {parameter.type}"
    return f"a buffer of {parameter.type} with {counted(parameter.dimensions, 'dimension')}"
