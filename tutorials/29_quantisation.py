# %% [markdown]
# # Quantisation, from the arithmetic to the instruction
#
# A byte takes a quarter of a float's memory, and a processor multiplies up to four times as many in an instruction. So
# networks are often deployed in 8 bits. We will work out what such a layer computes, write it as a Func, find its
# instruction in the assembly, and then have `dnn` do all of that for a whole network.

# %%
import re

import numpy as np

import dnn
import halidepy as hl

rng = np.random.default_rng(0)

# %% [markdown]
# ## Reals on a grid
#
# A byte is a *code* for the real number `(code - zero) * scale`. The *scale* spreads the 256 codes over the range that
# the tensor really has. The *zero point* is the code for 0, which must be exact because padding is made of it.

# %%
reals = rng.uniform(-1, 3, (8, 64)).astype(np.float32)
scale = np.ptp(reals) / 255
zero = round(-reals.min() / scale)
codes = (np.rint(reals / scale) + zero).clip(0, 255).astype(np.uint8)

error = np.abs((codes.astype(int) - zero) * scale - reals).max()
assert error <= scale * 0.501
print(f"scale {scale:.4f}, zero point {zero}, largest error {error:.4f}")

# %% [markdown]
# Our layer is a matrix product, `reals @ weights`, so each column of the weights makes one output. Weights lie around
# zero, so they get signed codes and no zero point. Each column has a scale of its own, because one with small weights
# would otherwise use few of the codes.

# %%
weights = rng.normal(size=(64, 32)) * rng.uniform(0.01, 1, 32)
weight_scales = np.abs(weights).max(0) / 127
weight_codes = np.rint(weights / weight_scales).astype(np.int8)

# %% [markdown]
# ## Taking the scales out of the sum
#
# An output is the sum of `(code - zero) * scale * weight_code * weight_scale`. Both scales are the same in every term,
# so they come outside, and so does the zero point:
#
#     scale * weight_scale * (sum(code * weight_code) - zero * sum(weight_code))
#
# The second sum is of constants. All that is left to do for each input is the first: products of bytes, added in 32
# bits. No rounding happens in it, so its order does not matter.

# %%
sums = codes.astype(np.int32) @ weight_codes
results = scale * weight_scales * (sums - zero * weight_codes.sum(0))
relative_error = np.linalg.norm(results - reals @ weights) / np.linalg.norm(reals @ weights)
assert relative_error < 0.01
print(f"The result is within {relative_error:.1%} of the float one.")

# %% [markdown]
# ## The instruction
#
# A vector of sums has 32 bits in each lane, and four bytes fit in those. A *dot-product instruction* multiplies four
# pairs of bytes in each lane, and adds all four products to that lane's sum. To use it, we pack the weights so that a
# column's four neighbouring terms lie together, in one 32-bit word. `set_bounds` and `set_stride` promise that layout
# to the compiler, and `bound` promises that there are 32 columns.
#
# Then we vectorize *two* loops: the columns, and those four terms. The terms all add to one sum, so `vectorize(r.x)`
# alone would be refused as a race. `atomic` allows it, by making sure that every addition counts.

# %%
packed = np.ascontiguousarray(weight_codes.reshape(16, 4, 32).transpose(0, 2, 1))  # (word, column, term)
left, right = hl.ImageParam(hl.UInt(8), 2, "left"), hl.ImageParam(hl.Int(8), 3, "right")
right.dim(0).set_bounds(0, 4).dim(1).set_stride(4)

x, y, lane = hl.vars("x y lane")
r, product = hl.RDom([(0, 4), (0, 16)], "r"), hl.Func("product")
product[x, y] = 0
product[x, y] += hl.i32(left[4 * r.y + r.x, y]) * hl.i32(right[r.x, x, r.y])

product.bound(x, 0, 32).vectorize(x, 16)
product.update().split(x, x, lane, 16).reorder(r.x, lane, r.y).atomic().vectorize(r.x).vectorize(lane)

left.set(hl.Buffer(codes))
right.set(hl.Buffer(packed))
assert np.array_equal(product.realize([32, 8]), sums)

# %% [markdown]
# The compiler's pass `dot_products` has made the four products and their sum one `dot`. What that becomes depends on
# the target: here x86 with AVX-512, x86 with AVX2, and Arm.

# %%
assert "dot(" in product.compile_to_lowered_stmt(after="dot_products")

for target, expected in [
    ("x86-64-linux-avx512_zen4", "vpdpbusd"),
    ("x86-64-linux-avx2", "vpmaddwd"),
    ("arm-64-linux-armv86a", "usdot"),
]:
    line = re.search(rf"{expected}\s.*", product.compile_to_assembly(target=hl.Target(target)))
    print(f"{target:26}", *line[0].split())

# %% [markdown]
# AVX2 has no such instruction for bytes, so they are widened to 16 bits and taken two at a time. It does have
# `vpmaddubsw`, which adds two products of bytes in 16 bits, and other engines use that. But the sum may not fit:

# %%
assert np.iinfo(np.int16).max < 255 * 127 + 255 * 127

# %% [markdown]
# That instruction then *saturates*, and gives a wrong sum without a word. halidepy never selects it.
#
# ## A whole network
#
# A layer's result must be put on a grid again for the next layer, and nobody knows its range without running the
# network. `Net.quantize` runs it on samples that you give, which is called *calibration*, and returns a new Net. Its
# other two arguments are the types of that Net's inputs and outputs. We keep those as floats, which OpenCV calls
# `CV_32F`.

# %%
CV_32F = 5
net = dnn.Net()
for name, inputs in ("first", 3), ("second", 16):
    filters = rng.normal(size=(16, inputs, 3, 3)).astype(np.float32) / inputs
    net.addLayerToPrev(name, "Convolution", params={"kernel_size": 3, "num_output": 16})
    net.getLayer(name).blobs = [filters]
    net.addLayerToPrev(f"{name} relu", "ReLU")

samples = rng.random((8, 3, 32, 32), np.float32)
small = net.quantize([samples], CV_32F, CV_32F)
assert small.getParam("second").dtype == np.int8


def error_on(blob):
    for each in net, small:
        each.setInput(blob)
    return np.linalg.norm(small.forward() - net.forward()) / np.linalg.norm(net.forward())


unseen = rng.random((1, 3, 32, 32), np.float32)
assert error_on(unseen) < 0.02 and error_on(3 * unseen) > 0.3
print(f"Like the samples: {error_on(unseen):.1%} out. Three times as bright: {error_on(3 * unseen):.1%} out.")

# %% [markdown]
# What lies outside the calibrated range is cut off, so the samples must be like the real thing.
#
# ## Exercise
#
# Give all the columns of `weights` one scale, and print each column's own relative error. Which columns suffer, and
# why? Then change `left` and `right` to `hl.Int(16)`, with two terms to a lane, and find the instruction for each
# target.

# %% [markdown]
# ### Answer
#
# The columns with the smallest weights suffer. One scale must reach the largest weight of all, so every weight is
# rounded by as much as that one is. A column of small weights is left with only a few codes. Here are the four smallest
# columns and the largest.


# %%
def column_errors(weight_scale):
    rounded = np.rint(weights / weight_scale)
    found = scale * weight_scale * (codes @ rounded - zero * rounded.sum(0))
    return np.linalg.norm(found - reals @ weights, axis=0) / np.linalg.norm(reals @ weights, axis=0)


shared_scale = weight_scales.max()
own, shared = column_errors(weight_scales), column_errors(shared_scale)
by_size = np.argsort(weight_scales)
for column in *by_size[:4], by_size[-1]:
    largest = round(127 * weight_scales[column] / shared_scale)
    print(f"codes up to {largest:3}: {shared[column]:5.1%} out, against {own[column]:.1%} with its own scale")
assert own.max() < 0.02 and shared.max() > 0.2 and shared.argmax() == by_size[0]

# %% [markdown]
# With 16 bits, a word holds two terms. AVX-512 has `vpdpwssd`, which multiplies two pairs and adds both to the sum.
# AVX2's `vpmaddwd` now needs no widening first, but leaves the addition to the sum to another instruction. Arm's NEON
# has no dot product of 16-bit integers, so it uses `smlal`, which widens, multiplies and adds one term in each lane.

# %%
left, right = hl.ImageParam(hl.Int(16), 2, "left"), hl.ImageParam(hl.Int(16), 3, "right")
right.dim(0).set_bounds(0, 2).dim(1).set_stride(2)

r, product = hl.RDom([(0, 2), (0, 32)], "r"), hl.Func("product")
product[x, y] = 0
product[x, y] += hl.i32(left[2 * r.y + r.x, y]) * hl.i32(right[r.x, x, r.y])
product.bound(x, 0, 32).vectorize(x, 16)
product.update().split(x, x, lane, 16).reorder(r.x, lane, r.y).atomic().vectorize(r.x).vectorize(lane)

left.set(hl.Buffer(codes.astype(np.int16)))
right.set(hl.Buffer(weight_codes.reshape(32, 2, 32).transpose(0, 2, 1).astype(np.int16, order="C")))
assert np.array_equal(product.realize([32, 8]), sums)

for target, expected in [
    ("x86-64-linux-avx512_zen4", "vpdpwssd"),
    ("x86-64-linux-avx2", "vpmaddwd"),
    ("arm-64-linux-armv86a", "smlal"),
]:
    line = re.search(rf"{expected}\s.*", product.compile_to_assembly(target=hl.Target(target)))
    print(f"{target:26}", *line[0].split())
