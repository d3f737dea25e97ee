"""Whatever a script changes between calls, each call gives what a new trace would."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import halidepy as hl
from tests.halidepy.lang.jit.scripts import ONES, script

STATE = """
class Settings:
    shared = 1
    def __init__(self, gain): self.gain, self.inner, self.taps = gain, Plain(gain=gain), [gain, 1]
    doubled = property(lambda self: self.gain * 2)
    def total(self): return sum(self.taps) + self.shared
def make(value): return lambda: value
def same(value): return value
def pick(it, name="gain"):
    alias = it
    return getattr(alias, name)
G, NAME, D, W, first, second, closure = 1, "gain", {"a": 1}, np.ones(2), Settings(1), Settings(2), make(1)
current, log = first, []
"""
OBJECTS = ["argument", "current", "first", "same(argument)", "(argument if G else second)", "[current][0]"]
OF_AN_OBJECT = [
    *("{}.gain", "{}.inner.gain", "{}.shared", "{}.doubled", "{}.total()", "{}.taps[-1]", "len({}.taps)"),
    *("pick({})", "pick(name=NAME, it={})", "({} is first)", "vars({})['gain']", "[{}.gain for _ in 'a'][0]"),
]
OTHERS = [
    *("G", "config.gain()", "closure()", "D['a']", "D.get('b', 3)", "sum(D.values())", "W[1]", "W.sum()"),
    *("hl.Buffer(W)[0]", "hl.Buffer(W)[x % 2]"),
]
CHANGES = [
    *("G = {v}", "config.GAIN = {v}", "closure = make({v})", "D['a'] = {v}", "D['b'] = {v}", "D = dict(a={v})"),
    *("W[0] = {v}", "W[1] = {v}", "W = W.copy()", "W = np.full(2, {v}, 'f4')", "Settings.shared = {v}", "log.clear()"),
    *("{o}.gain = {v}", "{o}.inner.gain = {v}", "{o}.inner = Plain(gain={v})", "{o}.shared = {v}", "{o}.taps += [{v}]"),
    *("{o}.taps[-1] = {v}", "{o} = Settings({v})", "current = {o}", "first.inner = second.inner", "NAME = 'shared'"),
    "def same(value): return {o}",
]

objects, values = (
    st.sampled_from(["first", "second", "current"]),
    st.sampled_from(["1", "1.0", "True", "0", "-0.0", "3"]),
)
terms = st.sampled_from(OTHERS) | st.builds(str.format, st.sampled_from(OF_AN_OBJECT), st.sampled_from(OBJECTS))
changes = st.builds(str.format, st.sampled_from(CHANGES), o=objects, v=values)

BUILD = """
def exactly(value):
    'It tells apart what == does not.'
    return value if isinstance(value, hl.Expr) else sum(repr(value).encode())
def f(image, argument):
    log.append(None)
    return times(image, hl.f32({}))
"""


@pytest.mark.slow
@given(st.lists(terms, min_size=1, max_size=3), st.lists(st.tuples(changes, objects), min_size=6, max_size=15))
def test_each_call_equals_a_fresh_trace(terms, steps):
    total = " + ".join(f"exactly({term}) * {weight}" for term, weight in zip(terms, (1, 7, 31)))
    with script(STATE + BUILD.format(total)) as names:
        jitted, image = hl.jit(names["f"]), hl.Buffer(ONES)
        for change, argument in steps:
            exec(change, names)
            expected = np.asarray(hl.interpret(names["f"](image, names[argument]), [4]))
            np.testing.assert_allclose(jitted(ONES, names[argument]), expected, rtol=1e-6)
            count = len(names["log"])
            jitted(ONES, names[argument])
            assert len(names["log"]) == count, "it was traced again, though nothing had changed"
