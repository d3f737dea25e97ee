"""The machine that code is made for, named as Halide names it: "x86-64-linux-avx2", "arm-64-osx" or "host"."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Iterable
from typing import Any, Protocol

from halidepy.errors import HalideError, HalideTypeError
from halidepy.target.model import MachineModel as MachineModel
from halidepy.target.names import DeviceAPI as DeviceAPI
from halidepy.target.names import TargetArch as TargetArch
from halidepy.target.names import TargetFeature as TargetFeature
from halidepy.target.names import TargetOS as TargetOS
from halidepy.target.names import TargetProcessorTune as TargetProcessorTune
from halidepy.target.processors import (
    BASELINE_CPUS,
    EXTENSIONS,
    LINKED_SYSTEMS,
    LLVM_ARCHES,
    LLVM_SYSTEMS,
    WINDOWS_ON_ARM,
    host_cpu,
)

_F = TargetFeature

_TRACES = frozenset({_F.TraceLoads, _F.TraceStores, _F.TraceRealizations, _F.TracePipeline})
_HONOURED = frozenset({_F.StrictFloat, _F.NoAsserts, _F.Profile, _F.ProfileByTimer, *_TRACES})
_FOR_EXPORT = frozenset({_F.NoRuntime, _F.NoBoundsQuery, _F.UserContext})
# Each of these either describes what we always do, or only permits something.
_HARMLESS = frozenset({_F.JIT, _F.LargeBuffers, _F.CheckUnsafePromises, _F.Debug})
_OPTIONS = _HONOURED | _FOR_EXPORT | _HARMLESS | {_F.EnableLLVMLoopOpt, _F.EnableBacktraces, _F.LLVMLargeCodeModel}
_OUR_GPUS = {DeviceAPI.OpenCL: _F.OpenCL, DeviceAPI.CUDA: _F.CUDA}
# What a device can do is found out from the device.
_GPU_OPTIONS = frozenset({_F.CLDoubles, _F.CLHalf, _F.CLAtomics64, *(f for f in _F if "cuda_capability" in f.value)})
_DEVICE_FEATURES = _OUR_GPUS | {DeviceAPI.Vulkan: _F.Vulkan, DeviceAPI.Metal: _F.Metal, DeviceAPI.Hexagon: _F.HVX}
_GPUS = frozenset({_F.CUDA, _F.OpenCL, _F.Metal, _F.D3D12Compute, _F.Vulkan, _F.WebGPU})
_WORDS: dict[str, TargetArch | TargetOS | TargetFeature | TargetProcessorTune | int] = {
    "0": 0,
    "32": 32,
    "64": 64,
    **{member.value: member for member in (*TargetArch, *TargetOS, *TargetFeature, *TargetProcessorTune)},
}


class _Type(Protocol):
    """The part of a user's Type that matters here."""

    @property
    def _ir(self) -> Any: ...
    def bits(self) -> int: ...
    def is_handle(self) -> bool: ...
    def is_float(self) -> bool: ...
    def is_bfloat(self) -> bool: ...


class Target:
    """The machine that code is made for: its architecture, its system and its features.

    Write `Target("host")`, `Target("x86-64-linux-avx2")`, or `Target(os, arch, bits, [processor_tune], features)`.
    `bits` is the width of an address.
    """

    processor_tune = TargetProcessorTune.TuneGeneric
    """The processor that it names, which changes nothing."""
    _was_named_host = False
    """Whether it came from "host", and so stands for this very processor, with what no feature names."""

    def __init__(
        self,
        os: TargetOS | str = TargetOS.OSUnknown,
        arch: TargetArch = TargetArch.ArchUnknown,
        bits: int = 0,
        features: Iterable[TargetFeature] | TargetProcessorTune = (),
        more_features: Iterable[TargetFeature] = (),
    ) -> None:
        if isinstance(os, str):
            self._was_named_host = os.partition("-")[0] in ("", "host")
            os, arch, bits, features, more_features = _parse(os)
        if isinstance(features, TargetProcessorTune):
            self.processor_tune, features = features, ()
        if not isinstance(os, TargetOS) or not isinstance(arch, TargetArch):
            raise HalideError(f"{os!r} and {arch!r} are not a TargetOS and a TargetArch.", 'Write hl.Target("host").')
        self.os, self.arch, self.bits = os, arch, bits
        self._features: frozenset[TargetFeature] = frozenset()
        self.set_features([*features, *more_features])

    @staticmethod
    def validate_target_string(name: str) -> bool:
        """Whether `Target(name)` would work, and have a known architecture, width and system."""
        try:
            system, arch, bits, *_ = _parse(name)
        except HalideError:
            return False
        return system is not TargetOS.OSUnknown and arch is not TargetArch.ArchUnknown and bits != 0

    def has_feature(self, f: TargetFeature) -> bool:
        """Whether it names the feature `f`. One that is only implied, as AVX is by AVX2, does not count."""
        return _as_feature(f) in self._features

    def features_any_of(self, features: Iterable[TargetFeature]) -> bool:
        """Whether it names at least one of these features."""
        return not self._features.isdisjoint(map(_as_feature, features))

    def features_all_of(self, features: Iterable[TargetFeature]) -> bool:
        """Whether it names every one of these features."""
        return self._features.issuperset(map(_as_feature, features))

    def has_gpu_feature(self) -> bool:
        """Whether it names an interface to a GPU, even one that halidepy cannot compile for."""
        return self.features_any_of(_GPUS)

    def supports_device_api(self, device: DeviceAPI) -> bool:
        """Whether it names the feature that this interface needs. It does not look for a device."""
        if device is DeviceAPI.Default_GPU:
            return self.has_gpu_feature()
        return device not in _DEVICE_FEATURES or self.has_feature(_DEVICE_FEATURES[device])

    def _gpu_api(self) -> DeviceAPI | None:
        """The interface that runs GPU loops. With both, it is OpenCL, as in Halide."""
        return next((api for api, feature in _OUR_GPUS.items() if feature in self._features), None)

    def set_feature(self, f: TargetFeature, value: bool = True) -> None:
        """Add the feature `f` to this target or, if `value` is False, remove it."""
        named = {_as_feature(f)}
        self._features = self._features | named if value else self._features - named

    def set_features(self, features: Iterable[TargetFeature], value: bool = True) -> None:
        """`set_feature` for each of these."""
        for feature in features:
            self.set_feature(feature, value)

    def with_feature(self, feature: TargetFeature) -> Target:
        """A copy of this target that has the feature."""
        return self._with_features(self._features | {_as_feature(feature)})

    def without_feature(self, feature: TargetFeature) -> Target:
        """A copy of this target that does not name the feature."""
        return self._with_features(self._features - {_as_feature(feature)})

    def _with_features(self, features: frozenset[TargetFeature]) -> Target:
        target = copy.copy(self)
        target._features = features
        return target

    def for_export(self) -> Target:
        """The same target, as code that leaves this process sees it: with only the instructions that it names."""
        target = _ExportTarget(self.os, self.arch, self.bits, self.processor_tune, self._features)
        target._was_named_host = self._was_named_host
        return target

    def has_large_buffers(self) -> bool:
        """Whether the target asks for buffers of over 2 GiB. halidepy's code takes them either way."""
        return self.bits == 64 and self.has_feature(_F.LargeBuffers)

    def maximum_buffer_size(self) -> int:
        """Halide's limit on a buffer's bytes: 2^63 - 1 if `has_large_buffers`, and otherwise 2^31 - 1."""
        return 2**63 - 1 if self.has_large_buffers() else 2**31 - 1

    def supports_type(self, type: _Type, device: DeviceAPI = DeviceAPI.Host) -> bool:
        """Whether a value can have this type, on a device that is one of the target's."""
        is_number = not type.is_handle() and type.bits() in ((16,) if type.is_bfloat() else (1, 8, 16, 32, 64))
        is_double = type.is_float() and type.bits() == 64
        return is_number and not (is_double and self.has_feature(_F.Metal)) and self.supports_device_api(device)

    def supported(self) -> bool:
        """Whether halidepy can compile for this target."""
        return self._unsupported_part() is None

    def natural_vector_size(self, type: _Type) -> int:
        """How many values of the type fill a vector register."""
        if self.arch is TargetArch.ArchUnknown:
            raise HalideError(f"The target {self} has no vector size.", "Name its architecture, or use the host's.")
        if not hasattr(type, "_ir"):
            raise HalideError(f"{type!r} is not a Halide type.", "Pass one such as hl.Float(32).")
        element, extensions = type._ir, self._extensions()
        # The first version of each wider register could only hold floats.
        wide, widest = (_F.AVX, _F.AVX512) if element.is_float else (_F.AVX2, _F.AVX512_Skylake)
        return int((64 if widest in extensions else 32 if wide in extensions else 16) // element.bytes)

    def _vector_bytes(self) -> int:
        """The size of the widest vector register."""
        extensions = self._extensions()
        return 64 if _F.AVX512 in extensions else 32 if _F.AVX in extensions else 16

    def vector_registers(self) -> int:
        """How many vector registers it has: 32 on Arm and with AVX-512, and otherwise 16."""
        return 32 if self.arch is TargetArch.ARM or _F.AVX512 in self._extensions() else 16

    def machine_model(self) -> MachineModel:
        """The sizes and rates to schedule for."""
        return MachineModel(
            self._vector_bytes(),
            self.vector_registers(),
            has_byte_dot=any(map(self._has_instructions, ("avx512vnni", "avxvnni", "dotprod"))),
            has_bfloat_dot=self._has_instructions("avx512bf16"),
        )

    def _has_instructions(self, name: str) -> bool:
        """By LLVM's name for them. The host may have some that no feature of Halide's stands for alone."""
        return self.supported() and f"+{name}" in self._llvm_features().split(",")

    def _permutes_lanes_of(self, bits: int) -> bool:
        """Whether one instruction picks elements of this width from two 64-byte registers, by a vector of indices."""
        return {8: _F.AVX512_Cannonlake, 16: _F.AVX512_Skylake}.get(bits, _F.AVX512) in self._extensions()

    def _looks_up_in_registers(self, bits: int, lanes: int, entries: float) -> bool:
        """Whether so many lanes find their entries in a table sooner by permutations than by a load for each."""
        if self._permutes_lanes_of(bits):
            return bits in (8, 16, 32) and 1 < entries <= 512 // bits * min(16, lanes)
        # AVX2 permutes 16 bytes or 8 words. Each further 16 or 8 entries take three more instructions.
        most = {8: 16 * min(lanes, 16), 32: 8 * min(lanes // 2, 4)}.get(bits, 0)
        return _F.AVX2 in self._extensions() and 1 < entries <= most

    def _runs_on_host(self) -> bool:
        host = get_host_target()
        same_system = (self.os, self.arch, self.bits) == (host.os, host.arch, host.bits)
        return same_system and self.supported() and self._extensions() <= host._extensions()

    def _require_supported(self) -> None:
        if part := self._unsupported_part():
            raise HalideError(
                f"halidepy cannot compile for the target {self}, because it does not support {part}.",
                "Use a 64-bit x86 or Arm target for Linux, macOS, Windows or Android, without that part.",
            )

    def _llvm_triple(self) -> str:
        self._require_supported()
        if (self.os, self.arch) == (TargetOS.Windows, TargetArch.ARM):
            return WINDOWS_ON_ARM
        return f"{LLVM_ARCHES[self.arch]}-{LLVM_SYSTEMS[self.os]}"

    def _llvm_cpu(self) -> str:
        self._require_supported()
        return host_cpu().name if self._is_host_cpu() else BASELINE_CPUS[self.arch]

    def _llvm_features(self) -> str:
        self._require_supported()
        if self._is_host_cpu():
            return host_cpu().features
        return ",".join(f"+{name}" for name in self._named_instructions())

    def _named_instructions(self) -> list[str]:
        """LLVM's names for those that its features stand for."""
        return sorted(name for each in self._extensions() for name in EXTENSIONS[self.arch][each].llvm.split())

    def _is_host_cpu(self) -> bool:
        return self._runs_on_host() and self._extensions() == get_host_target()._extensions()

    def _extensions(self) -> set[TargetFeature]:
        """The instruction sets that are named, and those that they imply."""
        known = EXTENSIONS.get(self.arch, {})
        found = {feature for feature in known if feature in self._features}
        for feature in reversed(known):  # each is listed after all that it implies
            if feature in found:
                found.update(known[feature].implies)
        return found

    def _unsupported_part(self) -> str | None:
        if self.arch not in LLVM_ARCHES or self.bits != 64:
            return f"{self.arch.value}-{self.bits}"
        if self.os not in LLVM_SYSTEMS:
            return self.os.value
        unknown = self._features.difference(_OPTIONS, _GPU_OPTIONS, _OUR_GPUS.values(), self._extensions())
        return min((feature.value for feature in unknown), default=None)

    def to_string(self) -> str:
        """Its name, such as "x86-64-linux-avx2", which `Target` reads back. `str` gives the same."""
        features = sorted(feature.value for feature in self._features)
        tune = [self.processor_tune.value] * (self.processor_tune is not TargetProcessorTune.TuneGeneric)
        return "-".join([self.arch.value, str(self.bits), self.os.value, *tune, *features])

    __str__ = to_string

    def __repr__(self) -> str:
        return f"<halide.Target {self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


class _ExportTarget(Target):
    """The JIT may use all that this processor has. "x86-64-linux-avx2" in a library must run on any with AVX2."""

    def _llvm_triple(self) -> str:
        self._require_supported()
        return f"{LLVM_ARCHES[self.arch]}-{LINKED_SYSTEMS[self.os]}"

    def _is_host_cpu(self) -> bool:
        return self._was_named_host and super()._is_host_cpu()


def _as_feature(value: object) -> TargetFeature:
    if not isinstance(value, TargetFeature):
        raise HalideTypeError(f"{value!r} is not a feature of a target.", "Pass a member of hl.TargetFeature.")
    return value


def _parse(text: str) -> tuple[TargetOS, TargetArch, int, TargetProcessorTune, frozenset[TargetFeature]]:
    words = (text or "host").split("-")
    base = get_host_target() if words[0] == "host" else None
    parts = [_WORDS.get(word) for word in (words[1:] if base else words)]
    systems = [part for part in parts if isinstance(part, TargetOS)]
    arches = [part for part in parts if isinstance(part, TargetArch)]
    widths = [part for part in parts if isinstance(part, int)]
    features = frozenset(part for part in parts if isinstance(part, TargetFeature))
    if base is not None:
        systems, arches, widths = systems or [base.os], arches or [base.arch], widths or [base.bits]
        features |= base._features
    unknown = [word for word in words if word not in _WORDS and word != "host"]
    if None in parts or not len(systems) == len(arches) == len(widths) == 1:
        raise HalideError(
            f'The target "{text}" has the unknown part "{unknown[0]}".' if unknown else f'"{text}" is not a target.',
            'Write "host" or one architecture, width and system, then any features, as in "x86-64-linux-avx2".',
        )
    tunes = (part for part in parts if isinstance(part, TargetProcessorTune))
    return systems[0], arches[0], widths[0], next(tunes, TargetProcessorTune.TuneGeneric), features


def get_host_target() -> Target:
    """This machine, with every instruction set that it has."""
    cpu = host_cpu()
    arch = next((arch for arch, name in LLVM_ARCHES.items() if name == cpu.arch), TargetArch.ArchUnknown)
    system = {"linux": TargetOS.Linux, "darwin": TargetOS.OSX, "win32": TargetOS.Windows}.get(sys.platform)
    present, features = set(cpu.features.split(",")), set[TargetFeature]()
    for feature, (names, implies) in EXTENSIONS.get(arch, {}).items():
        if features.issuperset(implies) and present.issuperset(f"+{name}" for name in names.split()):
            features.add(feature)
    target = Target(system or TargetOS.OSUnknown, arch, 64, features)
    target._was_named_host = True
    return target


def target_feature_for_device_api(device_api: DeviceAPI) -> TargetFeature:
    """The feature that a target needs to use this interface, or FeatureEnd if none stands for it."""
    return _DEVICE_FEATURES.get(device_api, _F.FeatureEnd)


def get_target_from_environment() -> Target:
    """The target that HL_TARGET names, or the host."""
    return Target(os.environ.get("HL_TARGET", "host"))


def get_jit_target_from_environment() -> Target:
    """The target that HL_JIT_TARGET names, or the host."""
    target = Target(os.environ.get("HL_JIT_TARGET", "host"))
    target._require_supported()
    if not target._runs_on_host():
        raise HalideError(
            f"HL_JIT_TARGET names {target}, whose code cannot run on this machine, {get_host_target()}.",
            "Unset it, or name this machine with the same or fewer features.",
        )
    return target.with_feature(_F.JIT)
