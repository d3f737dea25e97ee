"""What narrow types cost: the speed of float16 beside float32, and the accuracy of `Net.quantize`.

The second part downloads timm's trained ResNet-18. It calibrates on crops of half of scikit-image's photographs, and
compares with the float network on crops of the others, beside ONNX Runtime's quantiser on the same samples.
"""

import logging
import statistics
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from measure import describe_machine, markdown_table, seconds
from networks import NETWORKS, resnet18
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from safetensors.numpy import load_file
from skimage import color, data

import dnn

PHOTOS = data.astronaut, data.chelsea, data.camera, data.coffee, data.rocket, data.coins, data.brick, data.grass
CV_32F = 5


def speeds_of_halves(name, turns=30):
    """Beside the float32 file: that of the same net as a float16 file, and on the float16 target. They take turns."""
    model, blob = NETWORKS[name](), np.random.default_rng(0).random((1, 3, 224, 224), np.float32)
    halves = convert_float_to_float16(NETWORKS[name](), keep_io_types=True)
    nets = [dnn.readNetFromONNX(each.SerializeToString()) for each in (model, halves, model)]
    nets[2].setPreferableTarget(dnn.DNN_TARGET_CPU_FP16)

    def timed(net):
        net.setInput(blob)
        net.forward()
        return seconds(net.forward)

    times = [list(map(timed, nets)) for _ in range(turns)]
    return [statistics.median(row[0] / row[which] for row in times) for which in (1, 2)]


def crops(photos, count):
    rng, blobs = np.random.default_rng(0), []
    for photo in (each() for each in photos):
        for _ in range(count):
            side = rng.integers(min(photo.shape[:2]) // 2, min(photo.shape[:2]))
            top, left = (rng.integers(size - side) for size in photo.shape[:2])
            crop = (photo if photo.ndim == 3 else color.gray2rgb(photo))[top : top + side, left : left + side]
            blobs.append(dnn.blobFromImage(crop, 1 / 255, (224, 224), (123.675, 116.28, 103.53)))
    return np.concatenate(blobs) / np.float32([0.229, 0.224, 0.225]).reshape(3, 1, 1)


def quantized_by_onnx_runtime(model, samples, folder):
    """It runs the QDQ file as written, in floats, since without VNNI its integer kernels saturate."""
    name, path = model.graph.input[0].name, Path(folder, "int8.onnx")

    class Samples(quantization.CalibrationDataReader):
        feeds = ({name: sample[None]} for sample in samples)

        def get_next(self):
            return next(self.feeds, None)

    onnx.save(model, path)
    logging.disable(logging.WARNING)
    quantization.quantize_static(path, path, Samples(), per_channel=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return lambda blob: session.run(None, {name: blob})[0]


def agreements(count=24):
    """For each quantiser, the share of crops whose top class is the float network's, and the error in the scores."""
    model = resnet18(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    samples, unseen, net = (
        crops(PHOTOS[::2], 8),
        crops(PHOTOS[1::2], count),
        dnn.readNetFromONNX(model.SerializeToString()),
    )

    def scores(run):
        return np.concatenate([run(blob[None]) for blob in unseen])

    def forward_of(net):
        return lambda blob: (net.setInput(blob), net.forward())[1]

    with tempfile.TemporaryDirectory() as folder:
        runs = {"Net.quantize": forward_of(net.quantize([samples], CV_32F, CV_32F))}
        runs["ONNX Runtime's quantize_static"] = quantized_by_onnx_runtime(model, samples, folder)
        exact, results = scores(forward_of(net)), {name: scores(run) for name, run in runs.items()}
    spread = np.linalg.norm(exact - exact.mean(1, keepdims=True))
    return {
        name: ((each.argmax(1) == exact.argmax(1)).mean(), np.linalg.norm(each - exact) / spread)
        for name, each in results.items()
    }


def main():
    print(describe_machine(["halidepy", "onnxruntime"]))
    names = "resnet18", "resnet50", "mobilenet_v2", "convnext"
    rows = [[name, *(f"{speed:.2f}" for speed in speeds_of_halves(name))] for name in names]
    print(markdown_table(["Network", "A float16 file", "DNN_TARGET_CPU_FP16"], rows), end="\n\n")
    rows = [[name, f"{same:.0%}", f"{error:.1%}"] for name, (same, error) in agreements().items()]
    print(markdown_table(["Quantiser", "Same top class", "Error in the scores"], rows))


if __name__ == "__main__":
    main()
