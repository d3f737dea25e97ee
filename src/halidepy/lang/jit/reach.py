"""Find all that a call of a Python function can read, without running it.

    def build(image, config):
        return blur(image, TAPS[config.size]) * sum(config.gains)

This reaches `config.size`, that one item of `TAPS`, and whatever `blur` reads when it is given that item. It cannot see
what `sum` does, so `config.gains` *escapes*, and all that can be reached from it is recorded. Branches that are not
taken are followed too. To record too much costs only time, while to record too little would give a stale result.
"""

from __future__ import annotations

import functools
import inspect
import os
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import BuiltinMethodType, FunctionType, MappingProxyType, MethodType, ModuleType

import numpy as np

from halidepy.lang.buffer.buffer import Buffer
from halidepy.lang.func.parameters import ImageParam
from halidepy.lang.jit import objects
from halidepy.lang.jit.guard import Place, Record
from halidepy.lang.jit.objects import MISSING
from halidepy.lang.jit.scope import COMPUTED, Places, Scope

_DICTIONARIES = (dict, defaultdict, OrderedDict, MappingProxyType)
_ARRAY_ATTRIBUTES = {"T", "dtype", "itemsize", "nbytes", "ndim", "shape", "size"}
_MOST_CALLS_FOLLOWED = 64
"""Of one function with different arguments. A recursion might never end, since its conditions are not tested."""


class Reach:
    def __init__(self, own_package: str, routines: Sequence[object] = ()) -> None:
        """`routines` are the functions that the pipeline calls when it runs, and which read what they like then."""
        self.record = Record()
        self.arrays: list[Place] = []
        """Those whose elements Python may have read, or which may have become Buffers."""
        self.ours: list[Place] = []
        """halidepy's own objects."""
        self.runs_a_pipeline = False
        self._is_library = functools.cache(functools.partial(objects.is_library, own_package=own_package))
        self._routines = routines
        self._pending: list[Callable[[], None]] = []
        self._escaped: set[Place] = set()
        self._calls: defaultdict[Place, set[Hashable]] = defaultdict(set)

    def finish(self) -> None:
        """Work is put off until now, so that a long chain of objects does not overflow the stack."""
        while self._pending:
            self._pending.pop()()

    # Reading one thing.

    def attribute(self, holder: Place | None, name: str) -> Place | None:
        if holder is None or holder.is_value:
            return None
        value, kind, record = holder.value, type(holder.value), self.record
        if isinstance(value, ModuleType):
            if (entry := record.entry(record.constant(vars(value)), name)).value is not MISSING:
                return entry
        elif kind is np.ndarray and name in _ARRAY_ATTRIBUTES:
            return record.field(holder, name, is_temporary=name == "T")
        elif objects.package_of(kind) == "halidepy" and name not in getattr(value, "__dict__", ()):
            if isinstance(value, ImageParam) and name == "get":
                self.escape(record.field(holder, "_buffer"))
        elif not inspect.isfunction(kind.__getattribute__):
            found = inspect.getattr_static(value, name, MISSING)
            if type(found) is property and not isinstance(value, type):
                self.call(record.field(record.field(record.constant(kind), name), "fget"), [[holder]], {})
                return None
            if found is not MISSING and not objects.runs_code_when_read(found):
                return record.field(holder, name)
        self.escape(holder)
        return None

    def item(self, holder: Place | None, key: Place | None) -> Place | None:
        self.escape(key)
        if holder is None or holder.is_value:
            return None
        kind = type(holder.value)
        try:
            if key is not None and kind in _DICTIONARIES and key.value in holder.value:
                return self.record.entry(holder, key.value if key.is_value else key)
            if key is not None and key.is_value and kind in (list, tuple, np.ndarray):
                return self.record.index(holder, key.value)
        except (LookupError, TypeError):  # in a branch that is not taken
            pass
        self.escape(holder)
        return None

    def elements(self, holder: Place | None) -> Places:
        """What a `for` loop gives. A list of plain data is quicker to compare whole."""
        if holder and type(holder.value) in (list, tuple) and not objects.is_plain(holder.value):
            self.record.check(holder, len)
            return [self.record.index(holder, position) for position in range(len(holder.value))]
        self.escape(holder)
        return COMPUTED

    # Calls.

    def call(self, callee: Place | None, positional: Sequence[Places], named: Mapping[str, Places]) -> None:
        value = callee and callee.value
        if callee is None or any(value is routine for routine in self._routines):
            pass
        elif type(value) is MethodType:
            receiver = self.record.field(callee, "__self__")
            return self.call(self.record.field(callee, "__func__"), [[receiver], *positional], named)
        elif type(value) is functools.partial:
            fixed, keywords = self.record.field(callee, "args"), self.record.field(callee, "keywords")
            self.record.check(fixed, len)
            self.record.check(keywords, len)
            leading = [[self.record.index(fixed, position)] for position in range(len(value.args))]
            others: dict[str, Places] = {name: [self.record.entry(keywords, name)] for name in value.keywords}
            return self.call(self.record.field(callee, "func"), [*leading, *positional], {**others, **named})
        elif self._is_users_function(value):
            call = tuple(map(tuple, positional)), tuple((name, tuple(places)) for name, places in named.items())
            if call in self._calls[callee]:
                return None
            if len(self._calls[callee]) < _MOST_CALLS_FOLLOWED:
                self._calls[callee].add(call)
                return self._pending.append(lambda: Scope(self, callee, positional, named).follow())
        elif self._is_users_function(inspect.getattr_static(type(value), "__call__", None)):
            return self.call(self.record.field(callee, "__call__"), positional, named)
        elif objects.package_of(type(value)) == "halidepy":  # a Callable, or another function under `@hl.jit`
            self.runs_a_pipeline = True
        elif self._call_known_function(callee, positional, named):
            return None
        self.escape(callee)
        return self.escape_all([*positional, *named.values()])

    def _is_users_function(self, value: object) -> bool:
        return type(value) is FunctionType and not self._is_library(value.__globals__.get("__name__"))

    def _is_library_class(self, kind: type) -> bool:
        return self._is_library(kind.__module__) and objects.is_in_its_module(kind)

    def _call_known_function(self, callee: Place, positional: Sequence[Places], named: Mapping[str, Places]) -> bool:
        """These are often given something large, and read little or none of it."""
        value, (firsts, *rest) = callee.value, positional or [COMPUTED]
        known = [first for first in firsts if first is not None and not first.is_value]
        if value is Buffer and all(type(first.value) is np.ndarray for first in known):
            self.arrays += known
        elif value is len and all(type(first.value) in (list, dict, set, tuple, np.ndarray) for first in known):
            for first in known:
                self.record.check(first, len)
        elif value is isinstance or (value is type and not rest):
            self.escape_all([[self.record.derived(first, type) for first in known if value is type]])
        elif (value is getattr or value is hasattr) and rest and all(n and type(n.value) is str for n in rest[0]):
            self.escape_all([[self.attribute(first, name.value) for first in known for name in rest[0] if name]])
        elif type(value) is BuiltinMethodType and type(value.__self__) in (list, set, deque, dict):
            return self._call_container_method(callee, positional, named)
        else:
            return False
        self.record.check(callee, id)
        self.escape_all([*rest, *named.values()])
        return True

    def _call_container_method(self, method: Place, positional: Sequence[Places], named: Mapping[str, Places]) -> bool:
        container, name = self.record.field(method, "__self__"), self.record.field(method, "__name__").value
        if name in ("append", "extend", "add"):  # as to a log, which does not read what is there
            self.record.open_to_change.add(container)
        elif name == "get" and positional and all(key and type(key.value) is str for key in positional[0]):
            self.escape_all([[self.record.entry(container, key.value) for key in positional[0] if key]])
        else:
            return False
        self.escape_all([*positional, *named.values()])
        return True

    # Reading everything.

    def escape(self, place: Place | None) -> None:
        if place is not None and not place.is_value and place not in self._escaped:
            self._escaped.add(place)
            self._pending.append(lambda: self.escape_all([list(self._contents(place))]))

    def escape_all(self, groups: Sequence[Places]) -> None:
        for places in groups:
            for place in places:
                self.escape(place)

    def _contents(self, place: Place) -> Iterator[Place]:
        """Record all that is in the object itself, and give the objects that it holds."""
        value, kind, check = place.value, type(place.value), self.record.check
        if isinstance(value, ModuleType | type):
            yield from self._contents_of_namespace(place)
        elif kind is MethodType and any(value == routine for routine in self._routines):
            check(self.record.field(place, "__func__"), id)
            check(self.record.field(place, "__self__"), id)
        elif any(value is routine for routine in self._routines):
            check(place, id)
        elif kind is FunctionType:
            yield from self._contents_of_function(place)
        elif self._is_library_class(kind) and "__wrapped__" in getattr(value, "__dict__", ()):
            check(place, id)
            yield self.record.field(place, "__wrapped__")
        elif objects.package_of(kind) == "halidepy":
            self.ours.append(place)
            self.record.open_to_change.add(place)
            names = objects.halidepy_attributes(value)
            if not names or isinstance(value, Buffer) or "record" in names:
                check(place, id)
            yield from (self.record.field(place, name) for name in names)
        elif objects.is_outside_world(value) or (kind is BuiltinMethodType and inspect.ismodule(value.__self__)):
            check(place, id)
        else:
            self.record.open_to_change.add(place)
            yield from self._contents_of_data(place)

    def _contents_of_data(self, place: Place) -> Iterator[Place]:
        value, kind, check = place.value, type(place.value), self.record.check
        if objects.is_plain(value):
            return check(place, objects.plain_signature)
        if objects.has_elements(value, self._is_library_class(kind)):
            self.arrays.append(place)
            check(place, objects.elements)
        elif members := objects.members_of(kind):
            listed = place if kind in (list, tuple) else self.record.derived(place, members, is_temporary=True)
            check(listed, len)
            yield from (self.record.index(listed, position) for position in range(len(listed.value)))
        elif not objects.is_its_attributes(value):
            check(place, id)
        if isinstance(getattr(value, "__dict__", None), dict):
            yield self.record.field(place, "__dict__")
        yield from (self.record.field(place, name) for name in objects.slots_of(kind))
        if not self._is_library_class(kind):
            yield self.record.constant(kind)
        return None

    def _contents_of_function(self, place: Place) -> Iterator[Place]:
        function = place.value
        if self._is_users_function(function):
            Scope(self, place, None, {}).follow()
            yield self.record.field(place, "__dict__")
            return
        if function is os.getenv:
            yield self.record.constant(os.environ)
        self.record.check(self.record.field(place, "__code__") if function.__closure__ else place, id)
        if objects.package_of(function) != "halidepy":  # a decorator keeps the user's function in its closure
            yield from (self.record.cell(place, name) for name in function.__code__.co_freevars)

    def _contents_of_namespace(self, place: Place) -> Iterator[Place]:
        """A module or a class. Of Python's own names in it, such as `__doc__`, only methods matter."""
        value = place.value
        for owner in value.__mro__ if isinstance(value, type) else [value]:
            if not (self._is_library_class(owner) if isinstance(owner, type) else self._is_library(owner.__name__)):
                yield from self.contents_of_dictionary(self.record.constant(owner))

    def contents_of_dictionary(self, owner: Place) -> Iterator[Place]:
        names = owner if type(owner.value) is dict else self.record.field(owner, "__dict__", is_temporary=True)
        self.record.open_to_change.add(names)
        self.record.check(names, len)
        for name, value in list(names.value.items()):
            if not (name.startswith("__") or name == "_abc_impl") or type(value) is FunctionType:
                yield self.record.entry(names, name)
