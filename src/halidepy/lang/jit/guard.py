"""A guard: a record of the Python values that a trace may have read, written out as a function that reads them again.

For `lambda image, config: image[x] * config.gain`, with a gain of 2, it is much like this:

    def holds(v0, v1):                      # the function, and `config`
        if id(v0.__code__) != 1403...: return False
        if type(v1) != Config: return False
        v2 = v1.gain
        if signature(v2) != signature(2): return False
        ...
        return True

It starts from the arguments of the new call and not from those that were traced. So it keeps none of them alive, and
it passes a new lambda or a new Config that is just like the old one.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import BuiltinMethodType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from halidepy.lang.jit.objects import MISSING, cell_contents, is_value, signature


@dataclass(eq=False)
class Place:
    """Somewhere that a value was found: a root, or `key` within the value of `holder`."""

    variable: str
    value: Any
    holder: Place | None
    key: Hashable
    is_value: bool
    source: str = ""
    """It tells `d.items` from `d["items"]`."""
    is_temporary: bool = False
    """Each read makes a new object, as with a bound method or a slice."""

    def __post_init__(self) -> None:
        self.path: int = hash((self.holder and self.holder.path, self.key, self.source))
        """It is the same for the same place in another record."""

    def ancestry(self) -> Iterator[Place]:
        place: Place | None = self
        while place is not None:
            yield place
            place = place.holder


class _Check(NamedTuple):
    place: Place
    measure: Callable[[Any], object]
    expected: object


class _Tally:
    """What tracing last left in a place that tracing changes, such as a count of the traces made.

    If each guard expected what its own trace left there, two traces would undo each other's guards for ever. So they
    share this, and it is only a change from outside that fails them.
    """

    def __init__(self, expected: object) -> None:
        self.expected = expected


_tallies: weakref.WeakValueDictionary[Hashable, _Tally] = weakref.WeakValueDictionary()


class Record:
    def __init__(self) -> None:
        self.roots: list[Place] = []
        self.names_written: set[Hashable] = set()
        self.open_to_change: set[Place] = set()
        """With `names_written`, all that the traced code could have changed."""
        self._steps: list[str | _Check] = []
        self._checks: dict[tuple[int, object], _Check] = {}
        self._places: dict[int, Place] = {}
        self._first_places: dict[int, Place] = {}
        self._constants: dict[str, object] = {}

    def __len__(self) -> int:
        return len(self._checks)

    def bytes_compared(self) -> int:
        """Of arrays and containers. Values cost nothing while they are the same objects."""
        mutable = [check.expected for check in self._checks.values() if not check.place.is_value]
        last_parts = [each[-1] if type(each) is tuple else each for each in mutable]
        return sum(len(part) for part in last_parts if type(part) is bytes)

    def root(self, value: object) -> Place:
        """The next argument of the guard."""
        self.roots.append(Place(f"root{len(self.roots)}", value, None, len(self.roots), is_value(value)))
        return self._admit(self.roots[-1])

    def constant(self, value: object) -> Place:
        """Something that the guard holds itself, such as a module's globals."""
        place = Place(self._name(value), value, None, ("constant", id(value)), is_value(value))
        return self._places.setdefault(place.path, place)

    def field(self, holder: Place, name: str, is_temporary: bool = False) -> Place:
        """An attribute that can be read without running the user's code."""
        value = getattr(holder.value, name, MISSING)
        if value is MISSING or not name.isidentifier():
            return self._read(holder, name, "getattr({0}, {1}, {2})", value, name, MISSING)
        return self._read(holder, name, f"{{0}}.{name}", value, is_temporary=is_temporary)

    def entry(self, dictionary: Place, key: Any) -> Place:
        """The key may be a Place."""
        actual = key.value if isinstance(key, Place) else key
        name = actual if type(actual) is str else ("item", key.path if isinstance(key, Place) else repr(key))
        return self._read(dictionary, name, "{0}.get({1}, {2})", dictionary.value.get(actual, MISSING), key, MISSING)

    def index(self, sequence: Place, index: Any) -> Place:
        value = sequence.value[index]
        is_temporary = type(index) is slice or type(sequence.value) is np.ndarray
        return self._read(sequence, ("item", repr(index)), "{0}[{1}]", value, index, is_temporary=is_temporary)

    def derived(self, holder: Place, function: Callable[[Any], object], is_temporary: bool = False) -> Place:
        return self._read(holder, function, "{1}({0})", function(holder.value), function, is_temporary=is_temporary)

    def cell(self, function: Place, name: str) -> Place:
        position = function.value.__code__.co_freevars.index(name)
        value = cell_contents(function.value.__closure__[position])
        return self._read(function, name, "{1}({0}.__closure__[{2}])", value, cell_contents, position)

    def _read(
        self, holder: Place, key: Hashable, source: str, value: object, *operands: object, is_temporary: bool = False
    ) -> Place:
        """`source` is the Python that gets `value`, with {0} for the holder and {1} onwards for the operands."""
        is_temporary = is_temporary or type(value) in (MethodType, BuiltinMethodType)
        place = Place(f"v{len(self._places)}", value, holder, key, is_value(value), source, is_temporary)
        if place.path in self._places:
            return self._first_places.get(id(self._places[place.path].value), self._places[place.path])
        names = [each.variable if isinstance(each, Place) else self._name(each) for each in operands]
        self._steps.append(f"{place.variable} = {source.format(holder.variable, *names)}")
        return self._admit(place)

    def _admit(self, place: Place) -> Place:
        """An object that has been met before is examined once, at its first place."""
        self._places[place.path] = place
        if place.is_value:
            self.check(place, signature)
            return place
        first = self._first_places.setdefault(id(place.value), place)
        if first is not place:
            self._steps.append(f"if {place.variable} is not {first.variable}: return False")
        else:
            self.check(place, id if isinstance(place.value, type | ModuleType) else type)
        return first

    def check(self, place: Place, measure: Callable[[Any], object]) -> None:
        """Require `measure` to give for the place what it gives now. With `id`, that is the same object."""
        if (place.path, measure) not in self._checks:
            check = self._checks[place.path, measure] = _Check(place, measure, measure(place.value))
            self._steps.append(check)

    def require_the_same_objects(self) -> None:
        for place in list(self._first_places.values()):
            if not place.is_temporary:
                self.check(place, id)

    def expected_of(self, place: Place) -> list[object]:
        return [check.expected for check in self._checks.values() if check.place is place]

    def _name(self, constant: object) -> str:
        self._constants[name := f"c{id(constant)}"] = constant
        return name

    def as_guard(self, before: Record, expire: Callable[[Any], None]) -> Callable[..., bool]:
        """`before` was recorded before the trace and this after it. `expire` is called when it can never pass again."""
        tallies = {}
        for key, check in list(self._checks.items()):
            if (earlier := before._checks.get(key)) and earlier.expected != check.expected:
                if not self._may_have_changed(check.place):  # another thread did, and the trace may have seen either
                    return lambda *_: False
                tallies[key] = self._tally(check, earlier, before)
        lines = []
        for step in self._steps:
            if isinstance(step, _Check):
                step = f"if {self._fails(step, tallies.get((step.place.path, step.measure)), expire)}: return False"
            lines.append(f"        {step}\n")
        # If a read fails, then so much has changed that it is for a new trace to say what is wrong.
        source = f"def holds({', '.join(root.variable for root in self.roots)}):\n    try:\n{''.join(lines)}"
        namespace: dict[str, Any] = dict(self._constants)
        exec(f"{source}    except Exception:\n        return False\n    return True", namespace)
        return namespace.pop("holds")  # type: ignore[no-any-return]

    def _fails(self, check: _Check, tally: _Tally | None, expire: Callable[[Any], None]) -> str:
        variable, value = check.place.variable, check.place.value
        measured = f"{self._name(check.measure)}({variable})"
        if check.measure is id:  # once it is dead, another object may get its id
            self._name(value if tally else _weakly_if_possible(value, expire))
        if tally:
            return f"{measured} != {self._name(tally)}.expected"
        shortcut = f"{variable} is not {self._name(value)} and " if check.measure is signature else ""
        return f"{shortcut}{measured} != {self._name(check.expected)}"

    def _may_have_changed(self, place: Place) -> bool:
        return any(each.key in self.names_written or each in self.open_to_change for each in place.ancestry())

    def _tally(self, check: _Check, earlier: _Check, before: Record) -> _Tally:
        """It belongs to the innermost object on the path that the trace did not replace."""
        keys: list[Hashable] = [check.measure]
        for owner in check.place.ancestry():
            if not owner.is_value and owner.path in before._places and before._places[owner.path].value is owner.value:
                break
            keys.append(owner.key)
        self.check(owner, id)  # another object that happens to look like the changed one was never traced
        key = id(owner.value), *keys
        tally = _tallies.get(key)
        if tally is not None and tally.expected == earlier.expected:
            tally.expected = check.expected
            return tally
        if tally is not None:
            tally.expected = object()  # it was changed from outside since, so the older traces are all out of date
        tally = _tallies[key] = _Tally(check.expected)
        return tally


def _weakly_if_possible(value: object, expire: Callable[[Any], None]) -> object:
    with suppress(TypeError):
        return weakref.ref(value, expire)
    return value
