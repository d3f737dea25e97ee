"""`halidepy-dnn demo`: a convolutional network, small enough to write out by hand, reads noisy digits."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from dnn.cli.output import errors_as_one_line, print_table, progress_of, say
from dnn.errors import expect
from dnn.graph import Array
from dnn.net.devices import DNN_BACKEND_REFERENCE
from dnn.net.net import Net
from dnn.net.reading import readNetFromONNX

FONT = """
.###. ..#.. .###. ####. ...#. ##### ..##. ##### .###. .###.
#...# .##.. #...# ....# ..##. #.... .#... ....# #...# #...#
#...# #.#.. ....# ....# .#.#. ####. #.... ...#. #...# #...#
#...# ..#.. ...#. .###. #..#. ....# ####. ..#.. .###. .####
#...# ..#.. ..#.. ....# ##### ....# #...# .#... #...# ....#
#...# ..#.. .#... ....# ...#. #...# #...# .#... #...# ...#.
.###. ##### ##### ####. ...#. .###. .###. .#... .###. .##..
"""
GLYPHS = np.array([[[dot == "#" for dot in row] for row in FONT.split()[digit::10]] for digit in range(10)], np.float32)
"""Ten pictures of 7 rows and 5 columns, in which ink is 1 and paper is 0."""

CELL_HEIGHT, CELL_WIDTH = 9, 7
"""Each digit stands somewhere in a cell of its own, which is two pixels higher and wider than the digit."""

# In ONNX's text form. `match` slides a template of each digit along the line, `offset` and `relu` keep the scores of
# the close matches, `pool` takes each digit's best score in each cell, and `softmax` turns those into probabilities.
NETWORK = f"""
<ir_version: 8, opset_import: ["" : 17]>
digits (float[lines, 1, {CELL_HEIGHT}, width] picture) => (float[lines, 10, 1, cells] probabilities) {{
    [match] scores = Conv(picture, templates)
    [offset] margins = Add(scores, offsets)
    [relu] close = Relu(margins)
    [pool] best = MaxPool<kernel_shape = [3, 3], strides = [1, {CELL_WIDTH}]>(close)
    [softmax] probabilities = Softmax<axis = 1>(best)
}}
"""


def demo(
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Also save the model, as ONNX.")] = None,
) -> None:
    """Read noisy digits with a small network, and check the result against the reference backend."""
    generator = np.random.default_rng(0)
    digits = generator.integers(10, size=(100, 10))
    pictures, model = draw(digits, generator), make_model()
    with errors_as_one_line():
        if output:
            output.write_bytes(model)
        net, reference = readNetFromONNX(model), readNetFromONNX(model)
        reference.setPreferableBackend(DNN_BACKEND_REFERENCE)
        net.setInput(pictures)
        reference.setInput(pictures)
        with progress_of(net):
            compiled, first_time = _forward_and_seconds(net)
        compiled_time = min(_forward_and_seconds(net)[1] for _ in range(20))
        interpreted, interpreted_time = _forward_and_seconds(reference)

        read = compiled.argmax(axis=1)[:, 0]
        _show_line(pictures[0, 0], read[0])
        _show_layers(net)
        say(f"Read {np.sum(read == digits):,} of {digits.size:,} digits correctly, on {len(digits)} such lines")
        say(f"Reference backend: {interpreted_time * 1e3:9.2f} ms")
        say(f"Compiled:          {compiled_time * 1e3:9.2f} ms  (the first call took {first_time:.2f} s)")
        agree = np.allclose(compiled, interpreted, rtol=0, atol=1e-4)  # The sums run in another order.
        expect(agree, "the compiled result differs from the reference backend's. Please report this.")
    say("The two results agree.")
    if output:
        say(f"Wrote {output}")


def draw(digits: Array, generator: np.random.Generator) -> Array:
    """A noisy picture of each row of digits. The shape is (lines, 1, height, width)."""
    lines, cells = digits.shape
    pictures = generator.normal(0, 0.15, (lines, 1, CELL_HEIGHT, cells * CELL_WIDTH)).astype(np.float32)
    for (line, cell), digit in np.ndenumerate(digits):
        top, left = generator.integers(3), cell * CELL_WIDTH + generator.integers(2)  # so that neighbours never touch
        pictures[line, 0, top : top + 7, left : left + 5] += GLYPHS[digit]
    return pictures


def make_model() -> bytes:
    """The contents of an ONNX file. Its weights come from the font, so it needs no training."""
    from onnx import numpy_helper, parser  # The onnx package is slow to import.

    # A template scores 1 for ink where its digit has ink, and -1 for ink elsewhere. So a perfect match scores the
    # digit's own amount of ink, and each wrong pixel costs 1. With the offset, that is 8 less the wrong pixels.
    templates = 2 * GLYPHS[:, None] - 1
    offsets = 8 - GLYPHS.sum(axis=(1, 2), keepdims=True)
    model = parser.parse_model(NETWORK)
    model.graph.initializer.append(numpy_helper.from_array(templates, "templates"))
    model.graph.initializer.append(numpy_helper.from_array(offsets, "offsets"))
    return model.SerializeToString()


def _forward_and_seconds(net: Net) -> tuple[Array, float]:
    start = time.perf_counter()
    return net.forward(), time.perf_counter() - start


def _show_line(picture: Array, digits: Array) -> None:
    """The picture in three shades, with what the network read under each cell."""
    for row in np.digitize(picture, [0.2, 0.5]):
        say("".join(" .#"[shade] for shade in row))
    say("".join(f"  {digit}".ljust(CELL_WIDTH) for digit in digits) + "<- read")
    say("")


def _show_layers(net: Net) -> None:
    """A layer that is fused into an earlier one takes no time of its own."""
    rows, producer = [], ""
    for name, nanoseconds in zip(net.getLayerNames(), net.getPerfProfile()[1]):
        if name not in net.getUnconnectedOutLayersNames():  # That last layer only names the output.
            producer = name if nanoseconds else producer
            rows.append((name, net.getLayer(name).type, "its own" if nanoseconds else f"fused into {producer}"))
    print_table(["Layer", "Type", "Kernel"], [], rows)
    say("")
