import pytest
from llvmlite import binding

import halidepy as hl

F = hl.TargetFeature
AVX2 = "x86-64-linux-avx-avx2-f16c-fma-sse41"


def test_a_string_round_trips_in_a_canonical_order():
    target = hl.Target("linux-x86-64-avx2-fma-f16c-sse41-avx")
    assert (target.os, target.arch, target.bits, str(target)) == (hl.TargetOS.Linux, hl.TargetArch.X86, 64, AVX2)
    assert target == hl.Target(hl.TargetOS.Linux, hl.TargetArch.X86, 64, [F.SSE41, F.AVX, F.AVX2, F.FMA, F.F16C])


def test_with_feature_leaves_the_original():
    plain = hl.Target("x86-64-linux")
    gpu = plain.with_feature(F.CUDA)
    assert (plain.has_gpu_feature(), gpu.has_gpu_feature()) == (False, True)
    assert [hl.host_supports_target_device(each) for each in (plain, plain.with_feature(F.Metal))] == [True, False]
    assert gpu.without_feature(F.CUDA) == plain


@pytest.mark.parametrize(
    ("name", "floats", "bytes_", "register_bytes", "registers"),
    [
        ("x86-64-linux", 4, 16, 16, 16),
        ("x86-64-linux-avx", 8, 16, 32, 16),
        (AVX2, 8, 32, 32, 16),
        ("x86-64-linux-avx512", 16, 32, 64, 32),
        ("x86-64-linux-avx512_zen4", 16, 64, 64, 32),
        ("arm-64-osx", 4, 16, 16, 32),
    ],
)
def test_vector_sizes(name, floats, bytes_, register_bytes, registers):
    target = hl.Target(name)
    assert (target.natural_vector_size(hl.Float(32)), target.natural_vector_size(hl.UInt(8))) == (floats, bytes_)
    assert (target._vector_bytes(), target.vector_registers()) == (register_bytes, registers)


@pytest.mark.parametrize(
    "name", ["x86-64-windows-avx512_zen5-avx512_sapphirerapids", "arm-64-linux-arm_dot_prod-arm_fp16"]
)
def test_llvm_knows_every_name_that_we_give_it(name, capfd):
    binding.initialize_all_targets()
    target = hl.Target(name)
    machine = binding.Target.from_triple(target._llvm_triple())
    machine.create_target_machine(target._llvm_cpu(), target._llvm_features())
    assert capfd.readouterr().err == ""


def test_features_bring_those_that_they_imply():
    features = hl.Target("x86-64-windows-avx2")._llvm_features().split(",")
    assert {"+avx2", "+fma", "+f16c", "+sse4.1"} <= set(features)
    assert "+avx512f" not in features


def test_the_host_is_described_by_its_own_cpu():
    host = hl.get_host_target()
    assert hl.Target("host") == hl.Target("") == host
    assert host.with_feature(F.StrictFloat)._llvm_cpu() == binding.get_host_cpu_name()
    assert hl.Target(host.os, host.arch, 64)._runs_on_host()
    assert not hl.Target("arm-64-linux" if host.arch is hl.TargetArch.X86 else "x86-64-linux")._runs_on_host()


def test_the_environment_names_the_target(monkeypatch):
    host = hl.get_host_target()
    baseline = hl.Target(host.os, host.arch, 64)
    monkeypatch.setenv("HL_TARGET", "arm-64-windows")
    monkeypatch.setenv("HL_JIT_TARGET", str(baseline))
    assert str(hl.get_target_from_environment()) == "arm-64-windows"
    assert hl.get_jit_target_from_environment() == baseline.with_feature(F.JIT)
    queries = [
        hl.target_natural_vector_size(hl.Int(16)),
        hl.target_bits(),
        hl.target_arch_is(host.arch),
        hl.target_os_is(hl.TargetOS.QuRT),
        hl.target_has_feature(F.AVX2),
    ]
    assert [query._node.value for query in queries] == [8, 64, True, False, False]
    monkeypatch.setenv("HL_JIT_TARGET", "arm-64-windows")
    with pytest.raises(hl.HalideError, match="cannot run on this machine"):
        hl.get_jit_target_from_environment()


@pytest.mark.parametrize(
    ("name", "part"),
    [("host-metal", "metal"), ("x86-32-linux", "x86-32"), ("arm-64-linux-avx2", "avx2"), ("arm-64-ios", "ios")],
)
def test_what_cannot_be_honoured_is_refused(name, part):
    target = hl.Target(name)
    assert not target.supported()
    with pytest.raises(hl.HalideError, match=f"does not support {part}"):
        target._llvm_features()


@pytest.mark.parametrize("name", ["avx2", "x86-64-linux-warp", "x86-arm-64-linux", "x86-64", "x86-64-linux-host"])
def test_malformed_strings(name):
    assert not hl.Target.validate_target_string(name)
    with pytest.raises(hl.HalideError, match=name):
        hl.Target(name)


def test_features_are_spelled_as_in_halide():
    halide = pytest.importorskip("halide")
    for feature in set(F) - {F.FeatureEnd}:
        theirs = halide.Target()
        theirs.set_feature(getattr(halide.TargetFeature, feature.name))
        assert feature.value in str(theirs).split("-")
