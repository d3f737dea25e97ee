# %% [markdown]
# # Vectors and threads
#
# A plain loop uses a sliver of a processor. Each core has *vector* instructions, which work on 4 to 64 neighbouring
# values at once, and there are several cores. The points of a Func do not depend on each other, so any of its loops may
# be given to either. You say which.

# %%
import timeit

import numpy as np
from skimage import data

import halidepy as hl
from halidepy import viz

x, y, xo, yo, xi, yi, tile = hl.vars("x y xo yo xi yi tile")


def gradient():
    f = hl.Func("f")
    f[x, y] = x + y
    return f


# %% [markdown]
# ## `vectorize`
#
# A vector has a fixed number of *lanes*, so the loop must have a fixed size, and `x` runs as far as the caller likes.

# %%
with np.testing.assert_raises(hl.HalideError) as caught:
    gradient().vectorize(x).realize([16, 4])
print(caught.exception.cause, caught.exception.remedy, sep="\n")

# %% [markdown]
# `f.s0.x` is the loop over `x` in `f`'s first definition. So split it, and vectorize the inner part. `vectorize(x, 4)`
# is short for both steps, and `x` then names the outer loop.

# %%
f = gradient().split(x, xo, xi, 4).vectorize(xi)
f.print_loop_nest()
viz.animate(f, [16, 4])

# %% [markdown]
# The inner loop is gone, and each operation works on four values. In NumPy's terms:

# %%
expected = np.empty((4, 16), np.int32)
for j in range(4):
    for start in range(0, 16, 4):
        expected[j, start : start + 4] = np.arange(start, start + 4) + j

assert np.array_equal(f.realize([16, 4]), expected)

# %% [markdown]
# This is an order to the compiler and not a hint: a vectorized loop always becomes vector code. It pays when the lanes
# are neighbours in memory, so vectorize the first coordinate. How many lanes fill a register depends on the type and
# the machine:

# %%
target = hl.get_host_target()
for type_ in hl.UInt(8), hl.UInt(16), hl.Float(32):
    print(type_, target.natural_vector_size(type_))

# %% [markdown]
# `unroll` takes the same arguments, and writes the body out once for each iteration. Use it on short loops, such as one
# over three colours.
#
# ## `parallel`
#
# Each iteration of a parallel loop is a *task*, and the threads take tasks as they become free, in no fixed order.
# Handing one out costs something, so choose an outer loop. The usual pattern is threads outside and vectors inside.
# Here `fuse` joins the two loops over tiles into one, so that every tile is a task.

# %%
f = gradient().tile(x, y, xo, yo, xi, yi, 8, 4).fuse(xo, yo, tile).parallel(tile).vectorize(xi, 4)
viz.loop_nest(f, [16, 8])

# %%
viz.animate(f, [16, 8])

# %% [markdown]
# In plain loops:

# %%
expected = np.empty((8, 16), np.int32)
for task in np.random.permutation(4):  # any order, or all at once
    left, top = 8 * (task % 2), 4 * (task // 2)
    for j in range(top, top + 4):
        for start in range(left, left + 8, 4):
            expected[j, start : start + 4] = np.arange(start, start + 4) + j

assert np.array_equal(f.realize([16, 8]), expected)

# %% [markdown]
# ## What they buy
#
# This tone curve lifts a photo's shadows. It does much arithmetic for each byte that it reads, which is where vectors
# and threads gain most.

# %%
pixels = np.tile(data.camera(), (3, 4))
photo, lanes = hl.Buffer(pixels), target.natural_vector_size(hl.Float(32))
results = []

for name, schedule in {
    "plain loops": lambda f: f,
    "vectors": lambda f: f.vectorize(x, lanes),
    "threads": lambda f: f.parallel(y, 16),  # 16 rows to a task
    "both": lambda f: f.vectorize(x, lanes).parallel(y, 16),
}.items():
    lifted = hl.Func("lifted")
    lifted[x, y] = hl.u8_sat(255 * hl.pow(photo[x, y] / 255.0, 0.5) + 0.5)
    run, out = schedule(lifted).compile_to_callable(), np.empty_like(pixels)
    seconds = min(timeit.repeat(lambda run=run, out=out: run(out), number=1, repeat=5))
    print(f"{name:12}{1000 * seconds:7.2f} ms")
    results.append(out)

assert all(np.array_equal(each, results[0]) for each in results)
assert np.array_equal(results[0], np.round(255 * np.sqrt(pixels / 255)))
hl.Buffer(np.hstack([pixels[:512:2, :512:2], results[0][:512:2, :512:2]]))

# %% [markdown]
# Threads can gain at most the number of cores, and vectors about the number of lanes. The two gains multiply, until the
# loop is waiting for memory and not for arithmetic. The next lesson is about that.

# %% [markdown]
# ## Exercise
#
# Add `f.vectorize(y, lanes)` and `f.vectorize(x, lanes).parallel(x)` to the race, and explain their times. Then make
# the curve a mere `photo[x, y] / 2`. What do threads gain now?
