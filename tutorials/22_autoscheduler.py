# %% [markdown]
# # The autoscheduler
#
# A schedule trades three things: work done twice, trips to memory, and work that threads and vectors can share. Put a
# price on each, and choosing a schedule becomes a search. `hl.autoschedule` does that search, and shows you its answer
# in the directives that you already know.
#
# Here is a corner detector, with no schedule. `dx` and `dy` are the slopes across and down. `response` sums their
# products over 3 x 3 pixels, and is large only where the slope points in more than one direction there.

# %% alt="White dots on black, at the corners in a photo of a man with a camera on a tripod"
import numpy as np
from PIL import Image
from skimage import data

import halidepy as hl
from halidepy import viz

x, y = hl.vars("x y")
photo = data.camera().astype(np.float32) / 255
sizes = [512, 512]


def corners(image):
    edge = hl.BoundaryConditions.repeat_edge(image)
    dx, dy, response = hl.funcs("dx dy response")
    dx[x, y] = sum(edge[x + 1, y + d] - edge[x - 1, y + d] for d in (-1, 0, 1))
    dy[x, y] = sum(edge[x + d, y + 1] - edge[x + d, y - 1] for d in (-1, 0, 1))

    def summed(a, b):
        return sum(a[x + i, y + j] * b[x + i, y + j] for j in (-1, 0, 1) for i in (-1, 0, 1))

    xx, yy, xy = summed(dx, dx), summed(dy, dy), summed(dx, dy)
    response[x, y] = xx * yy - xy * xy
    return response


expected = np.asarray(hl.interpret(corners(hl.Buffer(photo)), sizes))
Image.fromarray(np.uint8(255 * np.clip(expected / 10, 0, 1) ** 0.5))

# %% [markdown]
# ## Ask for a schedule
#
# The best schedule depends on the size of the image, so give a typical one. `hl.autoschedule` applies the schedule that
# it finds, and returns it as Python source. That source finds the Funcs with `get_func`, which numbers a pipeline's
# Funcs from 0, each after those that it calls.

# %%
response = corners(hl.Buffer(photo))
source = hl.autoschedule(response, sizes)
print(source)

# %% [markdown]
# It has decided that:
#
# - the boundary condition stays inline, since the compiler cuts it out of all but the edges;
# - `dx` and `dy` are worth storing, since each value is used by nine pixels of `response`;
# - they slide down strips of `response`, so that they never leave the cache;
# - each strip is a task for a thread.
#
# As plain loops, that is:
#
# ```text
# for each strip of rows, in parallel:
#     for each row, or few rows, of the strip:
#         compute the rows of dx and dy that are not yet there, a vector at a time
#         compute those rows of response, a vector at a time
# ```

# %% alt="Parallel strips of response, in which dx and dy are stored for a few rows and computed as they slide"
assert "repeat_edge" not in source
assert "dx.store_at(response" in source
assert np.allclose(response.realize(sizes), expected, atol=1e-3)
viz.loop_nest(response)

# %% [markdown]
# The size was only a hint. The schedule is right for any other.

# %%
assert np.allclose(response.realize([3, 101]), expected[:101, :3], atol=1e-3)

# %% [markdown]
# ## The price list at work
#
# Waking threads takes time, so a small image is not worth sharing out.

# %%
assert "parallel" in source
assert "parallel" not in hl.autoschedule(corners(hl.Buffer(photo)), [16, 16])

# %% [markdown]
# And a Func that is read twice is stored only if it costs more to compute than to store and load.


# %%
def is_stored(operation):
    first, second = hl.funcs("first second")
    first[x, y] = operation(hl.Buffer(photo)[x, y])
    second[x, y] = first[x, y] + first[x + 1, y]
    hl.autoschedule(second, [511, 512])
    return "produce first" in second.loop_nest()


assert not is_stored(lambda value: value + 1)
assert is_stored(hl.exp)

# %% [markdown]
# ## Take over
#
# The source is a function to paste into your program and edit. Here `exec` does the pasting.

# %%
pasted = {"hl": hl}
exec(source, pasted)
fresh = corners(hl.Buffer(photo))
pasted["schedule"](fresh)
assert fresh.loop_nest() == response.loop_nest()

# %% [markdown]
# Or schedule the part that you know about, and let it do the rest. It leaves alone any Func that has a schedule, so
# `dx` is missing from this answer.

# %%
response = corners(hl.Buffer(photo))
dx = hl.Pipeline(response).get_func(1)
dx.compute_root().vectorize(x, 8)
rest = hl.autoschedule(response, sizes)
assert dx.name() == "dx"
assert "dx." not in rest
print(rest)

# %% [markdown]
# ## Or never think about it
#
# `@hl.jit` calls the autoscheduler when the function gives no schedule. `trace` shows what it chose.

# %%
find_corners = hl.jit(corners)
assert np.allclose(find_corners(photo), expected, atol=1e-3)
find_corners.trace(photo).print_loop_nest()

# %% [markdown]
# ## Exercise
#
# The prices are only estimates. `hl.autoschedule(response, sizes, seconds=1)` spends a second compiling and timing the
# schedules that it would choose if its prices were different. Does it find a quicker one on your machine? Then write
# the schedule of strips yourself, and see whether you can beat it by changing their height.

# %% [markdown]
# ### Answer
#
# A Func keeps its schedule, so each try starts from a new copy of the algorithm. The times were measured when this page
# was made, and yours will differ. Only the results can be asserted.

# %%
import timeit


def report(name, func):
    run, output = func.compile_to_callable([]), np.empty_like(photo)
    run(output)
    assert np.allclose(output, expected, atol=1e-3)
    print(f"{name:16}{1000 * min(timeit.repeat(lambda: run(output), number=1, repeat=20)):6.2f} ms")


measured = corners(hl.Buffer(photo))
hl.autoschedule(measured, sizes, seconds=1, progress=False)
report("estimated", fresh)
report("measured", measured)

yo = hl.Var("yo")
for height in 2, 64, 512:
    response = corners(hl.Buffer(photo))
    response.split(y, yo, y, height).vectorize(x, 16).parallel(yo)
    for number in 1, 2:
        hl.Pipeline(response).get_func(number).store_at(response, yo).compute_at(response, y).vectorize(x, 16)
    report(f"strips of {height}", response)

# %% [markdown]
# The estimated schedule is the first that is timed, so measuring can lose to it only by noise. In one second it tries
# few others, and may well keep it. Give a pipeline that matters a minute.
#
# A strip needs one more row of `dx` and `dy` above it and one below. So strips of 2 rows compute each of those twice,
# while strips of 64 add only 3%. One strip of 512 rows repeats nothing, but leaves every other thread idle. Between
# those extremes the height matters little, which is why estimates are enough.
