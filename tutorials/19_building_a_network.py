# %% [markdown]
# # Building a network layer by layer
#
# A Net need not come from a file. Start with an empty one, add layers of OpenCV's types, and connect them. We will
# build one that inks a photo's outlines, with weights that we choose and no training.

# %%
import numpy as np
from PIL import Image
from skimage import data

import dnn

photo = data.coffee()[:384, 100:484]
blob = dnn.blobFromImage(photo, 1 / 255, (256, 256))

net = dnn.Net()
net.setInputsNames(["photo"])
net.setInput(blob)


def add(name, kind, *blobs, **params):
    """Add a layer that is fed by the one before it."""
    net.addLayerToPrev(name, kind, params=params)
    net.getLayer(name).blobs = blobs


# %% [markdown]
# ## A chain
#
# `addLayerToPrev` takes a name, a type, and parameters, which OpenCV names as the Caffe framework did. The layer's
# *blobs* are its weights, and a convolution's have the shape (outputs, inputs, rows, columns). So a 1 x 1 convolution
# mixes the channels of each pixel, here into grey, and a 3 x 3 one with two outputs takes the slopes across and down.
# `pad=1` puts a border of zeros round its input, so that the output is no smaller.

# %% alt="Two grey reliefs of a coffee cup: the slope across on the left, and the slope down on the right"
luminance = np.array([0.299, 0.587, 0.114])
sobel = np.outer([1, 2, 1], [-1, 0, 1])

add("grey", "Convolution", luminance.reshape(1, 3, 1, 1), num_output=1, kernel_size=1)
add("slopes", "Convolution", np.stack([sobel, sobel.T])[:, None], num_output=2, kernel_size=3, pad=1)

slopes = net.forward()  # a Net can run at every step of its making
assert slopes.shape == (1, 2, 256, 256)
Image.fromarray(np.clip(128 + 100 * np.hstack(slopes[0]), 0, 255).astype(np.uint8))

# %% [markdown]
# `Power` computes `(shift + scale * x) ** power`, and `ReLU6` clamps to a range. A convolution's second blob is its
# *bias*, which is added to each sum. With those we get the squared length of the slope, and from it a mask that is 1
# where the photo is flat and 0 on an edge.

# %%
add("squares", "Power", power=2)
add("flatness", "Convolution", np.full((3, 2, 1, 1), -2.5), np.full(3, 1.1), num_output=3, kernel_size=1)
add("mask", "ReLU6", min_value=0, max_value=1)

# %% [markdown]
# ## A branch
#
# `addLayer` adds a layer that nothing feeds yet, and `connect` joins an output to an input. Where a layer has several
# inputs, `"name.0"` is its first and `"name.1"` its second. One branch lightens the photo, and an `Eltwise` layer
# multiplies that by the mask, element by element. An input that is left unconnected is reported when the Net runs.

# %% alt="The photo feeds two branches that meet at inked: five layers from grey to mask, and lighter alone"
net.addLayer("lighter", "Power", params={"power": 0.5})
net.connect("photo", "lighter")
net.addLayer("inked", "Eltwise", params={"operation": "prod"})
net.connect("lighter", "inked.1")

try:
    net.forward()
except dnn.error as error:
    print(error)
else:
    raise AssertionError("one input is missing")

net.connect("mask", "inked.0")
net

# %% [markdown]
# ## The same in NumPy
#
# Here are the seven layers by hand, and then the photo beside the network's result.

# %% alt="A cup of coffee, and a lighter copy with black outlines, some specks and a thin black frame"
inked = net.forward()[0]

grey = np.pad(np.tensordot(luminance, blob[0], 1), 1)
across, down = np.zeros((2, 256, 256))
for dy in range(3):
    for dx in range(3):
        across += sobel[dy, dx] * grey[dy : dy + 256, dx : dx + 256]
        down += sobel[dx, dy] * grey[dy : dy + 256, dx : dx + 256]
expected = np.sqrt(blob[0]) * np.clip(1.1 - 2.5 * (across**2 + down**2), 0, 1)

assert np.allclose(inked, expected, atol=1e-4)
Image.fromarray((255 * np.dstack([blob[0], inked]).transpose(1, 2, 0)).astype(np.uint8))

# %% [markdown]
# ## What was compiled
#
# Seven layers do not make seven trips through memory. A layer that works element by element is inlined into the loops
# of a layer that feeds it, just as an unscheduled Func is inlined. It then has no time of its own in the profile.

# %%
_, nanoseconds = net.getPerfProfile()
fused = [name for name, time in zip(net.getLayerNames(), nanoseconds) if time == 0]
print(fused)
assert {"squares", "mask"} <= set(fused)

# %% [markdown]
# ## Exercise
#
# The mask picks up the grain of the table. Build the network again with a `"Pooling"` layer after `grey`, with
# `pool="ave"`, `kernel_size=3` and `pad=1`. Then find out why the picture has a black frame, and remove it. A
# `"Padding"` layer may help: it takes `type="edge"`, and `paddings` with a number for before and after each axis.

# %% [markdown]
# ### Answer
#
# Averaging each 3 x 3 pixels flattens the grain, so less is inked.
#
# The frame comes from `pad=1`. To the slopes, the step from the border of zeros up to the photo is an edge like any
# other. The pooling averages zeros in too, which makes the frame thicker. The cure is a boundary condition: repeat the
# edge pixels by two, one for each 3 x 3 layer, and let those layers pad nothing.


# %% alt="The inked cup twice, with fewer specks: with a black frame on the left, and with none on the right"
def inked_smoothly(repeat_edge):
    global net
    net = dnn.Net()
    net.setInputsNames(["photo"])
    add("grey", "Convolution", luminance.reshape(1, 3, 1, 1), num_output=1, kernel_size=1)
    if repeat_edge:
        add("border", "Padding", type="edge", paddings=[0, 0, 0, 0, 2, 2, 2, 2])
    pad = 0 if repeat_edge else 1
    add("smooth", "Pooling", pool="ave", kernel_size=3, pad=pad)
    add("slopes", "Convolution", np.stack([sobel, sobel.T])[:, None], num_output=2, kernel_size=3, pad=pad)
    add("squares", "Power", power=2)
    add("flatness", "Convolution", np.full((3, 2, 1, 1), -2.5), np.full(3, 1.1), num_output=3, kernel_size=1)
    add("mask", "ReLU6", min_value=0, max_value=1)
    add("inked", "Eltwise", operation="prod")
    net.addLayer("lighter", "Power", params={"power": 0.5})
    net.connect("photo", "lighter")
    net.connect("lighter", "inked.1")
    net.setInput(blob)
    return net.forward("inked")[0]


framed, frameless = inked_smoothly(repeat_edge=False), inked_smoothly(repeat_edge=True)
assert (framed == 0).mean() < 0.9 * (inked == 0).mean()
assert (framed[:, 0] == 0).mean() > 0.8 and (frameless[:, 0] == 0).mean() < 0.1  # the top row
assert np.allclose(framed[:, 2:-2, 2:-2], frameless[:, 2:-2, 2:-2], atol=1e-4)
Image.fromarray((255 * np.dstack([framed, frameless]).transpose(1, 2, 0)).astype(np.uint8))
