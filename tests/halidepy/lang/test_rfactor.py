"""A factored reduction gives the same values as the plain one, whatever was done to its loops first."""

import numpy as np
import pytest

import halidepy as hl

x, xo, xi, u, v = hl.vars("x xo xi u v")
ro, ri, rf = map(hl.RVar, ("ro", "ri", "rf"))
DATA = np.random.default_rng(1).integers(0, 6, (5, 11)).astype(np.int32)


def total(f, r, term):
    f[x] = x
    f[x] -= term * x


def histogram(f, r, term):
    f[x] = x
    f[hl.clamp(term, 0, 5)] += 1


def triangle(f, r, term):
    r.where((r.x < r.y + x) & (term != 2))
    f[x] = (1, 99, hl.u8(255))
    f[x] = (f[x][0] + term, hl.min(f[x][1], term + r.y), f[x][2] & hl.u8(255 - term))


def complex_product(f, r, term):
    f[x] = (hl.u32(1), hl.u32(x))
    (re, im), a, b = f[x], hl.u32(2 * term + 1), hl.u32(2 * r.x)
    f[x] = (re * a - im * b, re * b + im * a)


def saturating_sum(f, r, term):
    f[x] = hl.u8(x)
    f[x] = hl.saturating_add(f[x], hl.u8(term * x))


def first_argmin(f, r, term):
    f[x] = (x, -1, -1)
    f[x] = hl.select(term < f[x][0], (term, r.x, r.y), f[x])


def last_argmax_of_lowest_values(f, r, term):
    r.where(r.y < 1)
    f[x] = (hl.u8(0), -1)
    key = hl.u8(term / (x + 1))
    f[x] = (hl.max(f[x][0], key), hl.select(key < f[x][0], f[x][1], r.x))


def last_write(f, r, term):
    f[x] = -1
    f[hl.clamp(term + r.y, 0, 5)] = r.x + 100 * r.y


def param(value):
    return hl.Param(hl.Int(32), "factor", value)


IN_ORDER = {
    "outer": lambda s, r: s.rfactor(r.y, u),
    "both": lambda s, r: s.rfactor([(r.y, v), (r.x, u)]),
    "split with a tail": lambda s, r: s.split(r.y, ro, ri, 2).rfactor(ro, u),
    "split by a Param": lambda s, r: s.split(r.y, ro, ri, param(3)).rfactor(ro, u),
    "names reused": lambda s, r: s.split(r.y, r.y, ri, 2).split(r.y, ro, r.y, 2).rename(ro, rf).rfactor(rf, u),
    "fused and split": lambda s, r: s.fuse(r.x, r.y, rf).split(rf, ro, ri, 7).rfactor(ro, u),
    "another RVar split": lambda s, r: s.split(r.x, ro, ri, 4).unroll(ri).rfactor(r.y, u).update().unroll(ro),
    "twice": lambda s, r: s.split(r.x, ro, ri, 4).rfactor(r.y, u).update().rfactor(ro, v),
}
OUT_OF_ORDER = {
    "inner": lambda s, r: s.rfactor(r.x, u).compute_root().update().parallel(u),
    "lanes": lambda s, r: s.split(r.x, ro, ri, 4).rfactor(ri, u).compute_root().update().reorder(u, ro).vectorize(u),
    "split of a tile": lambda s, r: s.split(r.x, ro, ri, 4).split(ri, rf, ri, 3).rfactor([(rf, u), (r.y, v)]),
    "tile fused": lambda s, r: s.split(r.x, ro, ri, 4).fuse(ro, r.y, rf).reorder(rf, ri).rfactor(rf, u),
    "merge factored": lambda s, r: (s.rfactor([(r.x, u), (r.y, v)]), s.rfactor(r.x, xi)),
}
COMMUTATIVE = [total, histogram, triangle, complex_product, saturating_sum]
CASES = [(a, name) for a in COMMUTATIVE for name in IN_ORDER | OUT_OF_ORDER]
CASES += [(a, name) for a in (first_argmin, last_argmax_of_lowest_values, last_write) for name in IN_ORDER]


def build(algorithm):
    f, r = hl.Func("f"), hl.RDom([(2, 11), (-1, 5)], "r")
    algorithm(f, r, hl.Buffer(DATA)[r.x - 2, r.y + 1])
    return f, r


def values(buffers):
    return [np.asarray(buffer).tolist() for buffer in (buffers if isinstance(buffers, tuple) else [buffers])]


@pytest.mark.parametrize(("algorithm", "schedule"), CASES)
def test_values_are_unchanged(algorithm, schedule):
    f, r = build(algorithm)
    expected = values(hl.interpret(f, [6]))
    (IN_ORDER | OUT_OF_ORDER)[schedule](f.update(), r)
    assert values(hl.interpret(f, [6])) == expected
    assert values(f.realize([6])) == expected


def test_loops_over_vars_keep_their_schedule_in_both_stages():
    f, r = build(total)
    partial = f.update().split(x, xo, xi, 2).split(r.x, ro, ri, 4).reorder(xi, ri, ro, r.y).rfactor(ro, u)
    assert partial.update().dump_argument_list() == "Vars: xi ri u r.y xo outermost"
    assert f.update().dump_argument_list() == "Vars: xi ro xo outermost"
    assert [var.name() for var in partial.args()] == ["x", "u"]


def test_an_rvar_fused_with_a_var_stays_in_the_intermediate():
    f, r = build(total)
    expected = values(hl.interpret(f, [6]))
    f.update().fuse(r.y, x, rf).rfactor(r.x, u).compute_root()
    assert values(f.realize([6])) == expected


def test_an_empty_domain_stays_empty_when_fused():
    f, r = hl.Func(), hl.RDom([(0, param(-2)), (0, param(-3))])
    f[()] += r.x + r.y + 1
    f.update().fuse(r.x, r.y, rf).rfactor(rf, u)
    assert values(hl.interpret(f, [])) == values(f.realize([])) == [0]


@pytest.mark.parametrize("preserved", [ro, ri], ids=["outer", "inner"])
@pytest.mark.parametrize("count", [11, 5, 0])
def test_a_predicate_still_tightens_the_input_that_is_needed(preserved, count):
    f, r = hl.Func(), hl.RDom([(0, 100)])
    r.where((r.x >= 3) & (r.x - 3 < param(count)))
    f[()] += hl.Buffer(DATA[0, :count])[r.x - 3]
    f.update().split(r.x, ro, ri, 4).rfactor(preserved, u)
    assert values(hl.interpret(f, [])) == values(f.realize([])) == [DATA[0, :count].sum()]
