"""The `compile_to` family of a Func and a Pipeline, with Halide's signatures."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from halidepy.codegen.c.names import identifier
from halidepy.errors import HalideError
from halidepy.ir.program import Program
from halidepy.lang.export import files
from halidepy.lang.export.files import LinkageType, OutputFileType, PathLike
from halidepy.lang.export.module import Module, object_makers
from halidepy.lang.left_out import ExplainsWhatIsLeftOut
from halidepy.lang.run.targets import target_or_default
from halidepy.target import Target, TargetFeature, get_target_from_environment

_Kind = OutputFileType


class ArrayProtocols(ExplainsWhatIsLeftOut):
    """In each method, `arguments` lists the ImageParams and Params in the order in which C is to pass them, before the
    outputs. A Buffer that is not listed goes into the code. The function is called `fn_name`, or else after the first
    output. The target is by default the one that HL_TARGET names, or the host."""

    def _checked_program(self) -> Program:
        raise NotImplementedError

    def compile_to_module(
        self,
        arguments: Sequence[Any],
        fn_name: str = "",
        target: Target | None = None,
        linkage: LinkageType = LinkageType.ExternalPlusMetadata,
    ) -> Module:
        """Fix the function's name, arguments and target. `Module.compile` then writes any of its files."""
        if linkage is LinkageType.Internal:
            raise HalideError("A function with internal linkage could never be called.", "Leave the linkage out.")
        return Module(self._checked_program(), arguments, fn_name, [_chosen(target)])

    def compile_to(
        self,
        outputs: Mapping[OutputFileType, PathLike],
        arguments: Sequence[Any],
        fn_name: str,
        target: Target | None = None,
    ) -> None:
        """Write several kinds of file, each to its path, from one compilation."""
        self.compile_to_module(arguments, fn_name, target).compile(outputs)

    def compile_to_static_library(
        self, filename_prefix: PathLike, arguments: Sequence[Any], fn_name: str = "", target: Target | None = None
    ) -> None:
        """Write `PREFIX.h` and `PREFIX.a`, which for Windows is `PREFIX.lib`."""
        outputs = files.named(filename_prefix, _chosen(target), _Kind.c_header, _Kind.static_library)
        self.compile_to(outputs, arguments, fn_name, target)

    def compile_to_file(
        self, filename_prefix: PathLike, arguments: Sequence[Any], fn_name: str = "", target: Target | None = None
    ) -> None:
        """Write `PREFIX.h` and `PREFIX.o`, which for Windows is `PREFIX.obj`."""
        outputs = files.named(filename_prefix, _chosen(target), _Kind.c_header, _Kind.object)
        self.compile_to(outputs, arguments, fn_name, target)

    def compile_to_header(
        self, filename: PathLike, arguments: Sequence[Any], fn_name: str = "", target: Target | None = None
    ) -> None:
        """Write the function's declaration, for C and C++."""
        self.compile_to({_Kind.c_header: filename}, arguments, fn_name, target)

    def compile_to_object(
        self, filename: PathLike, arguments: Sequence[Any], fn_name: str | Target = "", target: Target | None = None
    ) -> None:
        """Write an object file. It holds the runtime too, unless the target has `no_runtime`."""
        self.compile_to({_Kind.object: filename}, arguments, *name_and_target(fn_name, target))

    def compile_to_bitcode(
        self, filename: PathLike, arguments: Sequence[Any], fn_name: str | Target = "", target: Target | None = None
    ) -> None:
        """Write the same code as LLVM's bitcode."""
        self.compile_to({_Kind.bitcode: filename}, arguments, *name_and_target(fn_name, target))

    def compile_to_c(
        self, filename: PathLike, arguments: Sequence[Any], fn_name: str = "", target: Target | None = None
    ) -> None:
        """Write the function as source that compiles as C99 or as C++, with the loops that the schedule gives."""
        self.compile_to({_Kind.c_source: filename}, arguments, fn_name, target)

    def compile_to_multitarget_static_library(
        self, filename_prefix: PathLike, arguments: Sequence[Any], targets: Sequence[Target]
    ) -> None:
        """Write a header, and a library that uses the first of the targets that the processor can run.

        The function has the file's name.
        """
        self._for_each_target(filename_prefix, arguments, targets, _Kind.static_library)

    def compile_to_multitarget_object_files(
        self,
        filename_prefix: PathLike,
        arguments: Sequence[Any],
        targets: Sequence[Target],
        suffixes: Sequence[str] = (),
    ) -> None:
        """The same as one object file, `PREFIX.o`. Halide writes one for each target, which `suffixes` would name."""
        self._for_each_target(filename_prefix, arguments, targets, _Kind.object)

    def _for_each_target(
        self, prefix: PathLike, arguments: Sequence[Any], targets: Sequence[Target], kind: OutputFileType
    ) -> None:
        module = Module(self._checked_program(), arguments, identifier(Path(prefix).name), list(map(_chosen, targets)))
        module.compile(files.named(prefix, module.target(), _Kind.c_header, kind))


def compile_standalone_runtime(
    filename: PathLike | Mapping[OutputFileType, PathLike] = "",
    target: Target | None = None,
    *,
    outputs: Mapping[OutputFileType, PathLike] | None = None,
) -> dict[OutputFileType, str] | None:
    """Write the runtime alone, for pipelines that were compiled with `no_runtime`.

    Given a path, it writes an object file. Given a path for each kind of file, it writes those, and returns them.
    """
    from halidepy.runtime.standalone.objects import Objects

    wanted = filename if isinstance(filename, Mapping) else outputs
    runtime = Objects(_chosen(target).without_feature(TargetFeature.NoRuntime).for_export())
    files.write({_Kind.object: filename} if wanted is None else wanted, object_makers(lambda: runtime))  # type: ignore[dict-item]
    return None if wanted is None else {kind: os.fspath(path) for kind, path in wanted.items()}


def name_and_target(fn_name: str | Target, target: Target | None) -> tuple[str, Target | None]:
    """Some of Halide's methods let the name be left out before the target."""
    return ("", fn_name) if isinstance(fn_name, Target) else (fn_name, target)


def _chosen(target: Target | None) -> Target:
    return target_or_default(target, get_target_from_environment)
