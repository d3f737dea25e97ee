"""The host's side of a pipeline with kernels. It asks Python to start each, and says what it does to their memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from halidepy.codegen.gpu.interface import Description, Interface, Sends
from halidepy.codegen.gpu.opencl import OpenCLModule
from halidepy.codegen.gpu.ptx import PtxModule
from halidepy.codegen.llvm.builder import Value, constant
from halidepy.errors import HalideError
from halidepy.ir import stmt as s
from halidepy.ir.build import is_op
from halidepy.ir.message import Message
from halidepy.ir.ops import Op
from halidepy.ir.program import loops_of
from halidepy.ir.traverse import postorder
from halidepy.ir.types import I64, Type
from halidepy.lower.gpu.transfers import device_memory_of
from halidepy.lower.state import Lowering
from halidepy.target import DeviceAPI

if TYPE_CHECKING:
    from halidepy.codegen.llvm.statements import Frame


class Launches:
    """Each message is a run of 64-bit words. `runtime/gpu/call.py` reads them."""

    def __init__(self, lowering: Lowering, sends: Sends) -> None:
        self.lowering, self.sends = lowering, sends
        kernels = [stmt for stmt in s.walk(lowering.body) if isinstance(stmt, s.Kernel)]
        self.memories = {memory for kernel in kernels for memory in device_memory_of(kernel)}
        self.api = _api_for(lowering) if kernels else None
        self.code = (PtxModule if self.api is DeviceAPI.CUDA else OpenCLModule)(lowering.target)
        self.kernels: list[Description] = []

    def keeps_outputs(self) -> bool:
        stages = (stage for record in self.lowering.program.funcs.values() for stage in record.stages)
        return any(is_op(node, Op.UNDEF) for node in postorder(value for stage in stages for value in stage.values))

    def launch(self, frame: Frame, kernel: s.Kernel) -> None:
        interface = Interface(kernel, f"kernel{len(self.kernels)}", self.lowering, self.sends)
        self.code.add(interface)
        words = [constant(I64, len(self.kernels)), *map(frame.offset, (*kernel.grid, *kernel.threads))]
        words += (frame.b.binary("mul", frame.offset(size), memory.type.bytes) for memory, size in kernel.shared)
        words += (word for memory in interface.memories for word in self._identity(frame, memory))
        for value in map(frame.held, interface.scalars):
            bits = frame.b.convert("bitcast", value, Type("uint", value.type.bits)) if value.type.is_float else value
            words.append(frame.b.resize(bits, I64))
        self.kernels.append(interface.description())
        frame.tell_host(Message("gpu", "launch", subject=kernel.func, site=kernel.site), words)

    def note(self, frame: Frame, action: str, memory: s.Memory, *more: Value) -> None:
        frame.tell_host(Message("gpu", action, subject=memory.source), [*self._identity(frame, memory), *more])
        frame.loaded.clear()

    def _identity(self, frame: Frame, memory: s.Memory) -> tuple[Value, Value]:
        """Its position among the parameters, or -1 if it is not one; and its address on the host."""
        position = list(self.lowering.program.parameters).index(memory.parameter) if memory.parameter else -1
        return constant(I64, position), frame.b.value(I64, f"ptrtoint ptr {frame.pointers[memory].name} to i64")


def _api_for(lowering: Lowering) -> DeviceAPI | None:
    api = lowering.target._gpu_api()
    for loop in loops_of(lowering.program):
        if loop.kind.is_gpu and (api is None or loop.device not in (DeviceAPI.Default_GPU, api)):
            wanted = DeviceAPI.OpenCL if loop.device is DeviceAPI.Default_GPU else loop.device
            raise HalideError(
                f"The loop over {loop.var.name} is scheduled for a GPU, but the target {lowering.target}"
                f" {f'uses {api.value}' if api else 'has none'}.",
                f'Pass the target hl.Target("host-{wanted.value.lower()}"), or name that in HL_JIT_TARGET.',
                loop.site,
            )
    return api
