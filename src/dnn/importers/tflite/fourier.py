"""Spectrograms. We have no complex tensors, so each becomes two real ones on its way from the transform.

file:  RFFT2D -> RESHAPE -> COMPLEX_ABS
ours:  RFFT2D -> (RESHAPE of the real part, RESHAPE of the imaginary part) -> COMPLEX_ABS of the two
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dnn.errors import expect
from dnn.importers.tflite.flatbuffer import Tensor
from dnn.importers.tflite.operators import RULES, rule
from dnn.importers.translation import Emitter, FileLayer, TensorRef

_MOVING = ("RESHAPE", "Squeeze", "ExpandDims", "Transpose", "Slice", "StridedSlice")

RULES.update(
    REAL=("Identity", lambda e, real, imaginary: real),
    IMAG=("Identity", lambda e, real, imaginary: imaginary),
)


def in_real_parts(file_layers: Sequence[FileLayer], tensors: dict[str, Tensor], ends: Sequence[str]) -> list[FileLayer]:
    """The layers, with a complex tensor's name standing for its real part. `ends` are the inputs and outputs."""
    imaginary = {name: f"{name}/imaginary" for name, tensor in tensors.items() if tensor.dtype.kind == "c"}
    for name, other in imaginary.items():
        is_inner = name not in ends and tensors[name].array is None
        expect(is_inner, f"'{name}' is an input, an output or a constant of type COMPLEX64, which is not supported")
        tensors[other] = replace(tensors[name], name=other)
    result = []
    for file_layer in file_layers:
        node = file_layer.node
        read, written = ([imaginary[n] for n in names if n in imaginary] for names in (node.inputs, node.outputs))
        if written and node.op in _MOVING:
            twin = replace(node, inputs=[*read, *node.inputs[1:]], outputs=written)
            result += [file_layer, FileLayer(written[0], twin)]
        else:
            is_known = node.op in ("RFFT2D", "REAL", "IMAG", "COMPLEX_ABS")
            expect(is_known or not read + written, f"{node.op} on tensors of type COMPLEX64 is not supported")
            result.append(
                replace(file_layer, node=replace(node, inputs=node.inputs + read, outputs=node.outputs + written))
            )
    return result


@rule("DFT", "RFFT2D")
def transform(e: Emitter, x: TensorRef, lengths: TensorRef) -> list[TensorRef]:
    """Over the last two axes, which are cut or padded to `lengths`. A transform of one row has a height of 1."""
    height, width = lengths.ints("the lengths")
    spectrum = e.node("DFT", e.node("Unsqueeze", e.plain(x), [-1]), width, -2, onesided=1)
    spectrum = e.node("Slice", spectrum, [0], [1], [-3]) if height == 1 else e.node("DFT", spectrum, height, -3)
    return [e.presented(e.node("Gather", spectrum, np.array(part), axis=-1)) for part in (0, 1)]


@rule("AbsVal", "COMPLEX_ABS")
def magnitude(e: Emitter, real: TensorRef, imaginary: TensorRef) -> TensorRef:
    return e.node("Sqrt", e.elementwise("Add", e.node("Mul", real, real), e.node("Mul", imaginary, imaginary)))
