"""What variables and loops are called in listings and messages."""

from __future__ import annotations

from halidepy.ir import stmt as s
from halidepy.ir.expr import Variable
from halidepy.ir.function import Function, Parameter


def name_of(var: Variable) -> str:
    owner = var.owner
    if isinstance(owner, s.StageLoop):
        return f"{owner.func.name}.s{owner.stage}.{var.name}"
    if isinstance(owner, Parameter) and owner.dimensions is None:
        return owner.name
    return f"{owner.name}.{var.name}" if isinstance(owner, Function | Parameter) else var.name


def loop_in_words(var: Variable) -> str:
    """As an error names it: "x of f", or "r.x of f.update(0)"."""
    if not isinstance(owner := var.owner, s.StageLoop):
        return var.name
    return f"{var.name} of {owner.func.name}" + (f".update({owner.stage - 1})" if owner.stage else "")
