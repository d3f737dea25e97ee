"""Vector loads whose lanes are at unrelated places. In order of preference:

    table[i]                     a small table is held in registers, and looked up by permutations
    f[i], f[i + 1], ...          neighbours, as interpolation reads, come in one load a lane and are transposed
    f[i]                         a load for each lane

The processors' own gather instructions are no faster on AMD, and far slower on patched Intels.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from halidepy.analysis.linear import Linear
from halidepy.codegen.llvm.builder import Builder, Value, llvm_type
from halidepy.ir.expr import Broadcast, Expr, Load, Ramp, Sum
from halidepy.ir.types import Type
from halidepy.target import Target

_PERMUTATIONS = {8: "qi", 16: "hi", 32: "d"}
_LONGEST_RUN_BYTES = 16


def suits_registers(type_: Type, count: int, target: Target) -> bool:
    return target._looks_up_in_registers(type_.bits, type_.lanes, count)


def look_up(b: Builder, table: Value, indices: Value, target: Target) -> Value:
    """`table[indices]`, where the table is one long vector."""
    element, lanes = table.type.element, indices.type.lanes
    has_pairs = target._permutes_lanes_of(element.bits)
    width = (64 if has_pairs else 32) // element.bytes
    register = Type("uint", element.bits, width)

    def register_at(vector: Value, start: int) -> Value:
        return b.shuffle([vector], [min(start + lane, vector.type.lanes - 1) for lane in range(width)])

    bits = b.convert("bitcast", table, register.with_lanes(table.type.lanes))

    def permuted(name: str, *operands: Value) -> Value:
        return Value(register, b.call(llvm_type(register), f"llvm.x86.{name}", *operands))

    def among(start: int, count: int, picks: Value) -> Value:
        """One instruction looks at the low bits of each pick. Each higher bit chooses between two halves."""
        if count > reach:
            lower = among(start, count // 2, picks)
            if start + count // 2 >= table.type.lanes:
                return lower
            is_upper = b.binary("icmp ne", b.binary("and", picks, count // 2), 0)
            return b.select(is_upper, among(start + count // 2, count // 2, picks), lower)
        if has_pairs:
            name = f"avx512.vpermi2var.{_PERMUTATIONS[element.bits]}.512"
            return permuted(name, register_at(bits, start), picks, register_at(bits, start + width))
        if element.bits == 32:
            return permuted("avx2.permd", register_at(bits, start), picks)
        entries = [min(start + lane % reach + lane // reach * apart, table.type.lanes - 1) for lane in range(width)]
        return permuted("avx2.pshuf.b", b.shuffle([bits], entries), b.binary("and", picks, reach - 1))

    reach = 2 * width if has_pairs else {8: 16, 32: 8}[element.bits]
    whole = 1 << (table.type.lanes - 1).bit_length()
    # Where the lanes fill only half a register of bytes, each half looks them all up in its own half of the table.
    apart = whole // 2 if reach == 16 and lanes <= reach < whole else 0
    if apart:
        picks = b.resize(b.shuffle([indices], [lane % reach % lanes for lane in range(width)]), register)
        both, is_upper = among(0, apart, picks), b.binary("icmp ne", b.binary("and", picks, apart), 0)
        parts = [b.select(is_upper, register_at(both, reach), both)]
    else:
        parts = [among(0, whole, b.resize(register_at(indices, first), register)) for first in range(0, lanes, width)]
    return b.convert("bitcast", b.shuffle(parts, range(lanes)), element.with_lanes(lanes))


def runs_of_neighbours(loads: Iterable[Load]) -> dict[Load, Sequence[Load]]:
    """For each load that has neighbours, the run that it is in: a power of two of them, in order of address."""
    alike: dict[object, dict[int, Load]] = {}
    for load in loads:
        rest, offset = _without_constant(load.index)
        alike.setdefault((load.memory, rest), {})[offset] = load
    runs: dict[Load, Sequence[Load]] = {}
    for at in alike.values():
        for offset, load in sorted(at.items()):
            length = 1
            while 2 * length * load.type.bytes <= _LONGEST_RUN_BYTES and all(
                offset + step in at for step in range(length, 2 * length)
            ):
                length *= 2
            if length > 1 and load not in runs:
                run = [at[offset + step] for step in range(length)]
                runs |= dict.fromkeys(run, run)
    return runs


def _without_constant(index: Expr) -> tuple[object, int]:
    """The vectorizer puts all of an index's constant in its first term."""
    regular, others = (index.args[0], (index.args[1:], index.coefficients)) if isinstance(index, Sum) else (index, ())
    if not isinstance(regular, Broadcast | Ramp):
        return (frozenset(), (), ((index,), (1, 1))), 0
    base = Linear.of(regular.args[0])
    return (frozenset(base.terms.items()), regular.args[1:], others), base.constant


def transposed(b: Builder, rows: Sequence[Value]) -> list[Value]:
    length = rows[0].type.lanes
    whole = b.shuffle(rows, range(len(rows) * length))
    return [b.shuffle([whole], range(column, whole.type.lanes, length)) for column in range(length)]
