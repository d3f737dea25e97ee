# %% [markdown]
# # At home among arrays
#
# Your pixels are already in a NumPy array, a PyTorch tensor or a Pillow image. Copying a photo can take as long as
# filtering it, so a Buffer that is made from an array does not copy it. It is a *view*: an address, and for each
# dimension a min, an extent and a *stride*, which is how many elements apart two neighbours lie in memory. `cropped`
# takes a `(min, extent)` for each dimension, and gives another view of the same memory.

# %% alt="Rows of old coins, with a white rectangle painted over the top left"
import numpy as np
from PIL import Image
from skimage import data

import halidepy as hl

x, y, c = hl.vars("x y c")

coins = data.coins().copy()
view = hl.Buffer(coins)
view.cropped([(20, 60), (20, 30)]).fill(255)
assert (coins[20:50, 20:80] == 255).all()  # writing to the Buffer wrote to the array
view

# %% [markdown]
# NumPy names the outermost axis first, and Halide the innermost. So `coins[y, x]` is `view[x, y]`, and both find the
# pixel by multiplying each coordinate by its stride:

# %%
memory = coins.ravel()
for row in range(100, 103):
    for column in range(200, 203):
        address = column * view.dim(0).stride() + row * view.dim(1).stride()
        assert memory[address] == coins[row, column] == view[column, row]

# %% [markdown]
# ## Layout is only strides
#
# scikit-image and OpenCV keep a pixel's three colours together, in an array of shape `(height, width, 3)`. That is
# *interleaved*. PyTorch keeps three whole planes, `(3, height, width)`. That is *planar*. Moving an axis changes the
# strides and leaves the memory alone, so both can be indexed `[x, y, c]`.

# %%
cat = data.chelsea()
interleaved = np.moveaxis(cat, 2, 0)
planar = interleaved.copy()
assert np.shares_memory(interleaved, cat)

for name, array in [("interleaved", interleaved), ("planar", planar)]:
    print(f"{name:12} strides of x, y, c:", [hl.Buffer(array).dim(d).stride() for d in range(3)])

# %% [markdown]
# One algorithm serves both. Each layout gets machine code of its own, which loads planes as they are, and shuffles
# interleaved pixels apart.
#
# Two shorthands appear here. `hl.lambda_func(x, y, c, value)` makes a Func and defines it in one step, and `hl.mux(c,
# values)` picks the value at index `c`.


# %% alt="A cat's face in sepia"
@hl.jit
def sepia(image):
    grey = (hl.u16(image[x, y, 0]) + image[x, y, 1] + image[x, y, 2]) / 3
    return hl.lambda_func(x, y, c, hl.u8_sat(grey * hl.mux(c, [10, 8, 6]) / 8)).vectorize(x, 16)


toned = sepia(planar)
assert (sepia(interleaved) == toned).all()
hl.Buffer(toned)

# %% [markdown]
# An output is a view too, and a `@hl.jit` function takes one as `out`. Here the result goes straight into the right
# half of an interleaved photo.

# %% alt="The cat's face, in colour on the left and in sepia on the right"
canvas = cat.copy()
sepia(interleaved[:, :, 225:], out=np.moveaxis(canvas, 2, 0)[:, :, 225:])
assert (canvas[:, :225] == cat[:, :225]).all() and (canvas[:, 225:, 0] == toned[0, :, 225:]).all()
hl.Buffer(canvas)

# %% [markdown]
# ## Other libraries
#
# *DLPack* is how array libraries hand one another an address, a shape and strides. With PyTorch, `sepia(tensor)`,
# `hl.Buffer(tensor)` and `torch.from_dlpack(buffer)` all use it, and none copies. This class stands in for such a
# library: it has the protocol's two methods and nothing else.


# %%
class Tensor:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


there = hl.Buffer(Tensor(planar))
and_back = np.from_dlpack(there)
assert np.shares_memory(and_back, planar)
assert (sepia(Tensor(planar)) == toned).all()

# %% [markdown]
# Pillow does not lend its memory, so its images are copied. They are always indexed `[x, y, c]`.

# %% alt="A cup of coffee in sepia"
coffee = Image.fromarray(data.coffee()).reduce(2)
result = hl.Buffer(sepia(coffee)).to_pillow()
assert result.size == coffee.size
result

# %% [markdown]
# ## Exercise
#
# `cat[::-1, :, ::-1]` is upside down and has its colours in OpenCV's order, blue first. Predict its strides as a Buffer
# indexed `[x, y, c]`, and check them. Then use `sepia` to tone such a photo into another of the same kind, with no
# copy and no change to the algorithm.

# %% [markdown]
# ### Answer
#
# Reversing an axis starts it at its last element and negates its stride. The interleaved strides were 3, 1353 and 1, so
# these are 3, -1353 and -1.

# %%
reversed_cat = np.moveaxis(cat[::-1, :, ::-1], 2, 0)
assert [hl.Buffer(reversed_cat).dim(d).stride() for d in range(3)] == [3, -1353, -1]

# %% [markdown]
# Reversing twice changes nothing. So the same view of a photo that is stored upside down and blue first is upright and
# red first, as `sepia` expects. Take that view of the input and of the output.


# %%
def upright(photo):
    return np.moveaxis(photo[::-1, :, ::-1], 2, 0)


stored = cat[::-1, :, ::-1].copy()  # such a photo, as a BMP file holds it
stored_toned = np.empty_like(stored)
assert np.shares_memory(upright(stored), stored)

sepia(upright(stored), out=upright(stored_toned))
assert np.array_equal(stored_toned, np.moveaxis(toned, 0, 2)[::-1, :, ::-1])
