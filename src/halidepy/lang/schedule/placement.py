"""The directives that apply to a Func as a whole: where it is computed, over what region, and how it is stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from halidepy.errors import HalideError, counted, user_site
from halidepy.ir.expr import Const, Expr, Variable
from halidepy.ir.function import Function
from halidepy.ir.schedule import Bound, MemoryType
from halidepy.lang.definition import defined_record
from halidepy.lang.expr.expr import Var, as_ranges, is_given
from halidepy.lang.expr.rdom import LoopName, as_fixed_range, as_int32, as_loop
from halidepy.lang.keywords import also_takes
from halidepy.lang.schedule.levels import LoopLevel
from halidepy.lang.schedule.loops import check_choice
from halidepy.lang.schedule.stage import as_loops
from halidepy.target import DeviceAPI


class EvictionKey:
    """`memoize` accepts one and has no use for it, since a change to any input is noticed."""

    def __init__(self, key: Any = None) -> None:
        self._key = key


class PlacementDirectives:
    _function: Function

    def _schedule(self, **changes: Any) -> Self:
        record = self._function.record
        self._function.record = replace(record, schedule=replace(record.schedule, **changes))
        return self

    def _store(self, **changes: Any) -> Self:
        return self._schedule(storage_site=user_site(), **changes)

    def _place(self, field: str, place: Any, var: LoopName | None = None) -> Self:
        level = place if isinstance(place, LoopLevel) else LoopLevel(place, var)
        if level._level and level._level.func is self._function:
            raise HalideError(
                f"{self._function.name} cannot be placed inside one of its own loops.",
                "Name a loop of a Func that uses it.",
            )
        level._apply(self._function, field)
        return self

    @also_takes(loop_level="f", rvar="var")
    def compute_at(self, f: Any, var: LoopName | None = None) -> Self:
        """Compute this Func inside the loop `var` of its consumer `f`. A LoopLevel can stand for both.

        Each iteration of that loop first computes all that it needs of this Func. With an inner loop, values are used
        while they are still in the cache, but those that two iterations need are computed twice.
        """
        return self._place("compute", f, var)

    def compute_root(self) -> Self:
        """Compute all of this Func once, before anything uses it."""
        return self._place("compute", LoopLevel.root())

    def compute_inline(self) -> Self:
        """Compute each value where it is used, which is the default."""
        return self._schedule(was_inlined_on_purpose=True)._place("compute", LoopLevel.inlined())

    @also_takes(loop_level="f", rvar="var")
    def store_at(self, f: Any, var: LoopName | None = None) -> Self:
        """Allocate this Func inside the loop `var` of `f`. A LoopLevel can stand for both.

        That loop is the one where the Func is computed, or one outside it. Values are kept for the whole of an
        iteration, so the serial loops within it can reuse them: a sliding window.
        """
        return self._place("store", f, var)

    def store_root(self) -> Self:
        """Allocate this Func outside all loops, so that each iteration of its `compute_at` loop can reuse values."""
        return self._place("store", LoopLevel.root())

    @also_takes(loop_level="f", rvar="var")
    def hoist_storage(self, f: Any, var: LoopName | None = None) -> Self:
        """The level is checked, and changes nothing: a Func's memory is already kept between iterations and calls.

        The level is the loop `var` of `f`, or a LoopLevel.
        """
        return self._place("hoist", f, var)

    def hoist_storage_root(self) -> Self:
        """Like `hoist_storage`, it changes nothing."""
        return self._place("hoist", LoopLevel.root())

    def _dimension(self, variable: Variable) -> int:
        name, vars_ = self._function.name, defined_record(self._function).vars
        if variable not in vars_:
            raise HalideError(
                f"{variable.name} is not one of the Vars that {name} is defined over.",
                f"Those are: {', '.join(known.name for known in vars_) or 'none'}.",
            )
        return vars_.index(variable)

    def _size(self, value: Any, role: str, least: int = 1) -> Expr:
        role = f"The {role} of {self._function.name}"
        size = as_int32(value, role)
        if isinstance(size, Const) and size.value < least:
            raise HalideError(f"{role} is {size.value}.", f"Give {least} or more.")
        return size

    def _bound(self, var: Var, **parts: Expr | None) -> Self:
        bound = Bound(self._dimension(as_loop(var)), user_site(), **parts)
        return self._schedule(bounds=(*self._function.record.schedule.bounds, bound))

    def bound(self, var: Var, min: Any, extent: Any) -> Self:
        """Compute exactly `extent` coordinates of the dimension `var`, starting at `min`.

        It is an error at run time if more is needed. A constant extent lets that loop be unrolled or vectorized whole.
        """
        low = as_int32(min, f"The bounded min of {self._function.name}") if is_given(min) else None
        return self._bound(var, min=low, extent=self._size(extent, "bounded extent", least=0))

    def bound_extent(self, var: Var, extent: Any) -> Self:
        """Compute exactly `extent` coordinates of the dimension `var`, starting at the first that is needed.

        It is an error at run time if more is needed.
        """
        return self._bound(var, extent=self._size(extent, "bounded extent", least=0))

    def align_bounds(self, var: Var, modulus: Any, remainder: Any = 0) -> Self:
        """Widen the computed range to start at `remainder` modulo `modulus`, and span a multiple of `modulus`."""
        offset = as_int32(remainder, f"The alignment remainder of {self._function.name}")
        return self._bound(var, modulus=self._size(modulus, "alignment"), remainder=offset)

    def align_extent(self, var: Var, modulus: Any) -> Self:
        """Widen the computed range of `var` to span a multiple of `modulus`, without moving its start."""
        return self._bound(var, modulus=self._size(modulus, "alignment"))

    def set_estimate(self, var: Var, min: Any, extent: Any) -> Self:
        """Tell the autoscheduler that about `extent` coordinates of `var`, from `min`, will be asked for.

        It promises nothing, and changes no code by itself.
        """
        dimension = self._dimension(as_loop(var))
        estimate = Bound(
            dimension, user_site(), *as_fixed_range((min, extent), f"the estimate of {self._function.name}")
        )
        others = (known for known in self._function.record.schedule.estimates if known.dimension != dimension)
        return self._schedule(estimates=(*others, estimate))

    def set_estimates(self, estimates: Sequence[Any]) -> Self:
        """`set_estimate` for every dimension, from a list with a (min, extent) pair for each."""
        name, dimensions, estimates = self._function.name, len(self._function.record.vars), as_ranges(estimates)
        if len(estimates) != dimensions:
            raise HalideError(
                f"{name} has {counted(dimensions, 'dimension')}, but is given {counted(len(estimates), 'estimate')}.",
                "Give one (min, extent) for each dimension.",
            )
        ranges = [as_fixed_range(estimate, f"the estimate of {name}") for estimate in estimates]
        return self._schedule(estimates=tuple(Bound(d, user_site(), *range_) for d, range_ in enumerate(ranges)))

    def reorder_storage(self, *vars_: Var | Sequence[Var], dims: Sequence[Var] = ()) -> Self:
        """Lay these dimensions out in memory in the given order, innermost first."""
        dimensions = list(map(self._dimension, as_loops(vars_ or dims)))
        if len(set(dimensions)) != len(dimensions):
            raise HalideError(f"The storage order of {self._function.name} names a Var twice.", "Name each Var once.")
        storage = {layout.dimension: layout for layout in self._function.record.schedule.storage}
        moved = iter(dimensions)
        return self._store(storage=tuple(storage[next(moved) if d in dimensions else d] for d in storage))

    def _lay_out(self, var: Var, **changes: Any) -> Self:
        dimension, storage = self._dimension(as_loop(var)), self._function.record.schedule.storage
        return self._store(storage=tuple(replace(s, **changes) if s.dimension == dimension else s for s in storage))

    def align_storage(self, dim: Var, alignment: Any) -> Self:
        """Pad the dimension of the Var `dim` in memory to a multiple of `alignment` elements."""
        return self._lay_out(dim, alignment=self._size(alignment, "storage alignment"))

    def bound_storage(self, dim: Var, bound: Any) -> Self:
        """Allocate exactly `bound` elements along the dimension of the Var `dim`."""
        return self._lay_out(dim, extent=self._size(bound, "storage bound"))

    def fold_storage(self, dim: Var, extent: Any, fold_forward: bool = True) -> Self:
        """Store the dimension of the Var `dim` in a circular buffer of `extent` elements.

        It must hold all that is in use at one time. `fold_forward` is ignored: the compiler finds the direction.
        """
        return self._lay_out(dim, fold=self._size(extent, "storage fold"))

    def store_in(self, memory_type: MemoryType) -> Self:
        """Choose the kind of memory. A texture is ordinary memory here."""
        check_choice(memory_type, MemoryType)
        if memory_type in (MemoryType.LockedCache, MemoryType.VTCM):
            raise HalideError(f"{memory_type} is Hexagon's, which halidepy does not target.", "Use MemoryType.Auto.")
        return self._store(memory_type=MemoryType.Auto if memory_type is MemoryType.GPUTexture else memory_type)

    def copy_to_device(self, device_api: DeviceAPI = DeviceAPI.Default_GPU) -> Self:
        """Never needed: values are copied to the device just before a kernel reads them."""
        check_choice(device_api, DeviceAPI)
        return self

    def copy_to_host(self) -> Self:
        """Never needed: values are copied back just before the host reads them."""
        return self

    def memoize(self, eviction_key: EvictionKey | None = None) -> Self:
        """Keep this Func's values from one run to the next, for as long as what they depend on is unchanged.

        That includes the contents of input buffers, so `eviction_key` is ignored.
        """
        return self._schedule(memoized=True)

    def async_(self) -> Self:
        """It changes nothing: this Func and its consumer still take turns. To use more threads, use `parallel`."""
        return self._store(is_async=True)

    def ring_buffer(self, extent: Any) -> Self:
        """It changes nothing: a producer never runs ahead of its consumer here, so one copy of its storage serves."""
        return self._store(ring_buffer=self._size(extent, "ring buffer's extent"))

    def trace_loads(self) -> Self:
        """Print the coordinates and the value of each read of this Func, as the pipeline runs."""
        return self._schedule(trace_loads=True)

    def trace_stores(self) -> Self:
        """Print the coordinates and the value of each write to this Func, as the pipeline runs."""
        return self._schedule(trace_stores=True)

    def trace_realizations(self) -> Self:
        """Print when each region of this Func is allocated, produced, consumed and freed, as the pipeline runs."""
        return self._schedule(trace_realizations=True)

    def add_trace_tag(self, trace_tag: str) -> Self:
        """Attach some text to this Func. If the pipeline traces anything, it prints the text as it begins."""
        return self._schedule(trace_tags=(*self._function.record.schedule.trace_tags, trace_tag))
