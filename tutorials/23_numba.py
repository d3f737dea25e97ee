# %% [markdown]
# # numba, both ways
#
# numba compiles Python functions that are marked `@numba.njit`, loop for loop as they are written. A Func cannot loop
# until something happens, and numba cannot tile or fuse a pipeline for you. They share one LLVM and one pool of
# threads, and each can call the other.
#
# ## A `while` loop in a Func
#
# How long a point takes to escape from the Mandelbrot set is a loop of unknown length. Write that in numba.

# %%
import numba
import numpy as np
from skimage import data

import halidepy as hl
from halidepy import viz

x, y, xi, yi = hl.vars("x y xi yi")


@numba.njit
def escape_time(real, imaginary):
    c, z, steps = complex(real, imaginary), 0j, 0
    while abs(z) < 2 and steps < 63:
        z, steps = z * z + c, steps + 1
    return steps


# %% [markdown]
# `hl.call` makes an Expr of it. The rest is an ordinary pipeline, which averages four samples for each pixel.

# %% alt="The Mandelbrot set, white on black"
samples, picture = hl.funcs("samples picture")
samples[x, y] = hl.call(escape_time, x / 256.0 - 2.125, y / 256.0 - 1.125)
picture[x, y] = hl.u8(sum(samples[2 * x + i, 2 * y + j] for i in (0, 1) for j in (0, 1)))
fractal = picture.parallel(y).realize([384, 288])

assert fractal[100, 90] == sum(
    escape_time((200 + i) / 256 - 2.125, (180 + j) / 256 - 1.125) for i in (0, 1) for j in (0, 1)
)
fractal

# %% [markdown]
# ## A whole stage
#
# A Func computes each point by itself, so it cannot call a library that sorts or transforms a whole array.
# `define_extern` hands a stage to any function that fills an array. Its arguments are that function, the Funcs to pass
# to it, and the type and the Vars of the result. Here NumPy takes the median of five pixels in a row, and `reads` tells
# bounds inference that each needs two more pixels on either side.

# %% alt="For each of 8 strips: edge is computed 516 wide, then cleaned, which has no loops, and then result"
photo = data.camera()
speckled = np.where(np.random.default_rng(0).random(photo.shape) < 0.1, np.uint8(255), photo)
shapes_seen = set()


def medians(source, out):
    shapes_seen.add((source.shape, out.shape))
    out[...] = np.median(np.lib.stride_tricks.sliding_window_view(source, 5, axis=1), axis=2)


edge, cleaned, result = hl.funcs("edge cleaned result")
edge[x, y] = hl.BoundaryConditions.repeat_edge(hl.Buffer(speckled))[x, y]
cleaned.define_extern(medians, [edge], hl.UInt(8), [x, y], reads=[edge[x - 2, y], edge[x + 2, y]])
result[x, y] = hl.saturating_add(cleaned[x, y], hl.u8(20))  # lighter, but no more than 255

result.split(y, y, yi, 64)
edge.compute_at(result, y)
cleaned.compute_at(result, y)
viz.loop_nest(result, [512, 512])

# %% [markdown]
# The schedule still decides how much is done at once. As plain loops:
#
# ```text
# for each strip of 64 rows:
#     edge = that strip of the photo, two pixels wider on each side
#     medians(edge, cleaned)
#     result's strip = cleaned + 20
# ```

# %% alt="A photo covered in white specks, and a lighter copy in which only a few are left"
restored = result.realize([512, 512])
assert shapes_seen == {((64, 516), (64, 512))}
assert np.mean(np.asarray(restored) == 255) < np.mean(speckled == 255) / 4
hl.Buffer(np.hstack([speckled, restored]))

# %% [markdown]
# ## A pipeline in `@njit` code
#
# The other way round: numba runs the loop of unknown length, and a pipeline is its step. This blurs until the picture
# changes little. No Python runs between the steps. With `nogil=True` the loop also releases the *GIL*, the lock that
# lets only one thread run Python at a time.

# %% alt="The man at the camera, heavily blurred"
image, step = hl.ImageParam(hl.Float(32), 2), hl.Func("step")
around = hl.BoundaryConditions.repeat_edge(image)
step[x, y] = (around[x - 1, y] + around[x + 1, y] + around[x, y - 1] + around[x, y + 1] + around[x, y] * 4) / 8
blur = step.vectorize(x, 16).compile_to_callable([image])


@numba.njit(nogil=True)
def settle(now, then):
    for steps in range(1, 1000):
        blur(now, then)
        if np.abs(then - now).max() < 0.002:
            return then, steps
        now, then = then, now
    return now, 1000


start = photo.astype(np.float32) / 255
settled, steps = settle(start.copy(), np.empty_like(start))
print(f"{steps} steps")
assert 1 < steps < 1000 and np.isclose(settled.mean(), start.mean(), atol=1e-4)
hl.Buffer(settled)

# %% [markdown]
# ## Exercise
#
# Make `medians` a 5 x 5 median, and say so in `reads`. Then rewrite it with `@numba.njit(nogil=True)` and add
# `result.parallel(y)`. Why would a second thread not have helped a function that is all Python?

# %% [markdown]
# ### Answer
#
# `reads` needs only the furthest points, so two opposite corners will do. The function is given two more rows and
# columns on each side than it must fill. It puts each 25 pixels in order with an insertion sort, and takes the middle
# one.


# %% alt="The photo covered in white specks, and a lighter, slightly softer copy with none"
@numba.njit(nogil=True)
def square_medians(source, out):
    ordered = np.empty(25, np.uint8)
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            for count in range(25):
                value, place = source[row + count // 5, column + count % 5], count
                while place > 0 and ordered[place - 1] > value:
                    ordered[place] = ordered[place - 1]
                    place -= 1
                ordered[place] = value
            out[row, column] = ordered[12]


edge, cleaned, result = hl.funcs("edge cleaned result")
edge[x, y] = hl.BoundaryConditions.repeat_edge(hl.Buffer(speckled))[x, y]
cleaned.define_extern(square_medians, [edge], hl.UInt(8), [x, y], reads=[edge[x - 2, y - 2], edge[x + 2, y + 2]])
result[x, y] = hl.saturating_add(cleaned[x, y], hl.u8(20))

result.split(y, y, yi, 64).parallel(y)
edge.compute_at(result, y)
cleaned.compute_at(result, y)
restored = result.realize([512, 512])

squares = np.lib.stride_tricks.sliding_window_view(np.pad(speckled, 2, "edge"), (5, 5))
assert np.array_equal(restored, np.minimum(np.median(squares, axis=(2, 3)) + 20, 255))
hl.Buffer(np.hstack([speckled, restored]))

# %% [markdown]
# A thread must hold the GIL to run Python. Two threads in a function that is all Python would take turns, and finish no
# sooner than one. This function releases the GIL, so the strips are sorted side by side.
