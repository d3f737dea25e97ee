# %% [markdown]
# # A custom layer
#
# When a model uses a type of layer that `dnn` lacks, you supply a class for it. There are two ways to write one:
# OpenCV's, on arrays, and as Funcs, which are compiled with the rest. Our model removes specks from a photo with a
# median filter and then lightens it, and `Median` is not a built-in type.
#
# The model is in Caffe's text format, where a layer's `bottom` is its input and its `top` is its output.

# %%
import numpy as np
from skimage import data

import dnn
import halidepy as hl

PROTOTXT = b"""
    input: "photo"
    layer { name: "median" type: "Median" bottom: "photo" top: "median" median_param { size: 3 } }
    layer { name: "lighter" type: "Power" bottom: "median" top: "lighter" power_param { power: 0.5 } }
"""

clean = data.camera()[60:260, 150:350]
dice = np.random.default_rng(0).random(clean.shape)
speckled = np.where(dice < 0.04, 0, np.where(dice > 0.96, 255, clean)).astype(np.uint8)


def run(prototxt=PROTOTXT):
    net = dnn.readNetFromCaffe(prototxt)
    net.setInput(dnn.blobFromImage(speckled, 1 / 255))
    return net, net.forward()


try:
    run()
except dnn.error as error:
    print(error)
else:
    raise AssertionError("nothing supplies Median yet")

# %% [markdown]
# ## OpenCV's way
#
# The Net makes an instance of the class from the layer's parameters and its weights. `getMemoryShapes` says what shapes
# come out for those that go in, and `forward` maps a list of arrays to another. `registerLayer` ties the class to the
# type's name. A class written for `cv2.dnn_registerLayer` works as it is.


# %% alt="A man at a camera, covered in black and white specks, and then lighter and with the specks gone"
class Median:
    def __init__(self, params, blobs):
        self.size = int(params["size"])

    def getMemoryShapes(self, shapes):
        batch, channels, height, width = shapes[0]
        return [[batch, channels, height - self.size + 1, width - self.size + 1]]


class MedianInNumPy(Median):
    def forward(self, arrays):
        windows = np.lib.stride_tricks.sliding_window_view(arrays[0], (self.size, self.size), axis=(2, 3))
        return [np.median(windows, axis=(4, 5))]


dnn.registerLayer("Median", MedianInNumPy)
python_net, by_numpy = run()

restored = by_numpy[0, 0] ** 2 * 255
assert np.abs(restored - clean[1:-1, 1:-1]).mean() < np.abs(speckled - clean.astype(int)).mean() / 2
hl.Buffer(np.hstack([speckled[1:-1, 1:-1], (by_numpy[0, 0] * 255).astype(np.uint8)]))

# %% [markdown]
# The compiler cannot see into `forward`. On each run the compiled code stops, Python runs the layer, and the code goes
# on.

# %%
try:
    python_net.getLoopNest("median")
except dnn.error as error:
    print(error)
else:
    raise AssertionError("a layer in Python has no loops")

# %% [markdown]
# ## As Funcs
#
# With `define` in place of `forward`, the layer maps Funcs to Funcs. Their axes are in Halide's order, the reverse of
# the shapes': `[x, y, channel, batch]`.
#
# An expression cannot sort, but it can put two values in order with a `min` and a `max`, and a fixed pattern of such
# swaps, a *sorting network*, sorts any list. The Python loops below build the expression. Only the middle value is
# used, so the swaps that do not lead to it are never compiled.


# %%
class MedianAsFuncs(Median):
    def define(self, funcs, shapes):
        x, y, c, n = hl.Var("x"), hl.Var("y"), hl.Var("c"), hl.Var("n")
        taps = [funcs[0][x + dx, y + dy, c, n] for dy in range(self.size) for dx in range(self.size)]
        for turn in range(len(taps)):
            for i in range(turn % 2, len(taps) - 1, 2):
                taps[i], taps[i + 1] = hl.min(taps[i], taps[i + 1]), hl.max(taps[i], taps[i + 1])
        median = hl.Func("median")
        median[x, y, c, n] = taps[len(taps) // 2]
        return [median]


dnn.registerLayer("Median", MedianAsFuncs)
compiled_net, by_funcs = run()
assert np.allclose(by_funcs, by_numpy)

# %% [markdown]
# We wrote no schedule: the Net supplies one. The layer is vectorized, and fused with the one after it, so the medians
# are never stored. In the picture, `median` is inlined into the only Func that has loops.

# %% alt="One loop nest, with a vector of pixels innermost, that produces output and inlines median"
assert "vectorized" in compiled_net.getLoopNest("median")
_, (median_time, lighter_time) = compiled_net.getPerfProfile()
assert median_time > 0 and lighter_time == 0
compiled_net.drawLoopNest("median")

# %% [markdown]
# The same definition runs on the interpreter, which is the place to debug one. A Net keeps the classes that it was made
# with, so the name can now be released.

# %%
dnn.unregisterLayer("Median")
compiled_net.setPreferableBackend(dnn.DNN_BACKEND_REFERENCE)
assert np.allclose(compiled_net.forward(), by_numpy)

# %% [markdown]
# To see how the built-in layers are written, start with `src/dnn/layers/pooling.py`.

# %% [markdown]
# ## Exercise
#
# Make the output as large as the input. In `define`, `shapes[0]` is the input's shape.
# `hl.BoundaryConditions.repeat_edge` needs that to extend a Func, as a list with a `(min, extent)` for `x` and for `y`.
# In `forward`, use `np.pad`. Check that the two still agree, with `size: 5` too.

# %% [markdown]
# ### Answer
#
# Each class extends its input by half the filter's size on every side, and hands that to the median that we have
# already. In NumPy that takes a copy. As Funcs it only changes the coordinates that are read.


# %%
class PaddedInNumPy(MedianInNumPy):
    def getMemoryShapes(self, shapes):
        return shapes

    def forward(self, arrays):
        half = self.size // 2
        return super().forward([np.pad(arrays[0], [(0, 0), (0, 0), (half, half), (half, half)], "edge")])


class PaddedAsFuncs(MedianAsFuncs):
    def getMemoryShapes(self, shapes):
        return shapes

    def define(self, funcs, shapes):
        _, _, height, width = shapes[0]
        edge = hl.BoundaryConditions.repeat_edge(funcs[0], [(0, width), (0, height)])
        x, y, c, n = hl.vars("x y c n")
        padded = hl.Func("padded")
        padded[x, y, c, n] = edge[x - self.size // 2, y - self.size // 2, c, n]
        return super().define([padded], shapes)


for prototxt in PROTOTXT, PROTOTXT.replace(b"size: 3", b"size: 5"):
    results = []
    for layer_class in PaddedInNumPy, PaddedAsFuncs:
        dnn.registerLayer("Median", layer_class)
        results.append(run(prototxt)[1])
        dnn.unregisterLayer("Median")
    assert results[0].shape == results[1].shape == (1, 1, *speckled.shape)
    assert np.allclose(*results)
