# %% [markdown]
# # Running a trained network
#
# This lesson needs the internet: its first run downloads 47 MB of weights from Hugging Face.
#
# A neural network is a pipeline of *layers*. Each turns arrays, which are here called *tensors*, into others, with the
# help of *weights* that were found by training. `dnn` runs such networks, with the interface of OpenCV's `cv2.dnn`.
# Underneath, each layer is a few Funcs with a schedule, compiled as in the lessons so far. We will have ResNet-18,
# trained on the photos of ImageNet, say what is in two others.

# %%
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from safetensors.numpy import load_file
from skimage import data

import dnn

weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
# Those come without the names of ImageNet's 1,000 classes, which another model's settings list.
labels = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text("utf-8"))["id2label"]

# %% [markdown]
# ## The model
#
# With a model in a file, `net = dnn.readNet("model.onnx")` is all of this section. These weights are published without
# a graph, so we write one in ONNX, the usual format for exchanging networks. Each *node* names an operator, the tensors
# that it reads, and the one that it makes.
#
# Most of the work is in *convolutions*, where each channel of the output is a weighted sum over a small neighbourhood
# in all the channels of the input. A *batch norm* then scales and shifts each channel, and a *ReLU* is `max(x, 0)`. A
# *pool* takes the maximum or the mean of a neighbourhood, and a stride of 2 halves the width and the height.
#
# ResNet-18 has a first convolution, called the *stem*, and then eight blocks that each add the result of two
# convolutions to their own input. Last, a matrix product (`Gemm`) gives a score for each class, and `Softmax` turns the
# scores into probabilities. The names are those of the weights.

# %%
nodes = []


def node(op, name, *inputs, **attributes):
    nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
    return name


def convolution(x, name, norm, stride=1):
    size = weights[f"{name}.weight"].shape[-1]
    x = node("Conv", name, x, f"{name}.weight", kernel_shape=[size] * 2, strides=[stride] * 2, pads=[size // 2] * 4)
    statistics = [f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
    return node("BatchNormalization", norm, x, *statistics)


def block(x, name, stride):
    y = node("Relu", f"{name}.relu", convolution(x, f"{name}.conv1", f"{name}.bn1", stride))
    y = convolution(y, f"{name}.conv2", f"{name}.bn2")
    if stride > 1:
        x = convolution(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
    return node("Relu", name, node("Add", f"{name}.sum", x, y))


x = node("Relu", "stem", convolution("photo", "conv1", "bn1", stride=2))
x = node("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
for stage in 1, 2, 3, 4:
    x = block(block(x, f"layer{stage}.0", stride=min(stage, 2)), f"layer{stage}.1", stride=1)
x = node("Flatten", "features", node("GlobalAveragePool", "mean", x))
node("Softmax", "probabilities", node("Gemm", "scores", x, "fc.weight", "fc.bias", transB=1))

graph = helper.make_graph(
    nodes,
    "resnet18",
    [helper.make_tensor_value_info("photo", TensorProto.FLOAT, [1, 3, "height", "width"])],
    [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [1, 1000])],
    [numpy_helper.from_array(array, name) for name, array in weights.items()],
)
net = dnn.readNetFromONNX(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())
net.setPreferableBackend(dnn.DNN_BACKEND_HALIDE)  # as in OpenCV; here it is also the default

# %% [markdown]
# ## A photo in, a class out
#
# A network wants its input as it was in training. `blobFromImage` resizes and crops the photo, subtracts a mean,
# scales, and puts the axes in the order (batch, channel, row, column). A *blob* is OpenCV's word for such an array, and
# a *batch* is several photos at once. These photos are RGB already; one from `cv2.imread` would need `swapRB=True`.
#
# `forward` runs the network. The first call compiles it, which takes some seconds. Later calls that ask for the same
# outputs reuse the code at any size, and later runs of this script find it in the disk cache.

# %%
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def blob_of(photo, size=224):
    return dnn.blobFromImage(photo, 1 / 255, (size, size), 255 * MEAN, crop=True) / DEVIATION[:, None, None]


photos = {"cat": data.chelsea(), "espresso": data.coffee()}
for subject, photo in photos.items():
    net.setInput(blob_of(photo))
    probabilities = net.forward()[0]
    guesses = {labels[str(number)]: probabilities[number] for number in np.argsort(-probabilities)[:3]}
    print("; ".join(f"{label} {probability:.0%}" for label, probability in guesses.items()))
    assert subject in next(iter(guesses))

# %% [markdown]
# ## Where it looked
#
# `forward` can return any tensors, by name. The last block gives 512 features at each of 7 x 7 places, and a class's
# score is a weighted sum of their means. Take the same sum at each place, and it shows which places earned the score.


# %% alt="A cat and an espresso, each beside a dark copy in which only the cat's face and the coffee stay lit"
def evidence_for(number, features):
    return np.tensordot(weights["fc.weight"][number], features, 1)


def lit_by(evidence, crop):
    light = Image.fromarray(evidence / evidence.max()).resize((224, 224), Image.Resampling.BICUBIC)
    return crop * np.clip(light, 0.1, 1)[..., None]


pictures = []
for photo in photos.values():
    net.setInput(blob_of(photo))
    features, scores = (tensor[0] for tensor in net.forward(["layer4.1", "scores"]))
    best = scores.argmax()
    evidence = evidence_for(best, features)
    assert np.isclose(evidence.mean() + weights["fc.bias"][best], scores[best], atol=1e-3)

    crop = dnn.blobFromImage(photo, size=(224, 224), crop=True)[0].transpose(1, 2, 0)
    pictures += [crop, lit_by(evidence, crop)]
Image.fromarray(np.hstack(pictures).astype(np.uint8))

# %% [markdown]
# ## It is all loops
#
# Here is the stem as it was compiled for this processor. It first copies the photo into `padded`, with a border of
# zeros. The unrolled and vectorized loops that follow are a tile of sums that stays in registers, as in [lesson
# 9](09_tuning_a_matrix_product.py). The batch norm has been folded into the convolution's weights, and the ReLU is
# applied as each sum is stored, so neither has loops of its own. (OpenCV puts `onnx_node!` before an ONNX node's name,
# and so does `dnn`.)

# %% alt="The stem's loops: each parallel task pads its input, then fills and stores one tile of sums at a time"
net.drawLoopNest("onnx_node!stem")

# %% [markdown]
# As with any Func, the schedule must not change the result. `DNN_BACKEND_REFERENCE` runs each layer's plain definition
# through the interpreter of [lesson 10](10_the_interpreter.py). That is slow, so we give it a tiny picture. The two
# differ only by rounding.

# %%
net.setInput(blob_of(data.chelsea(), size=32))
compiled = net.forward("scores")
net.setPreferableBackend(dnn.DNN_BACKEND_REFERENCE)
interpreted = net.forward("scores")
assert np.allclose(compiled, interpreted, rtol=0, atol=1e-4 * np.ptp(interpreted))

# %% [markdown]
# ## Exercise
#
# Go back to the Halide backend and classify `data.astronaut()`, for which ImageNet has no class. Show the evidence for
# each of the five best guesses. Then raise the size to 448, for a map twice as fine.

# %% [markdown]
# ### Answer
#
# The network must choose among the classes that it has, so it spreads its bets: no guess gets even one chance in five.
# The scores are enough to rank the classes, and two lines of NumPy do the work of `Softmax`.

# %%
net.setPreferableBackend(dnn.DNN_BACKEND_HALIDE)
astronaut = data.astronaut()
net.setInput(blob_of(astronaut))
coarse, scores = (tensor[0] for tensor in net.forward(["layer4.1", "scores"]))

probabilities = np.exp(scores - scores.max())
probabilities /= probabilities.sum()
best_five = np.argsort(-scores)[:5]
for number in best_five:
    print(f"{probabilities[number]:.0%}", labels[str(number)])
assert probabilities.max() < 0.2

# %% [markdown]
# The network halves its input five times, so 448 pixels give 14 x 14 places. The top row shows the five guesses at 224,
# and the bottom row the same classes at 448. Most of them rest on the shiny helmet or the metal collar. The finer map
# is not simply a sharper copy, because everything in the photo is now twice as large to the network.

# %% alt="Two rows of five dark portraits of an astronaut, lit mostly on the helmet, the collar or the face"
net.setInput(blob_of(astronaut, size=448))
fine = net.forward(["layer4.1", "scores"])[0][0]
assert coarse.shape == (512, 7, 7) and fine.shape == (512, 14, 14)

crop = dnn.blobFromImage(astronaut, size=(224, 224))[0].transpose(1, 2, 0)
rows = [np.hstack([lit_by(evidence_for(number, each), crop) for number in best_five]) for each in (coarse, fine)]
Image.fromarray(np.vstack(rows).astype(np.uint8))
