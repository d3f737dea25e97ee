import functools
import re
from dataclasses import replace

import numpy as np
import pytest

import halidepy as hl
from halidepy import viz
from halidepy.drawing import loop_nest
from halidepy.drawing.outline import Loop, Production, Statement, Storage, outline
from halidepy.interpreters.loops import Interpreter
from halidepy.ir import stmt as s
from halidepy.ir.schedule import LoopKind
from halidepy.lang.run import binding
from halidepy.lower.passes import lower
from tests.halidepy.viz.pictures import AWKWARD_NAMES, blur, lines_in, named, needs_dot, rendered, x, xi, y, yi
from tests.programs.program import numbered_program


def lines(f, sizes=None):
    return [line.replace("\N{MULTIPLICATION SIGN}", "by") for line in lines_in(viz.loop_nest(f, sizes))]


def test_a_tiled_blur_with_its_sizes():
    p = blur()
    p.out.tile(x, y, xi, yi, 16, 8).vectorize(xi).parallel(y)
    p.rows.compute_at(p.out, x).unroll(x, 2)
    assert lines(p.out, [100, 64]) == [
        *("produce out", "parallel y 8 tasks", "for x 7 iterations", "store rows 16 by 10, 320 B", "produce rows"),
        *("for y 10 iterations", "for x 8 iterations", "unrolled x.i 2 copies", "rows[x, y] = …", "consumes image"),
        *("for yi 8 iterations", "vectorized xi 16 lanes", "out[x, y] = …", "consumes rows"),
    ]


def test_boxes_nest_as_the_loops_do():
    p = blur()
    p.rows.store_root().compute_at(p.out, y)
    storage, out = outline(p.out._program(), hl.get_host_target(), {})
    (rows_loop,) = out.body
    production, columns = rows_loop.body
    assert (storage.func.name, rows_loop.name, production.funcs[0].name, columns.name) == ("rows", "y", "rows", "x")
    assert isinstance(columns.body[0], Statement)


def test_extents_without_sizes_are_formulas_or_ceilings():
    p = blur()
    p.rows.compute_root()
    assert {"store rows width by (height + 2)", "for y height + 2 iterations"} <= set(lines(p.out))
    p.rows.compute_at(p.out.tile(x, y, xi, yi, 16, 8), x)
    assert {"store rows up to 16 by 10, 320 B", "for y (height + 7) / 8 iterations"} <= set(lines(p.out))


def test_a_sliding_window_and_its_folded_storage():
    p = blur()
    p.rows.store_root().compute_at(p.out, y)
    drawn = lines(p.out, [512, 100])
    assert drawn[0] == "store rows 512 by 4, 4 KiB, folded in y" and "for y 3 at first, then 1 iteration" in drawn


def test_inlined_funcs_are_named_where_they_end_up():
    assert lines(blur().out)[-2:] == ["consumes image", "inlines rows"]


def test_updates_take_their_extents_from_bound_inputs():
    image, counts = hl.ImageParam(hl.UInt(8), 1, "image"), hl.Func("counts")
    r = hl.RDom([(0, image.width())], "r")
    counts[x] = 0
    counts[hl.i32(image[r.x])] += 1
    assert "for r.x image.width iterations" in lines(counts)
    image.set(np.zeros(77, np.uint8))
    assert lines(counts, [256])[3:5] == ["for r.x 77 iterations", "counts[i32(image(r.x))] = … update 0"]


def test_every_specialization_is_drawn_whatever_the_arguments():
    p, mode = blur(), hl.Param(hl.Int(32), "mode", 1)
    p.out.specialize(mode == 1).vectorize(x, 4)
    p.out.specialize(mode == 2).parallel(y)
    p.out.specialize_fail("no such mode")
    headings = [line for line in lines(p.out, [8, 8]) if line.startswith(("if", "else", "vectorized", "parallel"))]
    assert headings == [
        "if mode == 1",
        "vectorized x.i 4 lanes",
        "else if mode == 2",
        "parallel y 8 tasks",
        "else fail",
    ]


def test_a_pipeline_and_a_func_of_no_dimensions():
    total = hl.Func("total")
    total[()] = 3
    assert lines(total, []) == ["produce total", "total[] = …"]
    assert {"produce total", "for x out.width iterations"} <= set(lines(hl.Pipeline([total, blur().out])))


def on_a_gpu(func, **kinds):
    record = func._function.record
    (stage,) = record.stages
    loops = tuple(replace(loop, kind=kinds.get(loop.var.name, loop.kind)) for loop in stage.schedule.loops)
    func._function.record = replace(record, stages=(replace(stage, schedule=replace(stage.schedule, loops=loops)),))


@pytest.mark.parametrize(
    ("level", "memory", "note"),
    [
        (x, hl.MemoryType.Auto, "320 B, shared memory"),
        (x, hl.MemoryType.GPUShared, "320 B, shared memory"),
        (x, hl.MemoryType.Register, "320 B, in registers"),
        (xi, hl.MemoryType.Auto, "6 B, per thread"),
    ],
)
def test_gpu_loops_and_memory(level, memory, note):
    p = blur()
    p.out.tile(x, y, xi, yi, 16, 8)
    on_a_gpu(p.out, x=LoopKind.GPU_BLOCK, y=LoopKind.GPU_BLOCK, xi=LoopKind.GPU_THREAD, yi=LoopKind.GPU_THREAD)
    p.rows.compute_at(p.out, level).store_in(memory)
    drawn = lines(p.out, [64, 64])
    assert {"gpu_block x 4 blocks", "gpu_thread xi 16 threads"} <= set(drawn)
    assert next(line for line in drawn if line.startswith("store")).endswith(note)


def test_each_kind_of_loop_has_a_colour_of_its_own():
    assert len({loop_nest.COLOURS[kind] for kind in LoopKind}) == len(LoopKind)


def walk(nest):
    for item in nest:
        yield item
        yield from walk(getattr(item, "body", ()))


def check_extents(pipeline, buffers):
    """Every loop that runs, and every allocation, is within what some box of its name says."""
    program, target = pipeline._program(), hl.get_host_target()
    values = [*map(binding.current_argument, program.inputs), *binding.given_outputs(program, buffers)]
    arguments = dict(zip(program.parameters, values))
    known = {var: number for each, value in arguments.items() for var, number in each.describe(value).items()}
    nest = outline(program, target, known)
    loop_nest.draw(nest)

    def allows(extent, count):
        return count == extent.most if extent.text.isdigit() else extent.most is None or count <= extent.most

    @functools.cache
    def loops_called(name, funcs):
        productions = [item for item in walk(nest) if isinstance(item, Production) and item.funcs == funcs]
        return [item for item in walk(productions) if isinstance(item, Loop) and item.name == name]

    class Checking(Interpreter):
        producing = ()

        def statement(self, stmt, operands):
            outer = self.producing
            if isinstance(stmt, s.Produce):
                self.producing = stmt.funcs
            super().statement(stmt, operands)
            self.producing = outer
            if isinstance(stmt, s.Realize) and not stmt.folds:
                ends = [int(each.numbers[0]) for each in operands]
                sides = [high - low + 1 for low, high in zip(ends[::2], ends[1::2])]
                boxes = [item for item in walk(nest) if isinstance(item, Storage) and item.func is stmt.func]
                assert any(all(map(allows, box.extents, sides)) for box in boxes), (stmt.func, sides, boxes)

        def loop(self, loop, first, extent):
            boxes = loops_called(loop.var.name, self.producing)
            assert any(allows(box.extent, max(extent, 0)) for box in boxes), (loop.var, extent, boxes)
            super().loop(loop, first, extent)

    lowering = lower(program, target, until="sliding")
    with np.errstate(all="ignore"):
        Checking(lowering.program, arguments).block(lowering.body)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(10))
def test_the_numbers_are_true_of_random_programs(number):
    numbered_program(number).run(hl, check_extents)


@needs_dot
@pytest.mark.slow
def test_seventy_stages_make_a_page():
    stages = [hl.ImageParam(hl.Float(32), 2, "image")]
    for number in range(70):
        stage = hl.Func(f"stage{number}")
        stage[x, y] = stages[-1][x - 1, y] + stages[-1][x, y + 1]
        stages.append(stage.compute_root().vectorize(x, 8).parallel(y))
    for graph in viz.loop_nest(stages[-1], [640, 480]), viz.pipeline(stages[-1]):
        root, texts = rendered(graph)
        width, height = (int(re.match(r"\d+", root.get(side))[0]) for side in ("width", "height"))
        assert 0.4 < width / height < 2.5 and max(width, height) < 2500
        assert {f"stage{number}" for number in range(70)} <= set(texts)
    produced = [line for line in lines(stages[-1]) if line.startswith("produce")]
    assert produced == [f"produce stage{number}" for number in range(70)]


@needs_dot
@pytest.mark.parametrize("draw", [viz.loop_nest, viz.pipeline])
@pytest.mark.parametrize("name", [*AWKWARD_NAMES, "new\nline\0\x1b\ud800"])
def test_names_stay_text(draw, name):
    _, texts = rendered(draw(named(name)))
    assert texts.count(name if name.isprintable() else r"new\nline\x00\x1b\ud800") >= 3


@needs_dot
def test_a_name_may_be_blank_or_very_long():
    for name in " ", "n" * 50_000:
        assert max(map(len, rendered(viz.loop_nest(named(name)))[1])) <= 80


@pytest.mark.parametrize(
    ("sizes", "cause"), [([8], "2 dimensions, but 1"), ([8, 0], "not a list"), (8, "not a list"), ([8, 1.5], "not a")]
)
def test_bad_sizes(sizes, cause):
    with pytest.raises(hl.HalideError, match=cause):
        viz.loop_nest(blur().out, sizes)


@pytest.mark.parametrize("draw", [viz.loop_nest, viz.pipeline, viz.explore])
def test_only_defined_funcs_and_pipelines_are_drawn(draw):
    with pytest.raises(hl.HalideError, match=r"function\.trace"):
        draw(hl.jit(lambda image: None))
    with pytest.raises(hl.HalideError, match="has no definition"):
        draw(hl.Func("f"))
