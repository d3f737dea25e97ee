"""A whole pipeline as one LLVM module, with one entry:

    i32 halidepy_entry(ptr arguments, ptr worker)

`arguments` is an array of 64-bit words, in the order of the program's parameters. A scalar is in the low bytes of one
word, and a bfloat is given as an f32. A buffer is its address, and then a min, an extent and a stride for each
dimension. `worker` is the runtime's record of the calling thread, through which the code reaches its scratch memory,
the other threads and Python. The result is 0, or 1 after a fault has been sent.
"""

from __future__ import annotations

import itertools

from halidepy.codegen.gpu.launches import Launches
from halidepy.codegen.llvm import operators
from halidepy.codegen.llvm.body import atomic_instruction
from halidepy.codegen.llvm.builder import Builder, Value, llvm_type
from halidepy.codegen.llvm.dense import Pointer
from halidepy.codegen.llvm.statements import Frame
from halidepy.ir.build import as_int
from halidepy.ir.function import Parameter
from halidepy.ir.message import Message
from halidepy.ir.stmt import Memory
from halidepy.ir.types import BF16, F32, I64, Type
from halidepy.lower.state import Lowering
from halidepy.lower.storage.lifetimes import memories_in
from halidepy.lower.vector.lane_reductions import needing_a_lock
from halidepy.target import TargetFeature

ENTRY = "halidepy_entry"


class Module:
    frame_type = Frame

    def __init__(self, lowering: Lowering, entry: str = ENTRY) -> None:
        self.entry = entry
        self.target, self.in_place = lowering.target, lowering.layouts.in_place
        self.may_fuse = not self.target.has_feature(TargetFeature.StrictFloat)
        self.declarations: set[str] = set()
        self.functions: list[str] = []
        self.alias_classes: dict[Memory | None, int] = {}
        self.sends: list[tuple[Message, tuple[Type, ...]]] = []
        """Each place where the code calls back into Python: what it says, and the types of the values."""
        self.slots = 0
        """How many blocks of scratch memory a thread needs at once."""
        self.is_parallel = self.has_parallel_externs = False
        self.locked = needing_a_lock(lowering.body, atomic_instruction)
        self.gpu = Launches(lowering, self.sends)
        self._emit_entry(lowering)

    def _emit_entry(self, lowering: Lowering) -> None:
        frame = self.frame_type(self, {})
        memory_of = {memory.parameter: memory for memory in memories_in(lowering.body)}
        words = (frame.b.offset("%arguments", "i64", index) for index in itertools.count())
        for parameter in lowering.program.parameters:
            if parameter.dimensions is not None:
                address = frame.b.raw(f"load ptr, ptr {next(words)}, align 1")
                if memory := memory_of.get(parameter):
                    frame.pointers[memory] = Pointer(address, self.alias_tag(memory), _length_of(parameter, lowering))
            for var in parameter.variables():
                type_ = word_type(var.type)
                value = Value(type_, frame.b.raw(f"load {llvm_type(type_)}, ptr {next(words)}, align 1"))
                frame.bind(var, value if parameter.dimensions is not None else operators.cast(frame.b, value, var.type))
        frame.block(lowering.body)
        self.define(frame.b, "ptr %arguments, ptr %worker", self.entry)

    def define(self, body: Builder, parameters: str, exported_as: str = "") -> str:
        name, linkage = (f"@{exported_as}", "") if exported_as else (f"@part{len(self.functions)}", "internal ")
        self.functions.append(
            f"define {linkage}i32 {name}({parameters}) noinline nounwind {{\n{body.text()}\n  ret i32 0\n}}"
        )
        return name

    def alias_tag(self, memory: Memory) -> str:
        """Each buffer is given a type of its own, since LLVM assumes that different types do not overlap."""
        number = self.alias_classes.setdefault(
            None if memory.parameter in self.in_place else memory, len(self.alias_classes)
        )
        return f"!tbaa !{2 * number + 2}"

    def text(self) -> str:
        metadata = ['!0 = !{!"buffers"}']
        for number in self.alias_classes.values():
            kind = 2 * number + 1
            metadata += [f'!{kind} = !{{!"buffer {number}", !0, i64 0}}', f"!{kind + 1} = !{{!{kind}, !{kind}, i64 0}}"]
        header = f'target triple = "{self.target._llvm_triple()}"'
        return "\n\n".join([header, *self.functions, "\n".join(sorted(self.declarations)), "\n".join(metadata)]) + "\n"


def word_type(type_: Type) -> Type:
    """How a scalar is held among the entry's arguments."""
    return F32 if type_ is BF16 else type_ if type_.is_float else I64


def _length_of(parameter: Parameter, lowering: Lowering) -> int | None:
    """That of a dense input table whose bounds are constrained to constants, and start at zero."""
    known = {var: as_int(value) for var, value, _ in lowering.program.parameters[parameter].constraints}
    if parameter.dimensions != 1 or parameter in lowering.program.output_buffers:
        return None
    first, extent, stride = parameter.shape(0)
    return known.get(extent) if (known.get(first), known.get(stride)) == (0, 1) else None
