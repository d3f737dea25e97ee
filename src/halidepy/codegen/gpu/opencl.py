"""Kernels as OpenCL C 1.2. No name of the user's ever appears in it."""

from __future__ import annotations

import re

from halidepy.codegen.c.operators import unsigned
from halidepy.codegen.gpu.interface import MOST_RECORDS, Interface
from halidepy.codegen.gpu.opencl_expressions import Expressions
from halidepy.codegen.gpu.opencl_operators import HALF_FUNCTIONS, HALF_OF_DOUBLE, OPENCL
from halidepy.codegen.llvm.body import _ATOMIC_INSTRUCTIONS
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.expr import Effect, Load
from halidepy.ir.types import I32, U64
from halidepy.lower.vector.lane_reductions import as_accumulation
from halidepy.target import Target, TargetFeature

_PRELUDE = {
    "double": "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n",
    "atom_cmpxchg": "#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable\n",
    "bfloat_": "".join(OPENCL.bfloat_functions()),
    "half_": HALF_FUNCTIONS,
    "half_bits_of_double": HALF_OF_DOUBLE,
}
"""Each piece comes before the kernels if they mention its key."""


class OpenCLModule:
    def __init__(self, target: Target) -> None:
        self.may_fuse = not target.has_feature(TargetFeature.StrictFloat)
        self.functions: list[str] = []

    def add(self, interface: Interface) -> None:
        self.functions.append(_Kernel(interface, self.may_fuse).text())

    def text(self) -> str:
        kernels = "\n".join(self.functions)
        prelude = [piece for key, piece in _PRELUDE.items() if key in kernels]
        # Only these may be fused. A call to OpenCL's own `fma` would stop PoCL from vectorizing across threads.
        for name in sorted(set(re.findall(r"multiply_add_(\w+)", kernels))):
            prelude.append(f"static {name} multiply_add_{name}({name} a, {name} b, {name} c) {{ return a * b + c; }}\n")
        return "".join([*prelude, "#pragma OPENCL FP_CONTRACT OFF\n\n", kernels])


class _Kernel(Expressions):
    """Device memory is given as a buffer and an offset in elements. Shared memory comes after the scalars."""

    def __init__(self, interface: Interface, may_fuse: bool) -> None:
        super().__init__(may_fuse)
        self.interface, self.is_atomic = interface, False
        self.spaces: dict[s.Memory, str] = {}

    def text(self) -> str:
        interface, kernel, parameters = self.interface, self.interface.kernel, []
        for number, (memory, is_written) in enumerate(interface.memories.items()):
            restrict = "restrict " if memory in interface.unaliased else ""
            type_ = f"__global {'' if is_written else 'const '}{OPENCL.element_type(memory.type)} *"
            parameters += [f"{type_}{restrict}buffer{number}", f"long offset{number}"]
            self.pointers[memory], self.spaces[memory] = f"memory{number}", "__global"
            self.line(f"{type_}memory{number} = buffer{number} + offset{number};")
        parameters += ["__global ulong *records", "long unused"] if interface.record_words else []
        for number, var in enumerate(interface.scalars):
            parameters.append(f"ulong scalar{number}")
            bits = OPENCL.convert(f"scalar{number}", unsigned(var.type))
            self.known[var] = self.define(var.type, OPENCL.reinterpret(bits, unsigned(var.type), var.type))
        for number, (memory, _) in enumerate(kernel.shared):
            parameters.append(f"__local {OPENCL.element_type(memory.type)} *shared{number}")
            self.pointers[memory], self.spaces[memory] = f"shared{number}", "__local"
        for function, indices in ("get_group_id", s.BLOCK_INDEX), ("get_local_id", s.THREAD_INDEX):
            self.known |= {index: self.define(I32, f"{function}({axis})") for axis, index in enumerate(indices)}
        self.block(kernel.body)
        size = f"__attribute__((reqd_work_group_size({interface.block_size}))) " if interface.block_size else ""
        return "\n".join([f"{size}__kernel void {interface.name}({', '.join(parameters)}) {{", *self.lines, "}\n"])

    def statement(self, stmt: s.Stmt) -> None:
        match stmt:
            case s.Let():
                self.known[stmt.var] = self(stmt.value)
            case s.Store():
                self.store_atomically(stmt) if self.is_atomic else self.store(stmt)
                self.loaded.clear()
            case s.For():
                first, end, counter = self(stmt.min), self(stmt.min + stmt.extent), self.name()
                with self.braces(f"for (int {counter} = {first}; {counter} < {end}; {counter}++)"):
                    self.known[stmt.var] = counter
                    self.block(stmt.body)
            case s.If():
                self.branch(stmt)
            case s.Allocate():
                self.pointers[stmt.memory], self.spaces[stmt.memory] = self.name(), "__private"
                self.line(f"{OPENCL.element_type(stmt.memory.type)} {self.pointers[stmt.memory]}[{as_int(stmt.size)}];")
            case s.Barrier():
                self.line(f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * stmt.orders_device_memory});")
                self.loaded.clear()
            case s.Evaluate():
                self(stmt.effect)
            case s.Atomic():
                self.is_atomic = self.interface.is_contended(stmt)
                self.block(stmt.body)
                self.is_atomic = False
            case _:
                for inner in stmt.blocks():
                    self.block(inner)

    def store(self, stmt: s.Store) -> None:
        value, lanes = self(stmt.value), stmt.index.type.lanes
        if address := self.dense_address(stmt.memory, stmt.index, stmt.mask):
            self.line(f"vstore{lanes}({value}, 0, {address});")
            return
        # Everything is worked out first, since the first lane's store may change what the others read.
        parts = [[self.lane(part, lane) for part in stmt.expressions()] for lane in range(lanes)]
        for index, element, *mask in parts:
            element = OPENCL.stored(element, stmt.memory.type)
            self.line(f"{f'if ({mask[0]}) ' if mask else ''}{self.pointers[stmt.memory]}[{index}] = {element};")

    def store_atomically(self, stmt: s.Store) -> None:
        type_, found = stmt.memory.type, as_accumulation((stmt,))
        address = f"{self.pointers[stmt.memory]} + {self(stmt.index)}"
        if found and found.op in _ATOMIC_INSTRUCTIONS and type_.bits == 32 and not type_.is_float:
            self.line(f"atomic_{_ATOMIC_INSTRUCTIONS[found.op]}({address}, {self(found.operand)});")
            return
        # Work out the new value from the old, and store it if the old is still there. Otherwise try again.
        bits, word = unsigned(type_), self.name()
        pointer = f"volatile {self.spaces[stmt.memory]} {OPENCL.c_type(bits)} *"
        self.line(f"{pointer}{word} = ({pointer})({address});")
        self.loaded.clear()
        with self.braces("for (;;)"):
            old = self.define(bits, f"*{word}")
            self.loaded[Load(stmt.memory, stmt.index)] = self.define(type_, OPENCL.reinterpret(old, bits, type_))
            new = OPENCL.reinterpret(self(stmt.value), type_, bits)
            self.line(f"if ({'atom' if bits is U64 else 'atomic'}_cmpxchg({word}, {old}, {new}) == {old}) break;")

    def send(self, node: Effect) -> None:
        with self.braces(f"if ({self(node.args[1])})"):
            record = self.define(unsigned(I32), "atomic_inc((__global uint *)records)")
            with self.braces(f"if ({record} < {MOST_RECORDS})"):
                words = [OPENCL.reinterpret(self(arg), arg.type, unsigned(arg.type)) for arg in node.args[2:]]
                for position, word in enumerate([str(self.interface.number_of(node)), *words]):
                    self.line(f"records[{record} * {self.interface.record_words} + {position + 1}] = {word};")
