"""Buffers among other libraries' arrays."""

import array
import gc
import io
import weakref

import numpy as np
import pytest
from PIL import Image

import halidepy as hl
from halidepy import imageio

x, y, c = hl.vars("x y c")
PHOTO = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


class Tensor:
    """Another library's array, which speaks DLPack alone."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Described:
    def __init__(self, array):
        self.keep, self.__array_interface__ = array, array.__array_interface__


class OldWrapper:
    def __init__(self, array):
        self.__array__ = lambda dtype=None: array


class Stored:
    """Like a data set in a file: it can only be copied."""

    def __array__(self, dtype=None, copy=None):
        if copy is False:
            raise ValueError("It is on disk.")
        return np.ones((2, 3), np.float32)


@hl.jit
def doubled(image):
    return hl.lambda_func(x, y, image[x, y] * 2).compute_root()


@pytest.mark.parametrize("lend", [Tensor, Described, OldWrapper, memoryview])
def test_a_buffer_shares_another_librarys_memory_in_any_layout(lend):
    original = np.arange(24, dtype=np.int16).reshape(4, 6)[::2, ::-1].T
    buffer = hl.Buffer(lend(original))
    buffer[1, 4] = -1
    assert original[4, 1] == -1
    np.testing.assert_array_equal(buffer, original, strict=True)


def test_dlpack_is_accepted_wherever_an_image_is():
    source, out = np.arange(6, dtype=np.float32).reshape(2, 3), np.zeros((2, 3), np.float32)
    image = hl.ImageParam(hl.Float(32), 2)
    image.set(Tensor(source))
    f = hl.lambda_func(x, y, image[x, y] * 2)
    plan = hl.Plan()
    plan.add(f.compile_to_callable([image]), Tensor(source), Tensor(out))
    for run in (
        lambda: f.realize(Tensor(out)),
        lambda: hl.interpret(f, [Tensor(out)]),
        lambda: f.compile_to_callable([image])(Tensor(source), Tensor(out)),
        lambda: doubled(Tensor(source), out=Tensor(out)),
        lambda: hl.Buffer(out).copy_from(Tensor(source * 2)),
        plan.run,
    ):
        source[...] += 1
        run()
        np.testing.assert_array_equal(out, source * 2)
    np.testing.assert_array_equal(doubled(Tensor(source)), source * 2)


@pytest.mark.parametrize("type_", [hl.Bool(), hl.UInt(16), hl.Int(64), hl.Float(16)], ids=str)
def test_a_buffer_lends_its_memory_and_the_borrower_keeps_it_alive(type_):
    buffer = hl.Buffer.make_interleaved(type_, 6, 4, 3).cropped(0, 2, 3)
    borrowed = np.from_dlpack(buffer)
    buffer[4, 1, 2] = 1
    assert buffer.__dlpack_device__() == (1, 0)
    del buffer
    gc.collect()
    assert borrowed.shape == (3, 4, 3) and np.argwhere(borrowed).tolist() == [[2, 1, 2]]


class OldTensor:
    """It speaks DLPack as that was before version 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class OldTorchTensor(OldTensor):
    def __array__(self, dtype=None, copy=None):
        return self.array


class OldTensorThatIgnoresOptions(OldTensor):
    def __dlpack__(self, **options):
        return self.array.__dlpack__()


class OldImmutableTensor(OldTensor):
    def __array__(self, dtype=None, copy=None):
        return np.broadcast_to(self.array, self.array.shape)


class OldTensorThatGivesCopies(OldTensor):
    def __array__(self, dtype=None, copy=None):
        return self.array.copy()


WAYS_TO_FILL = {
    "realize": lambda f, out: f.realize(out),
    "Buffer": lambda f, out: f.realize(hl.Buffer(out)),
    "callable": lambda f, out: f.compile_to_callable([])(out),
    "jit": lambda f, out: hl.jit(lambda: f)(out=out),
}


@pytest.mark.parametrize("fill", WAYS_TO_FILL.values(), ids=WAYS_TO_FILL)
def test_an_old_dlpack_tensor_is_an_output_unless_it_is_read_only(fill):
    f = hl.lambda_func(x, x + 1).compute_root()
    for kind in (OldTensor, OldTorchTensor, OldTensorThatIgnoresOptions):
        array = np.zeros(6, np.int32)
        fill(f, kind(array[::2]))
        assert array.tolist() == [1, 0, 2, 0, 3, 0]
    array = np.zeros(3, np.int32)
    frozen = np.broadcast_to(array, [3])
    for tensor in (Tensor(frozen), OldTensor(frozen), OldImmutableTensor(array), OldTensorThatGivesCopies(array)):
        with pytest.raises(hl.HalideError, match=r"read-?only"):
            fill(f, tensor)
    assert not array.any()


def test_a_buffer_keeps_an_old_dlpack_tensors_memory_alive():
    array = np.arange(3)
    buffer, watched = hl.Buffer(OldTensor(array)), weakref.ref(array)
    del array
    gc.collect()
    assert watched() is not None and buffer[2] == 2


def test_a_buffer_that_runs_backwards_is_lent_as_a_copy():
    buffer = hl.Buffer(np.arange(3, dtype=np.uint8)[::-1])
    borrowed = np.from_dlpack(buffer)
    assert (borrowed.tolist(), borrowed.strides) == ([2, 1, 0], (1,))
    with pytest.raises(BufferError, match="only as a copy"):
        buffer.__dlpack__(copy=False)


def test_a_tensor_that_will_not_lend_is_explained():
    class OnTheGpu:
        def __dlpack__(self, **options):
            raise BufferError("It is on the GPU.")

    with pytest.raises(hl.HalideError, match=r"OnTheGpu cannot lend its memory: It is on the GPU\. Pass one"):
        hl.Buffer(OnTheGpu())


def test_pythons_own_arrays_are_shared():
    samples = array.array("h", [1, 2, 3])
    hl.lambda_func(x, hl.i16(x * x)).realize(samples)
    assert samples.tolist() == [0, 1, 4]


def test_what_can_only_be_copied_is_an_input_but_never_an_output():
    np.testing.assert_array_equal(doubled(Stored()), np.full((2, 3), 2))
    for out in (Stored(), Image.new("F", (3, 2))):
        with pytest.raises(hl.HalideError, match="read-only"):
            doubled(Stored(), out=out)


def test_a_dask_array_is_computed_once_and_is_no_output():
    da, calls = pytest.importorskip("dask.array"), []
    lazy = da.ones((2, 3), dtype=np.float32).map_blocks(lambda chunk: calls.append(1) or chunk, meta=np.float32([[]]))
    with pytest.raises(hl.HalideError, match="read-only"):
        hl.Buffer(lazy).fill(0)
    assert calls == [1]


def test_a_pillow_image_is_indexed_by_x_y_and_channel():
    picture = Image.fromarray(PHOTO)
    buffer = hl.Buffer(picture)
    assert (buffer.width(), buffer.height(), buffer.channels()) == (7, 5, 3)
    assert tuple(buffer[6, 4, channel] for channel in range(3)) == picture.getpixel((6, 4))
    red = hl.jit(lambda image: hl.lambda_func(x, y, c, image[x, y, 0]).compute_root())(picture)
    np.testing.assert_array_equal(red[2], PHOTO[..., 0])


@pytest.mark.parametrize(
    ("mode", "becomes"),
    [*((mode, mode) for mode in ("L", "LA", "RGB", "RGBA", "F")), ("1", "L"), ("P", "RGB"), ("CMYK", "RGB")],
)
def test_pillow_images_come_back_as_they_look(mode, becomes):
    picture = Image.fromarray(PHOTO).convert(mode)
    back = hl.Buffer(picture).to_pillow()
    assert (back.mode, back.tobytes()) == (becomes, picture.convert(becomes).tobytes())


def test_sixteen_bits_of_either_byte_order():
    for mode, data in [("I;16", b"\x02\x01"), ("I;16B", b"\x01\x02")]:
        assert hl.Buffer(Image.frombytes(mode, (1, 1), data)).to_pillow().getpixel((0, 0)) == 0x102


def test_either_layout_goes_to_pillow_and_a_type_that_it_lacks_is_refused():
    for layout in (PHOTO, np.moveaxis(PHOTO, 2, 0).copy()):
        np.testing.assert_array_equal(hl.Buffer(layout).to_pillow(), PHOTO)
    with pytest.raises(hl.HalideError, match="Cast it to uint8"):
        hl.Buffer(PHOTO / 255).to_pillow()


def test_imwrite_takes_a_tensor():
    file = io.BytesIO()
    imageio.imwrite(file, Tensor(PHOTO), "png")
    np.testing.assert_array_equal(Image.open(file), PHOTO)
