"""A beginner's mistakes. Each gets a HalideError that names their line, says what is wrong and says what to write."""

import math
import operator
import re
from collections.abc import Iterable

import numpy as np
import pytest

import halidepy as hl
from halidepy import imageio

NAMES = """
x, y, c, xo, xi, yi = hl.vars("x y c xo xi yi")
f, g, h = hl.funcs("f g h")
r = hl.RDom([(0, 8)], "r")
grey, colour = np.zeros((6, 8), np.uint8), np.zeros((6, 8, 3), np.uint8)
image = hl.Buffer(grey, "image")
source, gain = hl.ImageParam(hl.Float(32), 2, "source"), hl.Param(hl.Float(32), "gain")
made, chained = hl.funcs("made chained")
made[x, y] = image[x, y]
chained[x, y] = made[x, y] + 1

@hl.jit
def brighten(picture):
    return hl.lambda_func(x, y, picture[x, y] + 1)
"""

# The mistake, and words from the cause and from the remedy.
MISTAKES = [
    # Python or NumPy on an Expr
    ("f[x] = 1 if x > 3 else 0", "cannot be converted to a bool", "hl.select"),
    ("f[x] = hl.select(x > 1 and x < 4, 1, 0)", "cannot be converted to a bool", "&, | and ~"),
    ("f[x] = hl.select(x > 1 & x < 4, 1, 0)", "cannot be converted to a bool", "(0 < x) & (x < 9)"),
    ("f[x] = min(x, 3)", "cannot be converted to a bool", "hl.min"),
    ("f[x] = x if gain else 0", "cannot test the Param gain", "hl.select(gain, a, b)"),
    ("f[x] = math.sin(x)", "Python float", "hl.sin"),
    ("f[x] = int(gain)", "Python int", "hl.i32"),
    ("f[x] = abs(x - 3)", "Python's abs", "hl.abs"),
    ("f[x] = round(x * 1.5)", "Python's round", "hl.round"),
    ("f[x] = [1, 2, 3][x]", "Python index", "hl.mux"),
    ("f[x] = sum(i for i in range(x))", "Python index or count", "RDom in place of range"),
    ("f[x] = sum(image[r.x, x])", "one value", "hl.sum"),
    ("f[x] = np.sqrt(x)", "NumPy's sqrt", "hl.sqrt"),
    ("f[x] = np.clip(x, 0, 3)", "NumPy's clip", "hl.clamp"),
    ("f[x] = np.where(x > 3, 0, 3)", "NumPy's where", "hl.select"),
    ("f[x] = x * grey", "ndarray", "hl.Buffer(array)[x, y]"),
    ("f[x] = x + image.width", "method", "width()"),
    ("f[x, y] = image[x, y].astype(np.float32)", "no astype", "hl.f32(e)"),
    ("(x + y).realize([3, 3])", "cannot be realized", "Define a Func"),
    ("hl.evaluate(x + 1)", "depends on x", "a number in the place of x"),
    # Funcs and images
    ("f[x, y] = made(x, y)", "square brackets", "made[x, y]"),
    ("f[x, y] = image(x, y)", "square brackets", "image[x, y]"),
    ("f[x, y] = source(x, y)", "square brackets", "source[x, y]"),
    ("f[x, y] = made + 1", "made is a whole Func", "made[x, y] + 1"),
    ("f[x, y] = x * image", "image is a whole Buffer", "image[x, y] + 1"),
    ("f[x, y] = made", "Func cannot be used as an expression", "made[x, y]"),
    ("f[x, y] = image[x][y]", "is indexed with 1 coordinate.", "a single pair of brackets"),
    ("f[:, :] = 0", "slice", "a Var in place of `:`"),
    ("f[x, y] = hl.Buffer(colour, 'photo')[x, y]", "has 3 dimensions", "[c, x, y]"),
    ("f[x, y] = image[x * 0.5, y]", "coordinate of type f32", "hl.i32(e)"),
    ("np.asarray(made)", "is not an array", "realize([width, height])"),
    ("np.pad(source, 1)", "is not an array", "Index it"),
    ("source.shape", "has no shape", "width()"),
    ("image[-1, 0]", "runs from [0, 0] to [7, 5]", "does not count from the end"),
    ("hl.BoundaryConditions.repeat_edge(grey)", "ndarray", "hl.Buffer(array)"),
    ("hl.BoundaryConditions.repeat_edge(made)", "has no edges", "[(0, width), (0, height)]"),
    ("hl.BoundaryConditions.constant_exterior(image, 0.5)", "image and its exterior", "Cast"),
    # Types and names
    ("f[x, y] = image[x, y] + 300", "300 has to become u8", "hl.i32(e)"),
    ("f[x] = hl.cast(np.uint8, x)", "not a Halide type", "hl.UInt(8)"),
    ("hl.Buffer(np.float32, [8, 6])", "not a Halide type", "hl.Float(32)"),
    ("hl.ImageParam(hl.i16, 2)", "not a Halide type", "hl.Int(16)"),
    ("hl.ImageParam(hl.UInt(8), (6, 8))", "number of dimensions cannot be (6, 8)", "one whole number"),
    ("a, b = hl.Var('x y')", "This Var is one value", 'hl.vars("x y")'),
    ("f[hl.Var] = 0", "cannot be used as an expression", "Var()"),
    ("hl.Target('host').has_feature('avx2')", "not a feature", "hl.TargetFeature"),
    # Definitions
    ("g[x] = f[x]", "f is used before it is defined", "f[x, y] = ..."),
    ("f[x] = f[x - 1] + 1", "uses f itself", "Define it everywhere first"),
    ("f[x] = f[0] + 1", "uses f itself", "Define it everywhere first"),
    ("f[x] = 0; f[x] = f[x - 1] + 1", "writes at x but reads f at x - 1", "RDom in place of x"),
    ("f[x] = 0; f[x] += 1.5", "gives f32, but f holds i32", "hl.f32(0)"),
    ("made[x, y] = image[y, x]", "already uses it", "make a new hl.Func"),
    ("f[x] = x + y", "uses the Var y", "left-hand side"),
    ("f[x] = image[r.x, x]", "uses the RVar r.x", "hl.sum"),
    ("hl.RDom(0, 8)", "cannot be made from 0", "[(0, 8)]"),
    ("hl.RDom([0, 8])", "0 is not a range", "[(0, 8)]"),
    ("f[x] = hl.minimum(x, 3)", "takes an expression", "hl.min or"),
    ("f[x] = hl.max(image[r.x, x])", "at least two values", "hl.maximum"),
    # Schedules
    ("made.split(x, xo, xi, 4).vectorize(x)", "has become xi and xo", "innermost first: xi, xo, y"),
    ("made.split(x, xo, xi, 4).split(y, xo, yi, 4)", "two loops named xo", "new name"),
    ("made.vectorize(8)", "8 does not name a loop", "vectorize(x, 8)"),
    ("made.vectorize(x).realize([8, 6])", "extent is not a constant", "vectorize(x, 8)"),
    ("made.compute_at(x)", "is not a Func", "compute_at(g, x)"),
    ("made.compute_at(chained, xi); chained.realize([8, 6])", "no such loop", "compute_root"),
    ("chained.compute_at(made, x).realize([8, 6])", "chained is an output", "Remove"),
    ("f[x] += image[r.x, x]; f.parallel(r.x)", "though f.update(0) has", "innermost first: x"),
    ("f[x] += image[r.x, x]; f.update().parallel(r.x)", "may touch the same point", "rfactor"),
    # Running
    ("f[x, y] = image[x - 1, y]; f.realize([8, 6])", "read from -1 to 6", "boundary condition"),
    ("made.realize(grey.shape)", "only runs from 0 to 5", "smaller output"),
    ("made.realize(8, 6)", "6 is not a Target", "realize([8, 6])"),
    ("made.realize([8 / 2, 6])", "size must be a Python int", "//"),
    ("made.realize([source.width(), source.height()])", "size must be a Python int", "on a Buffer"),
    ("f[x] = x * gain; f.realize([3])", "gain is not bound", ".set(value)"),
    ("source.set(np.zeros((6, 8)))", "was given 2 of float64", ".astype(np.float32)"),
    ("source.set(colour)", "was given 3 of uint8", "colour image"),
    ("source.set('photo.png')", "str cannot be used as a Buffer", "imread"),
    ("hl.interpret(made[x, y], [8, 6])", "not a Func or a Pipeline", "without indexing"),
    ("hl.Pipeline([made[x, y]])", "is not a Func", "list of Funcs"),
    ("hl.Plan().add(made, grey)", "has not been compiled", "compile_to_callable"),
    ("chained.compile_to_callable([])()", "takes 1 argument, but was given 0.", "outputs: chained"),
    # jit
    ("hl.jit(lambda a: a[x, y] + 1)(grey)", "must return a Func", "return f"),
    ("hl.jit(made)", "not a Python function", "above a def"),
    ("brighten([[1, 2], [3, 4]])", "picture is a list", "np.array"),
    ("brighten('photo.png')", "given no array", "imread"),
    ("hl.jit(lambda a: brighten(a))(grey)", "given no array", "brighten.__wrapped__"),
    ("hl.jit(lambda a: brighten.__wrapped__(a).realize([8, 6]))(grey)", "a is not bound", "do not realize it"),
    ("brighten()", "missing a required argument", "(picture)"),
    # Files
    ("imageio.imwrite(grey, 'out.png')", "is a file's name", "name first"),
    ("imageio.imwrite('out', grey)", "does not give a format", ".png"),
    ("imageio.imwrite('out.png', made)", "is not an array", "realize"),
    ("imageio.imwrite('out.png', grey / 255)", "float64", "hl.u8_sat"),
    ("imageio.imwrite('out.png', np.float32(grey))", "PNG file cannot hold float32", "uint8"),
    ("imageio.imwrite('out.gif', np.uint16(grey))", "GIF file cannot hold uint16", "PNG"),
]


@pytest.mark.parametrize(("mistake", "cause", "remedy"), MISTAKES, ids=[row[0] for row in MISTAKES])
def test_a_mistake_is_explained(mistake, cause, remedy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"hl": hl, "np": np, "math": math, "imageio": imageio}
    exec(NAMES, names)
    with pytest.raises(hl.HalideError) as caught:
        exec(compile(mistake, "beginner.py", "exec"), names)
    error = caught.value
    assert error.site == ("beginner.py", 1)
    assert cause in error.cause
    assert remedy in error.remedy
    assert not re.search(r"\.s\d\b|\$|0x|<locals>", error.cause + error.remedy)
    assert not list(tmp_path.iterdir())


ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", [*ARITHMETIC, "lt", "le", "gt", "ge", "eq", "ne"])
def test_a_numpy_scalar_may_still_stand_before_any_operator(name):
    apply, x = getattr(operator, name), hl.Var("x")
    assert apply(np.int32(5), x)._node is apply(5, x)._node


def test_the_refusals_leave_ordinary_python_alone():
    x, buffer = hl.Var("x"), hl.Buffer(np.arange(3))
    assert not isinstance(x + 1, Iterable) and not callable(x + 1)
    assert not hasattr(x + 1, "astype") and not hasattr(buffer, "shape")
    assert repr(np.dot(np.array([x, x + 1]), [2, 3])) == repr(x * 2 + (x + 1) * 3)
    assert (buffer + np.arange(3)).tolist() == [0, 2, 4]
