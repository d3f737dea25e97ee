"""All use of LLVM itself: optimising IR, making object code of it, and loading that into the process."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from halidepy.interrupts import uninterrupted
from halidepy.target import Target
from halidepy.target.processors import BASELINE_CPUS, WINDOWS_ON_ARM

with uninterrupted():
    import llvmlite.binding as binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()

if hasattr(os, "register_at_fork"):  # a child would wait for ever on a lock that another thread held
    _lock = binding.ffi.lib._lock._lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

# A function may leave the last 1 KiB of its frame untouched, so probes a whole page apart could skip one.
_STACK_PROBES = """
!llvm.module.flags = !{!1000000000, !1000000001}
!1000000000 = !{i32 4, !"probe-stack", !"inline-asm"}
!1000000001 = !{i32 8, !"stack-probe-size", i32 2048}
"""


def _has_jit_link(triple: str) -> bool:
    """Small code must lie within 2 GiB of its constants. LLVM's JITLink sees to that, but its older linker may put
    a large array between the two, and then aborts. llvmlite has only the older one on Windows."""
    return "windows" not in triple and triple != WINDOWS_ON_ARM


@cache
def _machine(triple: str, cpu: str, features: str, is_for_jit: bool = True) -> Any:
    target = binding.Target.from_triple(triple)
    reloc, model = ("pic", "small") if _has_jit_link(triple) or not is_for_jit else ("static", "large")
    return target.create_target_machine(cpu=cpu, features=features, opt=3, reloc=reloc, codemodel=model)


class Optimised:
    """An LLVM module after optimisation, in any of its forms."""

    def __init__(self, text: str, target: Target | tuple[str, str, str], inlines: bool = False) -> None:
        """For a GPU, the target is LLVM's triple, processor and features."""
        self._inlines = inlines or not isinstance(target, Target)
        if isinstance(target, Target):
            target = target._llvm_triple(), target._llvm_cpu(), target._llvm_features()
        triple, cpu, features = target
        if triple == WINDOWS_ON_ARM:
            text, features = text + _STACK_PROBES, f"{features},+reserve-x18".lstrip(",")
        self._text, self._target = text, (triple, cpu, features)

    @contextmanager
    def _module(self) -> Iterator[tuple[Any, Any]]:
        """The machine and the module. Left to the garbage collector, the context might be freed before its module."""
        with (
            uninterrupted(),
            binding.create_context() as context,
            binding.parse_assembly(self._text, context) as module,
        ):
            machine = _machine(*self._target)
            module.data_layout = str(machine.target_data)
            module.verify()  # LLVM may crash on a module that would fail this
            _optimise(module, machine, self._inlines)
            yield machine, module

    def ir(self) -> str:
        with self._module() as (_, module):
            return str(module)

    def assembly(self) -> str:
        with self._module() as (machine, module):
            return str(machine.emit_assembly(module))

    def object_code(self) -> bytes:
        with self._module() as (machine, module):
            return bytes(machine.emit_object(module))

    def bitcode(self) -> bytes:
        with self._module() as (_, module):
            return bytes(module.as_bitcode())


class Part(NamedTuple):
    text: str
    target: Target
    inlines: bool = False


class Linked(Optimised):
    """Several modules as one, for the system's linker. Each function keeps the processor of its own part."""

    def __init__(self, parts: Sequence[Part], target: Target, public: Container[str]) -> None:
        self._parts, self._public = parts, public
        self._target = target._llvm_triple(), target._llvm_cpu(), target._llvm_features()

    @contextmanager
    def _module(self) -> Iterator[tuple[Any, Any]]:
        machine = _machine(*self._target, is_for_jit=False)
        with uninterrupted(), binding.create_context() as context, binding.parse_assembly("", context) as whole:
            whole.triple, whole.data_layout = self._target[0], str(machine.target_data)
            for text, target, inlines in self._parts:
                with binding.parse_assembly(_for_processor(text, target), context) as module:
                    module.data_layout = whole.data_layout
                    module.verify()
                    _optimise(module, machine, inlines)
                    whole.link_in(module)
            for function in whole.functions:
                if not function.is_declaration and function.name not in self._public:
                    function.linkage = "internal"
            yield machine, whole


def _for_processor(text: str, target: Target) -> str:
    cpu = target._llvm_cpu()
    tuning = "generic" if cpu in BASELINE_CPUS.values() else cpu
    attributes = f'"target-cpu"="{cpu}" "tune-cpu"="{tuning}" "target-features"="{target._llvm_features()}"'
    return re.sub(r"^(define .* noinline nounwind) \{$", rf"\1 {attributes} {{", text, flags=re.MULTILINE)


def _optimise(module: Any, machine: Any, inlines: bool) -> None:
    # The schedule decides what is vectorized and unrolled, so LLVM must not.
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    with binding.create_pass_builder(machine, options) as builder:
        # Unless its functions are to be inlined into each other, as the runtime's are, the passes for a whole module
        # take half as long again as those for each function, and gain nothing.
        passes = builder.getModulePassManager() if inlines else builder.getFunctionPassManager()
        for part in [module] if inlines else [each for each in module.functions if not each.is_declaration]:
            passes.run(part, builder)
        # Its own `close` reaches the wrong `_dispose`, and leaks 55 KB.
        binding.newpassmanagers.NewPassManager._dispose(passes)
        passes.detach()


class Library:
    """Object code in memory, which is returned when this is collected."""

    @uninterrupted()
    def __init__(self, object_code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> None:
        builder = binding.JITLibraryBuilder().add_object_img(object_code).add_current_process()
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in (names := list(exports)):
            builder.export_symbol(name)
        use_jit_link = _has_jit_link(binding.get_process_triple())
        self._engine = binding.create_lljit_compiler(use_jit_link=use_jit_link, suppress_errors=True)
        self._tracker = builder.link(self._engine, "library")
        self.addresses: dict[str, int] = {name: self._tracker[name] for name in names}


def address_of_symbol(name: str) -> int:
    """One that numba has registered."""
    return int(binding.address_of_symbol(name))
