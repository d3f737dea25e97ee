"""A Net's settings, as the backends see them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import halidepy as hl
from dnn.graph import Graph
from dnn.kernels.machine import Floats, Machine
from dnn.kernels.site import Choice
from dnn.optimize.quantized import with_integer_layers
from dnn.scheduler_file import SchedulerFile


@dataclass(frozen=True)
class Options:
    interpret: bool = False
    fusion: bool = True
    winograd: bool = True
    machine: Machine | None = None
    """The processor to choose tiles for, if not the target's own. The results are the same for any."""
    scheduler: SchedulerFile = field(default_factory=SchedulerFile)
    gpu: hl.TargetFeature | None = None
    check_bounds: bool = False
    """Whether the fast kernels check each access. Tests turn this on. It slows both running and compiling."""
    floats: Floats = "float32"

    def target(self) -> hl.Target:
        """The target to compile for. Only `gpu` moves a network to a GPU, whatever HL_JIT_TARGET says."""
        host = hl.get_jit_target_from_environment()
        host.set_features([hl.TargetFeature.OpenCL, hl.TargetFeature.CUDA], False)
        return host.with_feature(self.gpu) if self.gpu else host

    def chosen_machine(self) -> Machine:
        return replace(self.machine or Machine.of(self.target()), floats=self.floats)

    def prepared(self, graph: Graph, wanted: Sequence[str], target: hl.Target | None = None) -> Graph:
        """The graph to trace. The reference backend and a GPU run a quantised one just as it is written."""
        if self.interpret or self.gpu:
            return graph
        return with_integer_layers(graph, wanted, prefers_signed=(target or self.target()).arch is hl.TargetArch.ARM)

    def choice(self, layer: str) -> Choice:
        choice = self.scheduler.kernels.get(layer, Choice())
        return choice if self.winograd else choice._replace(winograd=False)
