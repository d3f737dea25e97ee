"""Which calls share a trace, and how long traces and what they saw are kept."""

import dataclasses
import functools
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import halidepy as hl
from halidepy.lang.jit import traces as kept
from tests.halidepy.lang.jit.scripts import ONES, counting

x = hl.Var("x")


def apply(image, function):
    return hl.lambda_func(x, function(image[x])).compute_root()


@dataclasses.dataclass
class Scale:
    gain: object

    def __call__(self, value):
        return value * self.gain

    def times(self, value):
        return value * self.gain


MAKERS = {
    "closure": lambda gain: lambda value: value * gain,
    "default": lambda gain: lambda value, gain=gain: value * gain,
    "list in a closure": lambda gain: (lambda gains: lambda value: value * sum(gains))([gain]),
    "expression in a closure": lambda gain: (lambda factor: lambda value: value * factor)(hl.f32(gain)),
    "partial": lambda gain: functools.partial(lambda a, b: a * b, gain),
    "unhashable dataclass": Scale,
    "bound method": lambda gain: Scale(gain).times,
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_new_callable_shares_the_trace_of_one_just_like_it(make):
    f, traces = counting(apply)
    assert [f(ONES, make(gain))[0] for gain in (2, 2, 3, 2, 3)] == [2, 2, 3, 2, 3]
    assert len(traces) == 2


def test_constants_that_are_equal_but_not_alike_do_not_share_a_trace():
    f, traces = counting(lambda image, value: hl.lambda_func(x, len(repr(value))).compute_root())
    for _ in range(2):
        values = [(1,), (1.0,), (True,), [1], (0.0,), (-0.0,), (float("nan"),), {"a": 1}, hl.Int(8), hl.Int(16)]
        assert [f(ONES, value)[0] for value in values] == [len(repr(value)) for value in values]
    assert len(traces) == len(values)


def test_the_least_recently_used_trace_is_dropped(monkeypatch):
    monkeypatch.setattr(kept, "MOST_KEPT", 3)
    f, traces = counting(apply)
    counts = [f(ONES, Scale(gain))[0] == gain and len(traces) for gain in (1, 2, 3, 1, 4, 1, 3, 2)]
    assert counts == [1, 2, 3, 3, 4, 4, 4, 5]


class Model:
    def __init__(self, size):
        self.weights = np.full(size, 2, np.float32)

    @hl.jit
    def forward(self, image):
        return hl.lambda_func(x, image[x] * hl.Buffer(self.weights)[x]).compute_root()


@pytest.mark.parametrize("argument", [lambda: Scale(2), lambda: Scale(2).times, lambda: lambda value: value * 2])
def test_arguments_are_not_kept_alive(argument):
    f, value, image = hl.jit(apply), argument(), ONES.copy()
    assert f(image, value)[0] == 2
    watched = weakref.ref(getattr(value, "__self__", value)), weakref.ref(image)
    del value, image
    gc.collect()
    assert [each() for each in watched] == [None, None]


def test_large_weights_are_freed_when_they_are_replaced_and_with_their_owner():
    model, other = Model(1 << 18), Model(1 << 18)
    assert model.forward(ONES)[0] == other.forward(ONES)[0] == 2
    watched = [weakref.ref(each) for each in (model.weights, other.weights, other)]
    model.weights = model.weights + 1
    assert model.forward(ONES)[0] == 3
    del other
    gc.collect()
    gc.collect()
    assert [each() for each in watched] == [None, None, None]


def test_traces_that_share_large_weights_are_all_kept():
    weights = np.full(1 << 18, 2, np.float32)
    f, traces = counting(apply)
    for gain in (1, 2, 1, 2):
        assert f(ONES, lambda value, gain=gain: value * gain * hl.Buffer(weights)[x])[0] == 2 * gain
    assert len(traces) == 2


def test_tracing_again_and_again_warns(monkeypatch):
    monkeypatch.setattr(kept, "_MANY_TRACES", 3)
    f = hl.jit(apply)
    with pytest.warns(RuntimeWarning, match="apply has been traced 3 times") as caught:
        assert [f(ONES, Scale(gain))[0] for gain in (1, 2, 3, 4)] == [1, 2, 3, 4]
    assert [each.filename for each in caught] == [__file__]


def test_an_extern_stage_is_the_very_function_given_and_reads_what_it_likes():
    def filling(log):
        def fill(out):
            log.append(None)
            out[...] = len(log)

        return fill

    def build(image, function):
        f = hl.Func()
        f.define_extern(function, [], hl.Float(32), 1)
        return f

    (f, traces), first, second = counting(build), filling([]), filling([])
    assert [f(ONES, each)[0] for each in (first, first, second, first)] == [1, 2, 1, 3]
    assert len(traces) == 2


def test_an_extern_stage_keeps_to_the_object_that_it_was_made_for():
    @hl.jit
    def filled(image, scale):
        f = hl.Func()
        f.define_extern(lambda out: out.fill(scale.gain), [], hl.Float(32), 1)
        return f

    first = Scale(2)
    assert filled(ONES, first)[0] == 2
    first.gain = 5
    assert [filled(ONES, each)[0] for each in (Scale(2), first)] == [2, 5]


def test_threads_share_traces():
    f, traces = counting(apply)
    gains = [1, 2, 3] * 100
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda gain: f(ONES, Scale(gain))[0], gains)) == gains
    assert len(traces) == 3


def test_a_change_by_another_thread_during_the_trace_is_seen_by_the_next_call():
    settings, has_read, has_changed = {"gain": 2}, threading.Semaphore(0), threading.Semaphore(0)

    @hl.jit
    def f(image):
        result = hl.lambda_func(x, image[x] * settings["gain"]).compute_root()
        has_read.release()
        has_changed.acquire()
        return result

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(f, ONES)
        first.add_done_callback(lambda _: has_read.release())  # a failure must not leave this waiting
        has_read.acquire()
        settings["gain"] = 5
        has_changed.release(2)
        assert (first.result()[0], f(ONES)[0]) == (2, 5)
