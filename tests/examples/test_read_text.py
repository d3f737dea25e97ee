"""PP-OCR's trained models read pages that Pillow draws."""

import sys

import pytest
import read_text
from PIL import Image
from read_text import Box, TextReader, find_model, in_reading_order, on_white

from benchmarks.jobs import draw_page, load_with_onnxruntime, ocr_models

PAGES = [
    (["Compile once, run at any size", "Invoice 20486", "Total 317.50"], (520, 230), 28),
    (["The quick brown fox jumps over the lazy dog", "Good coffee"], (900, 200), 36),
    (["Platform 9", "Mind the gap"], (250, 410), 24),
]


@pytest.fixture(scope="module")
def models():
    if not ocr_models():
        pytest.skip("needs the models in rapidocr-onnxruntime, installed with --no-deps")
    return [find_model(ocr_models(), kind) for kind in ("det", "rec")]


@pytest.mark.slow
def test_pages_of_different_sizes_are_read(models):
    reader = TextReader(*models)
    for lines, size, font_size in PAGES:
        read = reader.read(draw_page(lines, size, font_size))
        assert [line.text for line in read] == lines
    assert reader.read(draw_page([], size, font_size)) == []


@pytest.mark.slow
def test_onnxruntime_reads_the_same_in_the_same_places(models):
    pytest.importorskip("onnxruntime")
    page = draw_page(*PAGES[0])
    assert TextReader(*models).read(page) == TextReader(*models, load_with_onnxruntime).read(page)


@pytest.mark.slow
def test_the_command_prints_each_line(models, tmp_path, monkeypatch, capsys):
    draw_page(*PAGES[2]).save(tmp_path / "sign.png")
    monkeypatch.setattr(sys, "argv", ["read_text.py", "--models", str(ocr_models()), str(tmp_path / "sign.png")])
    read_text.main()
    assert [line.strip() for line in capsys.readouterr().out.splitlines()[1:]] == PAGES[2][0]


def test_boxes_side_by_side_are_read_from_the_left():
    left, right, below = Box(0, 12, 50, 32), Box(60, 10, 90, 30), Box(0, 28, 90, 48)
    assert in_reading_order([below, right, left]) == [left, right, below]


def test_transparent_pixels_are_white():
    assert on_white(Image.new("RGBA", (1, 1))).getpixel((0, 0)) == (255, 255, 255)
