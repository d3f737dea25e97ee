"""The pipeline's function in C. It checks its arguments, answers a bounds query, and then runs the loops."""

from __future__ import annotations

from halidepy.codegen.c.names import c_type
from halidepy.codegen.c.source.helpers import Helpers, names_in
from halidepy.codegen.c.source.metadata import initializers, type_code
from halidepy.codegen.c.source.statements import Statements
from halidepy.codegen.standalone.pipeline import as_dense
from halidepy.ir.build import any_of
from halidepy.ir.foreign import Symbol
from halidepy.ir.function import Image, Parameter
from halidepy.ir.program import Program
from halidepy.ir.signature import Signature, field_of
from halidepy.ir.types import BF16, F16, I32
from halidepy.lower.bounds import c_arguments
from halidepy.lower.input_bounds import touched_boxes
from halidepy.lower.state import Lowering
from halidepy.lower.storage.lifetimes import memories_in
from halidepy.target import TargetFeature

_FIELDS = {
    "address": "(uint64_t)(uintptr_t){}",
    "device": "{}->device",
    "host": "(uint64_t)(uintptr_t){}->host",
    "flags": "{}->flags",
    "type": "hl_type_of({})",
    "dimensions": "(int64_t){}->dimensions",
    "dim": "(uint64_t)(uintptr_t){}->dim",
}


def parameter_type(argument: Parameter) -> str:
    return f"{c_type(argument.type)} " if argument.dimensions is None else "halide_buffer_t *"


class Function(Statements):
    def __init__(self, helpers: Helpers, signature: Signature, program: Program, lowering: Lowering) -> None:
        """The program is as the user wrote it, since a bounds query lowers it afresh."""
        super().__init__(helpers, (each.name for each in program.inputs if isinstance(each, Symbol)), lowering.body)
        self.signature, self.lowering = signature, lowering
        self.names = {
            each: self.name(each.name if each.dimensions is None else f"{each.name}_buffer")
            for each in signature.arguments
        }
        self.hosts: dict[Parameter, str] = {}

        context = "user_context" if signature.has_user_context else "NULL"
        self.droppable("hl_this", f"hl_call hl_this = {{{context}, 0}};")
        for argument, name in self.names.items():
            self._read_scalar(argument, name) if argument.dimensions is None else self._read_buffer(argument, name)
        for parameter in program.inputs:
            if parameter not in self.names and isinstance(parameter.argument, Image):
                self._embed(parameter, as_dense(parameter, parameter.argument, program))
        if not lowering.target.has_feature(TargetFeature.NoBoundsQuery):
            self._answer_query(program)
        if lowering.has_checks:
            tuples = [program.funcs[func].outputs for func in program.outputs]
            with self.braces("/* check the buffers */"):
                self.block(tuple(c_arguments.buffer_checks(signature, tuples)))
        self._name_the_arrays()
        self.block(lowering.body)
        self.line("return 0;")

    def definition(self) -> str:
        parameters = {"user_context": "void *"} if self.signature.has_user_context else {}
        parameters |= {name: parameter_type(argument) for argument, name in self.names.items()}
        body = self.text()
        used = names_in(body)
        unused = "".join(f"    (void){name};\n" for name in parameters if name not in used)
        listed = ", ".join(type_text + name for name, type_text in parameters.items())
        return f"int {self.signature.name}({listed}) {{\n{unused}{body}}}\n"

    def _read_scalar(self, scalar: Parameter, name: str) -> None:
        if scalar.type is F16:
            name = f"(float){name}"
        elif scalar.type is BF16:
            name = self.c.loaded(name, BF16)
        elif scalar.type is I32:
            name = f"(int64_t){name}"
        self.known[scalar.variable] = name

    def _read_buffer(self, buffer: Parameter, name: str) -> None:
        self.known |= {field_of(buffer, field): text.format(name) for field, text in _FIELDS.items()}
        if self.lowering.has_checks:
            for checks in c_arguments.descriptor_checks(buffer):
                self.block(checks)
        for dimension in range(buffer.dimensions or 0):
            for part, var in buffer.shape(dimension)._asdict().items():
                self.bind(var, f"{name}->dim[{dimension}].{part}")
        self.hosts[buffer] = f"{name}->host"

    def _embed(self, buffer: Parameter, image: Image) -> None:
        name = self.hosts[buffer] = f"hl_contents_{len(self.hosts)}"
        values = initializers(self.c, image.array.ravel("K"), buffer.type) or ["0"]
        lines = ",\n".join("    " + ", ".join(values[start : start + 8]) for start in range(0, len(values), 8))
        self.c.definitions[name] = f"static const {self.c.element_type(buffer.type)} {name}[] = {{\n{lines}\n}};\n"
        for var, number in buffer.describe(image).items():
            self.bind(var, self.c.literal(var.type, number))

    def _name_the_arrays(self) -> None:
        memories = memories_in(self.lowering.body)
        for buffer, host in self.hosts.items():
            type_text = f"{'const ' * (buffer not in self.signature.outputs)}{self.c.element_type(buffer.type)} *"
            pointer = self.declare(type_text, buffer.name, f" = ({type_text}){host}")
            self.pointers |= {memory: pointer for memory in memories if memory.parameter is buffer}

    def _answer_query(self, program: Program) -> None:
        buffers, touched = self.signature.buffers, touched_boxes(program, self.lowering.target)
        lets, shapes = c_arguments.bounds_query(self.signature, *touched)
        is_query = any_of(map(c_arguments.is_query, buffers))
        if refusal := c_arguments.refusal_of_query(self.signature, c_arguments.Query(lets, shapes)):
            self.block(refusal)
            return
        with self.braces(f"if ({self(is_query)}) /* a bounds query */"):
            self.block(tuple(lets))
            for buffer in buffers:
                with self.braces(f"if ({self(c_arguments.is_query(buffer))})"):
                    name = self.names[buffer]
                    self.line(f"hl_set_type({name}, {type_code(buffer.type)}, {buffer.type.bits});")
                    for dimension in range(buffer.dimensions or 0):
                        parts = ", ".join(self(shapes[var]) for var in buffer.shape(dimension))
                        self.line(f"hl_set_shape(&{name}->dim[{dimension}], {parts});")
            self.line("return 0;")
