"""Vector loads whose lanes are at unrelated places. In order of preference:

    table[i]                     a small table is held in registers, and looked up by permutations
    f[i], f[i + 1], ...          neighbours, as interpolation reads, come in one load a lane and are transposed
    f[i]                         a load for each lane

The processors' own gather instructions are no faster on AMD, and far slower on patched Intels.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from halidepy.analysis.linear import Linear
from halidepy.codegen.builder import Builder, Value, llvm_type
from halidepy.ir.expr import Broadcast, Expr, Load, Ramp, Sum
from halidepy.ir.types import Type
from halidepy.target import Target

_REGISTER_BYTES = 64
_MOST_REGISTERS = 16
_PERMUTATIONS = {8: "qi", 16: "hi", 32: "d"}
_LONGEST_RUN_BYTES = 16


def suits_registers(type_: Type, count: int, target: Target) -> bool:
    """Whether looking up these lanes in a table of so many elements is quicker by permutations than by loads."""
    registers = -(-count * type_.bytes // _REGISTER_BYTES)
    lanes = min(type_.lanes, _REGISTER_BYTES // type_.bytes)
    can_permute = type_.bits in _PERMUTATIONS and target._permutes_lanes_of(type_.bits)
    return can_permute and count > 1 and registers <= min(_MOST_REGISTERS, lanes)


def look_up(b: Builder, table: Value, indices: Value) -> Value:
    """`table[indices]`, where the table is one long vector."""
    element, lanes = table.type.element, indices.type.lanes
    width = _REGISTER_BYTES // element.bytes
    register = Type("uint", element.bits, width)

    def register_at(vector: Value, start: int) -> Value:
        return b.shuffle([vector], [min(start + lane, vector.type.lanes - 1) for lane in range(width)])

    bits = b.convert("bitcast", table, register.with_lanes(table.type.lanes))
    permute, parts = f"llvm.x86.avx512.vpermi2var.{_PERMUTATIONS[element.bits]}.512", []
    for first in range(0, lanes, width):
        wide = register_at(indices, first)
        narrow, found = b.resize(wide, register), None
        for start in range(0, table.type.lanes, 2 * width):  # one instruction chooses among two registers
            pair = register_at(bits, start), narrow, register_at(bits, start + width)
            chosen = Value(register, b.call(llvm_type(register), permute, *pair))
            found = b.select(b.binary("icmp sge", wide, start), chosen, found) if found else chosen
        assert found
        parts.append(found)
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
