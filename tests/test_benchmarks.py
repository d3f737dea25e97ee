"""Each race still runs, on one small case, and its contenders agree. No time is checked."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "arguments", "peers"),
    [
        ("race_pipelines.py", ["two_pass_blur"], ["halide"]),
        ("race_pipelines.py", ["jpeg", "--file", BENCHMARKS / "gallery_pipelines.py"], ["halide"]),
        ("race_torch.py", ["gated"], ["torch"]),
        ("race_exported.py", ["two_pass_blur"], []),
        ("race_autoscheduler.py", ["two_pass_blur", "--no-halide"], ["halide"]),
        ("race_libraries.py", ["dilate"], ["cv2", "scipy"]),
        ("race_networks.py", ["resnet18", "--size", "32"], ["onnxruntime"]),
        ("race_networks.py", ["resnet18", "--size", "32", "--stream"], ["onnxruntime"]),
        ("race_networks.py", ["resnet18", "--size", "32", "--int8"], ["onnxruntime"]),
        ("race_jobs.py", ["embed_sentences", "--items", "1"], ["onnxruntime"]),
        ("race_gpu.py", ["stencil"], ["halide", "pyopencl"]),
    ],
)
def test_a_race_runs_and_its_results_agree(script, arguments, peers):
    for peer in peers:
        pytest.importorskip(peer)
    command = [sys.executable, BENCHMARKS / script, *arguments, "--rounds", "1"]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "All results agree." in finished.stdout or finished.stdout.count("no device") == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_memory_benchmark_runs_and_its_results_agree():
    pytest.importorskip("onnxruntime")
    arguments = ["resnet50", "growth", "--sizes", "2", "--growth-sizes", "2"]
    command = [sys.executable, BENCHMARKS / "network_memory.py", *arguments]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "All results agree." in finished.stdout
