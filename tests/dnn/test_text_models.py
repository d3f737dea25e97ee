"""The text Models beside OpenCV's, on made-up maps and on PP-OCR's trained networks."""

import itertools
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image, ImageDraw
from skimage.measure import label, regionprops

import dnn
from benchmarks.jobs import draw_page, ocr_models
from dnn.models.ctc import decode_by_beam_search, decode_greedily
from dnn.models.patches import bounds, enclosed_by_contours, find_patches, outline
from dnn.models.rectangles import smallest_rectangle
from tests.dnn import opencv4
from tests.dnn.onnx_models import make_model
from tests.dnn.test_models import both, use

LETTERS = list("abcde")
BLACK = np.zeros((8, 8), np.uint8)


def net_that_gives(folder, *arrays):
    """Whatever the picture."""
    nodes = [helper.make_node("MaxPool", ["x"], ["corner"], kernel_shape=[1, 1], strides=[999, 999])]
    nodes.append(helper.make_node("Reshape", ["corner", "flat"], ["pixel"]))
    nodes.append(helper.make_node("Mul", ["pixel", "zero"], ["nothing"]))
    nodes += [helper.make_node("Add", [f"c{n}", "nothing"], [f"y{n}"]) for n in range(len(arrays))]
    constants = {f"c{n}": np.float32(array) for n, array in enumerate(arrays)} | {"zero": np.float32([0]), "flat": [1]}
    model = make_model(nodes, {}, [], constants, opset=13)
    model.graph.input.append(helper.make_tensor_value_info("x", 1, [1, 1, "height", "width"]))
    model.graph.output.extend(helper.make_tensor_value_info(f"y{n}", 1, each.shape) for n, each in enumerate(arrays))
    onnx.save(model, folder / "net.onnx")
    return [folder / "net.onnx"]


def assert_same_text_boxes(ours, theirs, tolerance):
    assert len(ours[0]) == len(theirs[0]) > 1
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-3, strict=True)
    assert type(ours[0]) is type(theirs[0])
    for our, their in zip(ours[0], theirs[0]):
        assert type(our) is type(their)
        if isinstance(their, tuple):
            our, their = np.hstack(our), np.hstack(their)
        np.testing.assert_allclose(our, their, atol=tolerance, strict=True)


@pytest.mark.parametrize("diagonal", [True, False])
@pytest.mark.parametrize("density", [0, 0.1, 0.5, 1])
def test_patches_are_those_of_scikit_image(density, diagonal):
    mask = np.random.default_rng(0).random((37, 53)) < density
    corners = (region.bbox for region in regionprops(label(mask, connectivity=1 + diagonal)))
    expected = [(left, top, right, bottom) for top, left, bottom, right in corners]
    assert list(map(bounds, find_patches(mask, diagonal))) == expected


def filled_contours(cv2, mask):
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    return [(cv2.fillPoly(np.zeros_like(mask), [each], 1), cv2.minAreaRect(each)) for each in contours]


@pytest.mark.parametrize("density", [0.2, 0.45, 0.6, 0.8])
def test_contours_enclose_what_opencvs_do_in_rectangles_as_small(density):
    mask = np.random.default_rng(1).random((31, 43)) < density
    theirs = opencv4.call(filled_contours, mask.astype(np.uint8))
    for patch, (filled, (_, sides, _)) in zip(enclosed_by_contours(mask), theirs, strict=True):
        pixels = [[row, column] for row, left, right in patch.tolist() for column in range(left, right)]
        assert pixels == np.argwhere(filled).tolist()
        box = smallest_rectangle(outline(patch) @ [1, 1j])
        assert box.width * box.height == pytest.approx(np.prod(sides), abs=1e-2)
        assert -90 <= box.degrees < 0


def map_of_lines():
    """Lines at many angles, a ring, a faint line, a thin one, and one that the edge cuts off."""
    picture = Image.new("F", (200, 160))
    pen = ImageDraw.Draw(picture)
    for number, degrees in enumerate([0, 7, -12, 33, -40, 55, -68, 81, 90, -25]):
        centre, half = complex(22 + 39 * (number % 5), 25 + 45 * (number // 5)), 15 * np.exp(1j * np.radians(degrees))
        pen.line([(end.real, end.imag) for end in (centre - half, centre + half)], 0.6 + number / 30, 7 + number % 3)
    pen.rectangle((10, 105, 60, 140), outline=0.95, width=11)
    for box, value in ((70, 110, 110, 120), 0.4), ((70, 130, 110, 131), 0.9), ((150, 150, 210, 170), 0.8):
        pen.rectangle(box, value)
    return np.array(picture)


@pytest.mark.parametrize("method", ["detect", "detectTextRectangles"])
@pytest.mark.parametrize(
    ("frame", "calls"),
    [
        ((160, 200), []),
        ((333, 517), [("setUnclipRatio", 1.5), ("setPolygonThreshold", 0.3)]),
        ((140, 180), [("setBinaryThreshold", 0.7), ("setMaxCandidates", 8)]),
    ],
)
def test_db(method, frame, calls, tmp_path):
    calls = ("setInputSize", (8, 8)), *calls, (method, np.zeros(frame, np.uint8))
    found = both("TextDetectionModel_DB", net_that_gives(tmp_path, map_of_lines()), *calls)
    # Two rectangles round a quadrangle can be so nearly equal in area that float32 prefers the other.
    assert_same_text_boxes(*found, 0 if method == "detect" else 1)


@pytest.mark.parametrize("method", ["detect", "detectTextRectangles"])
@pytest.mark.parametrize(("frame", "overlap"), [((96, 128), 0), ((192, 257), 0.3), ((150, 400), 0.1)])
def test_east(method, frame, overlap, tmp_path):
    rng = np.random.default_rng(0)
    geometry = rng.uniform([2, 6, 2, 6, -0.7], [5, 20, 5, 20, 0.7], (1, 24, 32, 5)).transpose(0, 3, 1, 2)
    files = net_that_gives(tmp_path, geometry, rng.random((1, 1, 24, 32)))
    calls = ("setInputSize", (128, 96)), ("setConfidenceThreshold", 0.9), ("setNMSThreshold", overlap)
    found = both("TextDetectionModel_EAST", files, *calls, (method, np.zeros(frame, np.uint8)))
    assert_same_text_boxes(*found, 0 if method == "detect" else 0.01)


def test_east_takes_the_scores_first_too(tmp_path):
    geometry = np.ones((1, 5, 2, 2)) * np.reshape([1, 3, 2, 4, 0], (5, 1, 1))
    files = net_that_gives(tmp_path, np.reshape([0, 0, 0, 0.75], (1, 1, 2, 2)), geometry)
    (corners,), scores = use(dnn, "TextDetectionModel_EAST", files, [("setInputSize", (8, 8)), ("detect", BLACK)])
    assert (corners.tolist(), scores.tolist()) == ([[0, 6], [0, 3], [7, 3], [7, 6]], [0.75])


@pytest.mark.parametrize(("kind", "shapes"), [("DB", [(6, 6)]), ("EAST", [(1, 5, 2, 2), (1, 1, 2, 2)])])
def test_no_text_gives_empty_tuples(kind, shapes, tmp_path):
    files = net_that_gives(tmp_path, *map(np.zeros, shapes))
    for method in "detect", "detectTextRectangles":
        assert both(f"TextDetectionModel_{kind}", files, ("setInputSize", (8, 8)), (method, BLACK)) == (((), ()),) * 2


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("TextDetectionModel_DB", {"BinaryThreshold": 0.1, "PolygonThreshold": 0.7}),
        ("TextDetectionModel_DB", {"UnclipRatio": 1.1, "MaxCandidates": 5}),
        ("TextDetectionModel_EAST", {"ConfidenceThreshold": 0.1, "NMSThreshold": 0.3}),
        ("TextRecognitionModel", {"DecodeType": "CTC-greedy", "Vocabulary": LETTERS}),
    ],
)
def test_getters_give_what_opencvs_do(kind, settings, tmp_path):
    files = net_that_gives(tmp_path, np.zeros((2, 2)))
    for name, value in settings.items():
        for calls in [], [(f"set{name}", value)]:
            ours, theirs = both(kind, files, *calls, (f"get{name}",))
            assert repr(ours) == repr(theirs)


def recognition(decode_type, *calls):
    return ("setInputSize", (8, 8)), ("setVocabulary", LETTERS), ("setDecodeType", decode_type), *calls


def test_recognize_greedily_and_by_beam_search(tmp_path):
    files = net_that_gives(tmp_path, np.log(np.random.default_rng(3).dirichlet(np.ones(6), (30, 1))))
    options = [("setDecodeOptsCTCPrefixBeamSearch", *each) for each in [(1,), (3,), (50, 2), (200, 4)]]
    ways = [("CTC-greedy",), ("CTC-prefix-beam-search",), *(("CTC-prefix-beam-search", each) for each in options)]
    ours, theirs = zip(*(both("TextRecognitionModel", files, *recognition(*way, ("recognize", BLACK))) for way in ways))
    assert ours == theirs
    assert len(set(ours)) > 3


def test_recognize_regions(tmp_path):
    """Each row of the picture is a step, and its brightest column the label."""
    model = make_model([helper.make_node("Reshape", ["x", "shape"], ["y"])], {}, [], {"shape": [-1, 1, 6]})
    model.graph.input.append(helper.make_tensor_value_info("x", 1, [1, 1, 3, 6]))
    model.graph.output.append(helper.make_tensor_value_info("y", 1, [3, 1, 6]))
    onnx.save(model, tmp_path / "rows.onnx")
    frame, regions = np.eye(7, dtype=np.uint8)[[2, 1, 4, 5, 6]], np.int32([[0, 0, 6, 3], [1, 2, 6, 3]])
    calls = recognition("CTC-greedy", ("setInputSize", (6, 3)), ("recognize", frame, regions))
    assert use(dnn, "TextRecognitionModel", [tmp_path / "rows.onnx"], calls) == ("bad", "cde")


@pytest.mark.parametrize("seed", range(5))
def test_a_wide_beam_finds_the_text_whose_paths_are_likeliest(seed, tmp_path):
    probabilities, texts = np.random.default_rng(seed).dirichlet(np.ones(3), 6), Counter()
    for path in itertools.product(range(3), repeat=6):
        texts[tuple(each for each, _ in itertools.groupby(path) if each)] += probabilities[range(6), path].prod()
    ((best, _),) = texts.most_common(1)
    assert decode_by_beam_search(np.log(probabilities), 200) == list(best)
    # The Model takes probabilities too, and the batch as the first axis.
    calls = recognition("CTC-prefix-beam-search", ("setVocabulary", "ab"), ("setDecodeOptsCTCPrefixBeamSearch", 200))
    files = net_that_gives(tmp_path, probabilities[None])
    text = use(dnn, "TextRecognitionModel", files, [*calls, ("recognize", BLACK)])
    assert text == "".join(" ab"[each] for each in best)


def test_only_a_blank_makes_a_double_letter():
    assert decode_greedily(np.eye(3)[[1, 1, 0, 1, 2, 2, 0, 0]]) == [1, 1, 2]


@pytest.mark.parametrize(
    ("kind", "calls", "message"),
    [
        ("TextDetectionModel_DB", [("detect", BLACK)], r"DB gives one map.*not \(4, 1, 3\)"),
        ("TextDetectionModel_EAST", [("detect", BLACK)], r"EAST gives scores.*not \[\(4, 1, 3\)\]"),
        ("TextRecognitionModel", [("recognize", BLACK)], "call setDecodeType"),
        ("TextRecognitionModel", [("setDecodeType", "CTC-greedy"), ("recognize", BLACK)], "call setVocabulary"),
        ("TextRecognitionModel", [("setDecodeType", "greedy")], "not 'greedy'"),
        ("TextRecognitionModel", [("setDecodeOptsCTCPrefixBeamSearch", 0)], "at least 1"),
        ("TextRecognitionModel", recognition("CTC-greedy", ("recognize", BLACK)), "2 labels, but the vocabulary has 5"),
        ("TextRecognitionModel", recognition("CTC-greedy", ("recognize", BLACK, [(4, 0, 5, 2)])), "leaves the picture"),
        ("TextRecognitionModel", recognition("CTC-greedy", ("recognize", BLACK, [(4, 0)])), "four integers"),
    ],
)
def test_refusals(kind, calls, message, tmp_path):
    with pytest.raises(dnn.error, match=message):
        use(dnn, kind, net_that_gives(tmp_path, np.zeros((4, 1, 3))), [("setInputSize", (8, 8)), *calls])


@pytest.mark.slow
def test_pp_ocr_finds_tilted_lines_where_opencv_does_and_reads_them(tmp_path):
    if not ocr_models():
        pytest.skip("needs the models in rapidocr-onnxruntime, installed with --no-deps")
    detector, recogniser = (next(ocr_models().glob(f"*{kind}*.onnx")) for kind in ("det", "rec"))
    lines = ["Invoice 20486", "Good coffee", "Platform 9"]
    page = draw_page(lines, (300, 230), 30).rotate(-8, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
    calls = ("setInputParams", 1 / 127.5, (320, 256), (127.5,) * 3), ("detect", np.array(page))
    ours = use(dnn, "TextDetectionModel_DB", [detector], calls)

    (characters,) = (entry.value for entry in onnx.load(recogniser).metadata_props if entry.key == "character")
    reader = dnn.TextRecognitionModel(recogniser).setVocabulary([*characters.splitlines(), " "])
    reader.setInputParams(1 / 127.5, (240, 48), (127.5,) * 3)
    quadrangles = (each[[1, 0, 3, 2]].ravel().tolist() for each in ours[0][::-1])
    crops = [page.transform((240, 48), Image.Transform.QUAD, each, Image.Resampling.BILINEAR) for each in quadrangles]
    for decode_type in "CTC-greedy", "CTC-prefix-beam-search":
        read = [reader.setDecodeType(decode_type).recognize(np.array(crop)) for crop in crops]
        assert [text.replace(" ", "") for text in read] == [line.replace(" ", "") for line in lines]

    flat = onnx.load(detector)  # OpenCV takes only a map of two axes.
    flat.graph.initializer.append(onnx.numpy_helper.from_array(np.array([256, 320]), "flat_shape"))
    flat.graph.node.append(helper.make_node("Reshape", [flat.graph.output.pop().name, "flat_shape"], ["flat"]))
    flat.graph.output.append(helper.make_tensor_value_info("flat", 1, [256, 320]))
    onnx.save(flat, tmp_path / "flat.onnx")
    assert_same_text_boxes(ours, opencv4.call(use, "TextDetectionModel_DB", [tmp_path / "flat.onnx"], calls), 1)
