"""The interface to gradients, the rule for each operator, and the shape and cost of the Funcs that are made."""

import numpy as np
import pytest

import halidepy as hl
from halidepy.auto.gradients import chain_rule
from halidepy.ir.ops import COMPARISONS, Op
from halidepy.ir.traverse import postorder
from tests.halidepy.auto.finite_differences import ALL_WAYS, check, image

x, y = hl.vars("x y")


def func(name, index, value):
    f = hl.Func(name)
    f[index] = value
    return f


def values(f, sizes=()):
    return np.asarray(hl.interpret(f, sizes))


UNARY = ["sqrt", "exp", "log", "erf", "abs", "floor", "ceil", "round", "trunc", "fract", "fast_inverse_sqrt"]
UNARY += [f"{a}{name}{h}" for a in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")]
OPERATORS = {
    **{name: lambda a, b, name=name: getattr(hl, name)(a + (name == "acosh")) * b for name in UNARY},
    **{name: getattr(hl, name) for name in ("pow", "atan2", "hypot", "min", "max", "absd")},
    "arithmetic": lambda a, b: -(a - b) / (a * b + a) + a**-3,
    "strict": lambda a, b: hl.strict_float((a + b) * (a - b)),
    "modulo": lambda a, b: (a * 7) % b,
    "clamp": lambda a, b: hl.clamp(a, b / 2, b),
    "mux": lambda a, b: hl.mux(x % 3, [a, b, a * b]),
    "likely": lambda a, b: hl.select(a < b, hl.likely(a * b), b),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operator(name):
    a, b = (image(4, name=each, low=0.1, high=0.9) for each in "ab")
    check(func("f", x, OPERATORS[name](a[x], b[x])), [4], [a, b], [hl.interpret])


def test_every_operator_that_gives_a_float_has_a_rule():
    on_integers = {
        Op.ABSD,
        Op.MOD,
        Op.AND,
        Op.OR,
        Op.XOR,
        Op.NOT,
        Op.SHL,
        Op.SHR,
        Op.POPCOUNT,
        Op.CLZ,
        Op.CTZ,
        Op.LIKELY,
    }
    left = set(Op) - on_integers - COMPARISONS - chain_rule._RULES.keys() - chain_rule._SLOPES.keys()
    of_updates, foreign = {Op.PACK, Op.UNDEF}, {Op.CALL, Op.RAISES, Op.EXTERN, Op.WINDOW}
    assert left == of_updates | foreign


def test_corners():
    a = hl.Buffer(np.zeros(1))
    for value, slope in [(hl.abs(a[x]), 0), (hl.max(a[x], 0), 0), (hl.max(0, a[x]), 1), (hl.pow(a[x], 2.0), 0)]:
        assert values(hl.propagate_adjoints(func("f", x, value))[a], [1]) == [slope]
    assert values(hl.propagate_adjoints(func("f", x, hl.pow(hl.f64(0), a[x] + 2)))[a], [1]) == [0]


@pytest.mark.parametrize("run", ALL_WAYS)
def test_missing_data_that_is_masked_spoils_nothing(run):
    data, gain = hl.Buffer(np.array([1, np.nan, 3], np.float32)), hl.Param(hl.Float(32), "gain", 2.0)
    r, error = hl.RDom(data), func("error", x, (gain * data[x]) ** 2)
    loss = func("loss", (), hl.sum(hl.select(hl.is_nan(data[r]), 0, error[r])))
    assert run(hl.propagate_adjoints(loss)[gain], [])[()] == 40


def test_a_second_derivative_where_the_first_is_zero():
    p = hl.Param(hl.Float(64), "p", 3.0)
    first = hl.propagate_adjoints(func("loss", (), (p * p - 9) ** 2))[p]
    assert (values(first), values(hl.propagate_adjoints(first)[p])) == (0, 72)


def test_a_gradient_has_the_type_of_what_it_is_for():
    a, p = hl.Buffer(np.array([1, 2], np.float32)), hl.Param(hl.Float(64), 0.5)
    d = hl.propagate_adjoints(func("f", x, hl.f16(hl.f64(a[x]) * p)), np.array([2, 4], np.uint8))
    assert (d[a].type(), d[p].type()) == (hl.Float(32), hl.Float(64))
    assert (values(d[a], [2]).tolist(), values(d[p])) == ([1, 2], 10)


def test_stages_are_indexed_as_in_halide():
    a, r = hl.Buffer(np.arange(1, 6, dtype=np.float32), "a"), hl.RDom([(0, 5)])
    f = func("f", x, a[x] * 2)
    f[1] = 2 * f[0]
    f[x] *= 3
    d = hl.propagate_adjoints(func("loss", (), hl.sum(f[r])))
    found = {d[key].name(): values(d[key], [6]).tolist() for key in (f, (f, -1), (f, 0), (f, 1), a)}
    assert found == {
        "d_f": [9, 0, 3, 3, 3, 0],
        "d_f_update0": [3, 3, 3, 3, 3, 0],
        "d_f_update1": [1, 1, 1, 1, 1, 0],
        "d_a": [18, 0, 6, 6, 6, 0],
    }
    assert not any(d[key].defined() for key in ((f, 2), func("unused", x, 1.0), image(1)))
    assert {each.name() for each in d.funcs()} >= found.keys()
    assert not {each.name() for each in d.funcs()} & {"f", "sum", "loss"}


def test_an_adjoint_counts_only_within_its_bounds():
    a = hl.Buffer(np.arange(1.0, 6.0))
    f, moved = func("f", x, a[x] ** 2), hl.Buffer(np.ones(3))
    moved.set_min([1])
    for adjoint in [(func("one", x, 1.0), [hl.Range(1, 3)]), (np.ones(5), [(1, 3)]), (moved,)]:
        assert values(hl.propagate_adjoints(f, *adjoint)[a], [7]).tolist() == [0, 4, 6, 8, 0, 0, 0]


def test_a_tuple_takes_a_tuple_of_adjoints():
    a = hl.Buffer(np.array([1.0, 2.0]))
    f = func("f", x, (a[x] ** 2, x, a[x] * 3))
    d = hl.propagate_adjoints(f, func("weights", x, (1.0, 0, 10.0)), [(0, 2)])
    assert values(d[a], [2]).tolist() == [32, 34]


@pytest.mark.slow
@pytest.mark.parametrize("boundary", ["repeat_edge", "mirror_interior"])
def test_one_gradient_serves_images_of_any_size(boundary):
    source, weights = hl.ImageParam(hl.Float(64), 2, "source"), hl.ImageParam(hl.Float(64), 2, "weights")
    taps = hl.Param(hl.Int(32), "taps")
    r, extended = hl.RDom([(-1, taps)]), getattr(hl.BoundaryConditions, boundary)(source)
    f = func("f", (x, y), hl.sum(extended[x + r, y - 1]) + extended[x, 2 * y])
    gradient = hl.propagate_adjoints(f, weights)[source]
    for sizes, count in [([2, 2], 7), ([9, 4], 3), ([3, 5], 0)]:
        source.set(image(*sizes))
        weights.set(image(*sizes, name="weights"))
        taps.set(count)
        # For a linear f, <f(a), w> is <a, gradient>.
        expected = (values(f, sizes) * np.asarray(weights.get())).sum()
        assert (np.asarray(gradient.realize(sizes)) * np.asarray(source.get())).sum() == pytest.approx(expected)


R = hl.RDom([(0, 3), (0, 2)])
GATHERED = {
    "stencil": lambda a: a[x, y] * a[x + 1, y + 2],
    "convolution": lambda a: hl.sum(a[x + R.x, y + R.y] ** 2),
    "strided": lambda a: hl.maximum(a[2 * x + R.x, 2 * y + R.y]),
    "upsampled": lambda a: a[(x + 1) // 2, y // 3] ** 2,
    "transposed and flipped": lambda a: a[9 - y, x] ** 2,
    "clamped": lambda a: a[hl.clamp(x - 1, 0, 5), hl.clamp(y + 1, 0, 3)] ** 2,
}


@pytest.mark.parametrize("name", GATHERED)
def test_solvable_reads_give_stages_that_are_pure_in_every_var(name):
    a = image(19, 10)
    gradient = hl.propagate_adjoints(func("f", (x, y), GATHERED[name](a)), image(8, 4))[a]
    expected = values(gradient, [19, 10])
    updates = 0 if name == "clamped" else gradient.num_update_definitions()  # its updates are the edges
    for stage in [gradient, *map(gradient.update, range(updates))]:
        stage.vectorize(x, 4).parallel(y)
    for edge in range(updates, gradient.num_update_definitions()):
        gradient.update(edge).unscheduled()
    assert expected.any()
    np.testing.assert_allclose(np.asarray(gradient.realize([19, 10])), expected)


def test_only_the_edges_of_a_boundary_condition_are_scattered():
    a = image(100, 100)
    extended = hl.BoundaryConditions.mirror_image(a, [(0, 100), (0, 100)])
    gradient = hl.propagate_adjoints(func("f", (x, y), extended[x - 2, y] + extended[x, y + 2]), image(100, 100))[a]
    domains = [stage.domain for stage in gradient._function.record.stages[1:]]
    assert sum(np.prod([extent.value for _, (_, extent) in domain]) for domain in domains) <= 2 * 2 * 102


def test_pooling_looks_at_one_step_for_each_point():
    a, r = image(64), hl.RDom([(0, 8)])
    gradient = hl.propagate_adjoints(func("f", x, hl.sum(a[8 * x + r])), image(8))[a]
    assert not gradient.has_update_definition()


def test_a_linear_scan_needs_no_tape():
    a, r = image(8), hl.RDom([(1, 7)])
    f = func("f", x, a[x])
    f[r] += f[r - 1] / 2
    gradient = hl.propagate_adjoints(f, image(8))[a]
    assert [each.name for each in gradient._program().funcs] == ["d_f_update0", "d_f_update0_steps", "d_f", "d_image"]


def test_a_long_chain_grows_in_proportion():
    def size(length):
        a = image(8)
        f = func("f", x, a[hl.clamp(x, 0, 7)])
        for _ in range(length):
            value = f[x - 1] + f[x + 1]
            for _ in range(10):  # as a tree, this would have a thousand leaves
                value = hl.sin(value) * hl.cos(value)
            f = func("f", x, value)
        made = [each._function.record for each in hl.propagate_adjoints(f, image(8)).funcs()]
        assert all(record.schedule.compute for record in made)
        return len(postorder(e for record in made for stage in record.stages for e in stage.expressions()))

    assert size(12) < 3.1 * size(4)


def test_what_was_differentiated_takes_no_more_updates():
    loss = func("loss", (), hl.Param(hl.Float(32), 1.0) * 2)
    hl.propagate_adjoints(loss)
    with pytest.raises(hl.HalideError, match="cannot be updated"):
        loss[()] += 1


def test_refusals():
    a, count = hl.Buffer(np.ones(4, np.float32)), hl.Param(hl.Int(32), "count", 1)
    f = func("f", x, a[x] * count)
    bits = func("bits", x, hl.reinterpret(hl.Int(32), a[x]) >> 1)
    attempts = {
        "only floats have gradients": lambda: hl.propagate_adjoints(f)[count],
        "holds i32": lambda: hl.propagate_adjoints(bits),
        "str has no gradient": lambda: hl.propagate_adjoints(f)["f"],
        "Make it a Func": lambda: hl.propagate_adjoints(a[x]),
        "before it is defined": lambda: hl.propagate_adjoints(hl.Func()),
        "the output's shape": lambda: hl.propagate_adjoints(f, image(2, 2)),
        "has no edges": lambda: hl.propagate_adjoints(f, f),
        "for each dimension": lambda: hl.propagate_adjoints(f, f, []),
        "uses undef": lambda: hl.propagate_adjoints(func("g", x, hl.select(x > 0, a[x], hl.undef(hl.Float(32))))),
        "from the bits": lambda: hl.propagate_adjoints(func("g", x, hl.reinterpret(hl.Float(32), bits[x]))),
        "unbounded index": lambda: hl.propagate_adjoints(func("g", x, f[hl.i32(a[x])])),
    }
    for message, attempt in attempts.items():
        with pytest.raises(hl.HalideError, match=message):
            attempt()


def halide_case(h, name):
    """The same source for either module."""
    x, y = h.Var("x"), h.Var("y")
    rng = np.random.default_rng(0)
    a, k = h.Buffer(rng.random((6, 7), np.float32), "a"), h.Buffer(rng.random((3, 3), np.float32), "k")
    gain, f, loss = h.Param(h.Float(32), "gain", 1.5), h.Func("f"), h.Func("loss")
    extended = h.BoundaryConditions.repeat_edge(a)
    if name == "convolution":
        r = h.RDom(k)
        f[x, y] = 0.0
        f[x, y] += extended[x + r.x - 1, y + r.y - 1] * k[r.x, r.y] * gain
    elif name == "resampling":
        f[x, y] = h.tanh(extended[x // 2, 2 * y] * gain) * k[h.clamp(h.i32(a[x, y] * 3), 0, 2), 1]
    else:
        r = h.RDom([(0, 3)])
        r.where(r != 1)
        f[x, y] = h.select(a[x, y] > 0.5, h.sqrt(a[x, y]), a[x, y] / gain)
        f[x, y] += h.exp(k[r, r] * a[x, y])
    everywhere = h.RDom(a)
    loss[()] = 0.0
    loss[()] += h.sin(f[everywhere.x, everywhere.y])
    d = h.propagate_adjoints(loss)
    wanted = [(a, [7, 6]), (k, [3, 3]), (gain, []), (f, [7, 6]), ((f, f.num_update_definitions() - 1), [7, 6])]
    return [np.array(d[key].realize(sizes)) for key, sizes in wanted]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["convolution", "resampling", "where"])
def test_against_halide(name):
    for ours, theirs in zip(halide_case(hl, name), halide_case(pytest.importorskip("halide"), name)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
