"""The parts of TensorFlow's GraphDef that we read, and its tensors and attributes as Python values."""

import math
from typing import Any

import numpy as np

from dnn import limits
from dnn.errors import expect
from dnn.graph import Array
from dnn.importers.params import Unsupported
from dnn.importers.protos import Schema

# Each type's name, its NumPy type if it has one, and the field in which a tensor may list its elements.
_TYPES = [
    ("INVALID", None, ""),
    ("FLOAT", "<f4", "float_val"),
    ("DOUBLE", "<f8", "double_val"),
    ("INT32", "<i4", "int_val"),
    ("UINT8", "u1", "int_val"),
    ("INT16", "<i2", "int_val"),
    ("INT8", "i1", "int_val"),
    ("STRING", None, ""),
    ("COMPLEX64", None, ""),
    ("INT64", "<i8", "int64_val"),
    ("BOOL", "?", "bool_val"),
    ("QINT8", "i1", "int_val"),
    ("QUINT8", "u1", "int_val"),
    ("QINT32", None, ""),
    ("BFLOAT16", None, ""),
    ("QINT16", "<i2", "int_val"),
    ("QUINT16", "<u2", "int_val"),
    ("UINT16", "<u2", "int_val"),
    ("COMPLEX128", None, ""),
    ("HALF", "<f2", "half_val"),
    ("RESOURCE", None, ""),
    ("VARIANT", None, ""),
    ("UINT32", "<u4", "uint32_val"),
    ("UINT64", "<u8", "uint64_val"),
]

SCHEMA = Schema(
    GraphDef={"node": (1, "NodeDef[]")},
    NodeDef={"name": (1, "string"), "op": (2, "string"), "input": (3, "string[]"), "attr": (5, "Attr[]")},
    Attr={"key": (1, "string"), "value": (2, "AttrValue")},
    AttrValue={
        "list": (1, "ListValue"),
        "s": (2, "bytes"),
        "i": (3, "int64"),
        "f": (4, "float"),
        "b": (5, "bool"),
        "type": (6, "DataType"),
        "shape": (7, "TensorShape"),
        "tensor": (8, "Tensor"),
    },
    ListValue={"i": (3, "int64[]"), "f": (4, "float[]")},
    TensorShape={"dim": (2, "Dim[]"), "unknown_rank": (3, "bool")},
    Dim={"size": (1, "int64")},
    Tensor={
        "dtype": (1, "DataType"),
        "tensor_shape": (2, "TensorShape"),
        "tensor_content": (4, "bytes"),
        "float_val": (5, "float[]"),
        "double_val": (6, "double[]"),
        "int_val": (7, "int32[]"),
        "int64_val": (10, "int64[]"),
        "bool_val": (11, "bool[]"),
        "half_val": (13, "int32[]"),
        "uint32_val": (16, "uint32[]"),
        "uint64_val": (17, "uint64[]"),
    },
    enums={"DataType": {f"DT_{name}": number for number, (name, _, _) in enumerate(_TYPES)}},
)


def numpy_type(number: int) -> np.dtype[Any]:
    name, dtype, _ = _TYPES[number] if 0 <= number < len(_TYPES) else (f"number {number}", None, "")
    if dtype is None:
        raise Unsupported(f"the type {name}")
    return np.dtype(dtype)


def integer_type(definition: Any) -> np.dtype[Any] | None:
    """The type that a node computes in, if it states one and that is an integer type."""
    stated = [entry.value.type for entry in definition.attr if entry.key == "T"]
    return next(
        (numpy_type(n) for n in stated if 0 <= n < len(_TYPES) and _TYPES[n][0].startswith(("INT", "UINT"))), None
    )


def has_elements(tensor: Any) -> bool:
    return any(field.name not in ("dtype", "tensor_shape") for field, _ in tensor.ListFields())


def tensor_array(tensor: Any) -> Array:
    dtype = numpy_type(tensor.dtype)
    shape = limits.check_shape((dim.size for dim in tensor.tensor_shape.dim), "a constant")
    size = math.prod(shape)
    if content := tensor.tensor_content:
        expect(len(content) == size * dtype.itemsize, f"a constant of shape {shape} has {len(content)} bytes of data")
        return np.frombuffer(content, dtype).reshape(shape)
    listed = np.array(getattr(tensor, _TYPES[tensor.dtype][2]))
    listed = listed.astype("<u2").view(dtype) if dtype == np.float16 else listed.astype(dtype)
    expect(len(listed) <= size, f"a constant of shape {shape} lists {len(listed)} elements")
    limits.check_growth(shape, len(listed))
    # The last element listed fills the rest, and with none listed all are 0.
    if len(listed) <= 1:
        return np.broadcast_to(listed[0] if len(listed) else dtype.type(0), shape)
    return np.pad(listed, (0, size - len(listed)), "edge").reshape(shape)


def attribute_value(value: Any) -> Any:
    """A number, string, list, type, array, or shape as a list (None for an unknown rank)."""
    for field, content in value.ListFields():
        match field.name:
            case "s":
                return content.decode(errors="replace")
            case "list":
                return list(content.i or content.f)
            case "type":
                return numpy_type(content)
            case "shape":
                return None if content.unknown_rank else [dim.size for dim in content.dim]
            case "tensor":
                return tensor_array(content)
        return content
    return None
