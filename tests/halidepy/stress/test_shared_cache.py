"""Many processes on one cache, which is so small that it is always being trimmed, while some die in mid-write."""

import random

import pytest

from halidepy.runtime.jit import cache
from tests.processes import finish, run, start

# Each process meets the same programs in an order of its own.
WORK = """
import random, signal
from halidepy.runtime.jit import cache
cache.MOST_BYTES, cache._WRITES_BETWEEN_TRIMS = {most_bytes}, 1

def dying_replace(written, final, replace=os.replace, writes=[]):
    writes.append(final)
    if len(writes) == {fatal_write}:
        os.truncate(written, os.path.getsize(written) // 2)
        if {fatal_write} % 2:  # as after a power cut, when the name reached the disk and the contents did not
            replace(written, final)
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    replace(written, final)

os.replace = dying_replace
for number in random.Random({seed}).sample(range({programs}), {programs}):
    assert hl.evaluate(hl.i32(number) * 1000 + 1) == number * 1000 + 1
"""


@pytest.mark.parametrize("processes, programs", [(4, 20), pytest.param(16, 200, marks=pytest.mark.slow)])
def test_survivors_get_right_results_and_the_folder_stays_small(tmp_path, processes, programs):
    most_bytes, choose = 400 * programs, random.Random(0)

    def work(seed, fatal_write=0):
        return WORK.format(most_bytes=most_bytes, fatal_write=fatal_write, seed=seed, programs=programs)

    fatal_writes = [index % 2 * (1 + index // 2 % 4) for index in range(processes)]
    started = [start(work(choose.random(), fatal), HALIDEPY_CACHE_DIR=str(tmp_path)) for fatal in fatal_writes]
    for process, fatal in zip(started, fatal_writes):
        if fatal:
            assert process.communicate()[1] == "" and process.returncode != 0
        else:
            assert finish(process) == ("", "")
    run(work(0), HALIDEPY_CACHE_DIR=str(tmp_path))
    assert 0 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= most_bytes
    assert {path.suffix for path in tmp_path.iterdir()} == {cache._SUFFIX}
