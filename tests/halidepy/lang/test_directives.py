"""What each directive writes in the records."""

import pytest

import halidepy as hl
from halidepy.ir.schedule import ROOT, Level

x, y, c, xo, xi, yo, yi = hl.vars("x y c xo xi yo yi")


@pytest.fixture
def f():
    func = hl.Func("f")
    func[x, y, c] = x + y + c
    return func


def consumer_of(producer, name="g"):
    func = hl.Func(name)
    func[x, y] = producer[x, y, 0] if producer.dimensions() == 3 else producer[x, y]
    return func


def nest(schedule):
    return [f"{loop.kind.value} {loop.var.name}" for loop in reversed(schedule.loops)]


def schedule_of(func):
    return func._function.record.stages[0].schedule


@pytest.mark.parametrize(
    "tile",
    [
        lambda f: f.tile(x, y, x, y, xi, yi, 4, 2, hl.TailStrategy.RoundUp),
        lambda f: f.tile(x, y, xi, yi, xfactor=4, yfactor=2, tail=hl.TailStrategy.RoundUp),
        lambda f: f.tile([x, y], [x, y], [xi, yi], [4, 2], hl.TailStrategy.RoundUp),
        lambda f: f.tile(previous=[x, y], inners=[xi, yi], factors=[4, 2], tail=hl.TailStrategy.RoundUp),
    ],
)
def test_every_form_of_tile(f, tile):
    schedule = schedule_of(tile(f))
    assert nest(schedule) == ["for c", "for y", "for x", "for yi", "for xi"]
    assert [(s.factor.value, s.tail, s.site.file) for s in schedule.reshapes] == [
        (factor, hl.TailStrategy.RoundUp, __file__) for factor in (4, 2)
    ]


def test_a_factor_leaves_the_name_on_the_outer_loop(f):
    f.vectorize(x, 8).unroll(x, 2).parallel(y, 4)
    assert nest(schedule_of(f)) == ["for c", "parallel y", "for y.i", "for x", "unrolled x.i1", "vectorized x.i"]


def test_unnamed_loops_keep_their_places(f):
    assert nest(schedule_of(f.reorder(c, x))) == ["for x", "for y", "for c"]
    assert nest(schedule_of(f.fuse(c, x, xo))) == ["for y", "for xo"]
    assert [layout.dimension for layout in f.reorder_storage(c, x)._function.record.schedule.storage] == [2, 1, 0]


def test_a_refused_directive_changes_nothing(f):
    before = f._function.record
    with pytest.raises(hl.HalideError):
        f.tile(x, y, xi, yi, 4, 0)
    assert f._function.record is before


def test_a_specialization_starts_from_the_schedule_so_far(f):
    wide, tall = hl.Param(hl.Bool()), hl.Param(hl.Bool())
    f.parallel(c).specialize(wide).vectorize(x).specialize(tall).unroll(y)
    f.serial(c).specialize(wide).rename(y, yo)
    f.specialize_fail("too narrow")
    schedule = schedule_of(f)
    (outer,) = schedule.specializations
    (inner,) = outer.schedule.specializations
    assert (nest(schedule), schedule.failure) == (["for c", "for y", "for x"], "too narrow")
    assert nest(outer.schedule) == ["parallel c", "for yo", "vectorized x"]
    assert nest(inner.schedule) == ["parallel c", "unrolled y", "vectorized x"]


def test_a_level_can_be_set_after_it_is_used(f):
    g, level = consumer_of(f), hl.LoopLevel()
    f.compute_at(level).store_at(level).store_root()
    level.set(hl.LoopLevel(g, y))
    schedule = f._function.record.schedule
    assert (schedule.compute, schedule.store) == (Level(g._function, y._node), ROOT)


def test_partition_policies(f):
    f.never_partition_all().always_partition([x, y]).partition(y, hl.Partition.Auto)
    assert [loop.partition.name for loop in schedule_of(f).loops] == ["Always", "Auto", "Never"]


def test_storage_directives_follow_their_var(f):
    f.reorder_storage([c, x, y]).align_storage(x, 8).fold_storage(y, 4).bound_storage(c, 3)
    channels, columns, rows = f._function.record.schedule.storage
    assert (channels.extent.value, columns.alignment.value, rows.fold.value) == (3, 8, 4)


def test_compute_with_names_a_stage(f):
    g = hl.Func()
    g[x, y, c] += 1
    f.compute_with(g.update(), y, [(y, hl.LoopAlignStrategy.AlignEnd)])
    fusion = schedule_of(f).compute_with
    assert (fusion.level, fusion.alignments) == (
        Level(g._function, y._node, 1),
        ((y._node, hl.LoopAlignStrategy.AlignEnd),),
    )


def test_a_wrapper_is_for_the_funcs_that_make_the_calls(f):
    left, right = consumer_of(f, "left"), consumer_of(f, "right")
    out = hl.lambda_func(x, y, left[x, y] + right[x, y])
    wrapper = f.in_(out)
    assert dict(f._function.record.wrappers) == dict.fromkeys([left._function, right._function], wrapper._function)
    assert f.in_([left, right])._function is wrapper._function
    second = wrapper.in_(out)
    assert dict(wrapper._function.record.wrappers) == dict.fromkeys([left._function, right._function], second._function)


def test_a_clone_updates_itself_and_is_scheduled_apart(f):
    f[x, y, c] += 1
    clone = f.vectorize(x, 4).clone_in(consumer_of(f)).parallel(y)
    assert clone.update_value()._node is (clone[x, y, c] + 1)._node
    assert nest(schedule_of(clone))[1:] == ["parallel y", "for x", "vectorized x.i"]
    assert nest(schedule_of(f))[1] == "for y"
