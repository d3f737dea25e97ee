"""A typical program, which test_typing.py both runs and checks with mypy."""

from typing import Any, assert_type

import numpy as np
import PIL.Image
from numpy.typing import NDArray

import dnn
import halidepy as hl

x, y, c = hl.Var("x"), hl.Var("y"), hl.Var("c")
xo, yo, xi, yi = hl.vars("xo yo xi yi")
photo = np.zeros((3, 32, 48), np.uint8)


def blur(image: hl.ImageParam, gain: hl.Param) -> hl.Func:
    edged = hl.BoundaryConditions.repeat_edge(image)
    rows, result = hl.Func("rows"), hl.Func("result")
    taps = hl.RDom([(-1, 3)])
    rows[x, y, c] = hl.f32(0)
    rows[x, y, c] += hl.f32(edged[x + taps.x, y, c]) / 3
    total = assert_type(hl.sum(rows[x, y + taps, c]) / 3, hl.Expr)
    bright = assert_type(hl.select((total > 0) & (x < image.width()), total * gain, 0.0), hl.Expr)
    result[x, y, c] = hl.u8_sat(hl.lerp(hl.clamp(bright, 0, 255), hl.sqrt(hl.max(total, 1)), 0.5))
    assert_type(result.tile(x, y, xo, yo, xi, yi, 16, 8).vectorize(xi, 8).parallel(yo), hl.Func)
    assert_type(rows.compute_at(result, xo).store_in(hl.MemoryType.Stack), hl.Func)
    assert_type(rows.update().unroll(taps.x).split(x, xo, xi, 4, hl.TailStrategy.GuardWithIf), hl.Stage)
    return result


image, gain = hl.ImageParam(hl.UInt(8), 3, "image"), hl.Param(hl.Float(32), "gain")
image.set(photo)
image.set(PIL.Image.new("RGB", (48, 32)))
gain.set(1.5)
pipeline = blur(image, gain)
output: hl.Buffer = pipeline.realize([48, 32, 3])
width: int = pipeline.realize([48, 32, 3]).width()
assert_type(output.dim(0).extent(), int)
assert_type(image.dim(0).set_min(0).extent(), hl.Expr)
assert_type(output.cropped(0, 4, 8).to_pillow(), PIL.Image.Image)
assert_type(output[x, y, 0] + 1, hl.Expr)
assert_type(pipeline.loop_nest(), str)
pixel: int = output[0, 0, 0]
pixels: NDArray[np.uint8] = np.asarray(output)
shared = np.from_dlpack(output)
pipeline.compile_to_callable([image, gain], hl.get_host_target())(photo, 2.0, hl.Buffer(hl.UInt(8), [48, 32, 3]))

pair = hl.Func()
pair[x] = (x, hl.cast(hl.Float(32), x) * 2)
assert_type(pair[x][1] - hl.argmax(pair[hl.RDom([(0, 4)])][0])[0], hl.Expr)
integers, floats = pair.realize([4])
count: int = integers.number_of_elements()


@hl.jit
def invert(image: hl.ImageParam) -> hl.Func:
    return hl.lambda_func(x, y, c, 255 - image[x, y, c])


inverted: NDArray[np.uint8] = invert(photo)
assert_type(invert(photo, out=output), hl.Buffer)

net = dnn.Net()
net.addLayerToPrev("relu", "ReLU")
net.setInput(dnn.blobFromImage(np.zeros((8, 8, 3), np.uint8), 1 / 255, (4, 4), swapRB=True))
scores = assert_type(net.forward(), NDArray[Any])
assert_type(net.getLayerNames(), tuple[str, ...])


def mistakes() -> None:
    """Under --strict an `ignore` that is not needed is itself an error, so each of these must be caught."""
    pipeline.vectorise(x, 8)  # type: ignore[attr-defined]
    pipeline.realize([4, 4, 3]).widht()  # type: ignore[union-attr]
    invert(photo).shaep()  # type: ignore[union-attr]
    pipeline(x, y, c)  # type: ignore[operator]
    output.shape()  # type: ignore[attr-defined]
    pipeline.parallel("y")  # type: ignore[arg-type]
    image.set("photo.png")  # type: ignore[arg-type]
    hl.Buffer([4, 4], hl.UInt(8))  # type: ignore[call-overload]
    hl.sqrt("2")  # type: ignore[arg-type]
    net.setInput(photo, 0)  # type: ignore[arg-type]
