"""The `halidepy-dnn` command: describe a network, run it on a picture, and time, tune or show its layers."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image
from rich.filesize import decimal

from dnn import tuning
from dnn.cli.arguments import (
    ConfigFile,
    InputShapes,
    ModelFile,
    Scheduler,
    input_shapes,
    parse_sizes,
    per_channel,
    read_labels,
    read_net,
    set_random_inputs,
)
from dnn.cli.output import bar, draw_boxes, errors_as_one_line, print_table, progress_of, say, spelled
from dnn.cli.picture import read_picture
from dnn.errors import expect
from dnn.graph import Array
from dnn.models import DETECTION_LAYERS, DetectionModel, Model, callers_inputs, last_layer_type, takes_image_info
from dnn.net.net import Net
from dnn.scheduler_file import format_kernels

app = typer.Typer(
    help="Describe, run and time trained networks: ONNX, Caffe, Darknet, TensorFlow, TFLite, Torch7 and Intel IR.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def info(model: ModelFile, config: ConfigFile = None, shape: InputShapes = None) -> None:
    """List the layers with their shapes, arithmetic and memory."""
    with errors_as_one_line():
        net = read_net(model, config)
        shapes = input_shapes(net, shape)
        costs = net._measure(shapes)[1:]
    rows = [
        (
            name,
            net.getLayer(name).type,
            ", ".join(spelled(tensor.shape) if tensor else "?" for tensor in cost.outputs),
            f"{cost.flops:,}",
            decimal(cost.weight_bytes) if cost.weight_bytes else "",
        )
        for name, cost in zip(net.getLayerNames(), costs)
    ]
    print_table(["Layer", "Type", "Output"], ["FLOPs", "Weights"], rows)
    for given, sizes in zip(net.getInputs(), shapes):
        say(f"Input: {given.name} {spelled(sizes)} {given.dtype}")
    say(f"Outputs: {', '.join(net.getUnconnectedOutLayersNames())}")
    weights, blobs = net.getMemoryConsumption(shapes)
    say(
        f"{len(costs)} layers, {net.getFLOPS(shapes):,} FLOPs, {decimal(weights)} of weights, {decimal(blobs)} of blobs"
    )


@app.command()
def run(
    model: ModelFile,
    image: Annotated[Path, typer.Argument(help="The picture.", show_default=False)],
    config: ConfigFile = None,
    size: Annotated[str | None, typer.Option(help="WIDTHxHEIGHT to resize to. By default, as declared.")] = None,
    scale: Annotated[str | None, typer.Option(help="Factor, as in 1/255 (Darknet's default; otherwise 1).")] = None,
    mean: Annotated[str, typer.Option(help="Subtracted before scaling: one number, or one for each channel.")] = "0",
    rgb: Annotated[bool | None, typer.Option("--rgb/--bgr", help="Channel order: BGR, but RGB for Darknet.")] = None,
    gray: Annotated[bool, typer.Option("--gray", help="Give one channel, as a model that declares one gets.")] = False,
    crop: Annotated[bool, typer.Option("--crop", help="Keep the aspect ratio, and crop the centre.")] = False,
    labels: Annotated[Path | None, typer.Option(help="A text file with a class name on each line.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to list.")] = 5,
    threshold: Annotated[float, typer.Option(min=0, help="The least confidence of a box.")] = 0.5,
    nms: Annotated[float, typer.Option(min=0, max=1, help="The most that YOLO's boxes may overlap.")] = 0.4,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Where to draw; IMAGE-boxes.png here.")] = None,
) -> None:
    """Run a picture through the network, and list the top classes or draw the boxes found."""
    with errors_as_one_line():
        net = read_net(model, config)
        names, picture = read_labels(labels) if labels else [], read_picture(image)
        inputs = callers_inputs(net)
        expect(len(inputs) == 1, f"`run` needs a network with one input, not {len(inputs)}")
        declared = inputs[0].shape or (None,) * 4
        expect(len(declared) == 4, f"`run` needs a network that takes a picture, not the shape {spelled(declared)}")
        frame = np.asarray(picture.convert("L")) if gray or declared[1] == 1 else np.asarray(picture)[:, :, ::-1]

        runner = DetectionModel(net) if last_layer_type(net) in DETECTION_LAYERS else Model(net)
        darknet = model.suffix.lower() in (".cfg", ".weights")
        runner.setInputScale(per_channel(scale or ("1/255" if darknet else "1"), "--scale"))
        runner.setInputMean(per_channel(mean, "--mean")).setInputCrop(crop)
        runner.setInputSwapRB(darknet if rgb is None else rgb)
        if size or not all(isinstance(side, int) for side in declared[2:]):
            runner.setInputSize(parse_sizes(size) if size else picture.size)

        def label(number: int) -> str:
            return names[number] if 0 <= number < len(names) else f"class {number}"

        if isinstance(runner, DetectionModel):
            expect(not crop, "--crop would misplace the boxes, which refer to the whole picture")
            with progress_of(net):
                found = [(int(n), label(n), score, box) for n, score, box in zip(*runner.detect(frame, threshold, nms))]
            if takes_image_info(net):  # Such a net's boxes are in the pixels of the resized picture.
                zoom = np.tile(np.divide(picture.size, np.array(runner._param.size)), 2)
                found = [(n, name, score, np.rint(box * zoom).astype(int)) for n, name, score, box in found]
            _show_boxes(found, picture, output or Path(f"{image.stem}-boxes.png"))
        else:
            with progress_of(net):
                results = runner.predict(frame)
            _show_outputs(net, results, label, top)


def _show_boxes(found: list[tuple[int, str, float, Array]], picture: Image.Image, output: Path) -> None:
    rows = [(name, f"{score:.3f}", *map(str, box)) for _, name, score, box in found]
    print_table(["Class"], ["Confidence", "X", "Y", "Width", "Height"], rows)
    draw_boxes(picture, found, output)
    say(f"Drew {len(found)} {'box' if len(found) == 1 else 'boxes'} in {output}")


def _show_outputs(net: Net, results: tuple[Array, ...], label: Callable[[int], str], top: int) -> None:
    """The best classes of a single vector, and otherwise each output's shape and range."""
    if len(results) == 1 and results[0].size in results[0].shape:
        scores = results[0].ravel().astype(float)
        best = np.argsort(-scores, kind="stable")[:top]
        print_table(["Class"], ["Score"], [(label(number), f"{scores[number]:.4f}") for number in best])
    else:
        rows = [
            (name, spelled(result.shape), *(f"{f(result):.4g}" if result.size else "" for f in (np.min, np.max)))
            for name, result in zip(net.getUnconnectedOutLayersNames(), results)
        ]
        print_table(["Output", "Shape"], ["Least", "Greatest"], rows)


@app.command()
def bench(
    model: ModelFile,
    config: ConfigFile = None,
    shape: InputShapes = None,
    runs: Annotated[int, typer.Option(min=1, help="How many timed runs to take the median of.")] = 20,
    scheduler: Scheduler = None,
) -> None:
    """Time each layer on random input. A layer that is fused into another counts towards that one."""
    with errors_as_one_line():
        net = read_net(model, config, scheduler)
        shapes = set_random_inputs(net, shape)
        with progress_of(net):
            first, _ = _timed_forward(net)
        totals, profiles = zip(*(_timed_forward(net) for _ in range(runs)))
        flops = net.getFLOPS(shapes)
    seconds, total = np.median(profiles, axis=0), float(np.median(totals))
    rows = [
        (name, net.getLayer(name).type, f"{1e3 * taken:.3f}", f"{taken / seconds.sum():.1%}")
        for name, taken in zip(net.getLayerNames(), seconds)
        if taken
    ]
    print_table(["Layer", "Type"], ["ms", "Share"], rows)
    say(f"Median of {runs} runs: {1e3 * total:.3f} ms, {flops / total / 1e9:.1f} GFLOP/s")
    say(f"First run, with compiling: {first:.2f} s")


@app.command()
def tune(
    model: ModelFile,
    config: ConfigFile = None,
    shape: InputShapes = None,
    seconds: Annotated[int, typer.Option(min=1, help="How long to search, after the first forward.")] = 60,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Where to save; MODEL-tuned.yml here.")] = None,
) -> None:
    """Search for faster kernels on this machine, and save them in a file for setHalideScheduler."""
    output = output or Path(f"{model.stem}-tuned.yml")
    with errors_as_one_line():
        net = read_net(model, config)
        set_random_inputs(net, shape)
        with progress_of(net):
            taken = np.median([_timed_forward(net)[1] for _ in range(3)], axis=0)
        output.open("a").close()  # A file that cannot be written should not cost a whole search.
        sites = tuning.find_sites(net._traces(), net._options, dict(zip(net.getLayerNames(), taken)))
        with bar("Tuning") as show:
            gains, finished = tuning.search(sites, seconds, lambda spent: show(min(int(spent), seconds), seconds))
        choices = {layer: gain.choice for gain in gains for layer in gain.layers}
        output.write_text(format_kernels(choices), encoding="utf-8")
    rows = [
        (layer, "Winograd" if choice.winograd else "direct", spelled(choice.tile or ()), f"{1 - share:.0%}")
        for layers, choice, share in gains
        for layer in layers
    ]
    if rows:
        print_table(["Layer", "Kernel", "Tile"], ["Time saved"], rows)
    say(f"Layer shapes searched in full: {finished} of {len(sites)}. Choices saved in {output}: {len(choices)}")


@app.command()
def loops(
    model: ModelFile,
    layer: Annotated[str, typer.Argument(help="The layer's name, as `info` lists it.", show_default=False)],
    config: ConfigFile = None,
    shape: InputShapes = None,
    scheduler: Scheduler = None,
    dot: Annotated[Path | None, typer.Option(help="Also draw the loops in this file, for Graphviz.")] = None,
) -> None:
    """Print the loops that compute a layer."""
    with errors_as_one_line():
        net = read_net(model, config, scheduler)
        set_random_inputs(net, shape)
        nest = net.getLoopNest(layer)
        if dot:
            dot.write_text(net.drawLoopNest(layer).source, encoding="utf-8")
    for line in nest.splitlines():
        say(line)


def _timed_forward(net: Net) -> tuple[float, Array]:
    """The seconds of one forward: in all, and in each layer."""
    names = net.getUnconnectedOutLayersNames()
    start = time.perf_counter()
    net.forward(names)
    return time.perf_counter() - start, net.getPerfProfile()[1] / 1e9
