# %% [markdown]
# # Reductions
#
# So far every pixel has had a formula of its own. Sums, histograms and running totals need something more: a loop in
# which each step builds on the last. Halide has one way to write that, in two parts.
#
# An **update** is a second assignment to a Func. It overwrites some of the values, and may read them first.

# %%
import numpy as np
from skimage import data

import halidepy as hl
from halidepy import viz

x, y, level, strip = hl.vars("x y level strip")

f = hl.Func("f")
f[x] = x
f[2] = f[3] + f[4]
assert np.asarray(f.realize([5])).tolist() == [0, 1, 7, 3, 4]

# %% [markdown]
# A **reduction domain**, or `RDom`, is a loop to put around an update. Unlike a Var, it has a range, given as
# (min, extent), and it runs in order.

# %%
r = hl.RDom([(2, 8)], "r")
fibonacci = hl.Func("fibonacci")
fibonacci[x] = 1
fibonacci[r.x] = fibonacci[r.x - 1] + fibonacci[r.x - 2]

expected = [1] * 10
for i in range(2, 10):
    expected[i] = expected[i - 1] + expected[i - 2]

assert np.asarray(fibonacci.realize([10])).tolist() == expected
print(expected)

# %% [markdown]
# ## A histogram, and a use for it
#
# The left-hand side of an update may depend on data. This loops over a photo, and adds 1 to the bin that each pixel
# names.

# %%
pixels = data.camera() // 3 + 60  # a dull photo
photo = hl.Buffer(pixels, "photo")
height, width = pixels.shape
pixel = hl.RDom([(0, width), (0, height)], "pixel")


def histogram_of_the_photo():
    histogram = hl.Func("histogram")
    histogram[level] = 0
    histogram[photo[pixel.x, pixel.y]] += 1
    return histogram


counts = [0] * 256
for row in pixels.tolist():
    for value in row:
        counts[value] += 1

histogram = histogram_of_the_photo()
assert np.array_equal(histogram.realize([256]), counts)

# %% [markdown]
# A running total of the histogram, a *scan*, says how many pixels are at or below each level. Use that rank as the new
# brightness, and the levels spread out evenly. This is histogram equalisation.

# %%
step = hl.RDom([(1, 255)], "step")
rank, equalised = hl.funcs("rank equalised")
rank[level] = histogram[level]
rank[step.x] += rank[step.x - 1]
equalised[x, y] = hl.u8(rank[photo[x, y]] * 255 / pixels.size)

histogram.compute_root()
rank.compute_root()
result = equalised.realize([width, height])

assert np.array_equal(result, np.cumsum(counts)[pixels] * 255 // pixels.size)
hl.Buffer(np.hstack([pixels, result])[::2, ::2])

# %% [markdown]
# The two `compute_root` calls matter. A Func with updates cannot be pasted into a formula, so by default it is computed
# afresh in the innermost loop that uses it: here, a whole histogram for every pixel.
#
# That default is just right for a small sum inside an expression, and `hl.sum` writes one for you. So do `hl.maximum`,
# `hl.argmin` and the rest. `where` cuts a domain down from a box, here to a disc.

# %%
disc = hl.RDom([(-4, 9), (-4, 9)], "disc")
disc.where(disc.x * disc.x + disc.y * disc.y <= 16)
coins = data.coins()
edge = hl.BoundaryConditions.repeat_edge(hl.Buffer(coins))

dilated = hl.Func("dilated")
dilated[x, y] = hl.maximum(edge[x + disc.x, y + disc.y])
result = dilated.realize(coins.shape[::-1])

offsets = [(i, j) for j in range(-4, 5) for i in range(-4, 5) if i * i + j * j <= 16]
assert result[50, 60] == max(coins[60 + j, 50 + i] for i, j in offsets)
hl.Buffer(np.hstack([coins, result]))

# %% [markdown]
# ## Scheduling an update
#
# Each update has loops of its own, which `f.update(i)` schedules. Its Vars are still free to run in any order. This
# scan must go down each column in turn, but the columns are independent, so they can be the lanes of a vector.

# %%
down = hl.RDom([(1, 5)], "down")
total = hl.Func("total")
total[x, y] = x + y
total[x, down.x] += total[x, down.x - 1]

total.vectorize(x, 4)
total.update().reorder(x, down.x).vectorize(x, 4)

assert np.array_equal(total.realize([8, 6]), np.add.outer(range(6), range(8)).cumsum(axis=0))
viz.animate(total, [8, 6])

# %% [markdown]
# The loops of an RDom have that freedom only if their steps are independent. Two threads could add to one bin of the
# histogram at once, and lose a count, so this is refused:

# %%
with np.testing.assert_raises(hl.HalideError) as caught:
    histogram_of_the_photo().update().parallel(pixel.y)
print(caught.exception.cause, caught.exception.remedy, sep="\n")

# %% [markdown]
# By hand, you would give each thread a histogram of its own, and add those up at the end. `rfactor` makes that change
# for you, having checked that the operator allows regrouping. It turns a loop of the RDom into a Var of a new Func.

# %%
histogram = histogram_of_the_photo()
outer, inner = hl.RVar("outer"), hl.RVar("inner")
partial = histogram.update().split(pixel.y, outer, inner, 64).rfactor(outer, strip)
partial.compute_root().update().parallel(strip)

assert np.array_equal(histogram.realize([256]), counts)
viz.loop_nest(histogram, [256])

# %% [markdown]
# ## Exercise
#
# Make a summed-area table of the photo with two updates, one scanning along the rows and one down the columns, and
# check it against `pixels.cumsum(0).cumsum(1)`. Which loop of each update may be parallel? Then use four reads of the
# table to blur with a box of any size.
