"""Writes TFLite models. Operators and their options go by the schema's numbers, not by our reader's table."""

import flatbuffers
import numpy as np

_TYPES = {"float32": 0, "float16": 1, "int32": 2, "uint8": 3, "int64": 4, "bool": 6, "int8": 9}
_TYPES |= {"int16": 7, "complex64": 8}


def _write(builder, value):
    """A list is a vector of tables, and a dictionary a table by field number. NumPy's scalars carry their width."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        builder.Prep(16, value.nbytes)
        return builder.CreateNumpyVector(value.ravel())
    if isinstance(value, list):
        tables = [_write(builder, table) for table in value]
        builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            builder.PrependUOffsetTRelative(table)
        return builder.EndVector()
    pointed = {
        key: _write(builder, field) for key, field in value.items() if isinstance(field, str | np.ndarray | list | dict)
    }
    builder.StartObject(max(value, default=0) + 1)
    for key, field in value.items():
        kind = "UOffsetTRelative" if key in pointed else {int: "Int32", float: "Float32"}.get(type(field), "Int8")
        getattr(builder, f"Prepend{kind}Slot")(key, pointed.get(key, field), None)
    return builder.EndObject()


def write(root):
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, root), b"TFL3")
    return bytes(builder.Output())


def ints(*values):
    return np.array(values, np.int32)


class Model:
    def __init__(self):
        self.tensors, self.buffers, self.operators, self.codes, self.inputs = [], [{}], [], [], []
        self.called = []

    def subgraph(self, build):
        """The number of a new subgraph. `build` fills a Model, and gives its outputs."""
        inner = Model()
        inner.buffers, inner.codes, inner.called = self.buffers, self.codes, self.called
        self.called.append(inner._subgraph(build(inner)))
        return len(self.called)

    def tensor(self, shape, dtype="float32", name=None, data=None, grid=None, sparsity=None):
        """`grid` is the scales, the zero points and the axis along which they lie. A size of -1 is open."""
        fields = {0: np.abs(ints(*shape)), 1: np.int8(_TYPES[dtype]), 3: name or f"t{len(self.tensors)}"}
        if -1 in shape:
            fields[7] = ints(*shape)
        if data is not None:
            fields[2] = len(self.buffers)
            self.buffers.append({0: np.frombuffer(data.tobytes(), np.uint8)})
        if grid:
            fields[4] = {2: np.array(grid[0], np.float32, ndmin=1), 3: np.array(grid[1], np.int64, ndmin=1), 6: grid[2]}
        self.tensors.append(fields | ({6: sparsity} if sparsity else {}))
        return len(self.tensors) - 1

    def constant(self, array, grid=None):
        return self.tensor(array.shape, array.dtype.name, data=array, grid=grid)

    def input(self, *shape, **fields):
        self.inputs.append(self.tensor(shape, name="x", **fields))
        return self.inputs[-1]

    def variable(self, *shape, **fields):
        number = self.tensor(shape, **fields)
        self.tensors[number][5] = np.int8(1)
        return number

    def add(self, code, inputs, shape, options=None, results=1, **fields):
        """`code` is a builtin's number with `options` as (their type, their fields), or a custom name with bytes."""
        inputs = [self.constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
        outputs = [self.tensor(shape, **fields) for _ in range(results)]
        operator = {0: len(self.codes), 1: ints(*inputs), 2: ints(*outputs)}
        if isinstance(code, str):
            self.codes.append({0: np.int8(32), 1: code, 3: 32})
            operator[5] = np.frombuffer(options or b"", np.uint8)
        else:
            self.codes.append({0: np.int8(min(code, 127)), 3: code})
            operator |= {3: np.int8(options[0]), 4: options[1]} if options else {}
        self.operators.append(operator)
        return outputs[0] if results == 1 else outputs

    def _subgraph(self, outputs):
        return {0: self.tensors, 1: ints(*self.inputs), 2: ints(*outputs), 3: self.operators, 4: "main"}

    def table(self, *outputs):
        return {0: 3, 1: self.codes, 2: [self._subgraph(outputs), *self.called], 4: self.buffers}

    def finish(self, *outputs):
        return write(self.table(*outputs))
