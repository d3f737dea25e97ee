# %% [markdown]
# # Tuning a blur
#
# Now we use it all. Tuning is a loop of its own: measure, ask what the machine is waiting for, change one thing, and
# check that the answer is the same. The times on this page were measured when it ran, and yours will differ.
#
# The algorithm is a 5 by 5 blur with weights 1, 4, 6, 4, 1, first across and then down. Each pass multiplies the
# brightness by 16, so the total is at most 255 times 256, which 16 bits just hold. Adding 128 and shifting right by 8
# bits divides it by 256, to the nearest whole number. From here on, only the schedule changes.

# %%
import time

import numpy as np
from skimage import data

import halidepy as hl
from halidepy import viz

x, y, xo, yo, xi, yi = hl.vars("x y xo yo xi yi")
pixels = np.tile(data.camera(), (6, 8))  # 12 megapixels, which is too much for a core's own caches
photo = hl.Buffer(pixels, "photo")
height, width = pixels.shape


def weighted(at):
    return at(-2) + at(2) + 4 * (at(-1) + at(1)) + 6 * at(0)


def blur():
    across, out = hl.funcs("across out")
    edge = hl.BoundaryConditions.repeat_edge(photo)
    across[x, y] = weighted(lambda dx: hl.u16(edge[x + dx, y]))
    out[x, y] = hl.u8((weighted(lambda dy: across[x, y + dy]) + 128) >> 8)
    return across, out


# %% [markdown]
# ## Measuring
#
# Compile first, allocate the output first, and take the best of several runs, since noise only ever adds time. The same
# blur in NumPy gives us the right answer, and a time to beat.

# %% alt="A close-up of a man at a camera, and beside it the same, slightly blurred."
times = {}


def measure(name, run):
    run()  # the first call may have to start the threads
    trials = []
    while sum(trials) < 0.3:
        start = time.perf_counter()
        run()
        trials.append(time.perf_counter() - start)
    times[name] = min(trials)
    print(f"{name}: {1000 * times[name]:.2f} ms")


def with_numpy():
    edge = np.pad(pixels, 2, "edge").astype(np.uint16)
    across = weighted(lambda dx: edge[:, 2 + dx : 2 + dx + width])
    return ((weighted(lambda dy: across[2 + dy : 2 + dy + height]) + 128) >> 8).astype(np.uint8)


def attempt(name, out):
    compiled, result = out.compile_to_callable(), np.empty_like(pixels)
    measure(name, lambda: compiled(result))
    assert np.array_equal(result, expected)


expected = with_numpy()
measure("NumPy", with_numpy)
hl.Buffer(np.hstack([pixels[80:280, 160:360], expected[80:280, 160:360]]))

# %% [markdown]
# ## 1. No schedule
#
# `across` is inlined, so each pixel reads 25 others, one at a time. Being compiled is not enough to be fast.

# %%
across, out = blur()
attempt("no schedule", out)

# %% [markdown]
# ## 2. Stop repeating work
#
# Store `across`, and each pixel costs 5 + 5 reads.

# %%
across, out = blur()
across.compute_root()
attempt("root", out)

# %% [markdown]
# ## 3. Vectors
#
# This is usually the largest step. Every stored Func has its own loops, so each needs its own `vectorize`. The clamps
# of the boundary condition cost next to nothing, since the compiler makes separate loops for the edges.

# %%
lanes = hl.get_host_target().natural_vector_size(hl.UInt(8))

across, out = blur()
out.vectorize(x, lanes)
across.compute_root().vectorize(x, lanes)
attempt("vectors", out)

# %% [markdown]
# ## 4. Stay in the cache
#
# The arithmetic is now so quick that memory is the limit: `across` is 25 MB, written out and then read back. Compute it
# for one tile at a time, and it is 18 kB, which stays in the nearest cache. The price is 36 rows for every 32.

# %%
across, out = blur()
out.tile(x, y, xo, yo, xi, yi, 256, 32).vectorize(xi, lanes)
across.compute_at(out, xo).vectorize(x, lanes)
attempt("tiles", out)

# %% [markdown]
# ## 5. Or slide
#
# Tiles read the photo in short pieces, and processors are better at fetching long runs. A window that slides down a
# strip reads whole rows, and still keeps only eight rows of `across`: the five that it needs, rounded up to a power of
# two. Which is faster depends on the machine, so try both.

# %%
across, out = blur()
out.split(y, yo, yi, 64).vectorize(x, lanes)
across.store_at(out, yo).compute_at(out, yi).vectorize(x, lanes)
attempt("sliding", out)

# %% [markdown]
# ## 6. Threads
#
# Add them last, since they make times noisier and hide waste. This adds to the schedule of step 5. Its strips are
# independent, and there are 48 to share out.

# %% alt="48 parallel strips, each with a ring of 8 rows. For each row, across and then out run in vectors."
out.parallel(yo)
attempt("threads", out)
viz.loop_nest(out, [width, height])

# %% [markdown]
# ## When to stop
#
# Any blur must read each pixel and write each pixel, so time a plain copy. It uses one thread, so compare it with
# step 5. Once you are near the copy, there is nothing left for a schedule to win. In the chart, a longer bar is faster.

# %%
copy = np.empty_like(pixels)
measure("a copy", lambda: np.copyto(copy, pixels))

print()
for name, seconds in times.items():
    gain = times["no schedule"] / seconds
    print(f"{name:12}{1000 * seconds:8.2f} ms {gain:6.1f}x  {'#' * round(50 * min(times.values()) / seconds)}")

# %% [markdown]
# ## Exercise
#
# Swap the passes, so that the blur goes down first and then across. The answer is the same. Now a row of the output
# needs only one row of the first pass, so schedule it with neither tiles nor sliding. Is it faster? Then try strips of
# 4 rows and of 2,048 in step 6, and explain both times.

# %% [markdown]
# ### Answer
#
# A row of the output reads only the same row of `down`, so compute `down` for each row. No row is computed twice, and
# only one is kept. `attempt` checks that the picture is the same.

# %%
down, out = hl.funcs("down out")
edge = hl.BoundaryConditions.repeat_edge(photo)
down[x, y] = weighted(lambda dy: hl.u16(edge[x, y + dy]))
out[x, y] = hl.u8((weighted(lambda dx: down[x + dx, y]) + 128) >> 8)

out.vectorize(x, lanes)
down.compute_at(out, y).vectorize(x, lanes)
attempt("down first", out)

row = viz.explain(out, [width, 16])["down"]
assert row.computed < 1.05 * row.needed and row.bytes < 1.05 * 2 * width  # the row ends with a whole vector

# %% [markdown]
# Compare that with step 5, which also has one thread. It does the same arithmetic, so expect much the same time. It may
# win a little, since one row of `down` fits in a nearer cache than eight rows of `across` do. It is also simpler, and
# any row can be a task.
#
# Now the strips. We count the rows of `across` on a narrow piece of the photo.

# %%
rows_computed, tasks = {}, {}
for rows in 4, 2048:
    across, out = blur()
    out.split(y, yo, yi, rows).parallel(yo).vectorize(x, lanes)
    across.store_at(out, yo).compute_at(out, yi).vectorize(x, lanes)
    attempt(f"strips of {rows}", out)

    row = viz.explain(out, [lanes, height])["across"]
    rows_computed[rows], tasks[rows] = row.computed // lanes, row.tasks

assert rows_computed == {4: 2 * height, 2048: 2 * (2048 + 4)}
assert tasks == {4: height // 4, 2048: 2}

# %% [markdown]
# Every strip computes 4 extra rows of `across` to fill its window. With strips of 4 rows, that doubles the first pass.
#
# Strips of 2,048 rows make only two tasks, so any further cores are idle. And 2,048 does not divide the photo's 3,072
# rows. The second strip is shifted inwards, as in lesson 3, so 1,024 rows of both passes are computed twice.
#
# The counts are the same everywhere, but the times are not. Where the threads already spend much of theirs waiting for
# memory, the extra arithmetic hides behind that, and both may be close to step 6's.
