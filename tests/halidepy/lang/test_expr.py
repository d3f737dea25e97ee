import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import halidepy as hl
from halidepy.ir.ops import Op

x, y = hl.Var("x"), hl.Var("y")


def values(expr, count=1):
    return np.asarray(hl.interpret(hl.lambda_func(x, expr), [count])).tolist()


def test_importing_leaves_the_slow_libraries_alone():
    script = "import sys, halidepy; print({'numba', 'llvmlite', 'onnx', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_integer_division_is_euclidean_and_total():
    pairs = [(-7, 2), (7, -2), (-7, -2), (7, 0)]
    assert [values(hl.Expr(a) / b)[0] for a, b in pairs] == [-4, -3, 4, 0]
    assert [values(hl.Expr(a) % b)[0] for a, b in pairs] == [1, 1, 1, 0]


def test_float_remainder_takes_the_divisors_sign():
    assert values(hl.f32(-7) % 2) + values(hl.f32(7) % -2) + values(hl.f32(-7) // 2) == [1, -1, -4]


def test_bools_are_one_bit_integers():
    a, b = x % 2 == 1, x / 2 == 1
    assert values(a + b, 4) == [False, True, True, False]
    assert values(a * b, 4) == [False, False, False, True]


@pytest.mark.parametrize("number", [np.float32(0.5), np.float64(0.5), np.int64(3), np.uint8(3), np.array(2.5)])
def test_a_numpy_scalar_is_the_same_literal_as_a_python_one(number):
    assert (hl.u8(x) * number)._node is (hl.u8(x) * number.item())._node
    assert (number - x)._node is (number.item() - x)._node


def test_a_mask_takes_its_operands_type_however_large():
    assert values(hl.u32(-1) & 0xFFFF0000) == [0xFFFF0000]
    assert values(hl.u64(1) + 2**63) == [2**63 + 1]


def test_only_f64_keeps_a_python_float_exact():
    assert values(hl.f64(0.1)) == [0.1]
    with pytest.warns(RuntimeWarning, match=r"f64\(0.1\)") as caught:
        assert values(hl.f64(x) + 0.1) == values(hl.cast(hl.Float(64), 0.1)) == [float(np.float32(0.1))]
    assert caught[0].filename == __file__


@pytest.mark.parametrize("type_", [hl.UInt(8), hl.Int(16), hl.Int(32), hl.UInt(64), hl.Bool(), hl.Float(16)], ids=str)
def test_a_constant_casts_as_data_does(type_):
    numbers = [-math.inf, -(2.0**40), -1.5, 0.0, 0.5, 300.75, 2.0**70, math.inf]
    numbers += [] if type_.is_float() else [math.nan]
    folded = [values(hl.cast(type_, number))[0] for number in numbers]
    assert folded == values(hl.cast(type_, hl.Buffer(np.float32(numbers))[x]), len(numbers))


def test_clamp_puts_nan_in_range():
    assert values(hl.clamp(hl.Buffer(np.float32([math.nan, -5, 0.5]))[x], 0, 1), 3) == [1, 0, 0.5]


def test_clamp_takes_limits_that_were_widened_from_its_type():
    assert values(hl.clamp(hl.u8(x), 1, hl.i32(hl.u8(x / 2 + 1))), 4) == [1, 1, 2, 2]


def test_mux_gives_its_last_value_outside_the_list():
    assert values(hl.mux(x - 1, [10, 20, 30]), 5) == [30, 10, 20, 30, 30]
    assert values(hl.mux(x, [(1, 0.5), (2, 1.5)])[1], 2) == [0.5, 1.5]
    assert values(hl.mux(x > 0, [5, 6, 7]), 2) == [5, 6]


def test_select_chooses_between_tuples():
    pair = hl.lambda_func(x, (x, hl.f32(x) / 2))
    first, second = hl.select((x < 1, x < 2), pair[x], (9, 9))
    assert (values(first, 3), values(second, 3)) == ([0, 9, 9], [0, 0.5, 9])


def test_a_likely_branch_marks_the_condition_that_leads_to_it():
    assert hl.select(x < 3, hl.likely(x), 0)._node is hl.select(hl.likely(x < 3), x, 0)._node
    assert hl.select(x < 3, 0, hl.likely(x))._node is hl.select(hl.likely(~(x < 3)), x, 0)._node
    assert values(hl.select(x < 1, 7, x < 2, hl.likely(8), 9), 3) == [7, 8, 9]
    assert (hl.likely(x) + 1)._node is (x + 1)._node


def test_strict_float_reaches_every_float_operation_and_no_integer_one():
    total = hl.strict_float(hl.f32(x + 1) * 3 + 1)._node
    product = total.args[0]
    assert (total.op, product.op) == (Op.STRICT_ADD, Op.STRICT_MUL)
    assert product.args[0] is hl.f32(x + 1)._node


def test_vars():
    assert x.same_as(hl.Var("x"))
    assert not hl.Var().same_as(hl.Var())
    assert hl.Var.implicit(2).same_as(hl._2)
    assert [(v.is_placeholder(), v.implicit_index()) for v in (hl._, hl._3, x)] == [(True, -1), (False, 3), (False, -1)]


def test_the_placeholder_stands_for_the_missing_coordinates():
    image = hl.ImageParam(hl.UInt(8), 4)
    assert image[x, hl._, y]._node is image[x, hl._0, hl._1, y]._node
    assert image[x, x, x, x, hl._]._node is image[x, x, x, x]._node


def test_a_deep_expression_pickles_with_the_funcs_that_it_calls():
    total = hl.lambda_func(x, x * 2)[x]
    for _ in range(3000):
        total += 1
    assert values(pickle.loads(pickle.dumps(total)), 2) == [3000, 3002]
    assert values(pickle.loads(pickle.dumps(hl.Tuple([x, total])))[1], 2) == [3000, 3002]


def test_types_describe_themselves():
    assert [str(t) for t in (hl.Bool(), hl.Int(8), hl.Float(32, 4))] == ["bool", "int8", "float32x4"]
    assert hl.Int(16).with_code(hl.TypeCode.UInt) == hl.UInt(16) == hl.u16(x).type()
    assert values(hl.Int(8).min()) + values(hl.UInt(16).max()) == [-128, 65535]
    assert [hl.Float(32).can_represent(t) for t in (hl.Int(16), hl.Int(32), hl.Float(16))] == [True, False, True]
    assert [hl.Int(16).can_represent(t) for t in (hl.UInt(8), hl.UInt(16), hl.Float(16))] == [True, False, False]


def test_an_expr_has_no_truth():
    with pytest.raises(ValueError, match="cannot be converted to a bool"):
        max(x, 3)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: hl.u8(x) + 256, "256 has to become u8"),
        (lambda: hl.u8(x) < 300, "300 has to become u8"),
        (lambda: x + 2**63, "has to become i32"),
        (lambda: x + 2**64, "does not fit in 64 bits"),
        (lambda: x << 32, "every bit out"),
        (lambda: hl.f32(x) << 1, "needs integers"),
        (lambda: hl.u8(x) & x, "only one of them is signed"),
        (lambda: hl.Expr() + 1, "undefined Expr"),
        (lambda: x + np.arange(3), "Make it a Buffer and index that"),
        (lambda: hl.sqrt(hl.Func()), "Index it"),
        (lambda: hl.sqrt("2"), "type str"),
        (lambda: hl.cast(np.uint8, x), "not a Halide type"),
        (lambda: hl.cast(hl.BFloat(32), x), "cannot have the type bfloat32"),
        (lambda: hl.Param(hl.Handle()), "cannot have the type handle64"),
        (lambda: hl.cast(hl.Int(32, 4), x), "vector type"),
        (lambda: hl.reinterpret(hl.Int(8), x), "another width"),
        (lambda: hl.clamp(hl.u8(x), 0, 300), "cannot be clamped"),
        (lambda: hl.select(x, 1, 2), "must be a bool"),
        (lambda: hl.select(x < 1, 2), "2 arguments"),
        (lambda: hl.select(x < 1, hl.u8(x), x), "types u8 and i32"),
        (lambda: hl.select(x < 1, (1, 2), (1, 2, 3)), "different sizes"),
        (lambda: hl.mux(x, []), "no values"),
        (lambda: hl.min(x), "at least two"),
        (lambda: hl.is_nan(x), "needs a float"),
        (lambda: hl.ImageParam(hl.UInt(8), 1)[hl.u32(x)], "may not fit in i32"),
        (lambda: hl.ImageParam(hl.UInt(8), 2)[x], "indexed with 1"),
        (lambda: hl.ImageParam(hl.UInt(8), 2)[hl._, hl._], "more than one placeholder"),
    ],
)
def test_refusals_point_at_the_users_line(build, cause):
    with pytest.raises(hl.HalideError, match=cause) as caught:
        build()
    assert caught.value.site.file == __file__
