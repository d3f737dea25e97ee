"""From the words of a command line to a Net, its inputs, sizes and labels."""

import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Annotated

import numpy as np
import typer

from dnn import limits
from dnn.cli.output import say, spelled
from dnn.errors import error, expect, located
from dnn.graph import Array
from dnn.net.inputs import find_input, usual_shape
from dnn.net.net import Net
from dnn.net.reading import readNet

ModelFile = Annotated[Path, typer.Argument(help="The model: its weights or its definition.", show_default=False)]
ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", "-c", help="The model's other file. By default, the one beside it with the same name."),
]
InputShapes = Annotated[
    list[str] | None,
    typer.Option("--shape", "-s", help="An input's shape, as in 1x3x224x224; once for each. By default, as declared."),
]
InputFiles = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", help="An input's values, as in mask=mask.npy; once for each."),
]
Scheduler = Annotated[Path | None, typer.Option(help="A scheduler file, such as one that `tune` wrote.")]

_PAIRS = {".caffemodel": ".prototxt", ".weights": ".cfg", ".pb": ".pbtxt", ".bin": ".xml"}
_PARTNERS = _PAIRS | {config: weights for weights, config in _PAIRS.items()}


def read_net(model: Path, config: Path | None, scheduler: Path | None = None) -> Net:
    partner = _PARTNERS.get(model.suffix.lower())
    if config is None and partner and model.with_suffix(partner).exists():
        config = model.with_suffix(partner)
    net = readNet(model, config or "")
    if scheduler:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            net.setHalideScheduler(scheduler)
        for warning in caught:
            say(f"warning: {warning.message}", stderr=True)
    return net


def read_labels(path: Path) -> list[str]:
    try:
        return [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeError:
        raise error("the labels must be text in UTF-8", str(path)) from None


def set_inputs_from_files(net: Net, texts: Sequence[str] | None) -> dict[str, Array]:
    """Each text is NAME=FILE. A file alone is for the first input."""
    arrays: dict[str, Array] = {}
    for text in texts or ():
        name, file = text.split("=", 1) if "=" in text else ("", text)
        name = find_input(net._graph, name).name
        expect(name not in arrays, f"--input gives '{name}' twice")
        with located(file):
            arrays[name] = _read_array(file)
            net.setInput(arrays[name], name)
    return arrays


def _read_array(file: str) -> Array:
    try:
        # Mapped, so that a damaged header cannot ask for more memory than the file has data.
        return np.array(np.lib.format.open_memmap(file, "r"))
    except (ValueError, EOFError, OverflowError, SyntaxError, TokenError) as problem:
        raise error(f"this is not a .npy file of numbers ({problem})") from None


def set_random_inputs(net: Net, texts: Sequence[str] | None, known: Mapping[str, Array] = {}) -> list[tuple[int, ...]]:
    """All but the `known` ones, which are set already. It gives every input's shape."""
    shapes, generator = input_shapes(net, texts, known), np.random.default_rng(0)
    for given, sizes in zip(net.getInputs(), shapes):
        if given.name not in known:
            values = generator.random(sizes, np.float32) if given.dtype.kind == "f" else np.ones(sizes, given.dtype)
            net.setInput(values, given.name)
    return shapes


def input_shapes(net: Net, texts: Sequence[str] | None, known: Mapping[str, Array] = {}) -> list[tuple[int, ...]]:
    """For the inputs that are not `known`: those given, then those declared. An open batch size is taken to be 1."""
    shapes = [parse_sizes(text) for text in texts or ()]
    inputs = [given for given in net.getInputs() if given.name not in known]
    counted = f"{len(inputs)} inputs" + " that --input does not give" * bool(known)
    expect(len(shapes) <= len(inputs), f"{len(shapes)} shapes were given, but the network has {counted}")
    for given in inputs[len(shapes) :]:
        if (shape := usual_shape(given)) is None:
            declared = "no shape" if given.shape is None else f"the open shape {spelled(given.shape)}"
            raise error(f"the input '{given.name}' has {declared}: give one with --shape")
        shapes.append(shape)
    return [known[given.name].shape if given.name in known else shapes.pop(0) for given in net.getInputs()]


def parse_sizes(text: str) -> tuple[int, ...]:
    parts = re.split(r"\s*[x,\N{MULTIPLICATION SIGN}]\s*", text.lower().strip(" ()[]"))
    expect(
        all(re.fullmatch(r"[1-9]\d{0,9}", part) for part in parts), f"'{text}' is not a list of sizes like 3x224x224"
    )
    return limits.check_shape(map(int, parts), "the input")


def per_channel(text: str, option: str) -> list[float]:
    try:
        fractions = [part.partition("/") for part in text.strip(" ()[]").split(",")]
        numbers = [float(numerator) / float(denominator or 1) for numerator, _, denominator in fractions]
    except (ValueError, ZeroDivisionError):
        numbers = []
    expect(len(numbers) in (1, 3), f"{option} takes one number or three, as in 1/255 or 104,117,123, not '{text}'")
    return numbers * (3 // len(numbers))
