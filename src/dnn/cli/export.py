"""`halidepy-dnn export`."""

from pathlib import Path
from typing import Annotated

import typer

from dnn.cli.arguments import ConfigFile, InputShapes, ModelFile, Scheduler, input_shapes, read_net
from dnn.cli.output import errors_as_one_line, progress_of, say


def export(
    model: ModelFile,
    name: Annotated[str, typer.Option(help="That of the function and of its files.", show_default=False)],
    config: ConfigFile = None,
    shape: InputShapes = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write into.")] = Path(),
    target: Annotated[
        str, typer.Option(help="Where it is to run, as in x86-64-linux-avx2 or arm-64-android.")
    ] = "host",
    outputs: Annotated[
        str | None, typer.Option(help="Tensors to give, between commas. By default, the model's.")
    ] = None,
    scheduler: Scheduler = None,
) -> None:
    """Write the network as a header and a static library, with its weights inside, for a program in C or C++."""
    with errors_as_one_line():
        net = read_net(model, config, scheduler)
        wanted = [each.strip() for each in outputs.split(",")] if outputs else None
        with progress_of(net):
            net.export(name, output, input_shapes(net, shape), wanted, target)
    say(f"Wrote {output / name}.h and its library")
