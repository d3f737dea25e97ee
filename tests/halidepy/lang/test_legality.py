"""Which definitions and directives are accepted, what each refusal says, and that the real Halide agrees."""

import pytest

import halidepy

PURE = "f[x, y] = x + y; "
SUM = "f[x] = 0; f[x] += im[q.x + x, q.y]; s = f.update(); "
HORNER = "f[x] = 0; f[x] = f[x] * 3 + im[q.x, q.y]; s = f.update(); "
ROWS = "f[x, y] = 0; f[q.x, y] = f[q.x, y] * 3 + q.y; s = f.update(); "
ARGMIN = (
    "f[()] = (9, 0); low, at, new = f[()][0], f[()][1], im[q.x, q.y]; "
    "f[()] = (hl.min(low, new), hl.select(low < new, at, q.x)); s = f.update(); "
)
CHAIN = "g[x, y] = x; f[x, y] = g[x, y]; "

LEGAL = [
    "f[x] += r; f[x] *= 2",
    "f[x] /= 2.0",
    "f[r.x] += 1",
    "f[()] = 1; f[()] = f[()] + r",
    "f[x, y] = 1; f[x, x + 1] = 2",
    "f[x] = 1; e = f[x] + 1; f[x] = e",
    "f[x] = 1; r.where(x < r.x); r.where(f[x] < 9); f[x] += r.x",
    "f[x, hl._] = im[x, hl._]; assert f.dimensions() == 2",
    "f = hl.Func(hl.UInt(8), 1, 'f'); f.output_buffer().dim(0).set_min(0); f[x] = hl.u8(1)",
    "f.compute_root(); f[x] = 1",
    "hl.RDom([(0, hl.u32(3)), (p, im.width())])",
    "f[x] = hl.sum(r, hl.sum(q, q.x * r.x))",
    PURE + "f.split(x, x, xi, 4).split(xi, xo, xi, p).fuse(xo, x, t).rename(t, x).parallel(x)",
    PURE + "f.tile(x, y, xi, yi, 4, 4, tail=T.GuardWithIf).vectorize(xi).unroll(yi).parallel(y, 2)",
    PURE + "f.tile([x, y], [xo, yo], [xi, yi], [4, 4]).reorder(yi, xi).serial(xo)",
    PURE + "f.reorder(y, x, hl.Var.outermost())",
    PURE + "f.split(x, xo, xi, 8).split(xi, xi, t, 3, T.RoundUp)",
    PURE + "f.specialize(p > 0).vectorize(x, 4).specialize(p > 1).parallel(y); f.specialize_fail('no')",
    SUM + "s.reorder(x, q.y, q.x).vectorize(x, 4).parallel(x)",
    SUM + "s.fuse(q.y, q.x, ri)",
    SUM + "s.fuse(q.y, x, ri)",
    SUM + "s.split(q.x, ro, ri, 3, T.Predicate).reorder(ro, ri).unroll(ri)",
    SUM + "s.split(x, xo, xi, 4, T.RoundUp).split(xo, xo, t, 4, T.RoundUp)",
    SUM + "s.atomic().parallel(q.y).vectorize(q.x)",
    SUM + "s.rfactor([(q.x, t), (q.y, y)]).update().parallel(y).vectorize(t)",
    SUM + "s.split(q.x, ro, ri, 3).rfactor(ri, t).update().reorder(t, q.y, ro)",
    SUM + "s.unscheduled()",
    HORNER + "s.allow_race_conditions().parallel(q.x)",
    HORNER + "s.atomic(True).parallel(q.x)",
    HORNER + "s.split(q.x, ro, ri, 3).fuse(ro, q.y, ro).reorder(x, ri, ro)",
    ROWS + "s.reorder(q.y, q.x).vectorize(q.x, 2).parallel(q.x)",
    ARGMIN + "s.rfactor(q.y, t)",
    "f[x] = x; f[2 * r + 1] = f[2 * r] + f[2 * r + 1]; f.update().vectorize(r)",
    "f[x] = x; f[r.x] = f[r.x + 4]; f.update().parallel(r)",
    CHAIN + "g.compute_at(f, x).store_at(f, y).hoist_storage_root().reorder_storage(y, x).align_storage(y, 4)",
    CHAIN + "g.compute_root().bound(x, 0, 4).align_bounds(y, 2, 1).set_estimates([(0, 4), (0, 4)])",
    CHAIN + "assert g.in_(f).name() == g.in_(f).name(); f.prefetch(g, x, y, 2)",
]

ILLEGAL = {
    "f[0] = 1": "Argument 0 in the first definition of f is 0, which is not a Var",
    "f[x, x] = 1": "has the Var x twice",
    "f[x] = y": "uses the Var y, which nothing sets",
    "f[x] = r.x": "first definition of f uses the RVar r.x",
    "f[x] = 0; f[x] = ri + 0": "uses the RVar ri, which belongs to no RDom",
    "f[x] = g[x]": "g is used before it is defined",
    "hl.Expr(g[x] * 2)": "g is used before it is defined",
    "f[x] = g[x] + 1": "g is used before it is defined",
    "f[x] = 1; g[x] = f[x, x]": "f has 1 dimension, but is indexed with 2",
    "f[x] = 1; g[x] = f[x]; f[x] = 2": "f cannot be updated, because another Func",
    "f[x] = 1; f[x] = 2.0": "f.update(0) gives f32, but f holds i32. Cast",
    "f[x] = hl.u8(1); f[x] += x": "gives i32, but f holds u8",
    "f[x] = (1, 2); f[x] = 1": "gives i32, but f holds i32, i32. Give one value for each",
    "f = hl.Func(hl.UInt(8), 1, 'f'); f[x] = 1": "gives i32, but f holds u8",
    "f[x] = 1; f[r.x] = x": "uses the Var x, which nothing sets",
    "f[x, y] = 1; f[y, x] = 1": "uses the Var y, which nothing sets",
    "f[x] = 1; f[x] = f[x + 1]": "f.update(0) writes at x but reads f at x + 1, as argument 0",
    "f[x] = 1; r.where(f[0] > 0); f[x] += r.x": "writes at x but reads f at 0",
    "f[x] = 1; f[r.x] = q.x": "uses two RDoms, r and q",
    "f[x] = 1; r.where(q.x > 0); f[r.x] = 1": "uses two RDoms, r and q",
    "f[x] += r; r.where(r < 2)": "RDom r has been used in a definition",
    "f[x] = (1, 2); g[x] = f[x] + 1": "f has 2 values, so a call to it is not one expression",
    "f[x] = (1, 2); f[x][2]": "f has 2 values, so none is number 2",
    "f[x] = 1; f[x][0]": "f has a single value, not a Tuple",
    "f[x] = (1, 2); f.value()": "f has 2 values. Call values()",
    "f.values()": "f is used before it is defined",
    "f[x] = 1; f.update()": "f has 0 updates, so none is number 0",
    "hl.RDom([(0, x)], 'a')": "The extent of dimension 0 of RDom a depends on the variable x",
    "f[x] = 1; hl.RDom([(f[0], 1)], 'a')": "The min of dimension 0 of RDom a depends on the Func f",
    "hl.RDom([(0, 1.5)])": "which has type f32",
    "hl.RDom(3)": "An RDom cannot be made from 3",
    "q + 1": "RDom q has 2 dimensions, so it cannot stand for a single RVar",
    "f[x] = 0; f[x] += r.y": "RDom r has 1 dimension, so it has no dimension 1",
    "hl.sum(x + 1)": "The expression in sum uses no RDom",
    "hl.argmin(r.x + q.x)": "The expression in argmin uses two RDoms",
    "hl.sum(x, x)": "sum takes an expression, or an RDom and an expression",
    "f.vectorize(x, 4)": "f is used before it is defined",
    "f.bound(x, 0, 4)": "f is used before it is defined",
    PURE + "f.parallel(t)": "f has no loop over t. Name one of its loops, which are, innermost first: x, y",
    PURE + "f.split(x, xo, xi, 4).unroll(x)": "innermost first: xi, xo, y",
    PURE + "f.parallel(x + 1)": "does not name a loop",
    PURE + "f.split(x, y, xi, 4)": "f would have two loops named y",
    PURE + "f.split(x, xi, xi, 4)": "f would have two loops named xi",
    PURE + "f.split(x, xo, xi, 0)": "f splits x by 0",
    PURE + "f.split(x, xo, xi, y)": "The factor that splits x in f depends on the variable y",
    PURE + "f.split(x, xo, xi, 4, 'RoundUp')": "'RoundUp' is not a TailStrategy",
    PURE + "f.split(x, ro, xi, 4)": "ro is made from x, so it must be a Var",
    PURE + "f.reorder(x, x)": "names x twice",
    PURE + "f.tile(x, y, xi, yi, 4)": "arguments of tile() on f do not match up",
    PURE + "f.split(x, xo, xi, 8).split(xi, xi, t, 3, T.PredicateLoads)": "would store unloaded values",
    PURE + "f.split(x, xo, xi, 4, T.ShiftInwardsAndBlend).parallel(xo)": "rewrites points that belong to other",
    PURE + "f.specialize(p)": "The condition that specializes f has type i32",
    PURE + "f.specialize(x > 0)": "The condition that specializes f depends on the variable x",
    PURE + "f.specialize_fail('no'); f.specialize(p > 0)": "already ends its specializations",
    PURE + "f.bound(t, 0, 4)": "t is not one of the Vars that f is defined over. Those are: x, y",
    PURE + "f.reorder_storage(x, x)": "storage order of f names a Var twice",
    PURE + "f.set_estimates([(0, 4)])": "f has 2 dimensions, but is given 1 estimate",
    PURE + "f.compute_with(hl.LoopLevel.root())": "can only be computed with a loop of another Func",
    PURE + "f.compute_at(p, x)": "is not a Func",
    PURE + "f.compute_at(f)": "No loop of f is named",
    "hl.LoopLevel.root().stage_index()": "names no stage",
    CHAIN + "g.compute_at(g, x)": "g cannot be placed inside one of its own loops",
    CHAIN + "g.compute_root(); f.prefetch(g, y, x)": "cannot prefetch at y from x, an inner loop",
    CHAIN + "h[x] = g[x, x]; g.in_([f, h]); g.in_(f)": "already has the stand-in g_in_f, for a different set",
    CHAIN + "g.in_([])": "The consumers of g must be one or more other Funcs",
    SUM + "s.split(q.x, xo, ri, 2)": "xo is made from q.x, so it must be an RVar",
    SUM + "s.fuse(q.y, x, t)": "t is made from q.y and x, so it must be an RVar",
    SUM + "s.rename(q.x, t)": "t is made from q.x, so it must be an RVar",
    SUM + "s.split(q.x, ro, ri, 3, T.RoundUp)": "would visit points outside the RDom",
    SUM + "s.split(x, xo, xi, 3, T.ShiftInwards)": "would update some points twice",
    SUM + "s.split(x, xo, xi, 8).split(xi, xi, t, 3, T.RoundUp)": "run into the next tile",
    SUM + "s.parallel(q.y)": "loop over q.y in f.update(0) cannot be parallel: two of its iterations",
    SUM + "s.vectorize(q.x, 2)": "cannot be vectorized: two of its iterations",
    SUM + "s.unroll(q.x).unscheduled()": "f.update(0) has been scheduled",
    SUM + "s.rfactor(q.x, x)": "the Var x is already in use",
    SUM + "s.rfactor(x, t)": "(x, t) is not an RVar and a Var",
    HORNER + "s.reorder(q.y, q.x)": "This reorder of f.update(0) would move q.x outside q.y",
    HORNER + "s.split(q.x, ro, ri, 2).reorder(ro, ri)": "would move ri outside ro",
    HORNER + "s.atomic().parallel(q.x)": "cannot be parallel, even with atomic()",
    HORNER + "s.rfactor(q.y, t)": "cannot be factored: it is not known to be associative",
    ROWS + "s.parallel(q.y)": "cannot be parallel",
    ROWS + "s.fuse(q.x, q.y, ri).parallel(ri)": "cannot be parallel",
    "f[x] = x; f[r.x] = f[r.x + 3]; f.update().parallel(r)": "cannot be parallel",
    "f[x] = 0; f[hl.u8(im[r.x, 0])] += 1; f.update().vectorize(r)": "cannot be vectorized",
}

# Halide takes these, and then gives a wrong result, fails later or crashes. They are not run on it.
ILLEGAL_HERE = {
    HORNER + "s.fuse(q.y, q.x, ri)": "This fuse of f.update(0) would move q.x outside q.y",
    ARGMIN + "s.rfactor(q.x, t)": "This rfactor of f.update(0) would move q.x outside q.y",
    SUM + "s.reorder(x, q.x).parallel(x).fuse(x, q.x, ri)": "The loop over ri in f.update(0) cannot be parallel",
    SUM + "s.specialize(p > 0); s.rfactor(q.x, t)": "Call rfactor() before specialize()",
    SUM + "s.fuse(q.y, x, ri).rfactor(ri, t)": "a preserved RVar has been fused with a Var",
    SUM + "s.rfactor([(q.x, t), (q.x, y)])": "an RVar is named twice",
    PURE + "hl.Stage(f).rfactor(r, t)": "it is a pure definition",
    PURE + "f.fuse(x, x, t)": "f fuses x with itself",
    PURE + "f.rename(x, y)": "f would have two loops named y",
    PURE + "f.fold_storage(y, 0)": "The storage fold of f is 0",
    "r.where(r + 1)": "The predicate of RDom r has type i32",
    "ri.extent()": "only names a loop and has no range",
    "f.in_()": "f is used before it is defined",
    "f[x] = ()": "The definition of f has no value",
    "hl.Func(required_type=hl.Bool(), required_types=[])": "name the same argument",
}


def run(hl, program):
    names = {"hl": hl, "T": hl.TailStrategy, "p": hl.Param(hl.Int(32), "p"), "im": hl.ImageParam(hl.Int(32), 2, "im")}
    names |= {name: hl.Var(name) for name in ("x", "y", "t", "xo", "xi", "yo", "yi")}
    names |= {name: hl.Func(name) for name in "fgh"} | {name: hl.RVar(name) for name in ("ro", "ri")}
    names |= {"r": hl.RDom([(0, 4)], "r"), "q": hl.RDom([(0, 4), (0, 3)], "q")}
    exec(compile(program, "program.py", "exec"), names)
    return names["f"]


@pytest.mark.parametrize("program", LEGAL)
def test_accepted(program):
    assert isinstance(run(halidepy, program), halidepy.Func)


@pytest.mark.parametrize(("program", "message"), (ILLEGAL | ILLEGAL_HERE).items())
def test_refused_at_the_users_line(program, message):
    with pytest.raises(halidepy.HalideError) as caught:
        run(halidepy, program)
    assert message in str(caught.value)
    assert caught.value.site == ("program.py", 1)
    assert caught.value.remedy


@pytest.mark.parametrize("program", LEGAL)
def test_halide_accepts_the_same(program):
    halide = pytest.importorskip("halide")
    assert isinstance(run(halide, program), halide.Func)


@pytest.mark.parametrize("program", ILLEGAL)
def test_halide_refuses_the_same(program):
    halide = pytest.importorskip("halide")
    with pytest.raises((halide.HalideError, TypeError, IndexError)):
        func = run(halide, program)
        if func.defined():  # it leaves some checks until lowering
            func.compile_jit()
