"""Loads and stores. The shape of a vector's index picks the instructions:

    ramp(base, 1)                    one dense access
    ramp(base, -1), ramp(base, 3)    dense accesses and a shuffle, if the lanes are close together
    shuffle(ramp(base, 1))           likewise: this is what upsampling gives
    clamp(ramp(base, 1))             a test, and a dense access if the clamp is idle (see clamped.py)
    anything else                    a gather (see gathers.py) or a scatter

A dense load never reaches outside the elements that are really read, as a buffer may end at the last of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from halidepy.analysis.linear import Linear
from halidepy.codegen.llvm import gathers
from halidepy.codegen.llvm.builder import Value, constant, llvm_type
from halidepy.codegen.llvm.clamped import ClampedRamp, at_the_edge
from halidepy.codegen.llvm.dense import DenseAccesses, Pointer, stored_type
from halidepy.codegen.llvm.expressions import Expressions
from halidepy.ir.build import as_int
from halidepy.ir.expr import Apply, Broadcast, Expr, Load, Ramp, Shuffle, Sum
from halidepy.ir.ops import Op
from halidepy.ir.stmt import Memory
from halidepy.ir.traverse import postorder
from halidepy.ir.types import BOOL, I64, U8, U16
from halidepy.lower.vector.vectorize import WIDEST_SHUFFLED_STRIDE
from halidepy.target import Target


class Pattern(NamedTuple):
    """Lanes at constant distances from one scalar."""

    base: Expr
    offsets: tuple[int, ...]


class Accesses(DenseAccesses):
    def __init__(self, values: Expressions, pointers: dict[Memory, Pointer], target: Target) -> None:
        super().__init__(values, pointers, target)
        self.views: dict[Load, tuple[int, int]] = {}
        self.runs: dict[Load, Sequence[Load]] = {}

    def plan(self, expressions: Iterable[Expr]) -> None:
        """Find the loads of one statement that can share instructions. A pixel's channels each get the span of all."""
        alike: dict[object, list[tuple[tuple[int, ...], Load]]] = {}
        scattered = []
        for load in postorder(expr for expr in expressions if expr.reads_data and expr.type.lanes > 1):
            if not isinstance(load, Load) or load.type.lanes == 1 or load.mask:
                continue
            if (pattern := pattern_of(load.index)) is None:
                scattered.append(load)
            elif (stride := pattern.offsets[1] - pattern.offsets[0]) > 1 and isinstance(load.index, Ramp):
                alike.setdefault((load.memory, pattern.base, stride), []).append((pattern.offsets, load))
        self.views, self.runs = {}, gathers.runs_of_neighbours(load for load in scattered if load.type.kind != "bool")
        for loads in alike.values():
            loads.sort(key=lambda each: each[0])
            while loads:
                first = loads[0][0]
                channels = [each for each in loads if each[0][0] < first[1]]
                self.views |= {load: (first[0], channels[-1][0][-1]) for _, load in channels}
                loads = loads[len(channels) :]

    def load(self, load: Load) -> Value:
        mask = self.values(load.mask) if load.mask else None
        pattern = pattern_of(load.index)
        clamped = ClampedRamp.of(load.index) if self.values.index_type is I64 else None  # a GPU's threads run in step
        if clamped and abs(clamped.step * clamped.scale) <= WIDEST_SHUFFLED_STRIDE:
            value = self.clamped_load(load, clamped, mask)
        elif pattern is None or (mask and len(set(pattern.offsets)) < len(pattern.offsets)):
            value = self.gather(load, mask)
        else:
            address = partial(self.address, load.memory, pattern.base)
            value = self.shuffled_load(load, address, pattern.offsets, mask)
        return self.b.binary("icmp ne", value, 0) if load.type.kind == "bool" else value

    def shuffled_load(
        self, load: Load, address: Callable[[int], str], offsets: Sequence[int], mask: Value | None
    ) -> Value:
        starts, width, picks = _chunks(offsets, *self.views.get(load, (min(offsets), max(offsets))))
        chunks = [
            self.dense_load(load.memory, address(start), width, chunk_mask)
            for start, chunk_mask in zip(starts, self.chunk_masks(mask, picks, len(starts), width))
        ]
        return chunks[0] if picks == list(range(width)) else self.b.shuffle(chunks, picks)

    def clamped_load(self, load: Load, index: ClampedRamp, mask: Value | None) -> Value:
        b, memory, type_, stride = self.b, load.memory, stored_type(load.type), index.step * index.scale
        element, result = llvm_type(type_.element), b.temporary(llvm_type(type_))
        ends, clamped = index.ends(self.values)
        row = self.address(memory, index.base)
        first, last = (b.offset(row, element, b.binary("mul", end, index.scale)) for end in clamped)
        is_inside = b.binary("and", *(b.binary("icmp eq", *pair) for pair in zip(ends, clamped)))
        with b.only_if(is_inside):
            offsets = [lane * stride for lane in range(type_.lanes)]
            b.do(f"store {self.shuffled_load(load, partial(b.offset, first, element), offsets, mask)}, ptr {result}")
        with b.only_if(b.binary("xor", is_inside, 1), is_rare=True), self.values.scope():
            if index.step == index.scale == 1 and not mask:
                before, count = b.binary("sub", clamped[0], ends[0]), b.binary("sub", clamped[1], clamped[0])
                pixels = (self.dense_load(memory, address, 1, None) for address in (first, last))
                edge = at_the_edge(b, next(pixels), next(pixels), first, before, b.binary("add", count, 1), type_.lanes)
            else:
                edge = self.gather(load, mask)
            b.do(f"store {edge}, ptr {result}")
        return b.value(type_, f"load {llvm_type(type_)}, ptr {result}")

    def store(self, memory: Memory, index: Expr, value: Value, mask: Value | None) -> None:
        value, pattern = self.b.resize(value, stored_type(value.type)), pattern_of(index)
        if pattern is None or len(set(pattern.offsets)) < len(pattern.offsets):
            self.scatter(memory, index, value, mask)
            return
        starts, width, picks = _chunks(pattern.offsets, min(pattern.offsets), max(pattern.offsets))
        if len(starts) > 1:  # another thread may own the gaps, so they must be masked off
            if not self.has_masks:
                self.scatter(memory, index, value, mask)
                return
            mask = mask or _all_on(width)
        for chunk, chunk_mask in enumerate(self.chunk_masks(mask, picks, len(starts), width)):
            part = value if picks == list(range(width)) else self.b.shuffle([value], _lanes_in(picks, chunk, width, 0))
            self.dense_store(memory, self.address(memory, pattern.base, starts[chunk]), part, chunk_mask)

    def chunk_masks(self, mask: Value | None, picks: list[int], count: int, width: int) -> list[Value | None]:
        if mask is None or picks == list(range(width)):
            return [mask] * count
        sources = [mask, constant(mask.type, 0)]
        return [self.b.shuffle(sources, _lanes_in(picks, chunk, width, mask.type.lanes)) for chunk in range(count)]

    def addresses(self, memory: Memory, index: Expr, mask: Value | None) -> Iterator[str]:
        """Each lane's pointer. A lane that is off gets offset 0, which exists, so that it needs no branch."""
        lanes, element, pointer = index.type.lanes, llvm_type(stored_type(memory.type)), self.pointers[memory].name
        if mask is None and isinstance(index, Ramp):
            pointer, stride = self.address(memory, index.args[0]), self.values.offset(index.args[1])
            return (self.b.offset(pointer, element, self.b.binary("mul", stride, lane)) for lane in range(lanes))
        if mask is None and isinstance(index, Shuffle) and isinstance(dense := index.args[0], Ramp):
            return (self.address(memory, dense.args[0], pick) for pick in index.picks)
        if mask is None and isinstance(index, Sum) and isinstance(index.args[0], Broadcast):
            # The taps of a table differ only in this scalar part, so they share the work of taking the lanes apart.
            pointer = self.address(memory, index.args[0].args[0])
            index = Sum(index.args[1:], index.coefficients[1:], index.constant)
        if mask is None and self.values.index_type is I64:
            return (self.b.offset(pointer, element, self.lane_of(index, lane)) for lane in range(lanes))
        offsets = self.values.offset(index)
        offsets = self.b.select(mask, offsets, 0) if mask else offsets
        return (self.b.offset(pointer, element, self.b.lane(offsets, lane)) for lane in range(lanes))

    def lane_of(self, index: Expr, lane: int) -> Value:
        """One lane of an offset. It is widened to 64 bits only as a scalar, when that costs nothing."""
        match index:
            case Broadcast():
                return self.values.offset(index.args[0])
            case Ramp():
                first, stride = map(self.values.offset, index.args)
                return self.b.binary("add", first, self.b.binary("mul", stride, lane))
            case Sum():
                terms = (self.lane_of(arg, lane) for arg in index.args)
                return self.values.weighted(zip(terms, index.coefficients), index.constant)
            case Apply(Op.MUL, factors):
                return self.b.binary("mul", *(self.lane_of(factor, lane) for factor in factors))
            case Apply(Op.CAST, (Load(index=Ramp() as at, mask=None) as narrow,)) if narrow.type.element in (U8, U16):
                # To load it again is quicker than to extract it.
                address = self.address(narrow.memory, at.args[0])
                step = self.b.binary("mul", self.values.offset(at.args[1]), lane)
                address = self.b.offset(address, llvm_type(narrow.type.element), step)
                return self.b.resize(self.dense_load(narrow.memory, address, 1, None), I64)
        return self.b.resize(self.b.lane(self.values(index), lane), I64)

    def gather(self, load: Load, mask: Value | None) -> Value:
        memory, index, type_ = load.memory, load.index, stored_type(load.type)
        address, _, count = self.pointers[memory]
        if count and gathers.suits_registers(type_, count, self.target):
            return gathers.look_up(
                self.b, self.dense_load(memory, address, count, None), self.values(index), self.target
            )
        if run := self.runs.get(load):
            rows = [
                self.dense_load(memory, each, len(run), None) for each in self.addresses(memory, run[0].index, None)
            ]
            for neighbour, column in zip(run, gathers.transposed(self.b, rows)):
                self.values.loaded.setdefault(neighbour, column)
            return self.values.loaded[load]
        vector = Value(type_, "poison")
        for lane, address in enumerate(self.addresses(memory, index, mask)):
            element = self.dense_load(memory, address, 1, None)
            vector = self.b.value(type_, f"insertelement {vector}, {element}, i32 {lane}")
        return vector

    def scatter(self, memory: Memory, index: Expr, value: Value, mask: Value | None) -> None:
        for lane, address in enumerate(self.addresses(memory, index, None)):
            with self.b.only_if(self.b.lane(mask, lane)) if mask else nullcontext():
                self.dense_store(memory, address, self.b.lane(value, lane), None)


def _all_on(lanes: int) -> Value:
    return constant(BOOL.with_lanes(lanes), 1)


def pattern_of(index: Expr) -> Pattern | None:
    lanes = index.type.lanes
    if lanes == 1:
        base, offsets = index, [0]
    elif isinstance(index, Ramp) and (stride := as_int(index.args[1])):
        base, offsets = index.args[0], [lane * stride for lane in range(lanes)]
    elif isinstance(index, Shuffle) and isinstance(index.args[0], Ramp):
        base, offsets = index.args[0].args[0], list(index.picks)
    else:
        return None
    if max(offsets) - min(offsets) >= WIDEST_SHUFFLED_STRIDE * lanes:
        return None
    form = Linear.of(base)
    return Pattern(Linear(form.terms).expr(), tuple(offset + form.constant for offset in offsets))


def _chunks(offsets: Sequence[int], low: int, high: int) -> tuple[list[int], int, list[int]]:
    """Dense pieces of [low, high] that hold the offsets: their starts, their width, and where in them each lane is."""
    span = high - low + 1
    width = len(offsets) if span >= len(offsets) else 1 << span.bit_length() - 1
    start_of = [min(offset - (offset - low) % width, high - width + 1) for offset in offsets]
    starts = sorted(set(start_of))
    return starts, width, [starts.index(start) * width + offset - start for offset, start in zip(offsets, start_of)]


def _lanes_in(picks: Sequence[int], chunk: int, width: int, otherwise: int) -> list[int]:
    """For each element of a chunk, the lane that it belongs to."""
    lane_of = {pick: lane for lane, pick in enumerate(picks)}
    return [lane_of.get(chunk * width + element, otherwise) for element in range(width)]
