"""One call of one of the user's functions: from the paths in its code to the places that they lead to."""

from __future__ import annotations

import importlib.util
import inspect
import sys
from collections.abc import Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, TypeAlias

from halidepy.lang.jit import bytecode as b
from halidepy.lang.jit.guard import Place
from halidepy.lang.jit.objects import MISSING, runs_code_when_read

if TYPE_CHECKING:
    from halidepy.lang.jit.reach import Reach

Places: TypeAlias = Sequence[Place | None]
"""Where a value may have come from. None stands for one that was computed, from things that have escaped."""

COMPUTED: Places = (None,)
_SEES_ALL_VARIABLES = tuple(map(b.Global, ["eval", "exec", "locals"]))
_RUNS_A_PIPELINE = {"realize", "evaluate", "interpret", "compile_to_callable", "infer_input_bounds"}


class Scope:
    """The order of the statements is ignored: a local may hold any value that is assigned to it anywhere."""

    def __init__(
        self, reach: Reach, function: Place, positional: Sequence[Places] | None, named: Mapping[str, Places]
    ) -> None:
        """`positional` is None if the function has escaped, and so may be called with anything that has."""
        self.reach, self.function, self.code = reach, function, function.value.__code__
        self.globals = reach.record.constant(function.value.__globals__)
        reach.record.check(function, _code_and_globals)
        reach.record.constant(self.code)  # keeps its id from being given to another
        self.uses = b.uses_in(self.code)
        self.parameters = self._bind(positional, dict(named))
        self.locals: dict[str, Places | None] = {}
        self.cyclic: set[str] = set()

    def _bind(self, positional: Sequence[Places] | None, named: dict[str, Places]) -> dict[str, Places]:
        reach, function, count = self.reach, self.function, self.code.co_argcount
        names = b.parameter_names(self.code)
        given = dict(zip(names[:count], positional or ()))
        given |= {name: named.pop(name) for name in names[: count + self.code.co_kwonlyargcount] if name in named}
        reach.escape_all([*(positional or ())[count:], *named.values()])  # they go into *args and **kwargs
        defaults = dict(zip(reversed(names[:count]), range(-1, -len(function.value.__defaults__ or ()) - 1, -1)))
        for name in names:
            if name in given:
                continue
            given[name] = COMPUTED
            if name in defaults:
                default = reach.record.index(reach.record.field(function, "__defaults__"), defaults[name])
            elif name in (function.value.__kwdefaults__ or ()):
                default = reach.record.entry(reach.record.field(function, "__kwdefaults__"), name)
            else:
                continue
            given[name] = [default, None] if positional is None else [default]
        return given

    def follow(self) -> None:
        reach = self.reach
        for use in self.uses:
            match use:
                case b.Escape(path):
                    reach.escape_all([self.places(path)])
                case b.Assign(name, _):
                    self.local(name)
                case b.Is(paths):
                    places = [place for path in paths for place in self.places(path) if place and not place.is_value]
                    for place in places if b.Constant(None) not in paths else ():
                        reach.record.check(place, id)
                case b.Write(target):
                    self.write(target)
                case b.Call(callee, arguments, keywords):
                    values, count = list(map(self.places, arguments)), len(arguments) - len(keywords)
                    for function in self.places(callee):
                        reach.call(function, values[:count], dict(zip(keywords, values[count:])))
        names = b.names_in(self.code)
        reach.runs_a_pipeline |= not names.isdisjoint(_RUNS_A_PIPELINE)
        if "super" in names:  # which is given the first argument without any instruction saying so
            reach.escape_all(list(self.parameters.values())[:1])
        if any(isinstance(use, b.Call) and use.callee in _SEES_ALL_VARIABLES for use in self.uses):
            reach.escape_all([*self.parameters.values(), *map(self.local, list(self.locals))])
            reach.escape_all([list(reach.contents_of_dictionary(self.globals))])

    def write(self, target: b.Path) -> None:
        reach = self.reach
        match target:
            case b.Global(name) | b.Cell(name):
                reach.record.names_written.add(name)
            case b.Attribute(of, name):
                reach.record.names_written.add(name)
                for holder in filter(None, self.places(of)):
                    hooks = (inspect.getattr_static(type(holder.value), each, None) for each in (name, "__setattr__"))
                    if any(type(hook) is FunctionType or runs_code_when_read(hook) for hook in hooks):
                        reach.escape(holder)
            case b.Item(of, key):
                reach.escape_all([self.places(key)])
                for holder in filter(None, self.places(of)):
                    reach.record.open_to_change.add(holder)
                    if type(holder.value) not in (dict, list):
                        reach.escape(holder)

    def places(self, path: b.Path | None) -> Places:
        reach = self.reach
        match path:
            case b.Constant(value):
                return [reach.record.constant(value)]
            case b.Local(name):
                return self.local(name)
            case b.Cell(name):
                return [reach.record.cell(self.function, name)]
            case b.Global(name):
                found = reach.record.entry(self.globals, name)
                builtin = self.function.value.__builtins__.get(name)
                return [reach.record.constant(builtin) if found.value is MISSING else found]
            case b.Namespace():
                return [self.globals]
            case b.Import(name):
                return [self.imported(name)]
            case b.Attribute(of, name):
                return [reach.attribute(holder, name) for holder in self.places(of)]
            case b.Item(of, key):
                return [reach.item(holder, each) for holder in self.places(of) for each in self.places(key)]
            case b.Element(of):
                return [element for holder in self.places(of) for element in reach.elements(holder)]
            case b.Updated(of):
                reach.escape_all([self.places(of)])
        return COMPUTED

    def imported(self, name: str) -> Place | None:
        try:
            name = importlib.util.resolve_name(name, self.globals.value.get("__package__"))
        except ImportError:
            return None
        return self.reach.record.entry(self.reach.record.constant(sys.modules), name)

    def local(self, name: str) -> Places:
        if name in self.locals:
            if (places := self.locals[name]) is None:  # it depends on itself, as in `node = node.next`
                self.cyclic.add(name)
            return places or COMPUTED
        self.locals[name] = None
        assigned = [use.path for use in self.uses if isinstance(use, b.Assign) and use.name == name]
        found = [*self.parameters.get(name, ()), *(place for path in assigned for place in self.places(path))]
        places = self.locals[name] = list(dict.fromkeys(found)) or COMPUTED
        if name in self.cyclic:
            self.reach.escape_all([places])
        return places


def _code_and_globals(function: FunctionType) -> tuple[int, int]:
    return id(function.__code__), id(function.__globals__)
