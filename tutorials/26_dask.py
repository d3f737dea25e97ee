# %% [markdown]
# # Larger than memory, on Dask
#
# This lesson needs the `dask` extra: in a checkout, `pip install ".[dask]"`.
#
# A Dask array is a grid of NumPy arrays, its *chunks*, which are loaded only when they are needed and may be on
# different machines. To filter one, something must know which input pixels each chunk of the output depends on. That is
# the question that bounds inference answers for every tile of a schedule. A chunk is just a very large tile.
#
# Our filter averages 21 x 21 pixels, and mirrors the photo at its edges. `hl.lambda_func(x, y, value)` makes a Func and
# defines it in one step.

# %%
import dask.array as da
import numpy as np
from skimage import data

import halidepy as hl
import halidepy.dask

x, y = hl.vars("x y")


@hl.jit
def blur(image):
    edged = hl.BoundaryConditions.mirror_image(image)
    r = hl.RDom([(-10, 21)])
    rows = hl.lambda_func(x, y, hl.sum(hl.u32(edged[x + r, y]))).compute_root().vectorize(x, 8)
    return hl.lambda_func(x, y, hl.u8(hl.sum(rows[x, y + r]) / 21**2)).vectorize(x, 8)


photo = data.camera()
expected = blur(photo)

# %% [markdown]
# The obvious way is to run the pipeline on each chunk. It is wrong: every chunk takes its own edges for the photo's,
# and mirrors itself there. The picture shows the errors.

# %% alt="A black square, with errors showing as a broken grid of light lines along the chunks' borders"
naive = np.empty_like(photo)
for top in range(0, 512, 128):
    for left in range(0, 512, 128):
        chunk = np.s_[top : top + 128, left : left + 128]
        naive[chunk] = blur(photo[chunk])

assert (naive != expected).any()
hl.Buffer(np.sqrt(abs(naive - expected.astype(np.float32))))

# %% [markdown]
# `halidepy.dask.lazy` turns a `@hl.jit` function into one of Dask arrays. It gives each chunk as much of the input as
# bounds inference says, while the definitions go on seeing the whole photo's size. As plain loops:
#
# ```text
# for each chunk of the output:
#     find the region of the input that this chunk reads
#     put that region together from the input's chunks
#     realize the chunk from it, both at their true coordinates
# ```

# %% alt="A man at a camera, evenly blurred, with no seams"
chunked = da.from_array(photo, 128)
blurred = halidepy.dask.lazy(blur)(chunked)
print(blurred)

result = blurred.compute()
assert (result == expected).all()
hl.Buffer(result)

# %% [markdown]
# Nothing runs until `compute`, and then only what is asked for. We can watch which chunks are loaded. Dask calls chunks
# `blocks` too: `map_blocks` passes each through a function, and `.blocks[0, 1]` is the second of the top row. That one
# needs the input's chunk in the same place, and its five neighbours.

# %%
loaded = np.zeros((4, 4), bool)


def load(chunk, block_id):
    loaded[block_id] = True
    return chunk


watched = chunked.map_blocks(load, meta=photo[:0, :0])
halidepy.dask.lazy(blur)(watched).blocks[0, 1].compute()
assert loaded.sum() == 6 and loaded[:2, :3].all()
print(loaded.astype(int))

# %% [markdown]
# ## Any shape of dependence
#
# A fixed overlap would have done for a blur. It would not for this pipeline, which turns the photo on its side and
# makes it two thirds as large, as `shape` says. The top left of its output comes from the bottom left of its input.


# %% alt="The photo, smaller, and turned a quarter turn clockwise"
@hl.jit
def turn_and_shrink(image):
    return hl.lambda_func(x, y, image[y * 3 / 2, image.height() - 1 - x * 3 / 2]).vectorize(x, 8)


turned = halidepy.dask.lazy(turn_and_shrink, shape=(341, 341))(watched)
loaded[:] = False
turned.blocks[0, 0].compute()
assert np.argwhere(loaded).tolist() == [[3, 0]]

result = turned.compute()
assert (result == turn_and_shrink(photo, out=np.empty_like(result))).all()
hl.Buffer(result)

# %% [markdown]
# ## When every pixel needs every other
#
# To stretch the contrast we divide by the brightest pixel, so each point of the output depends on the whole input.
# Bounds inference sees that too, and the call refuses rather than load everything for each chunk.


# %%
@hl.jit
def stretch(image):
    r = hl.RDom(image)
    brightest = hl.Func()
    brightest[()] = hl.maximum(image[r.x, r.y])
    brightest.compute_root()
    return hl.lambda_func(x, y, hl.u8(hl.i32(image[x, y]) * 255 / brightest[()]))


dim = chunked // 3
try:
    halidepy.dask.lazy(stretch)(dim)
except hl.HalideError as error:
    print(error.cause)
else:
    raise AssertionError("it should have been refused")

# %% [markdown]
# Dask is good at reductions, so leave that part to it. Its lazy result is one more input, of no dimensions.


# %%
@hl.jit
def scale(image, brightest):
    return hl.lambda_func(x, y, hl.u8(hl.i32(image[x, y]) * 255 / brightest[()])).vectorize(x, 8)


assert (halidepy.dask.lazy(scale)(dim, dim.max()).compute() == stretch(photo // 3)).all()

# %% [markdown]
# All this ran on Dask's threads. After `dask.distributed.Client(address)`, the same lines run on a cluster, and each
# worker compiles the pipeline once. `dnn.dask.forward(net, blobs)` does as much for a network, a batch at a time.

# %% [markdown]
# ## Exercise
#
# Change `blur` to use `repeat_image`, so that the photo wraps round. Which chunks will the output's top left chunk
# load? Check with `watched`.

# %% [markdown]
# ### Answer
#
# Nine. To the left of the first column now lies the last, and above the first row lies the bottom one. So the chunk
# needs rows 3, 0 and 1 of the grid, and the same columns. One region round all of those would be the whole photo, so
# the far strips are fetched by themselves, and row 2 and column 2 are never loaded.


# %%
@hl.jit
def wrapping_blur(image):
    edged = hl.BoundaryConditions.repeat_image(image)
    r = hl.RDom([(-10, 21)])
    rows = hl.lambda_func(x, y, hl.sum(hl.u32(edged[x + r, y]))).compute_root().vectorize(x, 8)
    return hl.lambda_func(x, y, hl.u8(hl.sum(rows[x, y + r]) / 21**2)).vectorize(x, 8)


loaded[:] = False
corner = halidepy.dask.lazy(wrapping_blur)(watched).blocks[0, 0].compute()
print(loaded.astype(int))
assert loaded.sum() == 9 and not loaded[2].any() and not loaded[:, 2].any()
assert (corner == wrapping_blur(photo)[:128, :128]).all()
