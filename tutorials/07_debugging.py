# %% [markdown]
# # Debugging
#
# A breakpoint in a definition is no help, since that line runs once, before there are any pixels. But the split between
# algorithm and schedule halves every search. **A wrong picture is the algorithm's fault, and a slow one is nearly
# always the schedule's.**
#
# This sharpening filter adds back twice the detail that a blur removes. (`sum` is Python's own, and adds up five
# Exprs.) It has a bug.

# %% alt="A man at a camera, almost lost under white blotches and speckles."
import numpy as np
from skimage import data

import halidepy as hl
from halidepy import viz

x, y = hl.vars("x y")
pixels = data.camera()[60:300, 140:380]
size = [240, 240]
edge = hl.BoundaryConditions.repeat_edge(hl.Buffer(pixels, "photo"))

across, blurred, detail, sharp = hl.funcs("across blurred detail sharp")
across[x, y] = sum(hl.u16(edge[x + dx, y]) for dx in range(-2, 3))
blurred[x, y] = hl.u8(sum(across[x, y + dy] for dy in range(-2, 3)) / 25)
detail[x, y] = edge[x, y] - blurred[x, y]
sharp[x, y] = hl.u8_sat(edge[x, y] + 2 * hl.i16(detail[x, y]))

wrong = sharp.vectorize(x, 16).realize(size)
wrong

# %% [markdown]
# ## Is it the compiler?
#
# `hl.interpret` evaluates the definitions with NumPy. It ignores the schedule and compiles nothing. If it agrees with
# `realize`, the program means something other than you think.

# %%
assert np.array_equal(hl.interpret(sharp, size), wrong)

# %% [markdown]
# ## Look at each Func
#
# Any Func can be evaluated, not just the last. Find the first that looks wrong. Here are the photo, `blurred` and
# `detail`.

# %% alt="Three pictures: the photo, a clean blur of it, and the detail, which is black with harsh white specks."
hl.Buffer(np.hstack([pixels, hl.interpret(blurred, size), hl.interpret(detail, size)]))

# %% [markdown]
# The blur is fine. `detail` should be near zero in flat areas, yet they are speckled with white.
#
# ## Print from inside
#
# `hl.print(value, ...)` is an Expr that gives `value`, and prints its arguments whenever it is computed. On a photo
# that is a flood, so `hl.print_when` takes a condition first. Either can wrap any part of any expression. As in NumPy,
# conditions are joined with `&` and `|`, and not with `and` and `or`.

# %%
probe = hl.Func("probe")
in_the_sky = (y == 0) & (x >= 29) & (x <= 32)
probe[x, y] = hl.print_when(in_the_sky, detail[x, y], "=", edge[x, y], "-", blurred[x, y])
probe.realize(size)

print("detail is", detail.type())

# %% [markdown]
# There it is: a difference of unsigned bytes cannot be negative, and wraps round. The cast to i16 came one line too
# late. Most wrong pictures are faults of type like this one.
#
# ## State what you believe
#
# `hl.require(condition, value, ...)` is an assertion inside a pipeline. It gives `value` where the condition holds, and
# otherwise stops the run with the rest of its arguments as a message. It would have caught the fault at its source.

# %%
checked = hl.Func("checked")
adds_up = hl.i16(blurred[x, y]) + detail[x, y] == edge[x, y]
checked[x, y] = hl.require(adds_up, detail[x, y], "detail wrapped at", x, y)
with np.testing.assert_raises(hl.HalideError) as caught:
    checked.realize(size)
print(caught.exception.cause)

# %% [markdown]
# Here is the cure, checked against NumPy.

# %% alt="The photo, and beside it the sharpened one, with crisp hair and edges and no speckles."
detail, sharp = hl.funcs("detail sharp")
detail[x, y] = hl.i16(edge[x, y]) - blurred[x, y]
sharp[x, y] = hl.u8_sat(edge[x, y] + 2 * detail[x, y])

right = sharp.realize(size)

windows = np.lib.stride_tricks.sliding_window_view(np.pad(pixels.astype(int), 2, "edge"), (5, 5))
means = windows.sum(axis=(2, 3)) // 25
assert np.array_equal(right, np.clip(pixels + 2 * (pixels - means), 0, 255))
hl.Buffer(np.hstack([pixels, right]))

# %% [markdown]
# ## Right, but slow
#
# Here is a schedule that looks thrifty. Do not guess at what it does: `viz.explain` gives each Func's region, its
# memory, and the points that it computes against those that are needed. The last columns are its vector's lanes, its
# parallel tasks, and its share of the time. `repeat_edge$0` is the Func that the boundary condition made.

# %%
across.compute_at(sharp, y)

report = viz.explain(sharp, size)
assert report["across"].computed > 4 * report["across"].needed
print(report)

# %% [markdown]
# `across` is computed nearly five times over, as each row of the output makes its five rows afresh. It should slide, as
# in lesson 5. And nothing is in vectors.

# %%
sharp.vectorize(x, 16)
across.store_root().vectorize(x, 16)

report = viz.explain(sharp, size)
assert report["across"].computed == report["across"].needed
assert np.array_equal(sharp.realize(size), right)
print(report)

# %% [markdown]
# ## The other tools
#
# | To see | Use |
# | --- | --- |
# | Where and why a program was refused | A `HalideError`'s `site`, `cause` and `remedy` |
# | Which Func reads which | `viz.pipeline(f)` |
# | The loops | `f.print_loop_nest()`, `viz.loop_nest(f)` |
# | Every load and store, in order | `f.trace_stores()`, `f.trace_loads()`, `viz.animate(f, sizes)` |
# | The loops with their bounds and indices | `f.compile_to_conceptual_stmt()` |
# | Every step down to the assembly | `viz.explore(f, "steps.html")` |
#
# Name your Funcs and Vars, as here, and all of these will be easier to read.

# %% [markdown]
# ## Exercise
#
# Define `volume[x] = x * x * x`, and realize 2,000 points. Where do the values go wrong? Ask `hl.interpret` for the
# same points, read what it says, and mend the definition.

# %% [markdown]
# ### Answer
#
# Vars are 32-bit signed integers, and the largest of those is 2,147,483,647. The cube of 1,290 is just below that, so
# the values go wrong from 1,291 on.

# %%
volume = hl.Func("volume")
volume[x] = x * x * x
cubes = np.arange(2000, dtype=np.int64) ** 3

values = np.asarray(volume.realize([2000]))
print(values[1289:1293])
assert np.flatnonzero(values != cubes)[0] == 1291

# %% [markdown]
# A byte wraps round by definition, but overflow in a 32-bit or 64-bit signed integer is an error in the program.
# Compiled code does not spend time looking for it, and may give any value. The interpreter does look.

# %%
with np.testing.assert_raises(hl.HalideError) as caught:
    hl.interpret(volume, [2000])
print(caught.exception.cause, caught.exception.remedy, sep="\n")
assert "1291" in caught.exception.cause

# %% [markdown]
# Widen before the multiplications. `hl.i64(x * x * x)` would be too late, as the cast in the sharpening filter was.

# %%
volume = hl.Func("volume")
volume[x] = hl.i64(x) * x * x
assert np.array_equal(volume.realize([2000]), cubes)
assert np.array_equal(hl.interpret(volume, [2000]), cubes)
