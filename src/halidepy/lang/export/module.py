"""Module: a pipeline with a name, arguments and targets, from which each kind of file can be made."""

from __future__ import annotations

import html
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from halidepy.codegen.c.extension import python_extension
from halidepy.codegen.c.header import header, registration
from halidepy.codegen.c.names import identifier
from halidepy.errors import HalideError
from halidepy.ir.function import Image, Parameter
from halidepy.ir.printer import format_block
from halidepy.ir.program import Program
from halidepy.ir.signature import Signature
from halidepy.lang.export import files
from halidepy.lang.export.files import OutputFileType, PathLike
from halidepy.lang.export.refusals import check_can_dispatch, check_function_name, refuse_what_needs_python
from halidepy.lang.left_out import ExplainsWhatIsLeftOut
from halidepy.lang.run.argument import listed_inputs
from halidepy.lang.storing.writer import program_to_bytes
from halidepy.lower.bounds.c_arguments import c_layouts
from halidepy.lower.bounds.constraints import check_constant_constraints
from halidepy.lower.passes import lower
from halidepy.target import Target, TargetFeature

if TYPE_CHECKING:
    from halidepy.runtime.standalone.objects import Objects

Makers = dict[OutputFileType, Callable[[], str | bytes]]


class Module(ExplainsWhatIsLeftOut):
    """What `compile_to_module` returns. With several targets, the first that a processor can run is used there."""

    def __init__(self, program: Program, arguments: Sequence[Any], fn_name: str, targets: Sequence[Target]) -> None:
        check_can_dispatch(targets)
        self._program, self._targets = program, [target.for_export() for target in targets]
        for target in self._targets:
            refuse_what_needs_python(program, target)
        name = fn_name or identifier(program.outputs[0].name)
        check_function_name(name, self._targets[0])
        has_context = targets[0].has_feature(TargetFeature.UserContext)
        inputs = _inputs(program, arguments)
        self._signature = Signature(name, inputs, tuple(program.output_buffers), program.parameters, has_context)
        self._for_each_target = [self] * len(targets)
        """A Generator makes another pipeline for each, since its schedule may depend on the target."""

    def name(self) -> str:
        """That of the function in C."""
        return self._signature.name

    def target(self) -> Target:
        """The last, which asks the least of a processor."""
        return Target(str(self._targets[-1]))

    def compile(self, outputs: Mapping[OutputFileType, PathLike]) -> None:
        """Write each kind of file to its path."""
        files.write(outputs, self._makers())

    def _makers(self) -> Makers:
        kind = OutputFileType
        return object_makers(lambda: self._objects) | {
            kind.c_header: partial(header, self._signature, self._targets),
            kind.c_source: self._c_source,
            kind.python_extension: partial(python_extension, self._signature, self._targets),
            kind.registration: partial(registration, self._signature),
            kind.hlpipe: partial(program_to_bytes, self._program),
            kind.stmt: self._statements,
            kind.stmt_html: lambda: as_page(self.name(), self._statements()),
            kind.conceptual_stmt: partial(self._statements, "simplify"),
            kind.conceptual_stmt_html: lambda: as_page(self.name(), self._statements("simplify")),
        }

    def _c_source(self) -> str:
        """For the last target, since C source does not choose among processors."""
        from halidepy.codegen.c.source.file import c_source

        module = self._for_each_target[-1]
        return c_source(module._signature, module._program, self._targets[-1])

    def _statements(self, until: str | None = None) -> str:
        return format_block(lower(self._program, self._targets[0], c_layouts(self._program), until).body)

    @cached_property
    def _objects(self) -> Objects:
        from halidepy.codegen.standalone.module import StandaloneModule
        from halidepy.codegen.standalone.pipeline import PipelineFunction, Version
        from halidepy.runtime.standalone.objects import Objects

        versions = []
        for number, (module, target) in enumerate(zip(self._for_each_target, self._targets)):
            program = module._program
            body = StandaloneModule(lower(program, target, c_layouts(program)), f"{self.name()}.{number}")
            versions.append(Version(module._signature, program, body))
        function = PipelineFunction(versions)
        return Objects(self._targets[-1], function, [version.body for version in versions])


def object_makers(objects: Callable[[], Objects]) -> Makers:
    return {
        OutputFileType.object: lambda: objects().object_code(),
        OutputFileType.static_library: lambda: objects().library(),
        OutputFileType.assembly: lambda: objects().linked().assembly(),
        OutputFileType.llvm_assembly: lambda: objects().linked().ir(),
        OutputFileType.bitcode: lambda: objects().linked().bitcode(),
    }


def as_page(title: str, text: str) -> str:
    head = f'<!DOCTYPE html>\n<meta charset="utf-8">\n<title>{html.escape(title)}</title>\n'
    return f"{head}<pre>{html.escape(text)}</pre>\n"


def _inputs(program: Program, arguments: Sequence[Any]) -> tuple[Parameter, ...]:
    from halidepy.codegen.standalone.pipeline import as_dense
    from halidepy.runtime.jit.arguments import check_image

    inputs = tuple(listed_inputs(program, arguments, "Add it to the list, or pass infer_arguments()."))
    for position, parameter in enumerate(inputs):
        if parameter in (*inputs[:position], *program.output_buffers):
            raise HalideError(f"{parameter.name} is among the arguments twice.", "List each input once, and no output.")
    built_in = {}
    for parameter in program.inputs:
        if parameter not in inputs and isinstance(parameter.argument, Image):
            built_in[parameter] = as_dense(parameter, check_image(parameter, parameter.argument), program)
    check_constant_constraints(
        Program((), {}, {each: program.parameters[each] for each in built_in}), [*built_in.values()]
    )
    return inputs
