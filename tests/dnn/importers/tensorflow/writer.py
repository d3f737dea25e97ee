"""Writes TensorFlow graphs. `graph.Relu(x)` adds a node; an input that is not a name becomes a constant."""

import numpy as np
from google.protobuf import text_format

from dnn.importers.tensorflow.schema import SCHEMA

_TYPES = {"float32": 1, "int32": 3, "uint8": 12, "int64": 9, "bool": 10, "float16": 19}


def tensor(value):
    array = np.asarray(value)
    array = array.astype({"float64": "f4", "int64": "i4"}.get(array.dtype.name, array.dtype))
    fields = {"dtype": _TYPES[array.dtype.name], "tensor_shape": {"dim": [{"size": size} for size in array.shape]}}
    if array.size == 1 and array.dtype.name in ("float32", "int32", "bool"):  # As TensorFlow writes a lone number.
        return fields | {{"f": "float_val", "i": "int_val", "b": "bool_val"}[array.dtype.kind]: [array.item()]}
    return fields | {"tensor_content": array.tobytes()}


def _attribute(value):
    match value:
        case dict():
            return value
        case bool():
            return {"b": value}
        case int():
            return {"i": value}
        case float():
            return {"f": value}
        case str():
            return {"s": value.encode()}
        case list():
            return {"list": {"i": value}}
        case type():
            return {"type": _TYPES[np.dtype(value).name]}
    return {"tensor": tensor(value)}


class GraphDef:
    def __init__(self):
        self.nodes = []

    def __getattr__(self, op):
        def add(*inputs, name=None, **attributes):
            inputs = [x if isinstance(x, str) else self.constant(x) for x in inputs]
            name = name or f"{op}_{len(self.nodes)}"
            entries = [{"key": key, "value": _attribute(value)} for key, value in attributes.items()]
            self.nodes.append({"name": name, "op": op, "input": inputs, "attr": entries})
            return name

        return add

    def constant(self, value, name=None):
        fields = tensor(value)
        return self.Const(name=name, value={"tensor": fields}, dtype={"type": fields["dtype"]})

    def input(self, *shape, name="x"):
        return self.Placeholder(name=name, dtype=np.float32, shape={"shape": {"dim": [{"size": n} for n in shape]}})

    def conv(self, x, weights, stride=1, padding="SAME", op="Conv2D", **attributes):
        return getattr(self, op)(x, weights, strides=[1, stride, stride, 1], padding=padding, **attributes)

    def binary(self):
        return SCHEMA.new("GraphDef", node=self.nodes).SerializeToString()

    def text(self):
        return text_format.MessageToString(SCHEMA.new("GraphDef", node=self.nodes)).encode()
