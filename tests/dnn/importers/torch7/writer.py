"""Writes what `torch.save` would. Lists and dictionaries become tables, arrays tensors, and tuples LongStorages."""

import struct
from dataclasses import dataclass

import numpy as np

_ELEMENTS = {"float32": "Float", "float64": "Double", "int64": "Long", "uint8": "Byte"}


class Object:
    def __init__(self, class_name, /, **fields):
        self.class_name, self.fields = class_name, fields


@dataclass
class View:
    """A tensor with any strides and (zero-based) offset."""

    storage: np.ndarray
    shape: tuple
    strides: tuple
    offset: int = 0


@dataclass
class Closure:
    bytecode: str


def nn(kind, /, *modules, **fields):
    return Object(f"nn.{kind}", **({"modules": list(modules)} if modules else {}), **fields)


def dumps(value, binary=True):
    chunks, numbers, alive = [], {}, []

    def put(code, *values):
        text = " ".join(map(repr, values)) + "\n" * bool(values)
        chunks.append(struct.pack(f"<{len(values)}{code}", *values) if binary else text.encode())

    def string(text):
        put("i", len(text))
        chunks.append(text.encode() + b"\n" * (not binary))

    def begin(kind, item, class_name=None):
        """True the first time, when the contents must follow."""
        new = id(item) not in numbers
        alive.append(item)
        put("i", kind)
        put("i", numbers.setdefault(id(item), len(numbers) + 1))
        if new and class_name:
            string("V 1")
            string(class_name)
        return new

    def storage(array):
        if begin(4, array, f"torch.{_ELEMENTS[array.dtype.name]}Storage"):
            put("q", array.size)
            put(array.dtype.char.replace("l", "q"), *array.tolist())

    def write(item):
        if item is None:
            put("i", 0)
        elif isinstance(item, bool):
            put("i", 5), put("i", int(item))
        elif isinstance(item, int | float):
            put("i", 1), put("d", item)
        elif isinstance(item, str):
            put("i", 2), string(item)
        elif isinstance(item, tuple):
            storage(np.array(item, np.int64))
        elif isinstance(item, Closure):
            begin(8, item), string(item.bytecode), write([])
        elif isinstance(item, list | dict) and begin(3, item):
            put("i", len(item))
            for key, value in item.items() if isinstance(item, dict) else enumerate(item, 1):
                write(key), write(value)
        elif isinstance(item, Object) and begin(4, item, item.class_name):
            write(item.fields)
        elif isinstance(item, np.ndarray | View):
            view = (
                item
                if isinstance(item, View)
                else View(item.flatten(), item.shape, np.array(item.strides) // item.itemsize)
            )
            if begin(4, item, f"torch.{_ELEMENTS[view.storage.dtype.name]}Tensor"):
                put("i", len(view.shape)), put("q", *view.shape), put("q", *map(int, view.strides))
                put("q", view.offset + 1), storage(view.storage)

    write(value)
    return b"".join(chunks)
