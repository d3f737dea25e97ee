"""A Program becomes a table: one line for each value, after the lines of its parts."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from typing import Any

from halidepy.errors import HalideError, Site
from halidepy.ir.expr import Expr
from halidepy.ir.foreign import Routine, Symbol
from halidepy.ir.function import Image, Parameter, ParameterRecord
from halidepy.ir.numbered import Numbered
from halidepy.ir.program import Program
from halidepy.ir.traverse import postorder
from halidepy.lang.storing import images
from halidepy.lang.storing.envelope import seal
from halidepy.lang.storing.kinds import CONSTANTS, KINDS, Contents
from halidepy.lang.storing.limits import Refusal, require
from halidepy.lang.storing.reader import read

_CONSTANT_NAMES = {id(value): name for name, value in CONSTANTS.items()}
_KIND_NAMES = {kind.record: name for name, kind in KINDS.items()}


def program_to_bytes(program: Program) -> bytes:
    """What `deserialize_pipeline` reads."""
    for routine in program.parameters:
        _refuse_python(routine)
    try:
        data = _write(program)
        read(data)  # a pipeline that is beyond the reader's limits is refused now, while its source is at hand
    except Refusal as refusal:
        remedy = "Simplify it, or store its parts as pipelines of their own."
        raise HalideError(f"The pipeline cannot be stored: {refusal}.", remedy) from None
    return data


def _refuse_python(parameter: Parameter) -> None:
    if isinstance(parameter, Routine) and not isinstance(parameter, Symbol):
        raise HalideError(
            f"The pipeline cannot be stored, because it calls the Python function {parameter.name}.",
            "A stored pipeline holds no code. Write that function as Funcs, or as an extern stage in C.",
        )


def _write(program: Program) -> bytes:
    # A draft finds the identities. They must be made again in the order in which they were first made, since that
    # decides the order of a sum's terms, and so the machine code.
    draft, funcs = _Table(), tuple(program.funcs.items())
    draft.add((funcs, program.requirements))
    records: dict[Parameter, ParameterRecord] = {}
    for each in draft.identities:  # it grows as records are added
        if type(each) is Parameter:
            # One that only a hint mentions is outside the program, and so are its wrappers.
            records[each] = program.parameters.get(each) or replace(each.record, wrappers=())
            draft.add(records[each])

    table, inputs = _Table(), set(program.inputs)
    for each in sorted(draft.identities, key=lambda identity: identity.serial):
        table.add(each)
    parameters = []
    for parameter, record in records.items():
        argument = parameter.argument if parameter in inputs else None
        parameters.append((parameter, record, images.pack(argument) if isinstance(argument, Image) else argument))
    table.add(Contents(program.outputs, program.requirements, funcs, tuple(parameters)))
    return seal("".join(line + "\n" for line in table.lines).encode("ascii"), table.elements)


class _Table:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.elements: list[memoryview] = []
        self.identities: list[Numbered] = []
        self._shared: dict[Any, int] = {}
        """The rows that may be used again: those of nodes and identities, and by their text those of plain values."""

    def add(self, value: object) -> int:
        """The number of the value's row."""
        if id(value) in _CONSTANT_NAMES:
            return self._once(f"is {_CONSTANT_NAMES[id(value)]}")
        match value:
            case int():
                return self._once(f"int {value}")
            case float():
                return self._once(f"float {value.hex()}")
            case str():
                return self._once(f"text {json.dumps(value)}")
            case Site():  # the folders would tell of the author's machine
                return self._once(self._line(Site(os.path.basename(value.file), value.line)))
            case memoryview():
                self.elements.append(value)
                return self._append(f"bytes {len(value)}")
            case Expr():  # these may be too deep for recursion
                for node in postorder([value], self._shared):
                    self._shared[node] = self._append(self._line(node))
                return self._shared[value]
            case Numbered():
                if value not in self._shared:
                    self.identities.append(value)
                    self._shared[value] = self._append(self._line(value))
                return self._shared[value]
        return self._append(self._line(value))

    def _line(self, value: object) -> str:
        if type(value) is tuple:
            name, parts = "tuple", value
        else:
            require(type(value) in _KIND_NAMES, f"the format has no row for a {type(value).__name__}")
            name = _KIND_NAMES[type(value)]
            parts = tuple(getattr(value, field) for field in KINDS[name].fields)
        return " ".join([name, *(str(self.add(part)) for part in parts)])

    def _once(self, line: str) -> int:
        if line not in self._shared:
            self._shared[line] = self._append(line)
        return self._shared[line]

    def _append(self, line: str) -> int:
        self.lines.append(line)
        return len(self.lines) - 1
