import pytest
from hypothesis import assume, given

from halidepy.analysis.facts import Facts
from halidepy.analysis.simplify import simplify
from halidepy.ir.build import cast, clamp, integer, le, lt, maximum, minimum
from halidepy.ir.expr import Call, Const, Variable
from halidepy.ir.function import Parameter
from halidepy.ir.types import F32, I32, U8
from tests.halidepy.analysis.expressions import P, X, Y, evaluate, expressions, grid, small, spans, thorough


def facts_for(x, y):
    return Facts().inside_loop(X, *map(integer, x)).inside_loop(Y, *map(integer, y))


@thorough
@given(expressions, spans, spans, small)
def test_simplifying_keeps_values(expr, x, y, p):
    point = grid(x, y, p)
    expected = evaluate(expr, point)
    assume(expected is not None)
    for facts in (Facts(), facts_for(x, y)):
        assert (evaluate(simplify(expr, facts), point) == expected).all()


@pytest.mark.slow
@thorough
@given(expressions, expressions, expressions, spans, spans, small)
def test_simplifying_under_a_condition_keeps_values_where_it_holds(expr, a, b, x, y, p):
    point, facts = grid(x, y, p), facts_for(x, y)
    expected, holds = evaluate(expr + a, point), evaluate(le(a, b), point)
    assume(expected is not None and holds is not None)
    simplified = simplify(minimum(expr + a, expr + b), facts.assuming(simplify(le(a, b), facts)))
    assert ((evaluate(simplified, point) == expected) | ~holds).all()


@thorough
@given(expressions, spans, spans, small)
def test_a_constant_ceiling_is_never_exceeded(expr, x, y, p):
    values, facts = evaluate(expr, grid(x, y, p)), facts_for(x, y)
    assume(values is not None)
    ceiling = facts.constant_ceiling(simplify(expr, facts))
    assert ceiling is None or values.max() <= ceiling


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (X + 3 - X, "3"),
        ((X * 4 + Y) // 4, "x"),
        ((X * 4 + Y) % 8, "(x % 2)*4 + y"),
        (P // 3 * 3 + P % 3, "p"),
        (minimum(P + 1, P + 2), "p + 1"),
        (lt(X * 4 + Y, 100), "True"),
        (minimum(clamp(P + 1, 0, 9), clamp(P, 0, 9)), "max(min(p, 9), 0)"),
        (integer(-7) // -2, "4"),
        (P // 0, "0"),
    ],
)
def test_what_lowering_relies_on(expr, text):
    simplified = simplify(expr, facts_for((0, 25), (0, 4)))
    assert sorted(repr(simplified).split(" + ")) == sorted(text.split(" + "))


def test_a_clamp_on_data_stays_if_the_data_may_overflow():
    def pixel(type_):
        return Call(type_, Parameter("image", type_, 1), (X,))

    assert "max(max" in repr(simplify(maximum(maximum(pixel(I32), 0) + 5, 0))).replace("(max(image(x), 0) + 5", "(max")
    assert "max" not in repr(simplify(maximum(cast(I32, pixel(U8)) + 5, 0)))


def test_floats_are_not_reassociated():
    value = Variable("value", None, F32)
    assert simplify(value + 1 - value) is value + 1 - value
    assert Const(F32, 0.0) is not Const(F32, -0.0)
