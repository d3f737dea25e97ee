"""`halidepy-dnn quantize`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image
from rich.filesize import decimal

from dnn.blob import blobFromImage
from dnn.cli.arguments import ConfigFile, ModelFile, parse_sizes, per_channel, read_net
from dnn.cli.output import bar, errors_as_one_line, say, spelled
from dnn.cli.picture import read_picture
from dnn.errors import expect, located
from dnn.graph import Array, Input
from dnn.net.inputs import named
from dnn.net.net import Net
from dnn.quantizer.qdq import quantized


def quantize(
    model: ModelFile,
    pictures: Annotated[Path, typer.Argument(help="A folder of pictures like those that the network will see.")],
    config: ConfigFile = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Where to save; MODEL-int8.onnx here.")] = None,
    size: Annotated[str | None, typer.Option(help="WIDTHxHEIGHT to resize to. By default, as declared.")] = None,
    scale: Annotated[str, typer.Option(help="Factor, as in 1/255: one number, or one for each channel.")] = "1",
    mean: Annotated[str, typer.Option(help="Subtracted before scaling: one number, or one for each channel.")] = "0",
    rgb: Annotated[bool, typer.Option("--rgb/--bgr", help="Channel order.")] = False,
    crop: Annotated[bool, typer.Option("--crop", help="Keep the aspect ratio, and crop the centre.")] = False,
    per_tensor: Annotated[bool, typer.Option("--per-tensor", help="One scale for all of a layer's weights.")] = False,
) -> None:
    """Quantise a network to 8 bits, for the values that it meets on some pictures, and save it as ONNX."""
    from dnn.quantizer.onnx_writer import as_onnx  # The onnx package is slow to import.

    output = output or Path(f"{model.stem}-int8.onnx")
    with errors_as_one_line():
        net, files = read_net(model, config), _pictures_in(pictures)
        graph, (given, *others) = net._complete_graph(), net.getInputs() or [Input("")]
        declared = given.shape or (None,) * 4
        expect(not others and len(declared) == 4, "`quantize` needs a network whose one input is a picture")
        sides = parse_sizes(size) if size else [side for side in declared[:1:-1] if isinstance(side, int)]
        expect(not size or len(sides) == 2, f"--size takes a width and a height, not {spelled(sides)}")
        factors, means = np.array(per_channel(scale, "--scale"), np.float32), per_channel(mean, "--mean")

        def blob(file: Path) -> dict[str, Array]:
            picture = read_picture(file)
            pixels = np.asarray(picture.convert("L") if declared[1] == 1 else picture)
            fitted = tuple(sides) if len(sides) == 2 else picture.size
            centred = blobFromImage(
                pixels if rgb or pixels.ndim == 2 else pixels[..., ::-1], 1, fitted, means, crop=crop
            )
            return named(graph, {given.name: centred * factors[: centred.shape[1], None, None]})

        def batches() -> Iterator[dict[str, Array]]:
            with bar("Calibrating") as show:
                for done, file in enumerate(files):
                    show(done, len(files))
                    yield blob(file)

        with located(graph.source):
            result = quantized(graph, batches(), takes_bytes=False, gives_bytes=False, per_channel=not per_tensor)
            results = Net(result).run(blob(files[0]))
            outputs = [Input(name, (None,) * array.ndim, array.dtype) for name, array in results.items()]
            count = output.write_bytes(as_onnx(result, outputs).SerializeToString())
    say(f"Calibrated on {len(files)} pictures. Saved {output}, of {decimal(count)}")


def _pictures_in(folder: Path) -> list[Path]:
    """By their suffixes, and in any folder inside it too. Hidden files are a system's own notes."""
    expect(folder.is_dir(), f"{folder} is not a folder")
    suffixes = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    found = sorted(file for file in folder.rglob("[!.]*") if file.suffix.lower() in suffixes and file.is_file())
    expect(found, f"there are no pictures in {folder}")
    return found
