"""After Ctrl-C, at any moment of a compile or a run, the same call works."""

import sys

import pytest

from tests.processes import run

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends itself signals")

# A real signal, sent as the chosen Python function call begins, so that a failure can be repeated.
INTERRUPTING = """
import gc, random, signal

signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits SIG_IGN

def interrupted(action, chosen):
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event == "call"
        if event == "call" and chosen(calls, frame):
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(count)
    try:
        action()
    except KeyboardInterrupt:
        return None
    finally:
        sys.setprofile(None)
    return calls
"""


@pytest.mark.parametrize("moments", [12, pytest.param(150, marks=pytest.mark.slow)])
def test_during_a_compile(moments, tmp_path):
    """It has a cache of its own, since a blur that another test had compiled would end before its interruption."""
    script = f"""
assert is_right(blur())
calls = interrupted(lambda: blur(gain=2).realize([9, 9]), lambda *_: False)
choose, stopped = random.Random(0), 0
for gain in range(3, {moments} + 3):
    # The last few thousand calls are those to LLVM and the runtime.
    func, moment = blur(gain=gain), calls - choose.randrange(calls if gain % 2 else 2000)
    stopped += interrupted(lambda: func.realize([9, 9]), lambda count, _: count == moment) is None
    with ThreadPoolExecutor(1) as other_thread:  # it would wait on any lock that had been left held
        assert other_thread.submit(is_right, func, gain=gain).result() and gc.isenabled()
assert stopped > {moments} // 2
"""
    assert "Warning" not in run(INTERRUPTING + script, HALIDEPY_CACHE_DIR=str(tmp_path))[1]


@pytest.mark.parametrize("module", ["llvmlite.binding.orcjit", "numba.np.ufunc.parallel"])
def test_during_the_imports_of_a_first_compile(module):
    script = f"""
func = blur()
assert interrupted(lambda: is_right(func), lambda _, frame: frame.f_globals["__name__"] == {module!r}) is None
assert is_right(func)
"""
    run(INTERRUPTING + script)


@pytest.mark.parametrize("unanswered", [0, 1, 2])
def test_while_machine_code_runs_the_next_callback_stops_it(unanswered):
    """The callbacks ask for scratch memory, and then print twice."""
    script = f"""
x, f, g, callbacks = hl.Var(), hl.Func(), hl.Func(), []
f[x] = hl.print(x)
g[x] = f[x] + 1
f.compute_root()
g.compile_jit()

def is_chosen(_, frame):
    callbacks.extend([1] * (frame.f_code.co_name == "_receive"))
    return len(callbacks) > {unanswered}

assert interrupted(lambda: g.realize([2]), is_chosen) is None
assert list(np.asarray(g.realize([2]))) == [1, 2]
"""
    assert run(INTERRUPTING + script)[0].split() == [*"0" * (unanswered == 2), "0", "1"]
