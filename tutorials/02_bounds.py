# %% [markdown]
# # Bounds: who needs which pixels
#
# A Func is defined everywhere, so something must decide how much of it to compute. You name a rectangle of the output,
# and the compiler works backwards to every other. This is **bounds inference**, and it is why Halide programs have no
# loop limits to get wrong.
#
# Here is a pipeline of two Funcs. Each is a *stencil*, which reads a few neighbours of its own point. `viz.pipeline`
# draws which reads which, with the neighbours above each arrow. It calls `smooth` *inlined*, which means that its
# values are computed where they are used, and never stored.

# %% alt="A graph: smooth reads photo at three points in a column, and relief reads smooth at two in a row."
import numpy as np
from skimage import data

import halidepy as hl
from halidepy import viz

x, y = hl.vars("x y")


def relief_of(image):
    smooth, relief = hl.funcs("smooth relief")
    smooth[x, y] = (hl.i16(image[x, y - 1]) + image[x, y] + image[x, y + 1]) / 3
    relief[x, y] = hl.u8_sat(128 + 2 * (smooth[x + 2, y] - smooth[x - 2, y]))
    return relief


pixels = data.coins()
height, width = pixels.shape
photo = hl.Buffer(pixels, "photo")
viz.pipeline(relief_of(photo))

# %% [markdown]
# Suppose that we want `relief` for x in 0..99 and y in 0..49.
#
# | Of | We need x in | And y in | Because |
# | --- | --- | --- | --- |
# | `relief` | 0..99 | 0..49 | we asked for that |
# | `smooth` | -2..101 | 0..49 | `relief` reads it at x - 2 and x + 2 |
# | the input | -2..101 | -1..50 | `smooth` reads it at y - 1 and y + 1 |
#
# The compiler can be asked. An `ImageParam` is an input that has a type and a number of dimensions, but no pixels yet.
# `infer_input_bounds` gives it a Buffer that is just large enough, and `get` returns that Buffer.

# %%
source = hl.ImageParam(hl.UInt(8), 2, "source")
relief_of(source).infer_input_bounds([100, 50])

needed = [(source.get().dim(d).min(), source.get().dim(d).max()) for d in (0, 1)]
assert needed == [(-2, 101), (-1, 50)]

# %% [markdown]
# A real photo has no pixel at -2, so asking for the whole output raises a `HalideError`, which has a cause and a
# remedy. The check happens once, before any work, so the loops themselves need none.

# %%
with np.testing.assert_raises(hl.HalideError) as caught:
    relief_of(photo).realize([width, height])
print(caught.exception.cause, caught.exception.remedy, sep="\n")

# %% [markdown]
# ## Either ask for less
#
# A Buffer need not start at 0. Make one that leaves a margin, and realize into it.

# %% alt="Four rows of coins that look embossed on a grey ground, and lit from the left."
inside = hl.Buffer(hl.UInt(8), [width - 4, height - 2])
inside.set_min([2, 1])
relief_of(photo).realize(inside)
inside

# %% [markdown]
# In plain loops, the margin is yours to work out, twice: in the limits and in the index of the result.

# %%
rows = pixels.tolist()
expected = np.empty((height - 2, width - 4), np.uint8)
for j in range(1, height - 1):
    for i in range(2, width - 2):
        left, right = ((rows[j - 1][k] + rows[j][k] + rows[j + 1][k]) // 3 for k in (i - 2, i + 2))
        expected[j - 1, i - 2] = min(max(128 + 2 * (right - left), 0), 255)

assert np.array_equal(inside, expected)

# %% [markdown]
# ## Or give the photo an outside
#
# A *boundary condition* turns a Buffer into a Func that has a value everywhere. Nothing is padded or copied:
# `repeat_edge` is just `photo[clamp(x, 0, width - 1), clamp(y, 0, height - 1)]`. `clamp(x, low, high)` is the nearest
# value to `x` from `low` to `high`. Here are four of them, each realized far beyond the edges of a small picture.

# %% alt="A portrait four times: framed in black, with its edges stretched out, mirrored, and repeated."
small = data.astronaut()[10:250:3, 100:340:3, 1]
views = []
for extended, numpy_mode in [
    (hl.BoundaryConditions.constant_exterior(hl.Buffer(small), 0), "constant"),
    (hl.BoundaryConditions.repeat_edge(hl.Buffer(small)), "edge"),
    (hl.BoundaryConditions.mirror_image(hl.Buffer(small)), "symmetric"),
    (hl.BoundaryConditions.repeat_image(hl.Buffer(small)), "wrap"),
]:
    view = hl.Buffer(hl.UInt(8), [200, 200])
    view.set_min([-60, -60])
    extended.realize(view)
    assert np.array_equal(view, np.pad(small, 60, numpy_mode))
    views.append(np.pad(view, 4, constant_values=255))

hl.Buffer(np.hstack(views))

# %% [markdown]
# With one of those in front, the whole output can be had. Its inside is as before.

# %%
whole = relief_of(hl.BoundaryConditions.repeat_edge(photo)).realize([width, height])
assert np.array_equal(np.asarray(whole)[1:-1, 2:-2], expected)

# %% [markdown]
# ## When the index comes from data
#
# The compiler reasons about intervals, and never looks at pixels. An index read from an unsigned byte lies in 0..255,
# but one read from a 32-bit integer could be anything.

# %%
shifts = hl.Buffer((8 * np.sin(np.arange(height) / 8)).astype(np.int32), "shifts")
wavy = hl.Func("wavy")
wavy[x, y] = photo[x + shifts[y], y]
with np.testing.assert_raises(hl.HalideError) as caught:
    wavy.realize([width, height])
print(caught.exception.cause, caught.exception.remedy, sep="\n")

# %% [markdown]
# `hl.clamp` gives it an interval. Choosing with `hl.select(is_inside, photo[x + shifts[y], y], 0)` would not do, since
# both of its branches count as read.

# %% alt="The coins with each row of pixels shifted sideways along a wave, so that no coin is round."
wavy = hl.Func("wavy")
wavy[x, y] = photo[hl.clamp(x + shifts[y], 0, width - 1), y]
result = wavy.realize([width, height])

assert result[100, 12] == photo[100 + shifts[12], 12]
result

# %% [markdown]
# ## Exercise
#
# Halve an image with `half[x, y] = source[2 * x, 2 * y] / 2 + source[2 * x + 1, 2 * y + 1] / 2`, where `source` is a
# new ImageParam. Work out on paper what an output of 100 by 50 needs, and check with `infer_input_bounds`. Then do the
# same for `source[x - y, y]`. How much of that rectangle is really read?

# %% [markdown]
# ### Answer
#
# Put the ends of each interval into the index. For x in 0..99, `2 * x` is in 0..198 and `2 * x + 1` is in 1..199, so
# `half` needs x in 0..199. Likewise it needs y in 0..99.
#
# `x - y` is least when x is least and y is greatest, so it runs from 0 - 49 to 99 - 0. That is a rectangle of 149 by
# 50.


# %%
def needs(formula):
    source, f = hl.ImageParam(hl.UInt(8), 2, "source"), hl.Func("f")
    f[x, y] = formula(source)
    f.infer_input_bounds([100, 50])
    return [(source.get().dim(d).min(), source.get().dim(d).max()) for d in (0, 1)]


assert needs(lambda source: source[2 * x, 2 * y] / 2 + source[2 * x + 1, 2 * y + 1] / 2) == [(0, 199), (0, 99)]
assert needs(lambda source: source[x - y, y]) == [(-49, 99), (0, 49)]

# %% [markdown]
# Each row reads only 100 of its 149 pixels, so the points that are read form a parallelogram, with two thirds of the
# rectangle's area. Bounds inference knows only rectangles. It may ask for too much, but never for too little.

# %%
read = {(i - j, j) for j in range(50) for i in range(100)}
assert len(read) / (149 * 50) == 100 / 149
