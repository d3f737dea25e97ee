import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from halidepy.cli import app


def demo(*arguments):
    return CliRunner().invoke(app, ["demo", *map(str, arguments)])


@pytest.mark.slow
def test_the_demo_needs_no_file(tmp_path):
    result = demo("-o", tmp_path / "out.png")
    assert result.exit_code == 0
    assert "parallel y:" in result.output and "identical" in result.output
    assert Image.open(tmp_path / "out.png").size == (1920, 1280)


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P", "1", "I;16"])
def test_a_flat_picture_of_any_kind_stays_as_it_is(mode, tmp_path):
    picture = Image.new("L", (5, 3), 255).convert(mode)
    picture.save(tmp_path / "fotoğraf.png")
    assert demo(tmp_path / "fotoğraf.png", "-o", tmp_path / "out.png").exit_code == 0
    np.testing.assert_array_equal(Image.open(tmp_path / "out.png").convert("RGBA"), picture.convert("RGBA"))


@pytest.mark.parametrize(("name", "cause"), [("missing.png", "No such file"), ("notes.png", "cannot identify")])
def test_a_bad_file_is_one_line(name, cause, tmp_path):
    (tmp_path / "notes.png").write_text("not a picture")
    result = demo(tmp_path / name)
    assert result.exit_code == 1 and cause in result.output and result.output.count("\n") == 1


def test_a_pgm_of_16_bits_keeps_its_depth(tmp_path):
    Image.fromarray(np.full((3, 5), 40000, np.uint16)).save(tmp_path / "deep.pgm")
    assert demo(tmp_path / "deep.pgm", "-o", tmp_path / "out.png").exit_code == 0
    np.testing.assert_array_equal(Image.open(tmp_path / "out.png"), 40000)
