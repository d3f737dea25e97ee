"""Sampling the marks that `lower/instrument/profile.py` has each thread leave, and printing a pipeline's profile.

Machine code runs without the GIL, so a Python thread can wake now and then and read the marks. A sample is shared
equally among the threads that are busy, so the result is a share of the time that the caller waits.
"""

from __future__ import annotations

import ctypes
import sys
import threading
import time
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from halidepy.ir.function import Source
from halidepy.ir.message import Message
from halidepy.lower.instrument.profile import END, IDLE, ROW

_SECONDS_BETWEEN_SAMPLES = 0.0002


class Sampler:
    """It watches from when it is made until it is stopped."""

    def __init__(self, marks: NDArray[np.int64] | None = None) -> None:
        self.marks = np.zeros(0, np.int64) if marks is None else marks
        """One for each worker."""
        self.samples: list[list[int]] = []
        self._has_stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="halidepy profiler", daemon=True)
        self._thread.start()

    def _watch(self) -> None:
        while not self._has_stopped.wait(_SECONDS_BETWEEN_SAMPLES):
            if busy := [mark for mark in self.marks.tolist() if mark != IDLE]:
                self.samples.append(busy)

    def stop(self) -> None:
        self._has_stopped.set()
        self._thread.join()

    def shares(self) -> dict[int, float]:
        """Of the time, for each mark that was seen."""
        shares: dict[int, float] = {}
        for busy in self.samples:
            for mark in busy:
                shares[mark] = shares.get(mark, 0) + 1 / len(busy) / len(self.samples)
        return shares


class Report:
    """The profile of one run, put together from its messages."""

    def __init__(self, marks: NDArray[np.int64]) -> None:
        self.sampler = Sampler(marks)
        self._rows: list[tuple[Source, int, int]] = []
        """A Func, one of its marks, and the bytes of its largest allocation."""
        self._start = self._end = time.perf_counter()

    def receive(self, message: Message, address: int) -> bool:
        """Returns whether that was the last. A message's values follow the one byte that says that it is meant."""
        assert message.subject
        if message.text == ROW:
            self._end = self._end if self._rows else time.perf_counter()
            mark, size = (ctypes.c_int64 * 2).from_address(address + 1)
            self._rows.append((message.subject, mark, size))
        elif message.text == END:
            self.sampler.stop()
            sys.stdout.write(self._table(message.subject.name))
        return message.text == END

    def _table(self, name: str) -> str:
        """Funcs that have one mark share its time equally."""
        of_marks, partners = self.sampler.shares(), Counter(mark for _, mark, _ in self._rows)
        sizes, shares = {func: size for func, _, size in self._rows}, dict[Source, float]()
        for func, mark, _ in self._rows:
            shares[func] = shares.get(func, 0) + of_marks.get(mark, 0) / partners[mark]
        milliseconds, width = 1e3 * (self._end - self._start), max(len(func.name) for func in sizes)
        lines = [f"{name}: {milliseconds:.3f} ms, {len(self.sampler.samples)} samples"]
        for func, share in shares.items():
            taken = f"{share * milliseconds:10.3f} ms {share:4.0%}" if of_marks else "  too brief to time"
            lines.append(f"  {func.name:{width}}{taken}{f'{sizes[func]:15,} bytes' if sizes[func] else ''}")
        return "\n".join(lines) + "\n"
