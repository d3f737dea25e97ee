# %% [markdown]
# # Tuning a blur
#
# Now we use it all. Tuning is a loop of its own: measure, ask what the machine is waiting for, change one thing, and
# check that the answer is the same. The times on this page were measured when it ran, and yours will differ.
#
# The algorithm is a 5 by 5 blur with weights 1, 4, 6, 4, 1, first across and then down. They sum to 256 in all, so 16
# bits just hold the total. From here on, only the schedule changes.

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

# %%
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
# strip reads whole rows, and still keeps only eight rows of `across`. Which is faster depends on the machine, so try
# both.

# %%
across, out = blur()
out.split(y, yo, yi, 64).vectorize(x, lanes)
across.store_at(out, yo).compute_at(out, yi).vectorize(x, lanes)
attempt("sliding", out)

# %% [markdown]
# ## 6. Threads
#
# Add them last, since they make times noisier and hide waste. The strips are independent, and there are 48 to share
# out.

# %%
out.parallel(yo)
attempt("threads", out)
viz.loop_nest(out, [width, height])

# %% [markdown]
# ## When to stop
#
# Any blur must read each pixel and write each pixel. So time a plain copy. Once you are near that, on as many threads,
# there is nothing left for a schedule to win.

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
