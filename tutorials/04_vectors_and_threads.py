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
# A vector has a fixed number of values, its *lanes*. So a vectorized loop must have a fixed number of iterations, or
# *extent*. The loop over `x` has not, since it runs as far as the caller likes.

# %%
with np.testing.assert_raises(hl.HalideError) as caught:
    gradient().vectorize(x).realize([16, 4])
print(caught.exception.cause, caught.exception.remedy, sep="\n")

# %% [markdown]
# The inner loop of a split does have a fixed extent. So split `x`, and vectorize the inner loop.

# %% alt="A grid of 16 by 4 fills row by row, and each step stores a vector of four neighbouring pixels."
f = gradient().split(x, xo, xi, 4).vectorize(xi)
f.print_loop_nest()
viz.animate(f, [16, 4])

# %% [markdown]
# The four iterations of `xi` now happen at once, since each operation works on four values. In NumPy's terms:

# %%
expected = np.empty((4, 16), np.int32)
for j in range(4):
    for start in range(0, 16, 4):
        expected[j, start : start + 4] = np.arange(start, start + 4) + j

assert np.array_equal(f.realize([16, 4]), expected)

# %% [markdown]
# This is an order to the compiler and not a hint: a vectorized loop always becomes vector code. It pays when the lanes
# are neighbours in memory, so vectorize the first coordinate. The processor holds a vector in a *register*. How many
# lanes fill one depends on the type and on the machine, which the compiler calls the *target*:

# %%
target = hl.get_host_target()
for type_ in hl.UInt(8), hl.UInt(16), hl.Float(32):
    print(type_, target.natural_vector_size(type_))

# %% [markdown]
# `vectorize(x, 4)` is short for the split and the `vectorize`. After it, `x` names the outer loop, and the inner one is
# shown as `x.i`. A second split of `x` makes `x.i1`.
#
# `unroll` takes the same arguments. It writes the body out once for each iteration, which saves the counting and
# testing that a loop does. Use it on short loops, such as one over three colours, or here over two vectors.

# %%
f = gradient().vectorize(x, 4).unroll(x, 2)
f.print_loop_nest()
assert np.array_equal(f.realize([16, 4]), expected)

# %% [markdown]
# ## `parallel`
#
# Each iteration of a parallel loop is a *task*, and there is a *thread* on each core to run tasks. The threads take
# them as they become free, in no fixed order. Handing one out costs something, so choose an outer loop. The usual
# pattern is threads outside and vectors inside. Here `fuse(xo, yo, tile)` joins the two loops over tiles into one loop,
# `tile`, so that every tile is a task.

# %% alt="Nested loops: a parallel loop of 4 tiles, then 4 rows, then 2 vectors, each of 4 lanes."
f = gradient().tile(x, y, xo, yo, xi, yi, 8, 4).fuse(xo, yo, tile).parallel(tile).vectorize(xi, 4)
viz.loop_nest(f, [16, 8])

# %% alt="Four threads, each in its own colour, fill four tiles at the same time, a vector at each step."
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
# and threads gain most. Like `vectorize`, `parallel` can split first: `parallel(y, 16)` gives each task 16 rows.

# %% alt="A man at a camera, twice. On the right his black coat has become dark grey, and shows its folds."
pixels = np.tile(data.camera(), (3, 4))
photo, lanes = hl.Buffer(pixels), target.natural_vector_size(hl.Float(32))


def race(curve, schedules):
    """Times each schedule, and returns the picture, on which they must agree."""
    results = []
    for name, schedule in schedules.items():
        f = hl.Func("f")
        f[x, y] = curve
        run, out = schedule(f).compile_to_callable(), np.empty_like(pixels)
        seconds = min(timeit.repeat(lambda run=run, out=out: run(out), number=1, repeat=5))
        print(f"{name:16}{1000 * seconds:7.2f} ms")
        results.append(out)
    assert all(np.array_equal(each, results[0]) for each in results)
    return results[0]


lift = hl.u8_sat(255 * hl.pow(photo[x, y] / 255.0, 0.5) + 0.5)
schedules = {
    "plain loops": lambda f: f,
    "vectors": lambda f: f.vectorize(x, lanes),
    "threads": lambda f: f.parallel(y, 16),
    "both": lambda f: f.vectorize(x, lanes).parallel(y, 16),
}
lifted = race(lift, schedules)

assert np.array_equal(lifted, np.round(255 * np.sqrt(pixels / 255)))
hl.Buffer(np.hstack([pixels[:512:2, :512:2], lifted[:512:2, :512:2]]))

# %% [markdown]
# Threads can gain at most the number of cores, and vectors about the number of lanes. The two gains multiply, until the
# loop is waiting for memory and not for arithmetic. The next lesson is about that.

# %% [markdown]
# ## Exercise
#
# Add `f.vectorize(y, lanes)` and `f.vectorize(x, lanes).parallel(x)` to the race, and explain their times. Then make
# the curve a mere `photo[x, y] / 2`. What do threads gain now?

# %% [markdown]
# ### Answer
#
# Both give the right picture, and both should be slower than the schedule that they resemble.

# %%
others = {
    "vectors down y": lambda f: f.vectorize(y, lanes),
    "tasks along x": lambda f: f.vectorize(x, lanes).parallel(x),
}
assert np.array_equal(race(lift, others), lifted)

# %% [markdown]
# With `vectorize(y, lanes)`, the lanes are a whole row apart in memory. The arithmetic is still done in vectors, but
# each lane must be loaded and stored by itself.
#
# With `parallel(x)`, the parallel loop is inside the loop over rows. Each task is a single vector, which is less work
# than handing it out, and at the end of every row the threads wait for each other.

# %%
height, width = pixels.shape
assert (photo.dim(0).stride(), photo.dim(1).stride()) == (1, width)  # how far apart neighbours are in memory

nest = gradient().vectorize(x, lanes).parallel(x).loop_nest()
assert nest.index("for y") < nest.index("parallel x")
print(nest)
print(f"That makes {height * width // lanes:,} tasks, where parallel(y, 16) makes {height // 16}.")

# %% [markdown]
# Halving a byte is next to no arithmetic. It needs no floats either, so a register holds four times as many lanes. In
# vectors, the loop runs about as fast as memory can deliver the bytes. More threads help only as far as memory can
# deliver more, and the whole job is now so short that starting them counts. So threads gain less than they did, and on
# some machines nothing.

# %%
lanes = target.natural_vector_size(hl.UInt(8))  # the schedules read this when they are applied
halved = race(photo[x, y] / 2, {name: schedules[name] for name in ("vectors", "both")})
assert np.array_equal(halved, pixels // 2)
