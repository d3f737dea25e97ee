"""Merge strided vector stores that fill each other's gaps into one dense store.

    out[ramp(i, 3, 4)] = r
    out[ramp(i + 1, 3, 4)] = g      ->      out[ramp(i, 1, 12)] = shuffle(r, g, b, [0, 4, 8, 1, 5, 9, ...])
    out[ramp(i + 2, 3, 4)] = b

The shuffle numbers the lanes of r, g and b from 0 to 11, so it gives r0, g0, b0, r1, g1, b1 and so on. If the input is
interleaved too, and each channel is treated alike, the channels need never be taken apart, and there is no shuffle:

    out[ramp(0, 2, 4)] = f[ramp(0, 2, 4)] * x4(k)      ->      out[ramp(0, 1, 8)] = f[ramp(0, 1, 8)] * x8(k)
    out[ramp(1, 2, 4)] = f[ramp(1, 2, 4)] * x4(k)
"""

from __future__ import annotations

from collections.abc import Sequence

from halidepy.analysis.linear import constant_difference
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.expr import ONE, Apply, Broadcast, Expr, Load, Ramp, Shuffle, Sum
from halidepy.ir.ops import Op
from halidepy.ir.traverse import postorder
from halidepy.lower.state import Lowering

_DEEPEST_MERGED = 100


def interleave_stores(lowering: Lowering) -> Lowering:
    return lowering.with_body(s.outside_kernels(lowering.body, lambda host: s.map_blocks(host, _interleaved)))


def _interleaved(block: s.Block) -> s.Block:
    result: list[s.Stmt] = []
    position = 0
    while position < len(block):
        first = block[position]
        stride = as_int(first.index.args[1]) if isinstance(first, s.Store) and isinstance(first.index, Ramp) else None
        run = _run_of_stores(block[position:], stride) if stride and stride > 1 else None
        if run and (merged := _merged([stmt for stmt in run if isinstance(stmt, s.Store)])):
            result += (*(stmt for stmt in run if isinstance(stmt, s.Let)), merged)
            position += len(run)
        else:
            result.append(first)
            position += 1
    return tuple(result)


def _run_of_stores(block: s.Block, count: int) -> s.Block | None:
    """The block's first `count` stores and the lets between them, if those lets can all be moved to the front."""
    for position, stmt in enumerate(block):
        if isinstance(stmt, s.Store):
            count -= 1
            if not count:
                return block[: position + 1]
        elif not isinstance(stmt, s.Let) or stmt.value.reads_data:
            break
    return None


def _merged(stores: Sequence[s.Store]) -> s.Store | None:
    """One store in place of these, if they fill each other's gaps and none reads what an earlier one wrote."""
    first = stores[0]
    by_offset = {}
    for store in stores:
        index = store.index
        is_alike = (store.memory, store.mask, index.type) == (first.memory, first.mask, first.index.type)
        if not (is_alike and isinstance(index, Ramp) and index.args[1] is first.index.args[1]):
            return None
        if (offset := constant_difference(index.args[0], first.index.args[0])) is not None:
            by_offset[offset] = store
    later_reads = postorder(expr for store in stores[1:] for expr in store.expressions())
    if len(by_offset) != len(stores) or max(by_offset) - min(by_offset) != len(stores) - 1:
        return None
    if any(isinstance(node, Load) and node.memory is first.memory for node in later_reads):
        return None
    ordered, lanes = [by_offset[offset] for offset in sorted(by_offset)], first.index.type.lanes
    picks = tuple(which * lanes + lane for lane in range(lanes) for which in range(len(stores)))
    mask = first.mask and Shuffle((first.mask,), tuple(pick % lanes for pick in picks))
    values = tuple(store.value for store in ordered)
    value = _with_interleaved_operands(values, picks, {}) or Shuffle(values, picks)
    return s.Store(first.memory, Ramp(ordered[0].index.args[0], ONE, len(picks)), value, mask)


def _with_interleaved_operands(
    parts: tuple[Expr, ...], picks: tuple[int, ...], memo: dict[object, Expr | None]
) -> Expr | None:
    """The parts as one interleaved vector, if they do the same operations and no pixels need to be shuffled."""
    first = parts[0]
    if parts in memo or first.height > _DEEPEST_MERGED:
        return memo.get(parts)
    merged: Expr | None = None
    if all(isinstance(part, Broadcast) for part in parts):
        merged = Broadcast(first.args[0], len(picks)) if len(set(parts)) == 1 else Shuffle(parts, picks)
    elif isinstance(first, Load) and not first.mask and (start := start_of_dense(parts)):
        merged = Load(first.memory, Ramp(start, ONE, len(picks)))
    elif first.reads_data and len(set(map(_operation, parts))) == 1 and _operation(first):
        args = [_with_interleaved_operands(each, picks, memo) for each in zip(*(part.args for part in parts))]
        merged = first.with_args(tuple(filter(None, args))) if all(args) else None
    return memo.setdefault(parts, merged)


def _operation(node: Expr) -> object:
    """A key that is equal for nodes that do the same thing to each lane. None if lanes are not kept apart."""
    match node:
        case Apply() if node.op not in (Op.CALL, Op.RAISES):
            return node.op, node.type, *(arg.type for arg in node.args)
        case Sum():
            return node.coefficients, node.constant, node.type
        case Load(mask=None):
            return node.memory
    return None


def start_of_dense(loads: Sequence[Expr]) -> Expr | None:
    """Where the loads start, if together they cover one run of memory, as ramp(i, 2, 4) and ramp(i + 1, 2, 4) do."""
    first, starts = loads[0], []
    for load in loads:
        if not (isinstance(first, Load) and isinstance(load, Load)):
            return None
        is_strided = isinstance(load.index, Ramp) and as_int(load.index.args[1]) == len(loads)
        if (load.memory, load.mask) != (first.memory, first.mask) or not (is_strided or load.type.lanes == 1):
            return None
        starts.append(load.index.args[0] if is_strided else load.index)
    return starts[0] if all(constant_difference(each, starts[0]) == at for at, each in enumerate(starts)) else None
