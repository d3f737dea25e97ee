"""Kernels as LLVM IR for the NVPTX back end. Expressions, loads and stores come from the CPU's own emitter."""

from __future__ import annotations

from halidepy.codegen.gpu.interface import MOST_RECORDS, SHARED_ALIGNMENT, Interface
from halidepy.codegen.llvm.body import Body
from halidepy.codegen.llvm.builder import Builder, Value, constant, llvm_type
from halidepy.codegen.llvm.dense import Pointer, stored_type
from halidepy.errors import HalideError
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.expr import Apply, Effect, Load
from halidepy.ir.ops import TRANSCENDENTALS
from halidepy.ir.types import BOOL, I32, I64, Type
from halidepy.lower.storage.lifetimes import with_frees
from halidepy.target import Target, TargetFeature

CAPABILITY = 7
MACHINE = "nvptx64-nvidia-cuda", f"sm_{CAPABILITY}0", "+ptx70"
"""The driver translates PTX for this processor to any later one."""
_MOST_ARGUMENTS = 4096 // 8
_ANY_MEMORY = "!tbaa !2"


class PtxModule:
    def __init__(self, target: Target) -> None:
        self.may_fuse = not target.has_feature(TargetFeature.StrictFloat)
        self.declarations: set[str] = set()
        self.functions: list[str] = []

    def add(self, interface: Interface) -> None:
        count = len(interface.memories) + bool(interface.record_words) + len(interface.scalars)
        if count > _MOST_ARGUMENTS:
            raise HalideError(
                f"The kernel for {interface.kernel.func.name} needs {count:,} arguments, for its arrays, their bounds"
                f" and its Params, but CUDA's limit is {_MOST_ARGUMENTS}.",
                "Compute some of what it reads at the root, or put its Params in one Buffer.",
                interface.kernel.site,
            )
        self.functions.append(_Kernel(self, interface).text())

    def text(self) -> str:
        heading = (
            f'target triple = "{MACHINE[0]}"\n@shared = external addrspace(3) global [0 x i8], align {SHARED_ALIGNMENT}'
        )
        metadata = '!0 = !{!"buffers"}\n!1 = !{!"any", !0, i64 0}\n!2 = !{!1, !1, i64 0}'
        return "\n\n".join([heading, *self.functions, "\n".join(sorted(self.declarations)), metadata]) + "\n"


class _Kernel(Body):
    def __init__(self, module: PtxModule, interface: Interface) -> None:
        super().__init__(Builder(module.declarations), Target(), module.may_fuse, I32)
        self.interface, self.is_atomic = interface, False

    def text(self) -> str:
        interface, b, parameters = self.interface, self.b, []
        for number, memory in enumerate(interface.memories):
            parameters.append(f"ptr {'noalias ' if memory in interface.unaliased else ''}%memory{number}")
            self.pointers[memory] = Pointer(f"%memory{number}", _ANY_MEMORY)
        parameters += ["ptr %log"] if interface.record_words else []
        for number, var in enumerate(interface.scalars):
            parameters.append(f"i64 %scalar{number}")
            bits = b.resize(Value(I64, f"%scalar{number}"), _as_integer(var.type))
            self.bind(var, b.convert("bitcast", bits, var.type) if var.type.is_float else bits)
        for register, indices in ("ctaid", s.BLOCK_INDEX), ("tid", s.THREAD_INDEX):
            for axis, index in zip("xyz", indices):
                self.bind(index, Value(I32, b.call("i32", f"llvm.nvvm.read.ptx.sreg.{register}.{axis}")))

        address = b.raw("addrspacecast ptr addrspace(3) @shared to ptr")
        for memory, size in interface.kernel.shared:
            self.pointers[memory] = Pointer(address, _ANY_MEMORY)
            padded = b.binary("add", b.binary("mul", self(size), memory.type.bytes), SHARED_ALIGNMENT - 1)
            address = b.offset(address, "i8", b.binary("and", padded, -SHARED_ALIGNMENT))
        self.block(interface.kernel.body)

        most = f' "nvvm.maxntid"="{interface.block_size}"' if interface.block_size else ""
        heading = f"define ptx_kernel void @{interface.name}({', '.join(parameters)}) convergent nounwind{most}"
        return f"{heading} {{\n{b.text()}\n  ret void\n}}"

    def block(self, block: s.Block) -> None:
        super().block(with_frees(block))  # so that LLVM can give a later array the same local memory

    def statement(self, stmt: s.Stmt) -> None:
        match stmt:
            case s.Allocate():
                name = self.b.alloca(f"[{as_int(stmt.size)} x {llvm_type(stored_type(stmt.memory.type))}]")
                self.pointers[stmt.memory] = Pointer(name, _ANY_MEMORY)
                self.b.call("void", "llvm.lifetime.start.p0", f"ptr {name}")
            case s.Free():
                self.b.call("void", "llvm.lifetime.end.p0", f"ptr {self.pointers[stmt.memory].name}")
            case s.Barrier():
                self.b.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", "i32 0")
                self.loaded.clear()
            case s.Atomic() if self.interface.is_contended(stmt):
                self.is_atomic = True
                self.block(stmt.body)
                self.is_atomic = False
            case s.Store() if self.is_atomic:
                if not self.accumulate_atomically((stmt,)):
                    self.compare_and_swap(stmt)
            case _:
                super().statement(stmt)

    def compare_and_swap(self, store: s.Store) -> None:
        """Work out the new value from the old, and store it if the old is still there. Otherwise try again."""
        b, type_, bits = self.b, store.memory.type, _as_integer(store.memory.type)
        address, again, done = self.accesses.address(store.memory, store.index), b.label(), b.label()
        b.do(f"br label %{again}")
        b.begin(again)
        old = b.value(bits, f"load volatile {llvm_type(bits)}, ptr {address}, align {bits.bytes}")
        self.loaded.clear()
        with self.scope():
            self.loaded[Load(store.memory, store.index)] = b.convert("bitcast", old, type_)
            new = b.convert("bitcast", self(store.value), bits)
        outcome = b.raw(f"cmpxchg ptr {address}, {old}, {new} monotonic monotonic")
        b.do(
            f"br {b.value(BOOL, f'extractvalue {{{llvm_type(bits)}, i1}} {outcome}, 1')}, label %{done}, label %{again}"
        )
        b.begin(done)

    def apply(self, node: Apply) -> Value:
        if node.op in TRANSCENDENTALS:
            raise HalideError(
                f"A CUDA kernel has no {node.op.value} of {node.type.element}, as that comes from the C library.",
                "Compute that Func on the host. In f32, CUDA has exp, log, pow, sin, cos, tanh and erf.",
                self.interface.kernel.site,
            )
        return super().apply(node)

    def send(self, node: Effect) -> None:
        b = self.b
        with b.only_if(self(node.args[1]), is_rare=True), self.scope():
            record = b.value(I32, "atomicrmw add ptr %log, i32 1 monotonic")
            with b.only_if(b.binary("icmp ult", record, MOST_RECORDS)):
                first = b.offset("%log", "i64", b.binary("mul", record, self.interface.record_words))
                values = [constant(I64, self.interface.number_of(node)), *map(self, node.args[2:])]
                for position, value in enumerate(values):
                    b.do(
                        f"store {b.resize(value, stored_type(value.type))}, ptr {b.offset(first, 'i64', position + 1)}"
                    )


def _as_integer(type_: Type) -> Type:
    return Type("uint", type_.bits) if type_.is_float else type_
