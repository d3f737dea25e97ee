# %% [markdown]
# # Loop order: split, reorder, tile
#
# The algorithm says what each pixel is. The **schedule** says in what order the pixels are visited, and cannot change
# their values. A schedule is a few method calls, each of which rewrites the Func's loops. These methods are called
# *directives*. Each returns its Func, so that they can be chained.
#
# To watch the order, we need a Func and a spy. `trace_stores` makes compiled code print a line for each store, and
# `visits` collects the coordinates from those lines.

# %%
import contextlib
import io
import re
import timeit

import numpy as np
from skimage import data

import halidepy as hl
from halidepy import viz

x, y, xo, yo, xi, yi = hl.vars("x y xo yo xi yi")


def gradient():
    f = hl.Func("f")
    f[x, y] = x + y
    return f


def visits(f, size):
    with contextlib.redirect_stdout(io.StringIO()) as trace:
        f.trace_stores().realize(size)
    return [(int(i), int(j)) for i, j in re.findall(r"Store \S+\((\d+), (\d+)\)", trace.getvalue())]


# %% [markdown]
# ## The default: row by row
#
# There is a loop for each Var, and the first Var is innermost. That is also the order of the pixels in memory.
# `print_loop_nest` prints the loops, under the heading `produce f`, which means "compute the values of f".
# `viz.animate` shows them running: the orange square is the pixel being stored.

# %% alt="A grid of 8 by 6 fills one pixel at a time, from left to right along each row, starting at the top."
f = gradient()
f.print_loop_nest()
assert visits(f, [8, 6]) == [(i, j) for j in range(6) for i in range(8)]
viz.animate(f, [8, 6])

# %% [markdown]
# ## `reorder`
#
# It lists loops from the innermost outwards. With `y` first, we go down the columns.

# %% alt="The same grid fills from top to bottom down each column, starting at the left."
f = gradient().reorder(y, x)
f.print_loop_nest()
assert visits(f, [8, 6]) == [(i, j) for i in range(8) for j in range(6)]
viz.animate(f, [8, 6])

# %% [markdown]
# ## `split`
#
# `split(x, xo, xi, 4)` makes two loops of one, an outer `xo` and an inner `xi`, so that `x = 4 * xo + xi`. The 4 is the
# *factor*, and `xi` runs from 0 to 3. That alone changes no order. Its use is that you now have two loops to treat
# differently, and that the inner one has a size known to the compiler.

# %%
f = gradient().split(x, xo, xi, 4)
f.print_loop_nest()
assert visits(f, [8, 6]) == [(4 * outer + inner, j) for j in range(6) for outer in range(2) for inner in range(4)]

# %% [markdown]
# ## `tile`
#
# Split both ways, and move the two inner loops inside the two outer ones. That is so common that it has a name.
# `viz.loop_nest` draws the result, with each loop as a box around what it repeats.

# %% alt="Four nested loops. From the outside in, they are yo and xo with 2 iterations, yi with 3 and xi with 4."
by_hand = gradient().split(x, xo, xi, 4).split(y, yo, yi, 3).reorder(xi, yi, xo, yo)
f = gradient().tile(x, y, xo, yo, xi, yi, 4, 3)
assert f.loop_nest() == by_hand.loop_nest()

expected = []
for tile_y in range(2):
    for tile_x in range(2):
        for j in range(3):
            for i in range(4):
                expected.append((4 * tile_x + i, 3 * tile_y + j))

assert visits(f, [8, 6]) == expected
viz.loop_nest(f, [8, 6])

# %% alt="The grid fills in four tiles of 4 by 3. Each tile is finished, row by row, before the next begins."
viz.animate(f, [8, 6])

# %% [markdown]
# ## When the factor does not divide the size
#
# Split 6 pixels by 4, and the second group would stick out. By default it is *shifted inwards*, so pixels 2 and 3 are
# computed twice. That is harmless, since they get the same values, and every group stays whole. What a split does with
# its last group is its *tail strategy*. The other common one, `GuardWithIf`, skips the pixels that stick out.

# %%
shifted = gradient().split(x, xo, xi, 4)
guarded = gradient().split(x, xo, xi, 4, hl.TailStrategy.GuardWithIf)

assert [i for i, _ in visits(shifted, [6, 1])] == [0, 1, 2, 3, 2, 3, 4, 5]
assert [i for i, _ in visits(guarded, [6, 1])] == [0, 1, 2, 3, 4, 5]

# %% [markdown]
# ## Why order matters
#
# Main memory is slow, so a processor keeps what it has used lately in a small, fast memory, the *cache*. It fetches 64
# neighbouring bytes or so at a time, which is a *cache line*. A transpose cannot go along both its input and its
# output. Row by row, it fetches a line of the input for each pixel, uses one value, and has lost the line by the time
# that it wants the next. In a small tile, the lines of both images stay in the cache until they are used up.
#
# To time the loops alone, we compile first. `compile_to_callable` returns a function that fills the array that it is
# given.

# %%
pixels = np.tile(data.camera(), (4, 4)).astype(np.float32)
photo = hl.Buffer(pixels)


def time_transpose(name, schedule):
    turned = hl.Func("turned")
    turned[x, y] = photo[y, x]
    run, out = schedule(turned).compile_to_callable(), np.empty_like(pixels)
    seconds = min(timeit.repeat(lambda: run(out), number=1, repeat=5))
    assert np.array_equal(out, pixels.T)
    print(f"{name:24}{1000 * seconds:6.1f} ms")


time_transpose("row by row", lambda f: f)
time_transpose("column by column", lambda f: f.reorder(y, x))
time_transpose("in tiles of 8 by 64", lambda f: f.tile(x, y, xo, yo, xi, yi, 8, 64))
time_transpose("in tiles of 16 by 16", lambda f: f.tile(x, y, xo, yo, xi, yi, 16, 16))

# %% [markdown]
# ## Exercise
#
# Write the plain loops for `gradient().split(y, yo, yi, 2).reorder(yi, x, yo)`, and check them against `visits`. Then
# find the best tile for the transpose on your machine. What goes wrong when it is too small, and when too large?

# %% [markdown]
# ### Answer
#
# `reorder` lists the innermost loop first, so `yi` is inside `x`. The loops zigzag along two rows at a time.

# %%
expected = []
for outer in range(3):
    for i in range(8):
        for inner in range(2):
            expected.append((i, 2 * outer + inner))

assert visits(gradient().split(y, yo, yi, 2).reorder(yi, x, yo), [8, 6]) == expected

# %% [markdown]
# The best tile depends on the machine. Here are three more to set beside the two above.

# %%
for wide, high in (2, 2), (8, 16), (512, 512):
    time_transpose(f"in tiles of {wide} by {high}", lambda f, size=(wide, high): f.tile(x, y, xo, yo, xi, yi, *size))

# %% [markdown]
# A cache line holds 16 floats. A tile that is too small uses only a few of them, and the line is gone before another
# tile wants the rest. A tile that is too large has the fault that the whole image had: one of its rows touches more
# lines than the cache can keep.
#
# We can count that, with a model of a cache that keeps the 64 lines used last. The least that an image of 128 by 128
# can cost is one fetch for each line of the input and of the output.

# %%
import functools
import itertools


def lines_fetched(side):
    @functools.lru_cache(maxsize=64)
    def fetch(image, row, line):
        """Python's own cache counts the calls that it does not remember."""

    for top, left in itertools.product(range(0, 128, side), repeat=2):
        for j, i in itertools.product(range(top, top + side), range(left, left + side)):
            fetch("input", i, j // 16)
            fetch("output", j, i // 16)
    return fetch.cache_info().misses


fetched = {side: lines_fetched(side) for side in (2, 4, 16, 32, 64)}
print(fetched)
assert fetched[2] > fetched[4] > fetched[16] == 2 * 128 * 128 // 16 == fetched[32] < fetched[64]

# %% [markdown]
# A real cache is fussier than the model. Each address may go in only a few of its slots, and rows that are a power of
# two apart, as these are, compete for the same ones. That is why a narrow tile often beats a square one.
