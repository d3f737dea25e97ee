# %% [markdown]
# # A tour of Net
#
# Every reader, from `readNetFromCaffe` to `readNetFromONNX`, returns a `Net`. This lesson asks one what it holds, what
# it costs and what it computes, and then changes it. The model is small enough to read: it says whether a picture's
# edges are mostly vertical or mostly horizontal.
#
# It is written in ONNX's text form, where each line is `[node] output = Operator <attributes> (inputs)`. Two Sobel
# filters take the slope across and the slope down. The network keeps the steepest of each 2 x 2 pixels, averages those
# over the picture, and turns the two means into probabilities.

# %%
import pickle

import numpy as np
import onnx.parser
from skimage import data

import dnn
import halidepy as hl

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    direction (float[batch, 1, height, width] photo) => (float[batch, 2] verdict)
    <float[2, 1, 3, 3] sobel = {-1, 0, 1, -2, 0, 2, -1, 0, 1,   -1, -2, -1, 0, 0, 0, 1, 2, 1}>
    {
        [slopes]  slope   = Conv <kernel_shape = [3, 3]> (photo, sobel)
        [edges]   edge    = Abs (slope)
        [pooling] pooled  = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (edge)
        [means]   mean    = ReduceMean <axes = [2, 3], keepdims = 0> (pooled)
        [softmax] verdict = Softmax (mean)
    }
""")
net = dnn.readNetFromONNX(model.SerializeToString())

# %% [markdown]
# ## What it holds
#
# A Net is a list of *layers*, joined by *tensors*. Layers have ids from 1, since 0 stands for the inputs, and the names
# that OpenCV gives them: for ONNX, a prefix and the node's name, and one more layer for each output. A layer's weights
# are its *blobs*.

# %%
for name in net.getLayerNames():
    layer = net.getLayer(name)
    print(net.getLayerId(name), f"{name:20}{layer.type:12}", *(blob.shape for blob in layer.blobs))

assert net.getUnconnectedOutLayersNames() == ("verdict",)
assert net.getInputs()[0].shape == ("batch", 1, "height", "width")

# %% [markdown]
# In a notebook a Net draws itself, and `dump()` gives that drawing in Graphviz's language. Once the input is set, it
# includes each tensor's shape.

# %% alt="A chain from photo through slopes, edges, pooling, means and softmax to verdict, with each shape"
pixels = data.camera()[270:512, 220:462]  # the tripod
blob = dnn.blobFromImage(pixels, 1 / 255)
net.setInput(blob)
net

# %% [markdown]
# ## What it costs
#
# These methods take an input shape, and run nothing. `getLayersShapes` gives three lists: the layers' ids, their
# inputs' shapes and their outputs' shapes. A *FLOP* is one operation on floats. As in OpenCV, each output of the
# convolution counts as nine multiplications, nine additions, and one more for a bias, even when there is none. The
# bytes are those of the layer's weights and of its output.

# %%
for number, _, outputs in list(zip(*net.getLayersShapes(blob.shape)))[1:]:
    flops = net.getFLOPS(number, blob.shape)
    weight_bytes, output_bytes = net.getMemoryConsumption(number, blob.shape)
    shape = str(outputs[0].tolist())
    print(f"{net.getLayer(number).name:20}{shape:18}{flops:9,} FLOPs{weight_bytes:4} + {output_bytes:7,} bytes")

assert net.getFLOPS(1, blob.shape) == 2 * 240 * 240 * 19

# %% [markdown]
# ## What it computes
#
# `forward()` gives the last layer's output. Given names, of layers or of tensors, it gives those instead, and computes
# only what they need. We check `pooled` against the same layers in NumPy, and show its two channels beside the photo.

# %% alt="A tripod, then its vertical edges in white on black, then its horizontal edges, which are fainter"
pooled, verdict = net.forward(["pooled", "verdict"])

sobel = net.getParam("onnx_node!slopes", 0)
slope = np.zeros((2, 240, 240))
for dy in range(3):
    for dx in range(3):
        slope += sobel[:, :, dy, dx, None] * blob[0, 0, dy : dy + 240, dx : dx + 240]
expected = np.abs(slope).reshape(2, 120, 2, 120, 2).max(axis=(2, 4))
assert np.allclose(pooled[0], expected, atol=1e-5)

print(f"vertical {verdict[0, 0]:.3f}, horizontal {verdict[0, 1]:.3f}")
assert verdict[0, 0] > verdict[0, 1]
hl.Buffer(np.hstack([pixels[:240:2, :240:2], *np.clip(pooled[0] * 128, 0, 255).astype(np.uint8)]))

# %% [markdown]
# The code is compiled for one list of outputs, and a Net keeps the code for the last eight lists. It serves [inputs of
# any size](28_any_size.py). A callback shows when the Net compiles: for a new list, but not for a batch of two.

# %%
progress = []
net.setProgressCallback(lambda done, total: progress.append(done))

net.forward()
assert progress

progress.clear()
net.setInput(dnn.blobFromImages([pixels, pixels.T], 1 / 255))
upright, sideways = net.forward()
assert not progress and np.allclose(upright, sideways[::-1])
net.setInput(blob)

# %% [markdown]
# ## Where the time goes
#
# `getPerfProfile` gives the last `forward`'s nanoseconds, in all and for each layer. Here are the layers that took any
# time. `edges` is missing from the first list, because it was *fused*: the convolution takes the absolute value as it
# stores each sum, which saves a trip through memory. The second list is with fusion turned off.


# %%
def layers_that_ran():
    net.forward()
    _, nanoseconds = net.getPerfProfile()
    return [name.removeprefix("onnx_node!") for name, time in zip(net.getLayerNames(), nanoseconds) if time]


fused = layers_that_ran()
net.enableFusion(False)
apart = layers_that_ran()
net.enableFusion(True)
print(fused, apart, sep="\n")
assert "edges" in apart and "edges" not in fused

# %% [markdown]
# ## Changing it
#
# `getParam` gives a copy of a blob, and `setParam` replaces one. Swap the two filters in a copy of the Net, and the
# copy changes its mind.

# %%
twin = pickle.loads(pickle.dumps(net))
twin.setParam("onnx_node!slopes", 0, sobel[::-1])
assert np.allclose(twin.forward(), net.forward()[:, ::-1])

# %% [markdown]
# A mistake raises `dnn.error`, which names the layer, and leaves the Net usable.

# %%
try:
    net.setInput(dnn.blobFromImage(data.astronaut()))
    net.forward()
except dnn.error as error:
    print(error)
else:
    raise AssertionError("the photo has three channels, and the model wants one")

net.setInput(blob)
assert np.allclose(net.forward(), verdict)

# %% [markdown]
# ## Exercise
#
# Use `setParam` to make the network tell the two diagonals apart. Then wrap it in `dnn.ClassificationModel(net)`, and
# give that a `scale` and a `size` with `setInputParams`. Its `classify(pixels)` does the work of `blobFromImage`,
# `setInput`, `forward` and `argmax`. Try it on diagonal stripes.

# %% [markdown]
# ### Answer
#
# Turn the Sobel filter by 45 degrees. It then takes the slope from the top left to the bottom right, which is steepest
# across stripes that rise to the right. The same filter upside down finds stripes that fall. `classify` returns the
# best class and its score.

# %%
diagonal = np.array([[-2, -1, 0], [-1, 0, 1], [0, 1, 2]], np.float32)
net.setParam("onnx_node!slopes", 0, np.stack([diagonal, diagonal[::-1]])[:, None])

classifier = dnn.ClassificationModel(net)
classifier.setInputParams(scale=1 / 255, size=(64, 64))

rows, columns = np.indices((64, 64))
rising = np.uint8((rows + columns) // 8 % 2 * 255)
for expected_class, (name, stripes) in enumerate({"rising": rising, "falling": rising[::-1]}.items()):
    best, score = classifier.classify(stripes)
    print(f"{name} stripes: class {best}, with a score of {score:.2f}")
    assert best == expected_class and score > 0.9
