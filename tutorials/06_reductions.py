# %% [markdown]
# # Reductions
#
# So far every pixel has had a formula of its own. Sums, histograms and running totals need something more: a loop in
# which each step builds on the last. Halide has one way to write that, in two parts.
#
# An **update** is a second assignment to a Func. It overwrites some of the values, and may read them first. The first
# assignment, which gives every point a value, is the *pure definition*.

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
# A **reduction domain**, or `RDom`, is a loop to put around an update. Unlike a Var, it has a range, given as (min,
# extent), and it runs in order. Its loop variable is `r.x`, which is an `RVar`. Given a second range, it has a second
# loop, `r.y`, outside the first.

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

# %% alt="A man at a camera, twice: in dull greys on the left, and from black to white on the right."
step = hl.RDom([(1, 255)], "step")
rank, equalised = hl.funcs("rank equalised")
rank[level] = histogram[level]
rank[step.x] += rank[step.x - 1]
equalised[x, y] = hl.u8(rank[photo[x, y]] * 255 / pixels.size)

unscheduled = equalised.loop_nest()
histogram.compute_root()
rank.compute_root()
result = equalised.realize([width, height])

assert np.array_equal(result, np.cumsum(counts)[pixels] * 255 // pixels.size)
hl.Buffer(np.hstack([pixels, result])[::2, ::2])

# %% [markdown]
# The two `compute_root` calls matter. A Func with updates cannot be pasted into a formula, so by default it is computed
# afresh in the innermost loop that uses it: here, all of `rank` for every pixel, and a whole histogram for every level
# of that. These were the loops before the two calls:

# %%
print(unscheduled)
assert unscheduled.index("for x") < unscheduled.index("produce rank") < unscheduled.index("produce histogram")

# %% [markdown]
# That default is just right for a small sum inside an expression, and `hl.sum` writes one for you: it adds up an Expr
# over the RDom that the Expr uses. `hl.maximum` takes the largest value instead. `where` cuts a domain down from a box,
# here to a disc. Giving each pixel the brightest value in the disc around it is called *dilation*.

# %% alt="Rows of coins, twice. On the right each has grown into a brighter blob, and lost its engraving."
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
# A directive on a Func changes only the loops of its pure definition. Each update has loops of its own: `f.update(0)`,
# or just `f.update()`, schedules the first, and `f.update(1)` the second. An update's Vars are still free to run in any
# order. This scan must take the rows of a column in order, but the columns are independent, so they can be the lanes of
# a vector.

# %% alt="A grid fills four pixels at a time. Then each row in turn is updated in vectors from the row above."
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
# for you, having checked that the operator allows regrouping. Here we split the photo's rows into strips of 64, with
# RVars to name the new loops. `rfactor(outer, strip)` then returns a new Func, shown as `histogram_intm`, in which the
# RVar `outer` has become the Var `strip`. It holds a histogram for each strip, and a Var may be parallel. The update of
# `histogram` now only adds them up.

# %% alt="Two loop nests. The first fills 8 partial histograms in parallel, and the second adds them up."
histogram = histogram_of_the_photo()
outer, inner = hl.RVar("outer"), hl.RVar("inner")
partial = histogram.update().split(pixel.y, outer, inner, 64).rfactor(outer, strip)
partial.compute_root().update().parallel(strip)

assert np.array_equal(histogram.realize([256]), counts)
viz.loop_nest(histogram, [256])

# %% [markdown]
# ## Exercise
#
# A *summed-area table* holds at (x, y) the sum of all the pixels from (0, 0) to (x, y). Make one for the photo with two
# updates, one scanning along the rows and one down the columns, and check it against `pixels.cumsum(0).cumsum(1)`.
# Which loop of each update may be parallel? Then use four reads of the table to blur with a box of any size.

# %% [markdown]
# ### Answer
#
# In each update the Var may be parallel, and the RVar may not, since each of its steps reads the one before. So the
# scan along the rows shares out the rows, and the scan down the columns shares out the columns. The sums need 32 bits.
# The boundary condition gives the table zeros above and to the left of the photo, which the blur will use.

# %%
along, down = hl.RDom([(1, width - 1)], "along"), hl.RDom([(1, height - 1)], "down")
table = hl.Func("table")
table[x, y] = hl.i32(hl.BoundaryConditions.constant_exterior(photo, 0)[x, y])
table[along.x, y] += table[along.x - 1, y]
table[x, down.x] += table[x, down.x - 1]

for index, scan in enumerate([along.x, down.x]):
    with np.testing.assert_raises(hl.HalideError):
        table.update(index).parallel(scan)

table.compute_root()
table.update(0).parallel(y)
table.update(1).parallel(x, 64)
assert np.array_equal(table.realize([width, height]), pixels.cumsum(0).cumsum(1))

# %% [markdown]
# For the sum of a box, take the table at its bottom right corner, and subtract what is above the box and what is to its
# left. That subtracts the part which is both above and to the left twice, so add it back. A box of any size costs these
# four reads.

# %% alt="The dull photo of the man at the camera, heavily blurred."
side = 15
left, right, top, bottom = x - 1, x + side - 1, y - 1, y + side - 1
box = hl.Func("box")
box[x, y] = hl.u8((table[right, bottom] - table[right, top] - table[left, bottom] + table[left, top]) / side**2)
result = box.realize([width - side + 1, height - side + 1])

for i, j in (0, 0), (200, 100), (width - side, height - side):
    assert result[i, j] == pixels[j : j + side, i : i + side].sum() // side**2
hl.Buffer(np.asarray(result)[::2, ::2])
