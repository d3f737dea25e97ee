"""What became of the vector loops: how wide each Func's are, and which of their accesses go lane by lane."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from halidepy.codegen.llvm.clamped import ClampedRamp
from halidepy.codegen.llvm.dense import stored_type
from halidepy.codegen.llvm.gathers import suits_registers
from halidepy.codegen.llvm.memory import pattern_of
from halidepy.drawing.execution.observed import Observed
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.expr import Expr, Load, Ramp
from halidepy.ir.function import Function, Image, Parameter, Source
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import postorder
from halidepy.lower.vector.lane_reductions import needs_one_lane_at_a_time

_FROM_DATA = "the index comes from data"


class Access(NamedTuple):
    func: Function
    is_store: bool
    source: Source


class Vectors:
    def __init__(self, observed: Observed) -> None:
        self.widths: dict[Source, int] = {}
        self.lane_by_lane: set[Source] = set()
        """The Funcs with a vector loop that had to be made serial."""
        for loop in s.walk(observed.before("vectorize").body):
            if isinstance(loop, s.For) and loop.kind is LoopKind.VECTORIZED:
                funcs = {stmt.memory.source for stmt in s.walk(loop.body) if isinstance(stmt, s.Store)}
                if needs_one_lane_at_a_time(loop):
                    self.lane_by_lane |= funcs
                else:
                    self.widths |= {func: max(self.widths.get(func, 1), as_int(loop.extent) or 1) for func in funcs}
        self.scattered = _scattered(observed)
        """With the reason for each."""


def _scattered(observed: Observed) -> dict[Access, str]:
    """A loop's edges often gather where its steady state does not. So only what every version does is counted."""
    body = observed.final().body
    sizes = {stmt.memory: as_int(stmt.size) for stmt in s.walk(body) if isinstance(stmt, s.Allocate)}
    versions: defaultdict[Access, list[str]] = defaultdict(list)
    for func, stmt in _with_owners(body, None):
        reasons: dict[Access, str] = {}
        for load in postorder(stmt.expressions()):
            if isinstance(load, Load) and load.type.lanes > 1:
                access = Access(func, False, load.memory.source)
                reasons[access] = reasons.get(access) or _why_gathered(load, sizes.get(load.memory), observed)
        if isinstance(stmt, s.Store) and stmt.index.type.lanes > 1:
            reasons[Access(func, True, func)] = _why_scattered(stmt.index)
        for access, reason in reasons.items():
            versions[access].append(reason)
    return {access: reasons[len(reasons) // 2] for access, reasons in versions.items() if all(reasons)}


def _with_owners(block: s.Block, owner: Function | None) -> Iterator[tuple[Function, s.Stmt]]:
    for stmt in block:
        if isinstance(stmt, s.Store) and isinstance(stmt.memory.source, Function):
            yield stmt.memory.source, stmt
        elif owner and not stmt.blocks():
            yield owner, stmt
        for inner in stmt.blocks():
            yield from _with_owners(inner, stmt.funcs[0] if isinstance(stmt, s.Produce) else owner)


def _why_gathered(load: Load, allocated: int | None, observed: Observed) -> str:
    """Only an allocation of constant size can be held in registers, so a small input is worth copying into one."""

    def fits(count: int) -> bool:
        return suits_registers(stored_type(load.type), count, observed.target)

    if (allocated and fits(allocated)) or ClampedRamp.of(load.index):
        return ""
    reason, source = _why_scattered(load.index), load.memory.source
    image = observed.bound.get(source) if isinstance(source, Parameter) else None
    if reason == _FROM_DATA and isinstance(image, Image) and fits(image.array.size):
        return f"{reason}. Copied into a Func at the root, a table this small would be looked up in registers"
    return reason


def _why_scattered(index: Expr) -> str:
    """Empty if code generation makes dense accesses of it."""
    if pattern_of(index):
        return ""
    if isinstance(index, Ramp):
        stride = as_int(index.args[1])
        apart = f"are {abs(stride)} elements apart" if stride else "are not known to be neighbours in memory"
        return f"the lanes {apart}. Vectorize along the dimension that is stored innermost, or use reorder_storage"
    if index.reads_data or any(var.type.lanes > 1 for var in index.variables):
        return _FROM_DATA
    return "the index does not step evenly from lane to lane"
