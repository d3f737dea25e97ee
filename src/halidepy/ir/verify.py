"""The rules that a lowered program obeys after every pass. A broken one is a bug in that pass."""

from __future__ import annotations

from collections.abc import Iterable

from halidepy.errors import CompilerBug
from halidepy.ir import stmt as s
from halidepy.ir.expr import Apply, Call, Dot, Expr, Load, Sum, Variable
from halidepy.ir.ops import COMPARISONS, Op
from halidepy.ir.traverse import postorder
from halidepy.ir.types import BOOL, I32, Type


def verify(block: s.Block, defined: Iterable[Variable], allocated: Iterable[s.Memory] = ()) -> None:
    """Check that types agree, and that variables and memory are in scope where they are used."""
    variables, memories = set(defined), set(allocated)
    for stmt in block:
        nodes = postorder(stmt.expressions())
        for node in nodes:
            _check(_is_well_typed(node), "has operands of the wrong types", node)
            _check(not isinstance(node, Variable) or node in variables, "is not defined here", node)
        for memory in [n.memory for n in (stmt, *nodes) if isinstance(n, Load | s.Store | s.Free | s.Fetch)]:
            _check(memory.parameter is not None or memory in memories, "is not allocated here", memory.name)
        match stmt:
            case s.Let():
                _check(stmt.var.type is stmt.value.type, "is given a value of another type", stmt.var)
                variables.add(stmt.var)
            case s.For():
                _check(stmt.min.type is I32 and stmt.extent.type is I32, "needs i32 bounds", stmt.var)
            case s.If():
                _check(stmt.condition.type is BOOL, "is not a scalar condition", stmt.condition)
            case s.Store():
                stored = stmt.memory.type.with_lanes(stmt.index.type.lanes)
                _check(stmt.value.type is stored, f"is stored as {stored}", stmt.value)
            case s.Allocate():
                memories.add(stmt.memory)
            case s.Free():
                memories.remove(stmt.memory)
            case s.Kernel():
                indices = *s.BLOCK_INDEX, *s.THREAD_INDEX
                verify(stmt.body, variables.union(indices), memories.union(dict(stmt.shared)))
                continue
        for inner in stmt.blocks():
            verify(inner, variables | {stmt.var} if isinstance(stmt, s.For) else variables, memories)


def _is_well_typed(node: Expr) -> bool:
    types = [arg.type for arg in node.args]
    match node:
        case Apply(Op.SELECT, _):
            return types[0] is BOOL.with_lanes(node.type.lanes) and types[1] is types[2] is node.type
        case Apply(Op.CAST | Op.REINTERPRET, _):
            return types[0].lanes == node.type.lanes
        case Apply(Op.CALL | Op.RAISES, _):
            return all(type_.lanes == node.type.lanes for type_ in types)
        case Apply(op, _) if op in COMPARISONS:
            return types[0] is types[1]
        case Apply(Op.ABSD, _):
            return types[0] is types[1] and node.type is Type("uint", types[0].bits, types[0].lanes)
        case Apply() | Sum():
            return all(type_ is node.type for type_ in types)
        case Dot():
            sides = [{factor.type for factor in side} for side in (node.left, node.right)]
            is_narrow = all(each.bits < node.type.bits and each.lanes == node.type.lanes for each in types[1:])
            return is_narrow and all(len(side) == 1 for side in sides)
        case Call():
            return all(type_ is I32 for type_ in types)
        case Load():
            return types[0].element is I32 and all(mask is BOOL.with_lanes(node.type.lanes) for mask in types[1:])
    return True


def _check(holds: bool, complaint: str, culprit: object) -> None:
    if not holds:
        raise CompilerBug(f"{culprit} {complaint}")
