"""Turn an update that uses `scatter` and `gather` into several stores, with all its loads first.

f(pack(0, 1)) = f(pack(1, 0))      ->      a = f(1); b = f(0)
                                           f(0) = a; f(1) = b
"""

from __future__ import annotations

from halidepy.ir import stmt as s
from halidepy.ir.expr import fresh_variable
from halidepy.ir.packs import unpacked
from halidepy.lower.state import Lowering


def split_scatters(lowering: Lowering) -> Lowering:
    return lowering.with_body(s.map_statements(lowering.body, _rule))


def _rule(stmt: s.Stmt) -> s.Block:
    if not isinstance(stmt, s.Provide) or len(stores := unpacked(stmt.expressions())) == 1:
        return (stmt,)
    names = {part: fresh_variable("gathered", part.type) for store in stores for part in store if part.reads_data}
    named = [tuple(names.get(part, part) for part in store) for store in stores]
    rank = len(stmt.args)
    lets = (s.Let(name, part) for part, name in names.items())
    return (*lets, *(s.Provide(stmt.func, store[:rank], store[rank:]) for store in named))
