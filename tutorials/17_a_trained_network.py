# %% [markdown]
# # Running a trained network
#
# This lesson needs the internet: its first run downloads 47 MB of weights from Hugging Face.
#
# `dnn` has the interface of OpenCV's `cv2.dnn`. Underneath, each layer is a few Funcs with a schedule, compiled as in
# the lessons so far. We will have ResNet-18, trained on ImageNet, say what is in two photos.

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
# a graph, so we write it down in ONNX: a stem, eight blocks that each add two convolutions to their own input, and a
# classifier. The names are those of the weights.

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
# scales, and puts the axes in the order (batch, channel, row, column). These photos are RGB already; one from
# `cv2.imread` would need `swapRB=True`.
#
# The first `forward` compiles the network, which takes some seconds. Later ones reuse the code at any size, and
# so do later runs of this script, from the disk cache.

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

# %%
pictures = []
for photo in photos.values():
    net.setInput(blob_of(photo))
    features, scores = (tensor[0] for tensor in net.forward(["layer4.1", "scores"]))
    best = scores.argmax()
    evidence = np.tensordot(weights["fc.weight"][best], features, 1)
    assert np.isclose(evidence.mean() + weights["fc.bias"][best], scores[best], atol=1e-3)

    light = np.clip(Image.fromarray(evidence / evidence.max()).resize((224, 224), Image.Resampling.BICUBIC), 0.1, 1)
    crop = dnn.blobFromImage(photo, size=(224, 224), crop=True)[0].transpose(1, 2, 0)
    pictures += [crop, crop * light[..., None]]
Image.fromarray(np.hstack(pictures).astype(np.uint8))

# %% [markdown]
# ## It is all loops
#
# Here is the stem as it was compiled for this processor. The batch norm has been folded into the convolution's weights,
# and the ReLU is applied as each sum is stored. The unrolled and vectorized loops are a tile of sums that stays in
# registers. (OpenCV puts `onnx_node!` before an ONNX node's name, and so does `dnn`.)

# %%
net.drawLoopNest("onnx_node!stem")

# %% [markdown]
# As with any Func, the schedule must not change the result. `DNN_BACKEND_REFERENCE` runs each layer's plain definition
# through the interpreter of lesson 10. That is slow, so we give it a tiny picture. The two differ only by rounding.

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
