"""A table becomes records again.

A row refers only to rows above it, so one loop reads them all, and no value can contain itself.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from types import UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from halidepy.errors import Site
from halidepy.ir.expr import Expr
from halidepy.ir.function import Domain, FuncRecord, Function, Parameter, ParameterRecord
from halidepy.ir.numbered import Numbered
from halidepy.ir.program import Program, sources_of
from halidepy.ir.traverse import postorder
from halidepy.lang.buffer.buffer import as_element
from halidepy.lang.definition import add_wrappers
from halidepy.lang.expr.rdom import mark_used
from halidepy.lang.expr.types import Type
from halidepy.lang.storing import checks, images, limits
from halidepy.lang.storing.envelope import unseal
from halidepy.lang.storing.expressions import is_value_of
from halidepy.lang.storing.kinds import CONSTANTS, KINDS, Contents
from halidepy.lang.storing.limits import Refusal, require, require_at_most

_INTEGER = re.compile("-?[0-9]{1,20}")
_REFERENCES = re.compile("([0-9]{1,7}( [0-9]{1,7})*+)?")


class Loaded(NamedTuple):
    program: Program
    rows: list[object]


def read(data: bytes, name: str = "") -> Loaded:
    """New Funcs and parameters, which have passed every check."""
    rows = _Rows(*unseal(data, name), {})
    _fill_in(rows.contents, set())
    program = checks.check(rows.contents)
    _finish(program.funcs, program.outputs)
    return Loaded(program, rows.values)


def read_again(data: bytes, first: Loaded, replacements: Mapping[Parameter, Parameter]) -> Contents:
    """The same pipeline over other parameters, each of the type and rank of the one that it replaces.

    Nodes are immutable and reach into every record, so it is simplest to make them all afresh. The first reading has
    made the checks, and so a bad file never touches the caller's parameters.
    """
    by_row = {
        at: replacements[row] for at, row in enumerate(first.rows) if type(row) is Parameter and row in replacements
    }
    contents = _Rows(*unseal(data, ""), by_row).contents
    _fill_in(contents, set(replacements.values()))
    _finish(dict(contents.funcs), contents.outputs)
    return contents


class _Rows:
    def __init__(self, table: bytes, elements: memoryview, given: Mapping[int, object]) -> None:
        require_at_most(table.count(b"\n"), limits.MAX_ROWS, "rows")
        require(table.isascii() and table.endswith(b"\n"), "its table is not lines of ASCII")
        self.values: list[object] = []
        self._elements = elements
        self._used: set[int] = set()
        """Tuples and records have one user each. If they were shared, 60 rows could unfold into 2**30 schedules."""
        self._depths: list[int] = []
        """How deeply each row nests records. It is 0 for the rows that may be shared."""
        self._steps = 0
        for number, line in enumerate(table.decode().split("\n")[:-1]):
            try:
                value = self._row(*line.partition(" ")[::2])
            except Refusal as refusal:
                raise Refusal(f"{refusal}, in row {number}") from None
            self.values.append(given.get(number, value))
        contents = self.values[-1]
        if not isinstance(contents, Contents):
            raise Refusal("its last row is not a pipeline")
        self.contents = contents

    def _row(self, kind: str, rest: str) -> object:
        if kind != "tuple" and kind not in KINDS:
            self._depths.append(0)
            return self._plain_value(kind, rest)
        require(_REFERENCES.fullmatch(rest), "a reference is not a number")
        references = list(map(int, rest.split()))
        for reference in references:
            require(reference < len(self.values), f"it refers to row {reference}, which does not come earlier")
            require(reference not in self._used, f"it uses row {reference} a second time")
            if self._depths[reference]:
                self._used.add(reference)
        parts = tuple(self.values[reference] for reference in references)
        value = parts if kind == "tuple" else self._record(kind, parts)
        is_shared = isinstance(value, Expr | Numbered | Site)
        self._depths.append(0 if is_shared else 1 + max((self._depths[at] for at in references), default=0))
        require_at_most(self._depths[-1], limits.MAX_RECORD_DEPTH, "levels of nested records")
        return value

    def _plain_value(self, kind: str, rest: str) -> object:
        try:
            if kind == "is" and rest in CONSTANTS:
                return CONSTANTS[rest]
            if kind == "int" and _INTEGER.fullmatch(rest):
                return int(rest)
            if kind == "float":
                return float.fromhex(rest)
            if kind == "text" and rest.startswith('"'):  # so JSON's parser never meets anything that nests
                text = json.loads(rest)
                require_at_most(len(text), limits.MAX_TEXT, "characters in one name or message")
                return text.encode().decode()  # half of a surrogate pair would fail only once it was printed
            if kind == "bytes" and 0 <= (size := int(rest)) <= len(self._elements):
                self._depths[-1] = 1
                taken, self._elements = self._elements[:size], self._elements[size:]
                return taken
        except (ValueError, OverflowError):
            pass
        raise Refusal(f"{f'{kind} {rest}'[:40]!r} means nothing")

    def _record(self, name: str, parts: tuple[object, ...]) -> object:
        kind = KINDS[name]
        require(len(parts) == len(kind.fields), f"a {name} has {len(parts)} fields, not {len(kind.fields)}")
        for field, type_, part in zip(kind.fields, kind.types, parts):
            require(_is_a(part, type_), f"a {name} has the wrong kind of value as its {field}")
        value = kind.make(**dict(zip(kind.fields, parts)))
        if isinstance(value, Expr):
            require_at_most(value.height, limits.MAX_EXPRESSION_DEPTH, "levels in one expression")
            self._steps += len(value.args) * len(value.variables) // 16  # each node keeps a set of its variables
        else:  # the checks and the compiler walk each record's expressions afresh
            self._steps += sum(1 + len(node.args) for node in postorder(_expressions_in(parts)))
        require_at_most(self._steps, limits.MAX_STEPS, "nodes, counting each once for every definition that uses it")
        return value


def _is_a(value: object, type_: Any) -> bool:
    origin, options = get_origin(type_), get_args(type_)
    if origin in (Union, UnionType):
        return any(_is_a(value, option) for option in options)
    if origin is Literal:
        return isinstance(value, str) and value in options
    if origin is tuple:
        if type(value) is not tuple:
            return False
        types = options[:1] * len(value) if options[-1] is ... else options
        return len(value) == len(types) and all(map(_is_a, value, types))
    # Otherwise a bool would pass for an int, and a Symbol for a Parameter.
    return isinstance(value, type_) if type_ in (Expr, object) else type(value) is type_


def _expressions_in(value: object) -> Iterator[Expr]:
    if isinstance(value, Expr):
        yield value
    elif type(value) is tuple:
        for part in value:
            yield from _expressions_in(part)


def _fill_in(contents: Contents, given: set[Parameter]) -> None:
    for func, record in contents.funcs:
        func.record = record
    for parameter, declared, argument in contents.parameters:
        if parameter in given:
            _lend_wrappers(parameter, declared, dict(contents.funcs))
            continue
        parameter.record = declared
        if isinstance(argument, images.PackedImage) and parameter.dimensions is not None:
            parameter.argument = images.unpack(argument, parameter.type, parameter.dimensions)
        elif argument is not None:
            is_scalar = parameter.dimensions is None and is_value_of(parameter.type, argument)
            require(is_scalar, f"{parameter.name} is bound to a value of another type")
            parameter.argument = as_element(parameter.name, Type._of(parameter.type), argument)


def _lend_wrappers(image: Parameter, stored: ParameterRecord, funcs: Mapping[Function, FuncRecord]) -> None:
    """The schedule needs the image's wrappers. Each is given its consumers by name, to leave other pipelines alone."""
    wrappers = dict(stored.wrappers)
    if shared := wrappers.pop(None, None):
        exempt = {shared, *wrappers, *wrappers.values()}
        wrappers |= {f: shared for f, record in funcs.items() if f not in exempt and image in sources_of(record)}
    if wrappers:
        add_wrappers(image, wrappers.items())


def _finish(funcs: Mapping[Function, FuncRecord], outputs: tuple[Function, ...]) -> None:
    """Restore what follows from the records, and so is not stored: which Funcs are in use, and the RDoms' ranges."""
    called = {source for func, record in funcs.items() for source in sources_of(record) if source is not func}
    for func, record in funcs.items():
        func.frozen = func in called or func not in outputs
        for stage in record.stages:
            for rvar, range_ in stage.domain:
                domain = rvar.owner
                assert isinstance(domain, Domain)
                domain.predicates = domain.predicates if domain.ranges else stage.predicates
                domain.ranges.setdefault(rvar, range_)
                mark_used(domain)
