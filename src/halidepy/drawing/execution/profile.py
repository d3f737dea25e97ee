"""Measuring each Func's share of the time: the profiler's marks, watched over as many runs as it takes."""

from __future__ import annotations

import time

from halidepy.drawing.execution.instrumented import Call, Instrumented
from halidepy.drawing.execution.observed import Observed
from halidepy.lower.instrument.profile import Group, Marker
from halidepy.runtime.host.profiler import Sampler

_ENOUGH_SAMPLES, _LONGEST_SECONDS = 500, 2.0
_BATCH_SECONDS, _LONGEST_BATCH = 0.05, 20_000


def time_shares(observed: Observed) -> dict[Group, float]:
    lowering, marker = observed.final(), Marker()
    call = Call(Instrumented(lowering.with_body(marker.pipeline(lowering))), None, observed.arguments)
    call.job.sampler = sampler = Sampler()
    try:
        start = time.perf_counter()
        call.run()  # it raises any fault, starts the threads and touches the memory
        if time.perf_counter() - start < _LONGEST_SECONDS:
            sampler.samples.clear()
        times, deadline = 1, start + _LONGEST_SECONDS
        while not sampler.samples or (len(sampler.samples) < _ENOUGH_SAMPLES and time.perf_counter() < deadline):
            # The sampler gets the GIL just as a call starts. Long batches keep that from favouring early Funcs.
            start = time.perf_counter()
            call.repeat(times)
            if time.perf_counter() - start < _BATCH_SECONDS:
                times = min(4 * times, _LONGEST_BATCH)
    finally:
        sampler.stop()
    shares = sampler.shares()
    return {group: shares.get(number, 0.0) for group, number in marker.numbers.items()}
