"""The `halidepy-dnn` command: describe a network, run it, and time, tune or show its layers."""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import ImageOps
from rich.filesize import decimal

from dnn import tuning
from dnn.cli.arguments import (
    ConfigFile,
    InputFiles,
    InputShapes,
    ModelFile,
    Scheduler,
    input_shapes,
    parse_sizes,
    per_channel,
    read_labels,
    read_net,
    set_inputs_from_files,
    set_random_inputs,
)
from dnn.cli.demo import demo
from dnn.cli.drawing import Drawing
from dnn.cli.export import export
from dnn.cli.output import bar, errors_as_one_line, print_table, progress_of, say, spelled
from dnn.cli.picture import read_picture
from dnn.cli.quantize import quantize
from dnn.cli.results import Report
from dnn.errors import expect
from dnn.graph import Array
from dnn.models.base import callers_inputs, takes_image_info
from dnn.models.detection import DETECTION_LAYERS, DetectionModel, last_layer_type
from dnn.models.yolo import yolo_rows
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
    image: Annotated[Path | None, typer.Argument(help="The picture, unless --input gives every input.")] = None,
    config: ConfigFile = None,
    size: Annotated[str | None, typer.Option(help="WIDTHxHEIGHT to resize to. By default, as declared.")] = None,
    scale: Annotated[str | None, typer.Option(help="Factor, as in 1/255 (YOLO's default; otherwise 1).")] = None,
    mean: Annotated[str, typer.Option(help="Subtracted before scaling: one number, or one for each channel.")] = "0",
    rgb: Annotated[bool | None, typer.Option("--rgb/--bgr", help="Channel order: BGR, but RGB for YOLO.")] = None,
    gray: Annotated[bool, typer.Option("--gray", help="Give one channel, as a model that declares one gets.")] = False,
    crop: Annotated[bool, typer.Option("--crop", help="Keep the aspect ratio, and crop the centre.")] = False,
    labels: Annotated[Path | None, typer.Option(help="A text file with a class name on each line.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to list.")] = 5,
    threshold: Annotated[float, typer.Option(min=0, help="The least confidence of a box.")] = 0.5,
    nms: Annotated[float, typer.Option(min=0, max=1, help="The most that YOLO's boxes may overlap.")] = 0.4,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Where to draw boxes (IMAGE-boxes.png here), a segmentation or a picture."),
    ] = None,
    inputs: InputFiles = None,
    draw: Annotated[Drawing | None, typer.Option(help="What the output is. By default, its channels tell.")] = None,
) -> None:
    """Run the network on a picture or on arrays, and list or draw what it gives."""
    with errors_as_one_line():
        expect(output or not draw, "--draw needs --output, to say where")
        net = read_net(model, config)
        report = Report(read_labels(labels) if labels else [], top, output, draw)
        known, names = set_inputs_from_files(net, inputs), net.getUnconnectedOutLayersNames()
        unset = [given for given in (callers_inputs(net) if image else net.getInputs()) if given.name not in known]
        listed = ", ".join(f"'{given.name}'" for given in unset)
        if image is None:
            expect(not unset, f"there is no value for {listed}: give a picture, or --input NAME=FILE.npy")
            with progress_of(net):
                results = net.forward(list(names))
            report.outputs(names, results)
            report.draw(results)
            return

        picture = read_picture(image)
        expect(unset, "--input gives every input, so none is left for the picture")
        expect(len(unset) == 1, f"the picture is for one of {listed}: give the others with --input NAME=FILE.npy")
        declared = unset[0].shape or (None,) * 4
        expect(len(declared) == 4, f"`run` needs a network that takes a picture, not the shape {spelled(declared)}")
        seen = picture.convert("L") if gray or declared[1] == 1 else picture
        frame = np.asarray(seen) if seen.mode == "L" else np.asarray(seen)[:, :, ::-1]
        sides = [side for side in (declared[3], declared[2]) if isinstance(side, int)]
        usual_size = sides if len(sides) == 2 else picture.size

        runner = DetectionModel(net)  # Until it is asked to detect, it is any Model.
        runner._picture_input = unset[0].name
        runner.setInputSize(parse_sizes(size) if size else usual_size)
        runner.setInputMean(per_channel(mean, "--mean")).setInputCrop(crop)

        def set_scale_and_order(is_yolo: bool) -> None:
            runner.setInputScale(per_channel(scale or ("1/255" if is_yolo else "1"), "--scale"))
            runner.setInputSwapRB(is_yolo if rgb is None else rgb)

        set_scale_and_order(model.suffix.lower() in (".cfg", ".weights"))
        blob_size = np.array(runner._param.size)
        if last_layer_type(net) not in DETECTION_LAYERS:
            with progress_of(net):
                results = runner.predict(frame)
            if draw or yolo_rows(results, runner._param.size) is None:
                report.outputs(names, results)
                width, height = np.rint(blob_size * min(seen.size / blob_size)).astype(int).clip(1).tolist()
                report.draw(results, ImageOps.fit(seen, (width, height)) if crop else seen, runner._param)
                return
            set_scale_and_order(is_yolo=True)  # Only its output has shown what it is.

        expect(not crop, "--crop would misplace the boxes, which refer to the whole picture")
        expect(not draw, f"this network gives boxes, not a {draw}")
        with progress_of(net):
            classes, scores, boxes = map(np.asarray, runner.detect(frame, threshold, nms))
        if takes_image_info(net):  # Such a net's boxes are in the pixels of the resized picture.
            boxes = np.rint(boxes.reshape(-1, 4) * np.tile(picture.size / blob_size, 2)).astype(int)
        report.boxes(classes, scores, boxes, picture, Path(f"{image.stem}-boxes.png"))


@app.command()
def bench(
    model: ModelFile,
    config: ConfigFile = None,
    shape: InputShapes = None,
    runs: Annotated[int, typer.Option(min=1, help="How many timed runs to take the median of.")] = 20,
    scheduler: Scheduler = None,
    inputs: InputFiles = None,
) -> None:
    """Time each layer, on random input unless some is given. A layer fused into another counts towards that one."""
    with errors_as_one_line():
        net = read_net(model, config, scheduler)
        shapes = set_random_inputs(net, shape, set_inputs_from_files(net, inputs))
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


app.command()(quantize)
app.command()(export)
app.command()(demo)


def _timed_forward(net: Net) -> tuple[float, Array]:
    """The seconds of one forward: in all, and in each layer."""
    names = net.getUnconnectedOutLayersNames()
    start = time.perf_counter()
    net.forward(names)
    return time.perf_counter() - start, net.getPerfProfile()[1] / 1e9
