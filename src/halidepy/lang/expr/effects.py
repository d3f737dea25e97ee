"""Expressions that print or check something on the way to giving their value."""

from __future__ import annotations

from collections.abc import Sequence

from halidepy.errors import HalideError, user_site
from halidepy.ir import expr as ir
from halidepy.ir.message import ErrorCode, Message, literal
from halidepy.lang.expr import infix
from halidepy.lang.expr.expr import Expr, IntoExpr, as_condition, as_node


def template(parts: Sequence[IntoExpr | str]) -> tuple[str, list[ir.Expr]]:
    """A Message's text for these words and values with spaces between, and the values that it refers to."""
    words, values = [], list[ir.Expr]()
    for part in parts:
        if isinstance(part, str):
            words.append(literal(part))
        else:
            words.append(f"{{{len(values)}}}")
            values.append(as_node(part))
    return " ".join(words), values


def print(*parts: IntoExpr | str) -> Expr:
    """The first argument's value. Each time that it is computed, all the arguments are printed on one line."""
    return print_when(True, *parts)


def print_when(condition: IntoExpr, *parts: IntoExpr | str) -> Expr:
    """As `print`, but only where the condition holds."""
    if not parts or isinstance(parts[0], str):
        raise HalideError("print gives back its first argument, which must be a value.", "Put any words after it.")
    text, values = template(parts)
    when = as_condition("The condition of print_when", condition)
    return Expr(ir.Effect(Message("print", text), (values[0], when, *values)))


def require(condition: IntoExpr, value: IntoExpr, *parts: IntoExpr | str) -> Expr:
    """The value, or a HalideError that quotes the other arguments wherever the condition is false."""
    text, values = template(parts)
    cause = f"A requirement failed: {text}." if parts else "A requirement failed."
    message = Message(
        "fault", cause, "Give the pipeline inputs that meet it.", site=user_site(), code=ErrorCode.REQUIREMENT_FAILED
    )
    failed = infix.invert(as_condition("The condition of require", condition))
    return Expr(ir.Effect(message, (as_node(value), failed, *values)))
