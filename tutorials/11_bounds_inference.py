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
# ## The region of each Func
#
# Visit the Funcs from the output to the input. When we reach one, all of its consumers have said what they need, so its
# box is final. The intervals of the coordinates in its Calls are then what it needs of its own producers.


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
# Here are those boxes on the four images. The box of `slope` grows taller, doubles, and then grows wider.

# %%
pixels = data.camera()
photo.set(hl.Buffer(np.pad(pixels, 20, "edge")).translated([-20, -20]))
sheet, left = Image.new("RGB", (1090, 300), "white"), 0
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
# ends are expressions, which the code evaluates when it runs.

# %%
first, last = Variable("first"), Variable("last")
low, high = Intervals({x._node: Span(first, last)}, {})((10 - 2 * x)._node)
print(f"10 - 2*x is in [{simplify(low)}, {simplify(high)}]")

# %% [markdown]
# That is also all there is to `compute_at`. Inside a loop, run the same inference for one iteration, and the ends come
# out in terms of the loop's counter. Below, `double` is bounded twice: at the top for the whole output, which lets the
# input be checked once, and inside the loop for four points of `pairs`, which need five of its own.

# %%
row = hl.ImageParam(hl.UInt(8), 1, "row")
double, pairs, xo, xi = hl.Func("double"), hl.Func("pairs"), hl.Var("xo"), hl.Var("xi")
double[x] = hl.u16(row[x]) * 2
pairs[x] = double[x] + double[x + 1]
pairs.split(x, xo, xi, 4, hl.TailStrategy.GuardWithIf)
double.compute_at(pairs, xo)

statements = pairs.compile_to_lowered_stmt(after="bounds")
for line in statements.splitlines():
    if line.lstrip().startswith(("double.x", "pairs.x", "for pairs.s0.xo")):
        print(line)
assert "allocate double[u16 * 5]" in pairs.compile_to_lowered_stmt()

# %% [markdown]
# ## Safe, but not always tight
#
# An interval forgets that two operands are related. `x * (x + 1)` is never negative, yet its corners include
# `-3 * 4`. The real compiler knows a few such patterns, squares and remainders among them. This one fools it just as it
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
# | `analysis/intervals/` | Our `interval`, with symbolic ends, and ends that are missing |
# | `lower/bounds/regions.py` | `Footprints.of`: what one stage reads of each producer |
# | `lower/bounds/inference.py` | `Inference.propagate` is our `regions`; `infer_bounds` runs it at each loop level |

# %% [markdown]
# ## Exercise
#
# Teach `interval` to divide by a positive constant, and check it against `really_needed` for `row[x / 2]`. Then try
# `row[x % 8]`: why are the four corners not enough for a remainder?
