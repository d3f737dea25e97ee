"""Send calls through the Funcs that `in_` and `clone_in` made.

    g(x) = f(x) + f(x + 1)      ->      f_in_g(x) = f(x)
    f.in_(g)                            g(x) = f_in_g(x) + f_in_g(x + 1)

The wrapper can then have a schedule of its own, such as one that copies a tile of `f` for `g` alone.
"""

from __future__ import annotations

from functools import partial

from halidepy.ir.expr import Call, Expr
from halidepy.ir.function import Function, Source
from halidepy.ir.traverse import rewriter
from halidepy.lower.state import Lowering


def call_wrappers(lowering: Lowering) -> Lowering:
    program = lowering.program
    wrappers: dict[Source, dict[Function | None, Function]] = {}
    wrappers |= {func: dict(record.wrappers) for func, record in program.funcs.items()}
    wrappers |= {image: dict(record.wrappers) for image, record in program.parameters.items()}
    if not any(wrappers.values()):
        return lowering

    def stand_in(source: Source, caller: Function) -> Source:
        """A wrapper may itself be wrapped. Neither a Func nor its own wrappers call it through one."""
        while (own := wrappers.get(source)) and source is not caller:
            wrapper = own.get(caller) or (None if caller in own.values() else own.get(None))
            if wrapper is None:
                break
            source = wrapper
        return source

    def redirect(caller: Function, node: Expr) -> Expr:
        if isinstance(node, Call):
            return Call(node.type, stand_in(node.source, caller), node.args, node.element)
        return node

    return lowering.with_funcs({f: record.map(rewriter(partial(redirect, f))) for f, record in program.funcs.items()})
