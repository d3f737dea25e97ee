"""The two promises of interval arithmetic, for every operator and type, at extremes and with NaN."""

import math
import random

import ml_dtypes
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import halidepy as hl
from halidepy.analysis.facts import Facts
from halidepy.analysis.intervals import Intervals
from halidepy.analysis.simplify import IndexSimplifier, simplify
from halidepy.interpreters.arithmetic import apply, overflows
from halidepy.ir.build import integer
from halidepy.ir.expr import Apply, Call, Const, Sum, Variable
from halidepy.ir.ops import Op
from halidepy.ir.stmt import Span
from halidepy.ir.traverse import fold, postorder
from halidepy.ir.types import I32, I64
from tests.programs.dice import Dice
from tests.programs.indices import Awkward, coordinate
from tests.programs.values import INTEGERS, Value, dtype, halide_type

TYPES = [*INTEGERS, "f16", "bf16", "f32", "f64", "bool"]
POINTS = 400
NOT_ON_NUMBERS = {Op.PACK, Op.UNDEF, Op.CALL, Op.RAISES, Op.EXTERN, Op.WINDOW}

NAMES = {"hl": hl, "x": hl.Var("x"), "y": hl.Var("y")}
NAMES |= {f"p_{type_}": hl.Param(eval(halide_type(type_))) for type_ in TYPES}
NAMES |= {f"in_{type_}": hl.ImageParam(eval(halide_type(type_)), 1) for type_ in TYPES}
X, Y = NAMES["x"]._node, NAMES["y"]._node


def draw(number):
    """An expression, and its text."""
    dice = Dice(number)
    leaves = [coordinate("x"), coordinate("x"), coordinate("y")]
    for form in ("p_{}", "in_{}[x]", "in_{}[y]"):
        if dice.chance(45):
            type_ = dice.pick(TYPES)
            leaves.append(Value(form.format(type_), type_, 1 << 64))
    awkward = Awkward(dice, leaves, is_exact=False)
    text = awkward.value(awkward.some_type(), dice.integer(1, 4)).text
    text = f"hl.strict_float({text})" if dice.chance(20) else text
    return eval(text, NAMES)._node, text


def samples(type_, count, rng):
    """Extremes, small numbers and random bits."""
    if type_.kind == "bool":
        return rng.random(count) < 0.5
    if type_.is_float:
        most = ml_dtypes.finfo(type_.dtype)
        special = [
            0.0,
            -0.0,
            1,
            -1,
            0.5,
            -2.5,
            7,
            300,
            most.max,
            most.min,
            most.smallest_subnormal,
            np.inf,
            -np.inf,
            np.nan,
        ]
    else:
        special = [
            type_.wrap(each) for each in (0, 1, -1, 2, -3, 7, 100, type_.lowest, type_.highest, type_.lowest + 1)
        ]
    bits = rng.integers(0, 256, count * type_.bytes, np.uint8).view(type_.dtype)
    return np.where(rng.random(count) < 0.7, rng.choice(np.array(special, type_.dtype), count), bits)


def values_of(root, point, is_exact=False):
    """Each node's. With `is_exact` an i32 is held in 64 bits, as bounds are, and otherwise it must not overflow."""

    def held(type_):
        return I64.dtype if is_exact and type_ is I32 else type_.dtype

    def rule(node, operands):
        if isinstance(node, Const):
            return np.array(node.value).astype(held(node.type))
        if isinstance(node, Variable | Call):
            return point[node].astype(held(node.type))
        if isinstance(node, Sum):
            total = sum(c * each.astype(np.int64) for c, each in zip(node.coefficients, operands)) + node.constant
            return np.asarray(total).astype(held(node.type))
        if node.op in (Op.REINTERPRET, Op.ABSD, Op.SHL, Op.SHR, Op.POPCOUNT, Op.CLZ, Op.CTZ, Op.AND, Op.OR, Op.XOR):
            operands = [each.astype(arg.type.dtype) for each, arg in zip(operands, node.args)]
        result = apply(node.op, node.type, operands)
        if not is_exact and node.type.is_index and node.op in (Op.ADD, Op.SUB, Op.MUL):
            assert not overflows(node.op, operands, result).any(), f"{node} overflows"
        return result.astype(held(node.type))

    found = {}
    with np.errstate(all="ignore"):
        fold(root, rule, found)
    return found


def end_of(end, point, otherwise):
    if end is None:
        return otherwise
    value, simplified = (values_of(each, point, is_exact=True)[each].item() for each in (end, simplify(end)))
    assert value == simplified or (value != value and simplified != simplified), f"{end} was simplified wrongly"
    return value


def check(number):
    (expr, text), rng, choose = draw(number), np.random.default_rng(number), random.Random(number)
    point, outer, inner = {}, {}, {}
    for var in (X, Y):
        first = choose.choice([0, 0, 1, -3, -20, 120, 250, -130, 4000])
        last = first + choose.choice([0, 1, 5, 9, 20, 300])
        low = choose.randint(first, last)
        high = choose.choice([low, choose.randint(low, last)])
        point[var] = rng.choice(np.r_[low, high, low : high + 1], POINTS)
        for scope, ends in (outer, (first, last)), (inner, (low, high)):
            names = [Variable(f"{var.name}.{end}") for end in ends]  # equal ends make a point
            point |= {name: np.array(end) for name, end in zip(names, ends)}
            scope[var] = Span(*(names if choose.random() < 0.6 else map(integer, ends)))
    if outer[X].min is outer[X].max:
        inner[X] = outer[X]
    if outer[Y].min is outer[Y].max:
        inner[Y] = outer[Y]
    for leaf in postorder([expr]):
        if isinstance(leaf, Call):
            point[leaf] = samples(leaf.type, POINTS, rng)
        elif isinstance(leaf, Variable) and leaf not in point:
            point[leaf] = samples(leaf.type, 1, rng).reshape(())

    simplified = IndexSimplifier(Facts())(expr)
    np.testing.assert_array_equal(*np.broadcast_arrays(*(values_of(e, point)[e] for e in (simplified, expr))), text)
    for form in dict.fromkeys([expr, simplified]):
        in_tile, in_all = Intervals(inner, {}), Intervals(outer, {})
        for node, values in values_of(form, point).items():
            bounds, where = in_tile.bounds(node), f"{node} in {text} with {inner} within {outer}"
            low, high = (end_of(end, point, default) for end, default in zip(bounds.interval, (-math.inf, math.inf)))
            numbers = values[values == values]
            if numbers.size < values.size:
                assert bounds.ever_nan and end_of(bounds.nan, point, None), where
            if numbers.size:
                least, most = numbers.min().item(), numbers.max().item()
                assert low <= least and most <= high, f"[{least}, {most}] is outside [{low}, {high}]: {where}"
                assert bounds.limits[0] <= least and most <= bounds.limits[1], where
            if node.type is I32:
                lowest, highest = (end_of(end, point, d) for end, d in zip(in_all(node), (-math.inf, math.inf)))
                is_inside = lowest <= max(low, I32.lowest + 1) and min(high, I32.highest - 1) <= highest
                assert is_inside or low == high, f"[{low}, {high}] is outside [{lowest}, {highest}]: {where}"


@settings(max_examples=8 * settings().max_examples)
@given(st.integers(0, 10**9))
def test_an_interval_holds_every_value_and_narrows_with_its_variables(number):
    check(number)


def test_every_operator_and_type_is_drawn():
    nodes = postorder(draw(number)[0] for number in range(1500))
    assert {node.op for node in nodes if isinstance(node, Apply)} == set(Op) - NOT_ON_NUMBERS
    assert {node.type.dtype for node in nodes} == set(map(dtype, TYPES))
