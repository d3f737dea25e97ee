"""Schedules, as immutable records. A directive in `lang` replaces one record with another.

Loops are named by the Variable nodes of the Vars and RVars that the user wrote.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, TypeAlias

from halidepy.errors import Site
from halidepy.ir.expr import Expr, Variable
from halidepy.target import DeviceAPI

if TYPE_CHECKING:
    from halidepy.ir.function import Function, Source


class TailStrategy(Enum):
    """What a split does when its factor does not divide the extent."""

    Auto = auto()
    """`ShiftInwards` in a pure definition, and `GuardWithIf` in an update."""
    RoundUp = auto()
    """Compute the whole of the last tile. Inputs and outputs must have room for the extra points. Not for RVars."""
    GuardWithIf = auto()
    """Skip the points past the end, which in a vector takes a mask. It is allowed on every loop."""
    Predicate = auto()
    """The same as `GuardWithIf`."""
    PredicateLoads = auto()
    """As `GuardWithIf`, but not for RVars, or for the inner half of an earlier split."""
    PredicateStores = auto()
    """As `GuardWithIf`, but not for RVars."""
    ShiftInwards = auto()
    """Move the last tile back until it fits, which computes some points twice. Only for pure definitions."""
    ShiftInwardsAndBlend = auto()
    """As `GuardWithIf`, but not for RVars, or under a parallel loop that comes from the same Var."""
    RoundUpAndBlend = auto()
    """The same as `ShiftInwardsAndBlend`."""


class Partition(Enum):
    """Whether a loop may be cut into its edges and a steady state."""

    Auto = auto()
    """Cut it if that removes a test or a clamp, unless it is a short loop over an RVar."""
    Never = auto()
    """Leave it whole. A vector in it is tested for the edges as it runs."""
    Always = auto()
    """As `Auto`, but cut a short loop over an RVar too."""


class MemoryType(Enum):
    """Where a Func's values are kept, as chosen by `store_in`."""

    Auto = auto()
    """The stack for a small, constant size, and otherwise as `Heap`. In a GPU kernel, it depends on the level."""
    Heap = auto()
    """Scratch memory, which is kept from one call to the next. In a GPU kernel, device memory."""
    Stack = auto()
    """The stack, if the size is constant and there is room. Otherwise as `Heap`."""
    Register = auto()
    """On a CPU, as `Stack`. In a GPU's block, each thread's own memory: it raises if threads might share a value."""
    GPUShared = auto()
    """The memory that the threads of a GPU's block share. The Func must be stored inside the loops over blocks."""
    GPUTexture = auto()
    """The same as `Auto`."""
    LockedCache = auto()
    """Hexagon's, so `Func.store_in` raises."""
    VTCM = auto()
    """Hexagon's, so `Func.store_in` raises."""


class LoopAlignStrategy(Enum):
    """Which iterations of two loops coincide under `compute_with`."""

    Auto = auto()
    """The same as `NoAlign`."""
    AlignStart = auto()
    """The first iterations run together."""
    AlignEnd = auto()
    """The last iterations run together."""
    NoAlign = auto()
    """Neither loop is shifted, so iterations with the same coordinate run together."""


class LoopKind(Enum):
    SERIAL = "for"
    PARALLEL = "parallel"
    VECTORIZED = "vectorized"
    UNROLLED = "unrolled"
    GPU_BLOCK = "gpu_block"
    GPU_THREAD = "gpu_thread"

    @property
    def is_gpu(self) -> bool:
        return self in (LoopKind.GPU_BLOCK, LoopKind.GPU_THREAD)

    @property
    def is_threaded(self) -> bool:
        """Whether its iterations are run by different threads, of a CPU or a GPU."""
        return self is LoopKind.PARALLEL or self.is_gpu


@dataclass(frozen=True)
class Split:
    """`old = outer * factor + inner`. Either new name may be the old one."""

    old: Variable
    outer: Variable
    inner: Variable
    factor: Expr
    tail: TailStrategy
    site: Site


@dataclass(frozen=True)
class Fuse:
    inner: Variable
    outer: Variable
    fused: Variable


@dataclass(frozen=True)
class Rename:
    old: Variable
    new: Variable


Reshape: TypeAlias = Split | Fuse | Rename


@dataclass(frozen=True)
class Loop:
    var: Variable
    is_reduction: bool = False
    """Whether it comes from an RVar."""
    kind: LoopKind = LoopKind.SERIAL
    partition: Partition = Partition.Auto
    site: Site | None = None
    """The directive that set its kind."""
    device: DeviceAPI = DeviceAPI.Default_GPU
    """For a GPU loop, the interface that the directive asked for."""


@dataclass(frozen=True)
class Level:
    """A place in the loop nest: just inside a loop of one stage of a Func, or outside all loops (`ROOT`).

    With no stage, it is in every stage that has a loop of that name.
    """

    func: Function | None
    var: Variable | None
    stage: int | None = None
    site: Site | None = field(default=None, compare=False)


ROOT = Level(None, None)
OUTERMOST = Variable("outermost", "the level around all of a stage's loops")
ONCE = Variable("once", "the loop of one iteration that gpu_single_thread adds")


@dataclass(frozen=True)
class ComputeWith:
    """Share the loops from the outermost down to `level` with that level's stage."""

    level: Level
    alignments: tuple[tuple[Variable, LoopAlignStrategy], ...] = ()
    default_alignment: LoopAlignStrategy = LoopAlignStrategy.Auto


@dataclass(frozen=True)
class Prefetch:
    """In each iteration of `at`, prefetch what will be read of `source` when `ahead` is `offset` further on."""

    source: Source
    at: Variable
    ahead: Variable
    offset: Expr


@dataclass(frozen=True)
class Specialization:
    condition: Expr
    schedule: StageSchedule


@dataclass(frozen=True)
class StageSchedule:
    """How one definition is traversed."""

    loops: tuple[Loop, ...]
    """Innermost first."""
    reshapes: tuple[Reshape, ...] = ()
    """How those loops were made from the definition's own variables, in order."""
    atomic: bool = False
    allow_races: bool = False
    compute_with: ComputeWith | None = None
    prefetches: tuple[Prefetch, ...] = ()
    specializations: tuple[Specialization, ...] = ()
    """Schedules that take this one's place when their condition holds. The first that holds wins."""
    failure: str | None = None
    """From `specialize_fail`: the error to raise when none holds."""
    site: Site | None = field(default=None, compare=False)
    """The first directive on this stage, if it has had any."""


@dataclass(frozen=True)
class Bound:
    """What `bound`, `bound_extent`, `align_bounds` and `align_extent` ask of one dimension's computed range."""

    dimension: int
    site: Site
    min: Expr | None = None
    extent: Expr | None = None
    modulus: Expr | None = None
    remainder: Expr | None = None
    """With a modulus but no remainder, only the extent is aligned."""


@dataclass(frozen=True)
class StorageDimension:
    dimension: int
    alignment: Expr | None = None
    extent: Expr | None = None
    """From `bound_storage`."""
    fold: Expr | None = None


@dataclass(frozen=True)
class FuncSchedule:
    """Where a Func is computed and how it is stored."""

    storage: tuple[StorageDimension, ...] = ()
    """Innermost first."""
    compute: Level | None = None
    """None is inline."""
    store: Level | None = None
    """None is where it is computed."""
    hoist: Level | None = None
    """None is where it is stored."""
    bounds: tuple[Bound, ...] = ()
    memory_type: MemoryType = MemoryType.Auto
    memoized: bool = False
    is_async: bool = False
    ring_buffer: Expr | None = None
    trace_loads: bool = False
    trace_stores: bool = False
    trace_realizations: bool = False
    trace_tags: tuple[str, ...] = ()
    estimates: tuple[Bound, ...] = ()
    was_inlined_on_purpose: bool = field(default=False, compare=False)
    storage_site: Site | None = field(default=None, compare=False)
    """The latest directive about its storage, if it has had any."""
