# %% [markdown]
# # The interpreter
#
# Lessons 10 to 16 open up the compiler. Each builds a tiny version of one part, runs the real one beside it, and names
# the files to read next, under `src/halidepy`. To get inside, they import `halidepy.ir` and its neighbours, and use
# members that begin with an underscore: `expr._node` is what an Expr wraps, and `func._function` what a Func does.
# **None of those is public, and any may change between releases.**
#
# A compiler is right if its code does what the program means. So first we need to say what a program is, and what it
# means.

# %%
import operator

import graphviz
import numpy as np
from skimage import data

import halidepy as hl
from halidepy.ir.expr import Apply, Call, Const, Variable
from halidepy.ir.function import Function
from halidepy.ir.ops import Op
from halidepy.ir.traverse import postorder

x, y = hl.Var("x"), hl.Var("y")
pixels = data.camera()[60:260, 150:350]
photo = hl.Buffer(pixels, "photo")

wide, across, emboss = hl.Func("wide"), hl.Func("across"), hl.Func("emboss")
wide[x, y] = hl.i16(photo[x, y])
across[x, y] = wide[x + 1, y] - wide[x, y]
emboss[x, y] = hl.u8(hl.clamp((across[x, y] + across[x, y + 1]) * 3 / 2 + 128, 0, 255))

# %% [markdown]
# ## A program is a graph
#
# Those lines computed no pixel. The `+` of an Expr builds a node, and a Func keeps the nodes that it is given. A node's
# operands are its `args`, and `postorder` lists each node of a graph once, after its operands. Here is the definition
# of `across`. Arrows lead from a node to its operands.

# %% alt="A minus points to two Calls of wide. One reads at x + 1 and y, the other at the same nodes x and y."
dot = graphviz.Digraph(graph_attr={"ordering": "out"}, node_attr={"style": "filled", "fontname": "Helvetica"})
number_of = {node: str(number) for number, node in enumerate(postorder([across.value()._node]))}
for node, number in number_of.items():
    match node:
        case Apply():
            text, colour = node.op.value, "#dbe9f6"
        case Call():
            text, colour = node.source.name, "#fde4c3"
        case _:
            text, colour = repr(node), "#eeeeee"
    dot.node(number, f"{type(node).__name__}\\n{text}", fillcolor=colour)
    dot.edges((number, number_of[operand]) for operand in node.args)
dot

# %% [markdown]
# Prints and checks aside, a definition has four kinds of node: a `Const`, a `Variable`, an `Apply` of a primitive
# operator, and a `Call` of a Func or an image. We wrote `x` twice, but it is there once, because nodes are *interned*:
# asking for one that exists gives the same object. So `is` compares whole expressions, and a dictionary can remember a
# result for each.
#
# The primitives are few. `clamp` is not one: it is a `min` inside a `max`. And the types have been settled already, so
# the 3 that we wrote is an `i16`.

# %%
assert (x + 1)._node is (x + 1)._node
assert hl.clamp(x, 0, 9)._node is hl.max(hl.min(x, 9), 0)._node
print(emboss.value()._node)

# %% [markdown]
# ## The meaning of a graph
#
# An interpreter has one case for each kind of node, and one rule for each operator. A Call of a Func evaluates that
# Func's definition at another point. All that is known about a Func is in its *record*: its Vars, its schedule, and its
# *stages*, which are its pure definition and then its updates. A stage has several values only if the Func is a Tuple,
# so ours is `record.stages[0].values[0]`.

# %%
RULES = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.floordiv,  # right for a positive divisor
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.CAST: lambda value: value,  # the astype below does the work
}


def evaluate(node, point):
    """The node's value, where `point` gives each Variable's."""
    operands = [evaluate(operand, point) for operand in node.args]
    match node:
        case Const():
            value = node.value
        case Variable():
            value = point[node]
        case Apply():
            value = RULES[node.op](*operands)
        case Call(source=Function(record=record)):
            value = evaluate(record.stages[0].values[0], dict(zip(record.vars, operands)))
        case Call(source=image):
            value = image.argument.array[tuple(operands)]  # the Buffer's pixels, with x first
    return np.asarray(value).astype(node.type.dtype)


print(evaluate(emboss[x, y]._node, {x._node: 100, y._node: 50}))

# %% [markdown]
# That is one pixel. For a picture we could call it in two loops, but every rule above works on arrays too. Let `x` be a
# row of numbers and `y` a column, and NumPy's broadcasting visits every point in one walk of the graph.

# %% alt="A man's head and his camera, embossed: flat areas are grey, and upright edges are light or dark."
width = height = 199
ours = evaluate(emboss[x, y]._node, {x._node: np.arange(width), y._node: np.arange(height)[:, None]})

for row in range(0, height, 40):
    for column in range(0, width, 40):
        assert ours[row, column] == evaluate(emboss[x, y]._node, {x._node: column, y._node: row})
hl.Buffer(ours)

# %% [markdown]
# ## The real one
#
# `hl.interpret` works in the same way. Like ours, it never looks at the schedule. That is Halide's promise put as a
# test: whatever the schedule, `realize` must give what `interpret` gives.

# %%
meaning = np.asarray(hl.interpret(emboss, [width, height]))
assert np.array_equal(ours, meaning)

xi, yi = hl.Var("xi"), hl.Var("yi")
emboss.tile(x, y, xi, yi, 32, 8).vectorize(xi).parallel(y)
across.compute_at(emboss, x).vectorize(x, 16)
assert np.array_equal(emboss.realize([width, height]), meaning)

# %% [markdown]
# It is longer than ours for three reasons.
#
# - Ours evaluates `across` once for each Call, so a chain of stencils takes exponential time. The real one fills a
#   table for each Func, once.
# - Updates change a table in place, one point of their reduction domain after another.
# - It gives every corner a meaning: what dividing by zero gives, or what a read outside an image does.

# %%
corner = hl.Func("corner")
corner[x] = -7 / (x - 2)
quotients = np.asarray(hl.interpret(corner, [5])).tolist()
print("-7 divided by -2, -1, 0, 1 and 2:", quotients)
assert quotients == [4, 7, 0, -7, -4]  # the remainder is never negative

try:
    hl.interpret(emboss, [200, 200])
except hl.HalideError as error:
    print(error.cause)
else:
    raise AssertionError("the last column reads outside the photo")

# %% [markdown]
# ## Read next
#
# | File | Look for |
# | --- | --- |
# | `ir/ops.py` | Every primitive operator |
# | `ir/expr.py` | The grammar at the top, and `_intern` |
# | `ir/function.py` | `FuncRecord` is a Func's record, and `Definition` is one of its stages |
# | `interpreters/arithmetic.py` | Our `RULES`, complete |
# | `interpreters/values.py` | `Evaluator` is our `evaluate` |
# | `interpreters/reference.py` | The tables, and how updates change them |

# %% [markdown]
# ## Exercise
#
# Add `Op.LT`, which is `<`, and `Op.SELECT` to `RULES`, and evaluate `hl.select(wide[x, y] < 128, 0, 255)`. Then make
# `Op.DIV` right for negative divisors and for zero, so that `evaluate` agrees with `hl.interpret` on `corner`.

# %% [markdown]
# ### Answer
#
# A rule must work on arrays, so `select` is `np.where` and not Python's `if`. Both branches have been evaluated by
# then, as they are in the language.

# %%
RULES[Op.LT] = operator.lt
RULES[Op.SELECT] = np.where

grid = {x._node: np.arange(200), y._node: np.arange(200)[:, None]}
black_or_white = evaluate(hl.select(wide[x, y] < 128, 0, 255)._node, grid)
assert np.array_equal(black_or_white, np.where(pixels < 128, 0, 255))

# %% [markdown]
# Python's `//` rounds down, which leaves a remainder with the sign of the divisor. The language's remainder is never
# negative, so a negative divisor must round up. That is the same as dividing by its magnitude and then changing the
# sign. The sign of 0 is 0, which is just the result that dividing by zero should give.

# %%
RULES[Op.DIV] = lambda a, b: np.sign(b) * (a // np.maximum(abs(b), 1))
assert evaluate(corner[x]._node, {x._node: np.arange(5)}).tolist() == quotients

all_signs = hl.Func("all_signs")
all_signs[x, y] = (x - 100) / (y - 100)
assert np.array_equal(evaluate(all_signs[x, y]._node, grid), hl.interpret(all_signs, [200, 200]))
