# %% [markdown]
# # Bounds inference
#
# A Func is defined on an infinite grid, and you never say how much of it to compute. The compiler works that out,
# backwards from the part of the output that is asked for. Its tool is *interval arithmetic*: the interpreter of lesson
# 10 again, with a range of numbers in place of each number.

# %%
import numpy as np
from PIL import Image, ImageDraw
from skimage import data

import halidepy as hl
from halidepy.analysis.intervals import Intervals
from halidepy.analysis.simplify import simplify
from halidepy.ir.expr import Apply, Call, Const, Variable
from halidepy.ir.ops import Op
from halidepy.ir.program import producers_first
from halidepy.ir.stmt import Span
from halidepy.ir.traverse import calls_in

x, y = hl.Var("x"), hl.Var("y")
photo = hl.ImageParam(hl.UInt(8), 2, "photo")

ghost, half, slope = hl.Func("ghost"), hl.Func("half"), hl.Func("slope")
ghost[x, y] = photo[x - 20, y] / 2 + photo[x + 20, y] / 2
half[x, y] = ghost[2 * x, 2 * y]
slope[x, y] = hl.absd(half[x, y - 5], half[x, y + 5])

# %% [markdown]
# ## The range of an expression
#
# If `a` is in `[1, 4]` and `b` is in `[10, 20]`, then `a - b` is in `[1 - 20, 4 - 10]`. Each operator here takes its
# extreme values at the ends of its operands' ranges, so one rule serves them all: try the four corners.

# %%
RULES = {Op.ADD: int.__add__, Op.SUB: int.__sub__, Op.MUL: int.__mul__, Op.MIN: min, Op.MAX: max}


def interval(node, scope):
    """The lowest and the highest value of an index, where `scope` gives those of each Variable."""
    match node:
        case Const():
            return node.value, node.value
        case Variable():
            return scope[node]
        case Apply(Op.CAST, (operand,)):  # to a wider type
            return interval(operand, scope)
        case Apply(op, (a, b)):
            corners = [RULES[op](i, j) for i in interval(a, scope) for j in interval(b, scope)]
            return min(corners), max(corners)
        case Call():  # data, of which we know only the type
            return node.type.lowest, node.type.highest


assert interval((10 - 2 * x)._node, {x._node: (0, 7)}) == (-4, 10)

# %% [markdown]
# ## The box of each Func
#
# A *box* is an interval for each dimension. Visit the Funcs from the output to the input, which is the order of
# `producers_first` reversed. When we reach one, all of its consumers have said what they need, so its box is final. The
# intervals of the coordinates in its Calls are then what it needs of its own producers.


# %%
def regions(output, box):
    """For the name of each Func and image, a (min, max) for each dimension."""
    boxes = {output.name(): box}
    for func, record in reversed(producers_first([output._function]).items()):
        scope = dict(zip(record.vars, boxes[func.name]))
        for call in calls_in(record.stages[0].values):
            needed = [interval(coordinate, scope) for coordinate in call.args]
            so_far = boxes.get(call.source.name, needed)
            boxes[call.source.name] = [(min(a, c), max(b, d)) for (a, b), (c, d) in zip(needed, so_far)]
    return boxes


ours = regions(slope, [(80, 139), (40, 99)])
for name, box in ours.items():
    print(f"{name:6} x in {box[0]}, y in {box[1]}")

# %% [markdown]
# Here are those boxes on the four images. From right to left, the box of `slope` grows taller, doubles, and then grows
# wider.

# %% alt="A box round a man's head: 60 by 60 in slope, taller in half, doubled in ghost, and wider in photo."
pixels = data.camera()
photo.set(hl.Buffer(np.pad(pixels, 20, "edge")).translated([-20, -20]))
sheet, left = Image.new("RGB", (1090, 300), "white"), 0
# Only a Func can be interpreted, and photo.in_() is one that copies the image.
for name, func, size in ("photo", photo.in_(), 340), ("ghost", ghost, 340), ("half", half, 170), ("slope", slope, 170):
    picture = Image.fromarray(np.asarray(hl.interpret(func, [size, size * 14 // 17]))).convert("RGB")
    (x_min, x_max), (y_min, y_max) = ours[name]
    ImageDraw.Draw(picture).rectangle([x_min, y_min, x_max, y_max], outline="#ff7f0e", width=3)
    sheet.paste(picture, (left, 20))
    ImageDraw.Draw(sheet).text((left, 0), name, "black", font_size=16)
    left += size + 20
sheet

# %% [markdown]
# `infer_input_bounds` asks the real compiler the same question, and binds the input to a buffer of the answer's size.


# %%
def really_needed(image, output, box):
    image.reset()
    wanted = hl.Buffer(output.type(), [high - low + 1 for low, high in box])
    wanted.set_min([low for low, _ in box])
    output.infer_input_bounds(wanted)
    return [(image.get().dim(d).min(), image.get().dim(d).max()) for d in range(image.dimensions())]


assert really_needed(photo, slope, ours["slope"]) == ours["photo"]

# %% [markdown]
# ## Ends that are expressions
#
# Our ends were numbers, but machine code is made before the output's size is known, and serves every size. So the real
# ends are expressions, which the code evaluates when it runs. `Intervals` is the real `interval`. It takes a `Span`,
# which is a pair of ends, for each Variable, and then what is known of the values in Funcs, which here is nothing.

# %%
first, last = Variable("first"), Variable("last")
low, high = Intervals({x._node: Span(first, last)}, {})((10 - 2 * x)._node)
print(f"10 - 2*x is in [{simplify(low)}, {simplify(high)}]")

# %% [markdown]
# That is also all there is to `compute_at`. Inside a loop, run the same inference for one iteration, and the ends come
# out in terms of the loop's counter. Below are some lines of the program that the compiler has made by the end of this
# step; lesson 12 shows whole ones. The output buffer runs from `pairs.min.0` to `pairs.max.0` in its dimension 0, and
# `pairs.s0.xo` is the counter of the loop `xo`.
#
# `double` is bounded twice: at the top for the whole output, which lets the input be checked once, and inside the loop
# for four points of `pairs`, which need five of its own. The mark `'1` tells the second variable of a name from the
# first.

# %%
row = hl.ImageParam(hl.UInt(8), 1, "row")
double, pairs, xo, xi = hl.Func("double"), hl.Func("pairs"), hl.Var("xo"), hl.Var("xi")
double[x] = hl.u16(row[x]) * 2
pairs[x] = double[x] + double[x + 1]
pairs.split(x, xo, xi, 4, hl.TailStrategy.GuardWithIf)
double.compute_at(pairs, xo)

for line in pairs.compile_to_lowered_stmt(after="bounds").splitlines():
    if line.lstrip().startswith(("double.x", "pairs.x", "for pairs.s0.xo")):
        print(line)
assert "allocate double[u16 * 5]" in pairs.compile_to_lowered_stmt()  # the finished program has room for five

# %% [markdown]
# ## Safe, but not always tight
#
# An interval forgets that two operands are related. `x * (x + 1)` is never negative, yet for `x` in `[-3, 3]` its
# corners include `-3 * 4`. The real compiler knows a few such patterns, such as a square. This one fools it just as it
# does ours, and `clamp` is the way to tell it what you know.

# %%
for index, expected in (x * (x + 1), (-12, 12)), (hl.clamp(x * (x + 1), 0, 12), (0, 12)):
    products = hl.Func("products")
    products[x] = row[index]
    assert regions(products, [(-3, 3)])["row"] == really_needed(row, products, [(-3, 3)]) == [expected]
    print(f"{index._node} is taken to be in {expected}")

# %% [markdown]
# An index that comes from data can be anything that its type holds. For a `u8` that makes a table of 256 entries. For
# an `i32` it would make one of four billion, so the compiler asks for a clamp.

# %%
table, keys = hl.ImageParam(hl.UInt(8), 1, "table"), hl.ImageParam(hl.Int(32), 1, "keys")
by_byte, by_key = hl.Func("by_byte"), hl.Func("by_key")
by_byte[x] = table[row[x]]
by_key[x] = table[keys[x]]
assert regions(by_byte, [(0, 9)])["table"] == really_needed(table, by_byte, [(0, 9)]) == [(0, 255)]

try:
    by_key.compile_jit()
except hl.HalideError as error:
    print(error.cause, error.remedy, sep="\n")
else:
    raise AssertionError("the index has no bounds")

# %% [markdown]
# ## Read next
#
# | File | Look for |
# | --- | --- |
# | `analysis/intervals/__init__.py` | `Intervals` is our `interval`, with ends that are expressions, or unknown |
# | `analysis/intervals/integers.py` | Our `RULES` |
# | `lower/bounds/regions.py` | `Footprints.of`: what one stage reads of each producer |
# | `lower/bounds/inference.py` | `Inference.propagate` is our `regions`; `infer_bounds` runs it at each loop level |

# %% [markdown]
# ## Exercise
#
# Teach `interval` to divide by a positive constant, and check it against `really_needed` for `row[x / 2]`. Then try
# `row[x % 8]`: why are the four corners not enough for a remainder?

# %% [markdown]
# ### Answer
#
# Dividing by a positive constant keeps numbers in order, so the extremes are at the ends, and the rule of the corners
# serves. Python's `//` rounds down, as the language does for such a divisor.

# %%
RULES[Op.DIV] = int.__floordiv__

stretched = hl.Func("stretched")
stretched[x] = row[x / 2]
assert regions(stretched, [(-3, 9)])["row"] == really_needed(row, stretched, [(-3, 9)]) == [(-2, 4)]

# %% [markdown]
# A remainder does not keep numbers in order: it climbs to 7 and falls back to 0. For `x` in `[6, 9]` it is 6, 7, 0 and
# 1, so both extremes are in the middle, and the corners see only 6 and 1. An interval that is too wide wastes work, but
# one that is too narrow lets the program read outside its buffer.

# %%
RULES[Op.MOD] = int.__mod__

repeated = hl.Func("repeated")
repeated[x] = row[x % 8]
assert regions(repeated, [(6, 9)])["row"] == [(1, 6)]  # wrong
assert really_needed(row, repeated, [(6, 9)]) == [(0, 7)]

# %% [markdown]
# So a remainder needs a rule of its own: it is somewhere from 0 to one less than the divisor. That is safe, though not
# always tight. The real compiler gives the same answer for `x` in `[2, 5]`.

# %%
assert really_needed(row, repeated, [(2, 5)]) == [(0, 7)]
