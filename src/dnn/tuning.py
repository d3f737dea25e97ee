"""Tuning: time the choices that the cost model ranks just behind its own, and keep those that are clearly faster.

This is not `hl.autoschedule`'s search. That one writes a whole schedule for Funcs that have none. A fast kernel has its
schedule already, and all that is open is a `Choice`: its register tile, and whether to use Winograd's algorithm.
"""

from __future__ import annotations

import statistics
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from dnn.backends.compiled.executable import CompiledTrace
from dnn.backends.compiled.lowering import lower
from dnn.backends.compiled.memory import Arenas
from dnn.backends.options import Options
from dnn.backends.reference import interpreted
from dnn.kernels.machine import Machine, Tile
from dnn.optimize.fusion import cache_key_of, group_steps
from dnn.scheduler_file import Choice, SchedulerFile
from dnn.scheduler_file.check import TUNABLE
from dnn.sizes import current
from dnn.trace import Step, Trace

TILES = 4
"""How many of the cost model's best tiles are tried, for each algorithm."""
ROUNDS = 9
CLEARLY_FASTER = 0.95
"""The share of the default's time that a choice must stay under, in two separate races."""

Timer = Callable[[], float]
"""Runs a kernel once, and gives its seconds."""


@dataclass
class Site:
    """Layers of one shape, which share a kernel. `seconds` is what they take together in a forward."""

    layers: list[str]
    seconds: float
    alternatives: Callable[[], Iterable[Choice]]
    compile: Callable[[Choice], Timer]


class Gain(NamedTuple):
    layers: list[str]
    choice: Choice
    share: float
    """Of the default's time."""


def search(
    sites: Iterable[Site],
    seconds: float,
    progress: Callable[[float], None] = lambda _: None,
    clock: Callable[[], float] = time.perf_counter,
) -> tuple[list[Gain], int]:
    """What was gained, and how many sites were searched to the end. No trial starts once the seconds are spent."""
    start, gains, finished = clock(), list[Gain](), 0

    def has_time() -> bool:
        progress(spent := clock() - start)
        return spent < seconds

    for site in sorted(sites, key=lambda site: -site.seconds):
        if not has_time():
            break
        default, wins = site.compile(Choice()), []
        for choice in site.alternatives():
            if not has_time():
                break
            challenger = site.compile(choice)
            # The best of many noisy results flatters, so a winner races again, and its worse result counts.
            share = _race(challenger, default)
            if share < CLEARLY_FASTER and (share := max(share, _race(challenger, default))) < CLEARLY_FASTER:
                wins.append(Gain(site.layers, choice, share))
        else:
            finished += 1
        gains += sorted(wins, key=lambda gain: gain.share)[:1]
    return gains, finished


def _race(challenger: Timer, default: Timer) -> float:
    """They take turns, so that whatever else the processor is doing slows both alike."""
    ours, theirs = map(statistics.median, zip(*((challenger(), default()) for _ in range(ROUNDS))))
    return float(ours / theirs) if theirs else 1.0


def find_sites(traces: Iterable[Trace], options: Options, layer_seconds: Mapping[str, float]) -> list[Site]:
    """A choice is saved under its layer's name, so a layer with several such kernels is left alone."""
    groups = []
    for trace in traces:
        with trace.scope:
            groups += [(trace, group) for group in group_steps(trace, options.fusion) if group[0].node.op in TUNABLE]
    counts = Counter(group[0].layer.name for _, group in groups)
    sites: dict[Hashable, Site] = {}
    for trace, group in groups:
        if counts[layer := group[0].layer.name] == 1:
            with trace.scope:
                key = id(trace), *map(cache_key_of, group), *(name in trace.constants for name in group[0].node.inputs)
            trials = _Trials(trace, group, options)
            site = sites.setdefault(key, Site([], 0.0, trials.alternatives, trials.compile))
            site.layers.append(layer)
            site.seconds += layer_seconds.get(layer, 0.0)
    return list(sites.values())


@dataclass(frozen=True)
class _Watched(Machine):
    """Notes the tiles among which a kernel chooses, so that tuning need not know how any kernel is made."""

    rankings: list[list[Tile]] = field(default_factory=list, compare=False)

    def ranked_tiles(self, blocks: int, pixels: int, terms: int, whole: bool) -> list[Tile]:
        self.rankings.append(super().ranked_tiles(blocks, pixels, terms, whole))
        return self.rankings[-1]


class _Trials:
    """One group on its own, at its real shapes and with its real weights."""

    def __init__(self, trace: Trace, group: Sequence[Step], options: Options) -> None:
        own = {name for step in group for name in step.node.outputs}
        read = [name for step in group for name in step.node.inputs if name and name not in own]
        inputs = {name: trace.types[name] for name in read if not trace.knows(name)}
        self._trace = replace(trace, steps=list(group), inputs=inputs, outputs=[])
        self._layer, self._options = group[0].layer.name, options

    def alternatives(self) -> Iterator[Choice]:
        """The algorithm that the cost model passed over comes first, since that is where it can be most wrong."""
        default, tiles = self._kernel(Choice())
        winograd = None
        for other in False, True:
            kernel, its_tiles = self._kernel(Choice(winograd=other))
            if kernel != default:
                yield from (Choice(tile, other) for tile in its_tiles[:TILES])
                winograd = not other
        yield from (Choice(tile, winograd) for tile in tiles[1:TILES])

    def compile(self, choice: Choice) -> Timer:
        trace, generator, values = self._trace, np.random.default_rng(0), {}
        compiled, arenas = CompiledTrace(trace, self._choosing(choice)), Arenas(self._options.target())
        with trace.scope:
            sized = compiled.at([current(size) for size in trace.scope.sizes if size.symbol is not None])
            for name, given in trace.inputs.items():
                values[name] = generator.random(list(map(current, given.shape))).astype(given.dtype)

        def run() -> float:
            """The slowest call is the kernel. Any others change the layout, as its neighbours would have."""
            assert sized
            compiled.run(sized, arenas, values, interpreted)
            return max(seconds for _, seconds in compiled.seconds(sized))

        return run

    def _choosing(self, choice: Choice) -> Options:
        return replace(self._options, scheduler=SchedulerFile(kernels={self._layer: choice}))

    def _kernel(self, choice: Choice) -> tuple[str | None, list[Tile]]:
        """The name of the group's kernel, and its tiles from best to worst."""
        machine = _Watched(**vars(self._options.chosen_machine()))
        name = lower(self._trace, self._choosing(choice), machine).kernels.get(self._layer)
        return name, machine.rankings[-1] if machine.rankings else []
