import re

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from PIL import Image
from typer.testing import CliRunner

from dnn.cli import app
from dnn.cli.picture import read_picture
from tests.dnn.importers.tensorflow.test_tensorflow import detector
from tests.dnn.importers.tensorflow.writer import GraphDef
from tests.dnn.onnx_models import make_model, one_node
from tests.dnn.test_models import sized_detector, yolo
from tests.tiff_writer import grey_tiff

BLOB = np.arange(18, dtype=np.float32).reshape(1, 3, 2, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A net whose three classes score the mean of each channel, a detector, a red picture, and a net of two inputs."""
    monkeypatch.chdir(tmp_path)
    g = GraphDef()
    mixed = g.conv(g.input(-1, 4, 6, 3), np.eye(3).reshape(1, 1, 3, 3), name="[bold]mix\x1b[2J")
    g.Mean(mixed, [1, 2], name="scores")
    for name, content in zip(["means.pb", "ssd.pb", "ssd.pbtxt"], [g.binary(), *detector()]):
        (tmp_path / name).write_bytes(content)
    Image.new("RGB", (60, 40), (200, 50, 10)).save("red.png")
    inputs = {"gain": np.float32([2]), "x": BLOB}
    onnx.save(make_model([make_node("Mul", ["x", "gain"], ["y"], "y")], inputs), "gain.onnx")
    for name, array in inputs.items():
        np.save(name, array)
    return tmp_path


def invoke(line, status=0, **options):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def rows(line):
    return [row.split() for row in invoke(line).stdout.splitlines()]


def test_info_lists_layers_with_names_as_text():
    table = rows("info means.pb")
    assert table[1] == [r"[bold]mix\x1b[2J", "Convolution", "1x3x4x6", "504", "36", "bytes"]
    assert table[2][:3] == ["scores", "Pooling", "1x3"]
    assert rows("info means.pb --shape 2,3,8,8")[1][2] == "2x3x8x8"


def test_a_picture_of_16_bits_is_scaled_as_imread_scales_it():
    Image.fromarray(np.full((4, 6), 100 * 257, np.uint16)).save("deep.png")
    assert rows("run means.pb deep.png --top 1")[1][2] == "100.0000"


GREY = np.array([[0, 60, 130], [200, 255, 90]], np.uint8)
DEEP = GREY.astype(np.uint16) * 257
FILES_OF_GREY = {
    "16-bit PGM": b"P5 3 2 65535 " + DEEP.astype(">u2").tobytes(),
    "10-bit PGM": b"P5 3 2 1023 " + (DEEP >> 6).astype(">u2").tobytes(),
    "PFM": b"Pf 3 2 -1 " + (GREY[::-1] / 255).astype("<f4").tobytes(),
    "big-endian": grey_tiff(DEEP.astype(">u2")),
    "zero is white": grey_tiff(~DEEP, white_is_zero=True),
    "fractions": grey_tiff(GREY / np.float32(255)),
    **{f"bytes as {dtype}": grey_tiff(GREY.astype(dtype)) for dtype in ("i2", "i4", "u4", "f4")},
}


@pytest.mark.parametrize("kind", FILES_OF_GREY)
def test_a_picture_of_any_depth_reads_as_the_plain_one(kind, folder):
    (folder / "picture").write_bytes(FILES_OF_GREY[kind])
    np.testing.assert_array_equal(read_picture(folder / "picture"), np.dstack([GREY] * 3))


@pytest.mark.parametrize("mode", ["L", "LA", "P", "PA", "RGB", "RGBA", "CMYK", "YCbCr", "I", "F"])
def test_a_picture_of_any_mode_reads_as_the_plain_one(mode, folder):
    Image.fromarray(GREY).convert(mode).save("picture.tiff")
    np.testing.assert_array_equal(read_picture(folder / "picture.tiff"), np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (grey_tiff(GREY.astype(np.int16) * 128), "int16 from 0 to 32640"),
        (grey_tiff(GREY.astype(np.int16) - 1), "int16 from -1 to 254"),
        (grey_tiff((GREY // 2).astype(np.int8)), "int8 from 0 to 127"),
        (grey_tiff(GREY / np.float32(250)), "float32 from 0 to 1.02"),
        (grey_tiff(np.float32([[0.5, np.nan]])), "float32 from nan to nan"),
        (b"P5 3 2", "cannot decode"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_a_picture_with_no_known_white_is_refused(contents, message, folder):
    (folder / "picture").write_bytes(contents)
    assert message in invoke("run means.pb picture", status=1).stderr


def test_run_lists_the_top_classes(folder):
    assert rows("run means.pb red.png --top 2")[1:] == [["class", "2", "200.0000"], ["class", "1", "50.0000"]]
    (folder / "names.txt").write_bytes("\ufeff[red]rød\r\ngreen\r\nblue\r\n".encode())
    assert rows("run means.pb red.png --rgb --mean 100 --scale 1/50 --labels names.txt")[1] == ["[red]rød", "2.0000"]


def test_run_describes_other_outputs(folder):
    g = GraphDef()
    g.conv(g.Placeholder(dtype=np.float32), np.ones((1, 1, 1, 2)), name="maps")
    (folder / "maps.pb").write_bytes(g.binary())
    assert rows("run maps.pb red.png --gray")[1] == ["maps", "1x2x40x60", "90", "90"]


@pytest.mark.slow
def test_run_draws_the_boxes_that_it_lists():
    table = rows("run ssd.pb red.png --size 24x20 --scale 1/255 --threshold 0.1")
    assert table[-1] == ["Drew", str(len(table) - 2), "boxes", "in", "red-boxes.png"]
    x, y = map(int, table[-2][3:5])
    assert Image.open("red-boxes.png").getpixel((x, y)) != (200, 50, 10)


def test_run_fills_in_im_info_and_scales_the_boxes_to_the_picture(folder):
    sized_detector(folder)
    assert rows("run sized.caffemodel red.png")[1] == ["class", "1", "0.900", "5", "6", "55", "16"]


@pytest.mark.parametrize("version", [5, 8])
def test_run_knows_an_export_of_yolo_and_how_it_takes_pictures(version, folder):
    yolo(folder, version)
    table = rows("run yolo.onnx red.png")
    assert table[-1] == ["Drew", "4", "boxes", "in", "red-boxes.png"]
    assert ["class", "2", f"{200 / 255 * (0.875 if version == 5 else 1):.3f}", "41", "17", "7", "5"] in table
    assert rows("run yolo.onnx red.png --bgr")[-1][1] == "3"


@pytest.mark.parametrize("options", ["", "--rgb --mean 10,20,30 --scale 1/255,1/128,2", "--gray --scale 1/255"])
def test_run_saves_a_picture_on_the_scale_of_its_input(options):
    onnx.save(one_node("Resize", BLOB, None, np.float32([1, 1, 2, 2])), "twice.onnx")
    assert "Saved a picture of 120x80 in big.png" in invoke(f"run twice.onnx red.png -o big.png {options}").stdout
    assert Image.open("big.png").getcolors() == [(120 * 80, 90 if "gray" in options else (200, 50, 10))]


def test_run_stretches_a_map_from_black_to_white():
    onnx.save(one_node("ReduceMean", BLOB, [1]), "depth.onnx")
    Image.fromarray(np.uint8([[10, 20], [40, 60]])).save("steps.png")
    invoke("run depth.onnx steps.png -o depth.png")
    assert np.array(Image.open("depth.png")).tolist() == [[0, 51], [153, 255]]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (one_node("Pad", BLOB, [0, 0, 0, 0, 0, 2, 0, 0]), ""),
        (one_node("ArgMax", BLOB, axis=1, keepdims=0), ""),
        (one_node("Relu", BLOB), "--draw segmentation"),
    ],
    ids=["scores", "classes", "three scores"],
)
def test_run_draws_a_segmentation_over_the_picture(model, options):
    onnx.save(model, "parts.onnx")
    picture = Image.open("red.png")
    picture.paste((0, 0, 200), (0, 0, 15, 40))
    picture.save("flag.png")
    table = rows(f"run parts.onnx flag.png --size 12x8 -o parts.png {options}")
    assert table[-3:-1] == [["class", "2", "75.0%"], ["class", "0", "25.0%"]]
    drawn = Image.open("parts.png")
    assert sorted(count for count, _ in drawn.getcolors()) == [15 * 40, 45 * 40]
    assert drawn.getpixel((0, 0)) == (127, 38, 138)  # Half of the blue, and half of the first class's red.
    assert "of 40x40" in invoke(f"run parts.onnx flag.png --size 8x8 --crop -o parts.png {options}").stdout


def test_run_takes_inputs_by_name_with_or_without_a_picture():
    assert rows("run gain.onnx --input x=x.npy --input gain=gain.npy")[1] == ["y", "1x3x2x3", "0", "34"]
    assert rows("run gain.onnx red.png -i gain.npy")[1] == ["y", "1x3x40x60", "20", "400"]
    invoke("run gain.onnx -i x=x.npy -i gain=gain.npy -o x.png")
    assert Image.open("x.png").getpixel((0, 0)) == (0, 90, 180)


def test_bench_takes_some_inputs_from_files_and_the_shapes_of_the_rest():
    """Random values would be no shape for Reshape."""
    onnx.save(make_model([make_node("Reshape", ["x", "to"], ["y"])], {"to": np.int64([0]), "x": BLOB}), "shape.onnx")
    np.save("to", [2, 9])
    assert "Median of 1 runs" in invoke("bench shape.onnx -i to=to.npy --shape 1x3x2x3 --runs 1").stdout
    invoke("bench shape.onnx -i to=to.npy --shape 1x3x2x4 --runs 1", status=1)


def test_bench_times_layers_whose_shares_add_up():
    output = invoke("bench means.pb --runs 3").stdout
    assert sum(map(float, re.findall(r"([\d.]+)%", output))) == pytest.approx(100, abs=0.2)
    assert "Median of 3 runs" in output


def test_a_terminal_shows_progress_while_compiling():
    assert "Compiling" in invoke("bench means.pb --runs 1", env={"TTY_COMPATIBLE": "1", "TERM": "xterm"}).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("info gone.onnx", "gone.onnx: cannot read the file"),
        ("info red.png", "cannot tell the format"),
        ("info ssd.pb", "give one with --shape"),
        ("info means.pb --shape big", "'big' is not a list of sizes"),
        ("bench means.pb --shape 99999x99999x99999", "too large"),
        ("bench means.pb --shape 1x5x4x6", "it takes 3 channels"),
        ("run means.pb gone.jpg", "gone.jpg: No such file"),
        ("run means.pb means.pb", "cannot identify image file"),
        ("run means.pb red.png --scale 1/0", "--scale takes one number or three"),
        ("run means.pb red.png --labels red.png", "UTF-8"),
        ("run ssd.pb red.png --size 24x20 -o boxes.xyz", "boxes.xyz: cannot write the picture"),
        ("run means.pb red.png -o x.png", "nothing to draw in x.png: no output (1x3) is boxes, a segmentation or"),
        ("run means.pb red.png --draw picture", "--draw needs --output"),
        ("run gain.onnx -i x=x.npy", "no value for 'gain'"),
        ("run gain.onnx red.png", "one of 'gain', 'x': give the others with --input"),
        ("run gain.onnx red.png -i x=x.npy -i gain=gain.npy", "none is left for the picture"),
        ("run gain.onnx -i x=x.npy -i x=x.npy", "gives 'x' twice"),
        ("bench gain.onnx -i z=x.npy", "no input 'z'; the net has 'gain', 'x'"),
        ("bench gain.onnx -i x=gone.npy", "gone.npy: No such file"),
        ("bench gain.onnx -i x=red.png", "red.png: this is not a .npy file"),
    ],
)
def test_an_error_is_one_line(line, message):
    (only,) = invoke(line, status=1).stderr.splitlines()
    assert only.startswith("error: ")
    assert message in only


def test_tune_saves_a_file_that_loads():
    assert "of 1. Choices saved in means-tuned.yml" in invoke("tune means.pb --seconds 1").stdout
    assert not invoke("bench means.pb --runs 1 --scheduler means-tuned.yml").stderr
    assert "absent/x.yml: No such file" in invoke("tune means.pb -o absent/x.yml", 1).stderr


def test_loops_prints_and_draws(folder):
    (folder / "s.yml").write_text("scheduling:\n  scores: {parallel: c}\n  other: {}")
    result = invoke("loops means.pb scores --scheduler s.yml --dot scores.dot")
    assert "\n    parallel c" in result.stdout and "<b>parallel " in (folder / "scores.dot").read_text()
    assert result.stderr == "warning: s.yml: line 3: 'other' matches no layer\n"
    assert "there is no layer 'other'" in invoke("loops means.pb other", 1).stderr
