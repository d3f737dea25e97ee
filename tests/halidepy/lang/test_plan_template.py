"""Plans with blanks, and the other means by which a library gives halidepy sizes that it learns only later."""

import numpy as np
import pytest

import halidepy as hl

x, y = hl.vars("x y")
LENGTH, SWITCH = hl.Blank(0), hl.Blank(1)


def row(memory, offset=0):
    return hl.View(memory, [LENGTH], [1], offset)


@pytest.fixture(scope="module")
def add():
    source, term, result = hl.ImageParam(hl.Int(32), 1), hl.Param(hl.Int(32)), hl.Func()
    result[x] = hl.require(source[x] >= 0, source[x] + term, "it is negative")
    return result.vectorize(x, 4, hl.TailStrategy.GuardWithIf).parallel(x).compile_to_callable([source, term])


@pytest.mark.parametrize("length", [0, 1, 7, 100])
@pytest.mark.parametrize("is_on", [0, 1])
def test_blanks_are_extents_offsets_scalars_and_switches(add, length, is_on):
    template = hl.PlanTemplate()
    template.add(add, row(0), LENGTH, row(1, hl.Blank(2)), parallel=SWITCH)
    template.add(add, row(1, hl.Blank(2)), 1000, row(2), when=SWITCH)
    plan = template.fill([length, is_on, 8])
    assert plan.bytes_needed == [4 * length, 4 * length + 8 * bool(length), 4 * length * is_on]
    source, arena, result = np.arange(length, dtype=np.int32), np.zeros(200, np.int32), np.zeros(length, np.int32)
    plan.run([source, arena, result])
    np.testing.assert_array_equal(result, (source + length + 1000) * is_on)
    assert not arena[:2].any() and len(plan.step_seconds()) == 2


@pytest.mark.parametrize(("first", "second"), [(0, 0), (1, 3), (4, 0), (5, 1)])
def test_loops_take_their_turns(add, first, second):
    template = hl.PlanTemplate()
    template.add(add, row(0), 1, row(1))
    for position, term in (1, 10), (2, 1000):
        template.add(add, row(1), term, row(2))
        template.add(add, row(2), 0, row(1))
        template.repeat(2, hl.Blank(position))
    plan, memories = template.fill([2, first, second]), np.zeros((3, 2), np.int32)
    plan.run(list(memories))
    assert (memories[1] == 1 + 10 * first + 1000 * second).all()
    for steps in range(2), range(2, 5):
        with pytest.raises(hl.HalideError, match="only a part of a loop"):
            plan.run(list(memories), steps)
    for steps in 0, 1, 6:
        with pytest.raises(hl.HalideError, match="cannot be a loop"):
            template.repeat(steps, 2)


def test_a_fault_says_its_step_and_the_plan_runs_again(add):
    template = hl.PlanTemplate()
    template.add(add, row(0), -5, row(1))
    template.add(add, row(1), 0, row(2))
    plan, memories = template.fill([3]), np.zeros((3, 3), np.int32)
    with pytest.raises(hl.PlanError, match="it is negative") as fault:
        plan.run(list(memories))
    assert fault.value.step == 1
    memories[0] = 9
    plan.run(list(memories))
    assert (memories[2] == 4).all()


def test_what_would_leave_its_memory_is_refused(add):
    template = hl.PlanTemplate()
    template.add(add, row(np.ones(8, np.int32)), 0, row(0, hl.Blank(1)))
    causes = {(9, 0): "past the end", (-1, 0): "out of range", (4, 2): "out of range", (4,): "do not fill"}
    for numbers, cause in causes.items():
        with pytest.raises(hl.HalideError, match=cause):
            template.fill(numbers)
    for memory in np.zeros(3, np.int32), np.zeros(8, np.int32)[::2], np.frombuffer(bytes(16), np.int32):
        with pytest.raises(hl.HalideError, match=r"writable, contiguous, .* at least 16 long"):
            template.fill([4, 0]).run([memory])
    with pytest.raises(hl.HalideError, match="compiled to be 1"):
        template.add(add, hl.View(0, [4], [2]), 0, row(1))


def test_an_object_may_stand_for_an_expression():
    class Later:
        def _halide_expr_(self):
            return hl.Expr(param)

    param, f = hl.Param(hl.Int(32), "later", 5), hl.Func()
    f[x] = hl.min(x, Later()) + Later()
    assert list(np.asarray(f.realize([8]))) == [5, 6, 7, 8, 9, 10, 10, 10]


def test_no_asserts_drops_the_checks_of_inputs_but_not_requirements():
    source, f = hl.ImageParam(hl.Int(32), 1, "source"), hl.Func()
    f[x] = hl.require(source[x] > 0, source[x + 1], "it is not positive")
    unchecked = hl.get_jit_target_from_environment().with_feature(hl.TargetFeature.NoAsserts)
    memory = np.arange(1, 9, dtype=np.int32)
    source.set(hl.Buffer(memory[:4]))
    with pytest.raises(hl.HalideError, match="source is read from 0 to 4"):
        f.realize([4])
    assert list(np.asarray(f.realize([4], unchecked))) == [2, 3, 4, 5]
    memory[0] = 0
    with pytest.raises(hl.HalideError, match="it is not positive"):
        f.realize([4], unchecked)
