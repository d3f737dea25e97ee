"""Read the text on pictures of pages with PP-OCR: `python examples/read_text.py --models FOLDER page.png ...`.

One network marks where text is, and another reads each line. Neither sees a fixed size: the first gets the page at
about its own, and the second gets each line at its own width. The text must be upright.

dnn's text Models do these steps too, but at one size, and only on a Net. This shares their code.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from engine import Array, Loader, load_with_dnn
from PIL import Image, ImageOps

from dnn.models.ctc import decode_greedily
from dnn.models.patches import bounds, find_patches

DETECTOR_STRIDE = 32  # The detector halves the page five times, and adds up maps of each size.
LONGEST_SIDE = 1600
TEXT_THRESHOLD = 0.3  # for one pixel
BOX_THRESHOLD = 0.5  # for the mean over a box
THINNEST_BOX = 3
GROWTH = 2.2  # With less, the letters come out so large that the recogniser misses spaces.
LINE_HEIGHT = 48  # at which the recogniser was trained
NARROWEST_LINE = 16


class Box(NamedTuple):
    """As in Pillow, the right and the bottom are just outside."""

    left: int
    top: int
    right: int
    bottom: int


class Line(NamedTuple):
    text: str
    box: Box


class TextReader:
    def __init__(self, detector: Path, recogniser: Path, load: Loader = load_with_dnn) -> None:
        self.alphabet = read_alphabet(recogniser)
        self.detector, self.recogniser = load(detector), load(recogniser)

    def read(self, page: Image.Image) -> list[Line]:
        """The lines of a page, from the top down."""
        page = on_white(page)
        lines = [Line(self.recognise(page.crop(box)), box) for box in in_reading_order(self.detect(page))]
        return [line for line in lines if line.text]

    def detect(self, page: Image.Image) -> list[Box]:
        scale = min(1, LONGEST_SIDE / max(page.size))
        width, height = (max(1, round(side * scale / DETECTOR_STRIDE)) * DETECTOR_STRIDE for side in page.size)
        (maps,) = self.detector({"x": as_blob(page, width, height)}, None).values()
        probability = maps[0, 0]

        boxes = []
        for left, top, right, bottom in map(bounds, find_patches(probability > TEXT_THRESHOLD)):
            across, down = right - left, bottom - top
            if min(across, down) < THINNEST_BOX or probability[top:bottom, left:right].mean() < BOX_THRESHOLD:
                continue
            # The detector marks only a line's core, to keep neighbours apart. It learnt to leave out a margin in
            # proportion to the area over the perimeter.
            margin = GROWTH * across * down / (2 * (across + down))
            grown = np.array([left - margin, top - margin, right + margin, bottom + margin]) / ([width, height] * 2)
            boxes.append(Box(*(round(edge) for edge in grown.clip(0, 1) * (page.size * 2))))
        return [box for box in boxes if box.left < box.right and box.top < box.bottom]

    def recognise(self, line: Image.Image) -> str:
        width = max(NARROWEST_LINE, round(line.width * LINE_HEIGHT / line.height))
        (probabilities,) = self.recogniser({"x": as_blob(line, width, LINE_HEIGHT)}, None).values()
        return "".join(self.alphabet[label] for label in decode_greedily(probabilities[0])).strip()


def read_alphabet(recogniser: Path) -> list[str]:
    """The text of each label. The model's list leaves out the first, which is CTC's blank, and the last, a space."""
    metadata = {entry.key: entry.value for entry in onnx.load(recogniser).metadata_props}
    if "character" not in metadata:
        raise ValueError(f"{recogniser} does not list its alphabet in the metadata entry 'character'")
    return ["", *metadata["character"].splitlines(), " "]


def on_white(picture: Image.Image) -> Image.Image:
    """In RGB. Merely dropping the alpha would leave black text on the black that most transparent pixels hold."""
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def as_blob(picture: Image.Image, width: int, height: int) -> Array:
    """A batch of one, with planes of blue, green and red from -1 to 1."""
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1)[::-1], np.float32)
    return planes[np.newaxis] / 127.5 - 1


def in_reading_order(boxes: list[Box]) -> list[Box]:
    """Boxes side by side seldom have the same top, so one joins a row if it starts above the middle of its first."""
    rows: list[list[Box]] = []
    for box in sorted(boxes, key=lambda box: box.top):
        if rows and box.top < (rows[-1][0].top + rows[-1][0].bottom) / 2:
            rows[-1].append(box)
        else:
            rows.append([box])
    return [box for row in rows for box in sorted(row, key=lambda box: box.left)]


def find_model(folder: Path, kind: str) -> Path:
    """PP-OCR's files have "det" or "rec" in their names."""
    found = sorted(folder.glob(f"*{kind}*.onnx"))
    if len(found) != 1:
        raise ValueError(f"{folder} must hold one file like *{kind}*.onnx, and holds {len(found)}")
    return found[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pictures", nargs="+", type=Path)
    parser.add_argument("--models", type=Path, default=Path(), help="a folder with *det*.onnx and *rec*.onnx")
    parser.add_argument("--detector", type=Path, help="a file to use instead of the folder's")
    parser.add_argument("--recogniser", type=Path, help="a file to use instead of the folder's")
    options = parser.parse_args()
    try:
        detector = options.detector or find_model(options.models, "det")
        recogniser = options.recogniser or find_model(options.models, "rec")
        reader = TextReader(detector, recogniser)
        for path in options.pictures:
            with Image.open(path) as picture:
                lines = reader.read(ImageOps.exif_transpose(picture))
            print(f"{path}:", *(line.text for line in lines), sep="\n  ")
    except (OSError, ValueError) as problem:
        parser.error(str(problem))


if __name__ == "__main__":
    main()
