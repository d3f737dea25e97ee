# %% [markdown]
# # Lowering
#
# An algorithm is a set of equations, with no loops and no memory. *Lowering* follows the schedule to turn it into an
# ordinary program that has both. We will lower a blur to Python, and then watch the real passes do the same.

# %%
import textwrap
from functools import reduce

import numpy as np
from skimage import data

import halidepy as hl
from halidepy import viz
from halidepy.analysis.intervals import Intervals
from halidepy.analysis.simplify import simplify
from halidepy.ir.build import maximum, minimum
from halidepy.ir.expr import ZERO, Call, Variable
from halidepy.ir.function import Function
from halidepy.ir.stmt import Span
from halidepy.ir.traverse import calls_in, rewriter, substitute
from halidepy.lower.passes import PASSES

x, y = hl.Var("x"), hl.Var("y")
pixels = data.camera()[120:130, 240:252].astype(np.int32)
photo = hl.ImageParam(hl.Int(32), 2, "photo")
photo.set(hl.Buffer(pixels))


def make_blur():
    rows, blur = hl.Func("rows"), hl.Func("blur")
    rows[x, y] = photo[x, y] + photo[x + 1, y]
    blur[x, y] = (rows[x, y] + rows[x, y + 1]) / 4
    for buffer in photo, blur.output_buffer():  # a promise that they start at (0, 0), to shorten what is printed
        buffer.dim(0).set_min(0).dim(1).set_min(0)
    return rows, blur


# %% [markdown]
# ## Two things to do with a producer
#
# Either replace each Call of it by its definition, which is *inlining*, or compute a box of it beforehand. The box
# comes from the intervals of lesson 11. Our schedule is a dictionary, `levels`, that says where each producer is
# computed. One that is not in it is inlined.
#
# Two functions do the rewriting. `substitute` replaces Variables by expressions, and `rewriter(rule)` makes a function
# that applies the rule to every node of an expression, operands first.


# %%
def definition(func):
    return func.record.stages[0].values[0]


def inlined(value, levels):
    """The value, with no Calls left of the Funcs that have no level."""

    def rule(node):
        if isinstance(node, Call) and isinstance(node.source, Function) and node.source.name not in levels:
            body = inlined(definition(node.source), levels)
            return substitute(body, dict(zip(node.source.record.vars, node.args)))
        return node

    return rewriter(rule)(value)


def footprint(calls, scope):
    """The box that these Calls of one producer read, while the Vars stay in the spans of `scope`."""
    box = []
    for coordinates in zip(*(call.args for call in calls)):
        lows, highs = zip(*map(Intervals(scope, {}), coordinates))
        box.append(Span(simplify(reduce(minimum, lows)), simplify(reduce(maximum, highs))))
    return box


# %% [markdown]
# ## A loop nest
#
# To produce a Func, open one loop for each of its Vars, from the outermost in. Each loop pins its Var to one value, and
# so shrinks what is needed of the producers. At the level that the schedule names, produce the producer in just the
# same way. The Python that we write keeps its values in a `Memory`, which will be a dictionary of points.


# %%
def produce(func, box, levels):
    """Python that fills a box of the Func. `levels` puts each producer at "root", or inside the loop "x" or "y"."""
    value, scope = inlined(definition(func), levels), dict(zip(func.record.vars, box))
    calls = calls_in([value])

    def nest(level, remaining):
        text = ""
        for producer in dict.fromkeys(call.source for call in calls if levels.get(call.source.name) == level):
            text += produce(producer, footprint([call for call in calls if call.source is producer], scope), levels)
        if not remaining:
            place = {var: span.min for var, span in scope.items()}
            return text + f"{func.name}[{', '.join(map(repr, place.values()))}] = {substitute(value, place)}\n"
        *inner, var = remaining
        (first, last), counter = scope[var], Variable(f"{func.name}_{var.name}")
        scope[var] = Span(counter, counter)
        text += f"for {counter} in range({first}, {simplify(last + 1)}):\n"
        return text + textwrap.indent(nest(var.name, inner), "    ")

    return f"{func.name} = Memory()\n" + nest("root", func.record.vars).replace(" / ", " // ")


rows, blur = make_blur()
whole = [Span(ZERO, Variable(size) - 1) for size in ("width", "height")]
print(produce(blur._function, whole, {"rows": "y"}))

# %% [markdown]
# That is `rows.compute_at(blur, y)`. Run it at each level, beside the real compiler with the same schedule. They agree
# on the pixels, and also on how many points of `rows` they compute. Inside a loop, fewer need be held at once, but most
# are computed twice.


# %%
class Memory(dict):
    stores = 0

    def __call__(self, *point):
        return self[point]

    def __setitem__(self, point, value):
        Memory.stores += 1
        super().__setitem__(point, value)


width, height = 10, 8
for level in None, "root", "y", "x":
    rows, blur = make_blur()
    names = {"Memory": Memory, "width": width, "height": height, "photo": lambda x, y: pixels[y, x]}
    Memory.stores = 0
    exec(produce(blur._function, whole, {"rows": level} if level else {}), names)
    ours = [[names["blur"][column, row] for column in range(width)] for row in range(height)]
    stores_to_rows = Memory.stores - width * height

    if level:
        rows.compute_root() if level == "root" else rows.compute_at(blur, hl.Var(level))
        assert stores_to_rows == viz.explain(blur, [width, height])["rows"].computed
    assert np.array_equal(ours, blur.realize([width, height]))
    print(f"{level or 'inlined':7} {stores_to_rows:3} points stored, {len(names.get('rows', ())):2} held at once")

# %% [markdown]
# ## The real passes
#
# The real compiler takes many small steps, called *passes*, each a function from one program to the next. They are
# listed as data. Those in brackets are optimisations, which can be left out. Most passes serve one directive or one
# kind of machine, and do nothing to our blur. We will follow four: `loops`, `bounds`, `simplify` and `flatten`.

# %%
print(textwrap.fill(", ".join(f"({each.name})" if each.is_optional else each.name for each in PASSES), 100))

# %% [markdown]
# This is the loop nest that they must arrive at.

# %% alt="Inside blur's loop y, 10 by 2 values of rows are stored and computed. Then a loop x consumes them."
rows, blur = make_blur()
rows.compute_at(blur, y)
viz.loop_nest(blur, [width, height])

# %% [markdown]
# `compile_to_lowered_stmt` gives the program as a listing, and `after=` stops it at any pass. The pass `loops` builds
# the nest first and leaves the boxes for later: nothing defines `rows.y.min` yet, nor `rows.needed`, which will say
# whether any of `rows` is wanted.
#
# - `produce rows` marks the loops that compute `rows`.
# - `realize rows()` is its storage. The box will go between the brackets.
# - A counter such as `blur.s0.y` belongs to stage 0 of `blur`, its pure definition, and starts at 0.

# %%
print(blur.compile_to_lowered_stmt(after="loops"))

# %% [markdown]
# `bounds` defines those names and checks the input, with `fail if`. Then `simplify` puts the values where they are
# used. `blur.extent.0` is the size of the output in dimension 0, which we called `width`. The result is what we wrote.
# The simplifier has found that the loop over the rows of `rows` always runs twice.

# %%
print(blur.compile_to_lowered_stmt(after="simplify"))

# %% [markdown]
# Memory is not a dictionary, so `flatten` turns each box into an allocation, and each pair of coordinates into one
# offset: `x + y * stride`, where the *stride* is the distance from one row to the next. Round brackets become square
# ones. The listing after all the passes has a few more things to read:
#
# - The new `fail if` checks that the allocation is not absurdly large. `~` means "not".
# - The stride is the sum of two parts. `rows.stride.part` rounds a long row up to whole cache lines, of 16 values each.
#   `rows.stride.part'1` adds one more line if rows would be a multiple of 2 KiB apart, since such rows evict each other
#   from the cache.
# - `allocate` gives the type and then the number of values. `in auto` leaves the compiler to choose their place.
# - `t0` is no part of the program. A listing gives such names to long expressions that it would otherwise repeat.

# %%
final = blur.compile_to_lowered_stmt()
print(final)
assert "allocate rows[" in final and "rows(" not in final
assert "rows.stride.part'1 = " in final and "t0 = " in final

# %% [markdown]
# ## Every step keeps the meaning
#
# The statements can be run once the boxes are final. That is after `overcompute`, which makes room in memory where a
# split runs past what is needed. `hl.interpret_loops`, the *loop interpreter*, runs them after that pass or any later
# one, and checks each load and store. If `realize` is ever wrong, the first pass after which this fails is the one at
# fault.

# %%
meaning = hl.interpret(blur, [width, height])
names = [each.name for each in PASSES]
for name in names[names.index("overcompute") :]:
    assert np.array_equal(hl.interpret_loops(blur, [width, height], after=name), meaning), name

# %% [markdown]
# `viz.explore(blur, "blur.html")` writes a page that steps through all the passes, with each one's changes marked.
#
# ## Read next
#
# | File | Look for |
# | --- | --- |
# | `ir/stmt/plain.py` | The grammar of statements, at the top |
# | `lower/passes.py` | The list, and why each pass stands where it does |
# | `lower/definitions/inline.py` | Our `inlined` |
# | `lower/nest/loop_nest.py` | `NestBuilder.produce` is our `produce`, and `level` is our `nest` |
# | `lower/nest/splits.py` | `ScheduledStage`: how splits and fuses turn Vars into loop counters |
# | `analysis/linear.py`, `analysis/facts.py` | Why `(y + 1) - y + 1` is 2, and how `x < 100` is proved |
# | `lower/storage/flatten.py` | Coordinates to offsets |

# %% [markdown]
# ## Exercise
#
# Give `produce` a second schedule, `orders`, that says in which order each Func's loops nest. With `x` outermost in
# `blur`, and `rows` computed inside it, how many points of `rows` are stored? Check your answer against
# `blur.reorder(y, x)` and `rows.compute_at(blur, x)`.

# %% [markdown]
# ### Answer
#
# `nest` takes its loops from the end of a list, so all that changes is the list that it starts with. An order names the
# innermost loop first, as `reorder` does.
#
# With `x` outermost, each of the 10 columns of `blur` needs one column of `rows`, which is 9 tall. `blur` reads `rows`
# only at its own `x`, so no two columns share a point. That makes 90 points stored, as few as at the root, with only 9
# held at once.


# %%
def produce_in_order(func, box, levels, orders):
    value, scope = inlined(definition(func), levels), dict(zip(func.record.vars, box))
    calls = calls_in([value])

    def nest(level, remaining):
        text = ""
        for producer in dict.fromkeys(call.source for call in calls if levels.get(call.source.name) == level):
            needed = footprint([call for call in calls if call.source is producer], scope)
            text += produce_in_order(producer, needed, levels, orders)
        if not remaining:
            place = {var: span.min for var, span in scope.items()}
            return text + f"{func.name}[{', '.join(map(repr, place.values()))}] = {substitute(value, place)}\n"
        *inner, var = remaining
        (first, last), counter = scope[var], Variable(f"{func.name}_{var.name}")
        scope[var] = Span(counter, counter)
        text += f"for {counter} in range({first}, {simplify(last + 1)}):\n"
        return text + textwrap.indent(nest(var.name, inner), "    ")

    order = [var._node for var in orders[func.name]] if func.name in orders else func.record.vars  # the new line
    return f"{func.name} = Memory()\n" + nest("root", order).replace(" / ", " // ")


rows, blur = make_blur()
program = produce_in_order(blur._function, whole, {"rows": "x"}, {"blur": [y, x]})
print(program)

names = {"Memory": Memory, "width": width, "height": height, "photo": lambda x, y: pixels[y, x]}
Memory.stores = 0
exec(program, names)
assert (Memory.stores - width * height, len(names["rows"])) == (90, 9)

blur.reorder(y, x)
rows.compute_at(blur, x)
assert viz.explain(blur, [width, height])["rows"].computed == 90
ours = [[names["blur"][column, row] for column in range(width)] for row in range(height)]
assert np.array_equal(ours, blur.realize([width, height]))
