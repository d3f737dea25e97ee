"""Weights for Caffe and Darknet definitions, random but of a size that keeps every layer's values near 1."""

import math
import struct
from pathlib import Path

import numpy as np
import pytest

import dnn
from dnn.importers import caffe, darknet
from dnn.importers.caffe.caffemodel import SCHEMA
from dnn.importers.params import Params
from dnn.importers.protos import parse_fields
from dnn.layers import TensorType
from dnn.trace import Tracer
from tests.dnn import opencv4

MODELS = Path(__file__).parents[4] / "shared" / "models"


def shared(path):
    if not (MODELS / path).exists():
        pytest.skip(f"{path} is not beside the repository")
    return MODELS / path


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def assert_like_opencv(reader, *files, inputs, outputs=None, compiled=False):
    """The same layer names, types and shapes, and the same outputs. Returns what was observed of our net.

    A few small layers are far quicker to interpret than to compile, and test an importer just as well.
    """
    net = getattr(dnn, reader)(*files)
    net.setPreferableBackend(dnn.DNN_BACKEND_HALIDE if compiled else dnn.DNN_BACKEND_REFERENCE)
    theirs = opencv4.run_net(reader, *files, inputs=inputs, outputs=outputs)
    ours = opencv4.observe(net, inputs, outputs)
    assert ours.names == theirs.names, f"{ours.names} are not {theirs.names}"
    for layer, expected in zip(*(zip(seen.names, seen.types, seen.shapes) for seen in (ours, theirs))):
        if expected[1] == "Pooling":  # OpenCV lists the indices too when nothing reads a max pooling.
            del expected[2][len(layer[2]) :]
        assert layer == expected, f"{layer} is not {expected}"
    for name, expected in theirs.outputs.items():
        result = ours.outputs[name]
        if compiled and ours.types[ours.names.index(name)] == "DetectionOutput":
            # Among hundreds of scores some nearly tie, and rounding may order those rows either way.
            opencv4.assert_close(result[..., 2], expected[..., 2])
            result = result[:, :, np.abs(expected[0, 0, :, None] - result[0, 0]).sum(axis=2).argmin(axis=1)]
        opencv4.assert_close(result, expected)
    return ours


def caffemodel(weights, old_syntax=False):
    """The file with these blobs for each layer's name."""

    def blob(array):
        array = np.asarray(array, np.float32)
        legacy = dict(zip(["num", "channels", "height", "width"], (1, 1, 1, *array.shape)[-4:]))
        # Packed floats are the same on the wire as bytes, which is much the faster way to write millions.
        message = SCHEMA.new("Blob", **(legacy if old_syntax else {"shape": {"dim": array.shape}}))
        message.MergeFromString(b"\x2a" + SCHEMA.new("Blob", raw_data=array.tobytes()).SerializeToString()[1:])
        return message

    layers = [{"name": name, "blobs": map(blob, blobs)} for name, blobs in weights.items()]
    return SCHEMA.new("Net", **{"layers" if old_syntax else "layer": layers}).SerializeToString()


def caffe_weights(prototxt, inputs):
    rng, weights = np.random.default_rng(0), {}
    definition = parse_fields(prototxt, "the prototxt")
    layers = definition.get("layer") or definition["layers"]
    own_names = {each["top"][0]: each["name"][0] for each in layers if each["type"][0].title() == "Convolution"}
    for layer, channels, shapes in _weight_shapes(caffe.read(None, prototxt), inputs):
        if layer.type == "BatchNorm":
            weights[layer.name] = [_small(rng, channels), 3 * _near_one(rng, channels), [2]]
        elif layer.type == "Normalize" or (shapes and layer.type in ("Scale", "PReLU")):
            size = 1 if Params(layer.params).flag("channel_shared") else shapes[0][0] if shapes else channels
            weights[layer.name] = [_near_one(rng, size), *(_small(rng, size) for _ in shapes[1:])]
        elif shapes:
            weights[own_names.get(layer.name, layer.name)] = [
                _matrix(rng, shapes[0]),
                *(_small(rng, shape) for shape in shapes[1:]),
            ]
    return weights


def darknet_weights(cfg, image):
    rng, arrays = np.random.default_rng(0), []
    for layer, _, shapes in _weight_shapes(darknet.read(None, cfg), {"data": image}):
        if layer.type in ("Convolution", "InnerProduct"):
            size = shapes[0][0]
            statistics = [] if shapes[1:] else [_near_one(rng, size), _small(rng, size), 1.5 * _near_one(rng, size)]
            arrays += [_small(rng, size), *statistics, _matrix(rng, shapes[0])]
    return darknet_file(*arrays)


def darknet_file(*arrays):
    return b"".join([struct.pack("<3iq", 0, 2, 0, 0), *(np.asarray(array, "<f4").tobytes() for array in arrays)])


def _weight_shapes(graph, inputs):
    """Each layer of a bare definition, its input's channels, and the shapes of the weights that it lacks."""
    wanted = [output for layer in graph.layers for output in layer.outputs]
    arrays = inputs.values() if isinstance(inputs, dict) else [inputs]
    given = {declared.name: TensorType.of(array) for declared, array in zip(graph.inputs, arrays)}
    types = Tracer(graph, wanted).trace(given).types
    for layer in graph.layers:
        absent = [types[node.outputs[0]].shape for node in layer.nodes if node.op == "AbsentWeights"]
        yield layer, (*types[layer.inputs[0]].shape, 0)[1], absent


def _matrix(rng, shape):
    return (rng.random(shape, np.float32) - 0.5) * math.sqrt(20 / math.prod(shape[1:]))


def _near_one(rng, shape):
    return rng.uniform(0.7, 1.2, shape)


def _small(rng, shape):
    return rng.uniform(-0.2, 0.2, shape)
