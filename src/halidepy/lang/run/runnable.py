"""What a Func and a Pipeline share: being compiled, run and looked into."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any

from halidepy.codegen.c.names import identifier
from halidepy.errors import HalideError
from halidepy.ir.expr import Expr
from halidepy.ir.foreign import Routine
from halidepy.ir.function import Function, edit_count
from halidepy.ir.loop_nest import format_loop_nest
from halidepy.ir.printer import format_block
from halidepy.ir.program import Program
from halidepy.lang.buffer.buffer import Buffer
from halidepy.lang.export.methods import ArrayProtocols, name_and_target
from halidepy.lang.export.module import Module, as_page
from halidepy.lang.export.refusals import needs_for_python
from halidepy.lang.run import binding
from halidepy.lang.run.argument import Argument, is_built_in
from halidepy.lang.run.callable import Callable
from halidepy.lang.run.input_bounds import bind_inputs_of_the_needed_size
from halidepy.lang.run.requirements import snapshot_with_requirements
from halidepy.lang.run.targets import target_or_default
from halidepy.lang.schedule.warnings import warn_about_slips
from halidepy.lower.passes import lower
from halidepy.lower.state import Layouts
from halidepy.runtime.host import threads  # noqa: F401  it must see every fork, from the start
from halidepy.target import Target, get_jit_target_from_environment, get_target_from_environment

if TYPE_CHECKING:
    from halidepy.runtime.jit.compiled import Compiled
    from halidepy.runtime.jit.llvm import Optimised

Filename = str | os.PathLike[str] | None


class StmtOutputFormat(Enum):
    """The form in which `compile_to_lowered_stmt` gives the statements."""

    Text = auto()
    """Plain text."""
    HTML = auto()
    """The same text on a web page."""


class Runnable(ArrayProtocols):
    _latest: tuple[int, str | None, Compiled] | None = None
    """What was last compiled, after the edit count at which it was known to be current and the target asked for."""
    _jit_target: Target | None = None
    """What `compile_jit` was last given."""

    def _outputs(self) -> tuple[Function, ...]:
        raise NotImplementedError

    def _requirements(self) -> tuple[Expr, ...]:
        return ()

    def _program(self) -> Program:
        return snapshot_with_requirements(self._outputs(), self._requirements())

    def _checked_program(self) -> Program:
        program = self._program()
        warn_about_slips(program)
        return program

    def _compiled(self, target: Target | None) -> Compiled:
        edits, asked, latest = edit_count(), None if target is None else str(target), self._latest
        if latest and latest[1] == asked and (latest[0] == edits or latest[2].program.is_current()):
            compiled = latest[2]
        else:
            from halidepy.runtime.jit.compiled import Compiled  # LLVM is loaded only once something is compiled

            compiled = Compiled(self._checked_program(), target_or_default(target, get_jit_target_from_environment))
        self._latest = edits, asked, compiled
        return compiled

    def realize(self, sizes: Any = (), target: Target | None = None, *, dst: Any = None) -> binding.Realization:
        """Compute the outputs, compiling first if need be.

        `realize([width, height])` returns a new Buffer of those sizes, which starts at 0 in each dimension. Several
        outputs, or a Tuple, give several Buffers. Given Buffers or arrays in place of the sizes, or as `dst`, it fills
        those and returns None.

        Without a target, it uses the one that `compile_jit` was last given, or else the default.
        """
        compiled, destination = self._compiled(target or self._jit_target), sizes if dst is None else dst
        program = compiled.program
        inputs = [each.argument or binding.current_argument(each) for each in program.inputs]
        if type(destination) is Buffer and len(program.output_buffers) == 1:
            compiled.run_again([*inputs, destination._image])
            return None
        if not binding.is_sizes(destination):
            compiled.run([*inputs, *binding.given_outputs(program, destination)])
            return None
        outputs = binding.allocate_outputs(program, destination)
        compiled.run_or_crop([*inputs, *outputs])
        return binding.as_realization(program, outputs)

    def compile_jit(self, target: Target | None = None) -> None:
        """Compile now, so that the first `realize` need not. A `realize` that names no target will use this one."""
        compiled = self._compiled(target)
        compiled.executable(Layouts.dense(compiled.program))
        self._jit_target = copy.deepcopy(target)

    def compile_to_callable(self, arguments: Sequence[Any] = (), target: Target | None = None) -> Callable:
        """A function of these ImageParams and Params and then the output buffers. Later directives do not affect it."""
        compiled = self._compiled(target)
        compiled.executable(Layouts.dense(compiled.program))
        return Callable(compiled, arguments)

    def infer_arguments(self) -> list[Argument]:
        """The inputs: buffers and then scalars, each in order of name."""
        inputs = sorted(self._program().inputs, key=lambda parameter: (parameter.dimensions is None, parameter.name))
        return [Argument(parameter) for parameter in inputs if not isinstance(parameter, Routine)]

    def infer_input_bounds(self, dst: Any, target: Target | None = None) -> None:
        """Bind each unbound ImageParam to a new Buffer that is just large enough for these sizes or output Buffers."""
        bind_inputs_of_the_needed_size(self._program(), dst, target_or_default(target, get_jit_target_from_environment))

    def loop_nest(self) -> str:
        """The schedule's loops and productions, one to a line and indented as they nest."""
        return format_loop_nest(
            lower(self._checked_program(), get_target_from_environment(), until="check_levels").body
        )

    def print_loop_nest(self) -> None:
        """Print `loop_nest()`: the loops that the schedule makes, and where each Func is computed among them."""
        print(self.loop_nest(), end="")

    def _repr_html_(self) -> str | None:
        """For Jupyter, which shows the plain `repr` while there is no definition to draw."""
        from halidepy.drawing.notebook import as_html

        try:
            program = self._program()
        except HalideError:
            return None
        return as_html(program, get_target_from_environment())

    # These return the text, and write it too if they are given a file name.

    def compile_to_lowered_stmt(
        self,
        filename: Filename = None,
        arguments: Sequence[Any] = (),
        fmt: StmtOutputFormat = StmtOutputFormat.Text,
        target: Target | None = None,
        *,
        after: str | None = None,
    ) -> str:
        """The statements that machine code is made from or, given `after`, those after the pass of that name.

        It returns the text, and writes it to `filename` too if there is one. `arguments` is ignored.
        """
        text = format_block(
            lower(self._checked_program(), target_or_default(target, get_target_from_environment), until=after).body
        )
        if fmt is StmtOutputFormat.HTML:
            text = as_page(", ".join(func.name for func in self._outputs()), text)
        return _written(filename, text)

    def compile_to_conceptual_stmt(
        self,
        filename: Filename = None,
        arguments: Sequence[Any] = (),
        fmt: StmtOutputFormat = StmtOutputFormat.Text,
        target: Target | None = None,
    ) -> str:
        """The statements while they still use coordinates, before storage is flattened and loops are vectorized.

        The arguments are as for `compile_to_lowered_stmt`.
        """
        return self.compile_to_lowered_stmt(filename, arguments, fmt, target, after="simplify")

    def compile_to_llvm_assembly(
        self,
        filename: Filename = None,
        arguments: Sequence[Any] = (),
        fn_name: str | Target = "",
        target: Target | None = None,
    ) -> str:
        """The LLVM IR of what `compile_to_assembly` gives, after optimisation."""
        return _written(filename, self._optimised(filename, arguments, *name_and_target(fn_name, target)).ir())

    def compile_to_assembly(
        self,
        filename: Filename = None,
        arguments: Sequence[Any] = (),
        fn_name: str | Target = "",
        target: Target | None = None,
    ) -> str:
        """The pipeline's machine code, as assembly. It is returned, and written to `filename` too if there is one.

        With a file or a function's name, `fn_name`, it is the code of `compile_to_object`. With neither it is the
        JIT's for arrays whose first dimension is dense, which is shorter to read. A pipeline that needs Python can only
        show the JIT's. `arguments` orders the inputs, and those that are not listed come last.
        """
        return _written(filename, self._optimised(filename, arguments, *name_and_target(fn_name, target)).assembly())

    def compile_to_device_source(self, filename: Filename = None, target: Target | None = None) -> str:
        """What the GPU's driver is given: the kernels in OpenCL C, or in PTX. It needs no GPU."""
        from halidepy.codegen.llvm.module import Module
        from halidepy.runtime.jit.executable import device_source

        module = Module(lower(self._checked_program(), target_or_default(target, get_target_from_environment)))
        return _written(filename, device_source(module))

    def _optimised(self, filename: Filename, arguments: Sequence[Any], name: str, target: Target | None) -> Optimised:
        from halidepy.codegen.llvm import module
        from halidepy.runtime.jit.llvm import Optimised

        program, target = self._checked_program(), target_or_default(target, get_target_from_environment)
        name = name and identifier(name)
        if (filename or name) and not any(needs_for_python(program, target)):
            listed = [Argument(each)._parameter for each in arguments]
            others = (each._parameter for each in self.infer_arguments() if not is_built_in(each._parameter))
            return Module(program, [*dict.fromkeys([*listed, *others])], name, [target])._objects.linked()
        return Optimised(module.Module(lower(program, target), name or module.ENTRY).text(), target)


def program_of(pipeline: object) -> Program:
    if not isinstance(pipeline, Runnable):
        raise HalideError(
            f"{pipeline!r} is not a Func or a Pipeline.",
            "Pass the Func itself, without indexing it. For a function under @hl.jit, pass function.trace(arguments).",
        )
    return pipeline._program()


def _written(filename: Filename, text: str) -> str:
    if filename is not None:
        Path(filename).write_text(text, "utf-8")
    return text
