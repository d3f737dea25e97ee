import numpy as np
import pytest

import halidepy as hl
from halidepy.lower import passes

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
import halidepy.dask as hd  # noqa: E402

x, y, c = hl.vars("x y c")
PHOTO = np.random.default_rng(0).integers(0, 256, (83, 101), np.uint8)
BOUNDARIES = {
    "constant_exterior": lambda source, bounds=None: hl.BoundaryConditions.constant_exterior(source, 7, bounds),
    **{
        name: getattr(hl.BoundaryConditions, name)
        for name in ("repeat_edge", "repeat_image", "mirror_image", "mirror_interior")
    },
}


@pytest.fixture
def image():
    return hl.ImageParam(hl.UInt(8), 2, "image")


def bounds_of(image):
    return [(0, image.width()), (0, image.height())]


def stencil(source):
    return hl.lambda_func(x, y, hl.i32(source[x - 2, y - 1]) + 3 * hl.i32(source[x + 1, y + 3]))


def on_one_machine(f, image, array, shape=None):
    image.set(array)
    return np.asarray(f.realize((shape or array.shape)[::-1]))


def assert_as_on_one_machine(f, image, array=PHOTO, cut=(20, 30), **options):
    result = hd.realize(f, {image: da.from_array(array, cut)}, **options)
    np.testing.assert_array_equal(result.compute(), on_one_machine(f, image, array, options.get("shape")), strict=True)
    return result


def chunks_read(f, image, block, **options):
    """The number of chunks of the input that one chunk of the output loads."""
    loaded = []
    source = da.from_array(PHOTO, 10).map_blocks(lambda chunk: loaded.append(1) or chunk, meta=PHOTO[:0, :0])
    hd.realize(f, {image: source}, **options).blocks[block].compute(scheduler="sync")
    return len(loaded)


@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_a_boundary_condition_sees_the_whole_image_but_reads_only_neighbours(image, boundary):
    f = stencil(BOUNDARIES[boundary](image)).vectorize(x, 8)
    assert assert_as_on_one_machine(f, image).chunks == da.from_array(PHOTO, (20, 30)).chunks
    assert chunks_read(f, image, (4, 4)) == 9
    assert chunks_read(f, image, (0, 0)) == (12 if boundary == "repeat_image" else 4)


@pytest.mark.parametrize("boundary", ["repeat_image", "mirror_image"])
def test_an_output_many_times_the_size_of_a_folded_image(image, boundary):
    assert_as_on_one_machine(stencil(BOUNDARIES[boundary](image)), image, shape=(200, 330), chunks=(90, 70))


def test_a_fold_reaches_through_an_inlined_func_and_a_reduction(image):
    wide = hl.lambda_func(x, y, hl.i32(image[x, y]))
    r = hl.RDom([(-1, 3), (-1, 3)])
    f = hl.lambda_func(x, y, hl.sum(hl.BoundaryConditions.repeat_image(wide, bounds_of(image))[x + r.x, y + r.y]))
    assert_as_on_one_machine(f, image)
    assert chunks_read(f, image, (0, 0)) == 9


def test_a_computed_func_is_mirrored_at_its_own_edges(image):
    first = stencil(hl.BoundaryConditions.mirror_image(image)).compute_root()
    f = stencil(hl.BoundaryConditions.mirror_interior(first, bounds_of(image)))
    assert_as_on_one_machine(f, image)
    assert chunks_read(f, image, (0, 0)) == 4


@pytest.mark.parametrize("shape", [(31, 40), (190, 250)])
def test_resampling_in_floats(image, shape):
    edged = hl.BoundaryConditions.mirror_image(image)
    at_x, at_y = ((var + 0.5) * old / new - 0.5 for var, old, new in zip((x, y), PHOTO.shape[::-1], shape[::-1]))
    left, top = hl.i32(hl.floor(at_x)), hl.i32(hl.floor(at_y))
    rows = [hl.lerp(hl.f32(edged[left, top + dy]), hl.f32(edged[left + 1, top + dy]), at_x - left) for dy in (0, 1)]
    f = hl.lambda_func(x, y, hl.lerp(*rows, at_y - top)).vectorize(x, 8)
    result = assert_as_on_one_machine(f, image, shape=shape)
    assert result.chunksize == ((7, 11) if shape[0] < 83 else (20, 30))


def test_a_rotation_by_a_param(image):
    angle = hl.Param(hl.Float(32), "angle", 0.3)
    cos, sin = hl.cos(angle), hl.sin(angle)
    edged = hl.BoundaryConditions.repeat_edge(image)
    assert_as_on_one_machine(hl.lambda_func(x, y, edged[hl.i32(x * cos - y * sin), hl.i32(x * sin + y * cos)]), image)


def test_definitions_see_whole_shapes_and_true_coordinates(image):
    f = hl.Func()
    f[x, y] = hl.i32(image[image.width() - 1 - x, y]) + hl.random_int() % 100 + y * image.height()
    f[x, y] += f.output_buffer().width()
    f.specialize(image.width() == 101)
    f.specialize_fail("The image is not the whole one.")
    f.update().unscheduled()
    assert_as_on_one_machine(f, image)


def test_several_inputs_a_scalar_and_a_tuple(image):
    rows, table = hl.ImageParam(hl.Float(32), 1), hl.ImageParam(hl.Int(16), 1)
    gain = hl.Param(hl.Float(32), "gain", 1)
    f = hl.Func()
    f[x, y] = (image[x, y] * rows[y] * gain, table[image[x, y]])
    weights, squares = np.arange(83, dtype=np.float32), np.arange(256, dtype=np.int16) * 3
    inputs = {image: da.from_array(PHOTO, 32), rows: da.from_array(weights, 7), table: squares, gain: 2}
    scaled, looked_up = dask.compute(*hd.realize(f, inputs))
    np.testing.assert_array_equal(scaled, PHOTO * weights[:, None] * 2, strict=True)
    np.testing.assert_array_equal(looked_up, squares[PHOTO], strict=True)


def test_a_pipeline_keeps_its_outputs_and_its_requirements(image):
    pipeline = hl.Pipeline([hl.lambda_func(x, y, image[x, y] / 2), hl.lambda_func(x, y, image[x, y] > 9)])
    pipeline.add_requirement(image.width() > 100, "too narrow")
    halves, bright = dask.compute(*hd.realize(pipeline, {image: da.from_array(PHOTO, 32)}))
    assert (halves == PHOTO // 2).all() and (bright == (PHOTO > 9)).all()
    with pytest.raises(hl.HalideError, match="too narrow"):
        hd.realize(pipeline, {image: da.from_array(PHOTO[:, :50], 32)})[0].compute()


def test_constrained_channels_stay_in_one_chunk_and_can_be_unrolled():
    colour = hl.ImageParam(hl.UInt(8), 3)
    colour.dim(0).set_min(0).set_stride(1).dim(1).set_stride(colour.width()).dim(2).set_bounds(0, 3)
    f = hl.lambda_func(x, y, c, hl.BoundaryConditions.repeat_edge(colour)[x + 1, y, 2 - c])
    f.output_buffer().dim(0).set_min(0).dim(2).set_bounds(0, 3)
    f.reorder(c, x, y).unroll(c)
    array = np.stack([PHOTO, PHOTO // 2, PHOTO // 3])
    assert assert_as_on_one_machine(f, colour, array, (1, 40, 40)).chunks[0] == (3,)
    with pytest.raises(hl.HalideError, match=r"extent\.2 is 2, but it is constrained to be 3"):
        hd.realize(f, {colour: da.from_array(array[:2], 40)})


def test_rounding_up_a_last_chunk_does_not_run_off_the_image(image):
    row = hl.Buffer(PHOTO[0, :96])
    f = hl.lambda_func(x, y, image[x, y] + row[x]).vectorize(x, 16, hl.TailStrategy.RoundUp)
    assert_as_on_one_machine(f, image, PHOTO[:, :96])


def test_a_producer_inside_a_rounded_up_loop_has_its_input_too(image):
    inner = hl.lambda_func(x, y, image[x, y] + 1)
    f = hl.lambda_func(x, y, inner[x, y] * 2).split(y, y, c, 8, hl.TailStrategy.RoundUp)
    inner.compute_at(f, c).split(x, x, hl.Var(), 4, hl.TailStrategy.RoundUp)
    assert_as_on_one_machine(f, image, PHOTO[:80, :96])


def test_a_scan_reads_whole_columns_and_no_more(image):
    f, r = hl.Func(), hl.RDom([(1, image.height() - 1)])
    f[x, y] = hl.i32(image[x, y])
    f[x, r] += f[x, r - 1]
    assert_as_on_one_machine(f, image)
    assert chunks_read(f, image, (4, 4)) == 9


def test_a_result_is_a_snapshot_and_needs_no_input():
    offset, table = hl.Param(hl.Int(32), "offset", 1), hl.Buffer(np.arange(4, dtype=np.int32))
    result = hd.realize(hl.lambda_func(x, table[x % 4] + offset), shape=[10], chunks=3)
    offset.set(100)
    table.fill(0)
    assert result.compute().tolist() == [1, 2, 3, 4, 1, 2, 3, 4, 1, 2]


def test_awkward_arrays(image):
    f = stencil(hl.BoundaryConditions.mirror_image(image))
    assert_as_on_one_machine(f, image, cut=((1, 0, 2, 80), (100, 1, 0)))
    scalar, wide = hl.ImageParam(hl.Int(64), 0), hl.ImageParam(hl.UInt(16), 2)
    inputs = {wide: da.from_array(PHOTO.astype(">u2"), 50), scalar: da.from_array(np.arange(5), 2).sum()}
    result = hd.realize(hl.lambda_func(x, y, wide[x, y] + scalar[()]), inputs)
    np.testing.assert_array_equal(result.compute(), PHOTO.astype(int) + 10)


@pytest.mark.slow
def test_a_jitted_function():
    @hl.jit
    def blend(a, b, weight, boundary="mirror_image"):
        return hl.lambda_func(x, y, stencil(BOUNDARIES[boundary](a))[x, y] * weight + b[x, y])

    other = PHOTO[::-1].astype(np.int16)
    for options in ({}, {"boundary": "repeat_image"}):
        result = hd.lazy(blend)(da.from_array(PHOTO, 32), weight=3, b=da.from_array(other, 50), **options)
        np.testing.assert_array_equal(result.compute(), blend(PHOTO, other, 3, **options), strict=True)
    assert hd.lazy(blend, shape=(9, 8), chunks=5)(da.from_array(PHOTO, 32), other, 3).chunks == ((5, 4), (5, 3))


@pytest.mark.slow
def test_a_function_with_no_schedule_gets_one_that_suits_any_cut_and_any_output():
    @hl.jit
    def shrink(image, kind):
        blurred = hl.lambda_func(x, y, c, stencil_of_channel(hl.BoundaryConditions.mirror_image(image)))
        if kind == "grey":
            return hl.lambda_func(x, y, blurred[2 * x, 2 * y, 0] + blurred[2 * x + 1, 2 * y + 1, 2])
        return hl.lambda_func(x, y, c, blurred[2 * x, 2 * y, c] + blurred[2 * x + 1, 2 * y + 1, c])

    def stencil_of_channel(source):
        return hl.i32(source[x - 1, y, c]) + source[x, y + 2, c]

    colour = np.stack([PHOTO, PHOTO // 2, PHOTO // 3])
    for kind, shape in [("grey", (42, 51)), ("colour", (3, 42, 51))]:
        result = hd.lazy(shrink, shape=shape)(da.from_array(colour, (1, 40, 40)), kind)
        np.testing.assert_array_equal(result.compute(), shrink(colour, kind, out=np.empty(shape, np.int32)))


def test_the_compiler_runs_as_often_for_many_chunks_as_for_few(image, monkeypatch):
    lowerings, steps = [], passes.steps
    monkeypatch.setattr(passes, "steps", lambda *args: lowerings.append(1) or steps(*args))
    counts = []
    for side, constant in [(50, 12345), (6, 54321)]:
        f = hl.lambda_func(x, y, stencil(hl.BoundaryConditions.mirror_image(image))[x, y] + constant)
        result = hd.realize(f, {image: da.from_array(PHOTO[:78, :96], side)})
        planning = len(lowerings)
        result.compute(scheduler="threads", num_workers=4)
        counts.append((planning, len(lowerings) - planning))
        lowerings.clear()
    assert counts[0] == counts[1] == (3, 1)


def test_a_pipeline_that_needs_the_whole_input_says_so(image):
    histogram, r = hl.Func(), hl.RDom(image)
    histogram[x] = 0
    histogram[image[r.x, r.y]] += 1
    equalised = hl.lambda_func(x, y, histogram[image[x, y]])
    far = hl.i32(image[x, y]) * hl.i32(image[x, y]) * 100_000
    scrambled = hl.lambda_func(x, y, hl.BoundaryConditions.mirror_image(image)[far, far])
    for f, shape in [(histogram, [256]), (equalised, None), (scrambled, None)]:
        with pytest.raises(hl.HalideError, match="needs the whole of image"):
            hd.realize(f, {image: da.from_array(PHOTO, 32)}, shape=shape)
    counted = hd.realize(histogram, {image: da.from_array(PHOTO, 32).rechunk(-1)}, shape=[256])
    np.testing.assert_array_equal(counted.compute(), np.bincount(PHOTO.ravel(), minlength=256))


def test_faults_are_reported_before_anything_runs(image):
    f, chunked = hl.lambda_func(x, y, image[x, y]), da.from_array(PHOTO, 32)
    for attempt, message in [
        (lambda: hd.realize(stencil(image), {image: chunked}), "read from -2 to 101 in dimension 0"),
        (lambda: hd.realize(hl.lambda_func(x, y, image[x % 200, y]), {image: chunked}, shape=(9, 150)), "0 to 149"),
        (lambda: hd.realize(f, {image: chunked.astype(np.float32)}), "holds u8"),
        (lambda: hd.realize(f, {image: chunked[0]}, shape=(1, 1)), "has 2 dimensions"),
        (lambda: hd.realize(f, {image: chunked}, shape=[5]), "one size for each"),
        (lambda: hd.realize(f, {image: chunked}, shape=(0, 5)), "cannot have the shape"),
        (lambda: hd.realize(f, {image: chunked[:0]}), "is empty"),
        (lambda: hd.realize(f, {image: chunked[chunked[:, 0] > 9]}), "compute_chunk_sizes"),
        (lambda: hd.realize(f, {image: PHOTO}), "Pass shape="),
        (lambda: hd.realize(f, shape=(5, 5)), "not bound"),
        (lambda: hd.realize(f, {"image": chunked}), "not an ImageParam"),
        (lambda: hd.realize(stencil), "not a Func"),
        (lambda: hd.lazy(f), "not a function under"),
    ]:
        with pytest.raises(hl.HalideError, match=message):
            attempt()
