"""The kinds of file that can be asked for."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from enum import Enum
from pathlib import Path
from typing import TypeAlias

from halidepy.errors import HalideError
from halidepy.target import Target, TargetOS

PathLike: TypeAlias = str | os.PathLike[str]


class OutputFileType(Enum):
    """What `compile_to` can write. Each member's value is the usual ending of its file's name."""

    assembly = ".s"
    bitcode = ".bc"
    c_header = ".h"
    c_source = ".halide_generated.cpp"
    compiler_log = ".halide_compiler_log"
    conceptual_stmt = ".conceptual.stmt"
    conceptual_stmt_html = ".conceptual.stmt.html"
    cpp_stub = ".stub.h"
    device_code = ".device_code"
    featurization = ".featurization"
    function_info_header = ".function_info.h"
    hlpipe = ".hlpipe"
    llvm_assembly = ".ll"
    object = ".o"
    python_extension = ".py.cpp"
    pytorch_wrapper = ".pytorch.h"
    registration = ".registration.cpp"
    schedule = ".schedule.h"
    static_library = ".a"
    stmt = ".stmt"
    stmt_html = ".stmt.html"


class LinkageType(Enum):
    """Halide's choices of what to export. halidepy always exports a function, its `_argv` and its `_metadata`."""

    External = 0
    ExternalPlusMetadata = 1
    ExternalPlusArgv = 2
    Internal = 3


def named(prefix: PathLike, target: Target, *kinds: OutputFileType) -> dict[OutputFileType, str]:
    endings = (
        {OutputFileType.object: ".obj", OutputFileType.static_library: ".lib"} if target.os is TargetOS.Windows else {}
    )
    return {kind: os.fspath(prefix) + endings.get(kind, kind.value) for kind in kinds}


def write(
    outputs: Mapping[OutputFileType, PathLike], makers: Mapping[OutputFileType, Callable[[], str | bytes]]
) -> None:
    """Nothing is written unless everything can be made."""
    for kind in outputs:
        if kind not in makers:
            wanted = kind.name if isinstance(kind, OutputFileType) else repr(kind)
            choices = ", ".join(sorted(each.name for each in makers))
            raise HalideError(f"halidepy cannot write the output {wanted} for this.", f"Choose among {choices}.")
    for path, contents in [(path, makers[kind]()) for kind, path in outputs.items()]:
        try:
            Path(path).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        except OSError as error:
            raise HalideError(
                f"{os.fspath(path)} cannot be written: {error.strerror}.", "Choose another place."
            ) from None
