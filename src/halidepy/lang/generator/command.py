"""`hl.main()`: Halide's command line for Generators."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from halidepy.codegen.c.names import identifier
from halidepy.errors import HalideError
from halidepy.lang.export import files
from halidepy.lang.export.files import OutputFileType
from halidepy.lang.export.methods import compile_standalone_runtime
from halidepy.lang.export.module import Module
from halidepy.lang.generator.generator import GeneratorContext, registered_generator, registered_names
from halidepy.lang.run.targets import target_or_default
from halidepy.target import Target, get_target_from_environment

_Kind = OutputFileType
_OLD_SPELLINGS = {"h": "c_header", "o": "object", "cpp": "c_source", "html": "stmt_html", "py.c": "python_extension"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise HalideError(f"The command line is wrong: {message}.", "Run it with --help.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        description="Compile a Generator ahead of time.", epilog=f"Generators: {', '.join(registered_names())}"
    )
    parser.add_argument("-g", metavar="GENERATOR", help="its name, or that of an alias")
    parser.add_argument("-o", metavar="FOLDER", type=Path, required=True, help="where to write")
    parser.add_argument("-f", metavar="FUNCTION", help="the name in C; by default the Generator's")
    parser.add_argument("-n", metavar="STEM", help="the files' name; by default the function's")
    parser.add_argument("-e", metavar="KINDS", default="c_header,static_library,registration", help="%(default)s")
    parser.add_argument("-r", metavar="STEM", help="write the runtime by itself, under this name")
    parser.add_argument("-v", metavar="1", type=int, default=0, help="list the files")
    parser.add_argument("-s", metavar="AUTOSCHEDULER", help="the same as autoscheduler=NAME")
    parser.add_argument("-d", type=int, choices=[0], help=argparse.SUPPRESS)
    for flag in "-p", "-t":  # Halide's plug-ins and time limit, of which there is no need
        parser.add_argument(flag, help=argparse.SUPPRESS)
    parser.add_argument("settings", nargs="*", metavar="NAME=VALUE", help="target=host, and generator parameters")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """Compile a Generator as the command line says: `python gen.py -g NAME -o FOLDER target=host`.

    `argv` stands in for `sys.argv`. Without it, an error ends the program with one message and the status 1.
    """
    try:
        _run(_parser().parse_intermixed_args((sys.argv if argv is None else argv)[1:]))
    except HalideError as error:
        if argv is not None:
            raise
        raise SystemExit(f"error: {error}") from None


def _run(options: argparse.Namespace) -> None:
    settings = {"autoscheduler": options.s} if options.s else {}
    for setting in options.settings:
        name, equals, settings[name] = setting.partition("=")
        if not equals:
            raise HalideError(f"{setting} is neither a flag nor a setting.", "Write a setting as NAME=VALUE.")
    if "target" not in settings or not (options.g or options.r):
        known = ", ".join(registered_names()) or "none"
        raise HalideError("The command needs -g and a target.", f"Add target=host, and -g with one of: {known}.")
    targets = [
        target_or_default(Target(each), get_target_from_environment) for each in settings.pop("target").split(",")
    ]
    kinds = [_kind(word) for word in options.e.split(",")]
    try:
        options.o.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HalideError(f"The folder {options.o} cannot be made: {error.strerror}.", "Choose another.") from None

    written: list[str] = []
    if options.r:
        linkable = (kind for kind in kinds if kind in (_Kind.object, _Kind.static_library))
        outputs = files.named(options.o / options.r, targets[-1], *linkable)
        compile_standalone_runtime(outputs, targets[-1])
        written += outputs.values()
    if options.g:
        name = options.f or identifier(options.g.rpartition(".")[2])
        outputs = files.named(options.o / (options.n or name), targets[-1], *kinds)
        _compile(options.g, settings, name, targets, outputs)
        written += outputs.values()
    if options.v:
        sys.stdout.writelines(f"Generated file: {path}\n" for path in written)


def _kind(word: str) -> OutputFileType:
    if (name := _OLD_SPELLINGS.get(word, word)) not in _Kind.__members__:
        raise HalideError(f"{word} is no kind of output.", "Give -e kinds such as c_header,static_library,stmt.")
    return OutputFileType[name]


def _compile(
    generator: str, settings: dict[str, str], name: str, targets: list[Target], outputs: dict[OutputFileType, str]
) -> None:
    """A Generator may schedule differently for each target, so it runs once for each."""
    modules, schedules = [], []
    for target in targets:
        with GeneratorContext(target):
            pipeline, inputs, schedule = registered_generator(generator, settings)._alone()
        modules.append(Module(pipeline._checked_program(), inputs, name, targets))
        schedules.append(schedule)
    modules[0]._for_each_target = modules
    files.write(outputs, modules[0]._makers() | {_Kind.schedule: lambda: schedules[0]})
