"""What goes into the explorer's page. `test_explore_in_browsers.py` uses the page itself."""

import json
import re
from itertools import pairwise

import numpy as np
import pytest

import halidepy as hl
from halidepy import viz
from halidepy.drawing.explorer import summaries
from halidepy.drawing.explorer.changes import changes
from halidepy.drawing.explorer.schedule import format_directives
from halidepy.drawing.listing import listings
from halidepy.ir import stmt as s
from halidepy.lower import passes
from halidepy.viz.structure import program_of
from tests.halidepy.lower.golden.example import Example
from tests.halidepy.viz.pictures import blur, x, xi, y, yi

xo, yo = hl.Var("xo"), hl.Var("yo")


def sliding_blur():
    p = blur()
    p.out.vectorize(x, 8)
    p.rows.store_root().compute_at(p.out, y)
    return p.out


def data_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])


def test_every_pass_is_a_step_with_its_text_and_its_explanation(tmp_path):
    f = sliding_blur()
    page = viz.explore(f, tmp_path / "page.html")
    assert page == (tmp_path / "page.html").read_text("utf-8")
    data = data_of(page)
    steps = {step["name"]: step for step in data["steps"]}
    assert list(steps) == ["algorithm", *(each.name for each in passes.PASSES), "LLVM IR", "optimised IR", "assembly"]

    def text(name, signs=" +"):
        rows = zip(steps[name]["lines"], steps[name]["signs"])
        return "".join("".join(data["lines"][number]) + "\n" for number, sign in rows if sign in signs)

    def words(listing):  # the terms of a sum come in another order from one lowering to the next
        return sorted(re.findall(r"\w+", listing))

    for name in "bounds", "sliding", "simplify":
        assert words(text(name)) == words(f.compile_to_lowered_stmt(after=name))
    assert "define i32 @halidepy_entry" in text("LLVM IR") and "halidepy_entry:" in text("assembly")
    assert "folded by 4" in text("sliding", "+") and "vectorized for" in text("vectorize", "-")
    assert not text("prefetch", "+-") and steps["prefetch"]["isIdle"] and not steps["loops"]["isIdle"]
    assert steps["prefetch"]["summary"] == "It changed nothing here."
    assert all(re.fullmatch(r"[A-Z].*[^.]\.", step["summary"]) for step in steps.values())
    assert re.fullmatch(r"LLVM chose [1-9][\d,]+ machine instructions\.", steps["assembly"]["summary"])
    openings = {name: step["explanation"][0]["text"] for name, step in steps.items()}
    assert openings["sliding"].startswith("Sliding windows")
    assert not openings["transcendentals"].startswith("The passes")
    assert [paragraph["isExample"] for paragraph in steps["sliding"]["explanation"][:2]] == [False, True]
    assert data["schedule"] == "out.vectorize(x, 8)\nrows.store_root().compute_at(out, y)\n"
    assert not re.search(r"""(src|href)=["'](?!data:)|url\(|@import""", page), "the page needs another file"


def test_the_algorithm_shows_reduction_domains():
    f, r = hl.Func("f"), hl.RDom([(2, 5)], "r")
    r.where(r.x != 3)
    f[x] = 0
    f[x] += r.x
    lines = [line for line, *_ in data_of(viz.explore(f))["lines"][1:4]]
    assert lines == ["for r.x in range(min=2, extent=5):", "  if r.x != 3:", "    f(x) = f(x) + r.x"]


def test_the_manual_links_to_an_explorer_of_the_readmes_blur():
    pytest.importorskip("mkdocs")
    from tools import live_explorer

    assert f"`{live_explorer.PATH}`" in (live_explorer.ROOT / "docs" / "pictures.md").read_text("utf-8")
    assert ".tile(x, y, xi, yi, " in format_directives(program_of(live_explorer.blur_of_the_readme()))


# The changes.


def marked(before, after):
    """Each row as its sign and its text, with what is marked between braces."""
    return [
        sign + "".join(f"{{{piece}}}" if at % 2 else piece for at, piece in enumerate(pieces))
        for sign, pieces, _ in changes("\n".join(before), "\n".join(after))
    ]


def test_renumbering_indenting_and_wrapping_are_not_changes():
    before = ["t0 = a'1", "f(t0) = min(a, b)", "g = a + b", "h[i] = a * (b + c)", "gone"]
    after = ["if c:", "  t3 = a'2", "  f(t3) = min(", "    a,", "    b,", "  )", "  g = a", "      + b"]
    after += ["  h[", "      i", "  ] = (", "      a * (", "          b + c", "      )", "  )"]
    assert marked(before, after) == ["+if c:", *(" " + line for line in after[1:]), "-gone"]


def test_each_old_statement_is_just_above_its_new_one_with_the_words_that_differ_marked():
    before = ["a = 1", "f.needed = True", "f[x + 1] = g[x + 1] * gain", "free g"]
    after = ["f.needed = y < n", "prefetch h", "f[x + 2] = g[x + 2] * gain"]
    assert marked(before, after) == [
        "-a = 1",
        "-f.needed = {True}",
        "+f.needed = {y < n}",
        "+prefetch h",
        "-f[x + {1}] = g[x + {1}] * gain",
        "+f[x + {2}] = g[x + {2}] * gain",
        "-free g",
    ]


def test_a_heading_with_a_comment_is_apart_from_its_body():
    rows = marked(["for x in r:", "  f[x] = 0"], ["for x in r:  # steady state", "  f[x] = 0"])
    assert rows == ["-for x in r:", "+for x in r:  {# steady state}", "   f[x] = 0"]


def test_a_mark_goes_on_over_the_lines_of_a_wrapped_statement():
    rows = marked(["f = a + z"], ["f = a + min(", "    b,", "    c) + z"])
    assert rows == ["-f = a + z", "+f = a + {min(}", "+    {b,}", "+    {c) +} z"]
    assert [row.is_continuation for row in changes("f = a", "f = (\n    a\n)\ng = b")] == [False, True, True, False]


@pytest.mark.parametrize(("old", "new"), [(300, 100), (100, 300), (1, 200), (200, 1)])
def test_no_line_of_a_long_rewrite_is_lost(old, new):
    before, after = [f"a{n} = b" for n in range(old)], [f"a{n} = c" for n in range(new)]
    rows = list(changes("\n".join(before), "\n".join(after)))
    assert [["".join(row.pieces) for row in rows if row.sign == sign] for sign in "-+"] == [before, after]
    assert "".join(row.sign for row in rows).startswith("-+")


# The sentences.


def sentences(f, target="host"):
    """It stops short of LLVM, which would take most of the time."""
    found, steps = {}, listings(program_of(f), hl.Target(target))
    before = next(steps)
    for _, after in zip(passes.PASSES, steps):
        found[after.name] = summaries.summary(after.name, before.lowering, after.lowering, before.text == after.text)
        before = after
    return found


def test_the_sentences_are_for_passes_that_exist():
    assert {*summaries.WHEN_CHANGED, *summaries.WHEN_UNCHANGED} <= {each.name for each in passes.PASSES}


def test_the_sentences_about_a_sliding_blur():
    said = sentences(sliding_blur())
    assert said["loops"] == (
        "It built 5 loops, which compute `out` at the root, and `rows` inside the loop `out.s0.y`."
    )
    assert re.fullmatch(r"It worked out which points of `rows` are needed, and added \d checks on .*", said["bounds"])
    assert said["sliding"] == (
        "It slid a window over `rows` along `y` in `out.s0.y`, and folded the storage of `rows` to 4 along `y`."
    )
    assert said["partition"] == "It cut `out.s0.x` into 2 parts (steady state, edge)."
    assert said["vectorize"] == "It turned `out.s0.x.i` into vectors of 8 lanes."
    assert said["lifetimes"] == "It freed `rows` just after the last use."
    assert "found nothing to refuse" in said["check_levels"]


def test_a_window_that_does_not_slide_has_the_reason_that_explain_gives():
    f, g = hl.Func("f"), hl.Func("g")
    f[x, y] = x + y
    g[x] = f[x, x] + f[x + 1, x + 1]
    f.store_root().compute_at(g, x)
    because = "because it moves the window along x and y at once."
    assert sentences(g)["sliding"] == f"The listing is unchanged: it could not slide `f` in `g.s0.x`, {because}"
    assert any(note.endswith(because) for note in viz.explain(g, [8])["f"].notes)


def inlined():
    a, b, c, out = map(hl.Func, ["a", "b", "c", "out"])
    a[x] = x
    b[x] = a[x] * 2
    c[x] = b[x] + 1
    out[x] = c[x] + a[x]
    c.compute_root()
    return out


def wrapped():
    p = blur()
    p.rows.in_(p.out).compute_root()
    return p.out


def tiled():
    p = blur()
    p.out.tile(x, y, xi, yi, 8, 2, hl.TailStrategy.RoundUp).unroll(yi).prefetch(p.image, y, y, 2)
    p.rows.compute_at(p.out, x).trace_stores()
    p.image.dim(0).set_min(p.image.dim(1).min())
    return p.out


def guarded():
    f = hl.Func("f")
    f[x] = x
    return f.split(x, xo, xi, 8, hl.TailStrategy.GuardWithIf)


def clamped_at_one_end():
    image, f = hl.ImageParam(hl.Float(32), 1, "image"), hl.Func("f")
    f[x] = hl.exp(image[hl.min(x, 99)])
    return f


def clamped_in_parallel():
    return clamped_at_one_end().parallel(x)


def shorter_than_a_vector():
    f, out, n = hl.Func("f"), hl.Func("out"), hl.Param(hl.Int(32), "n")
    f[x, y] = x + y
    out[y] = f[0, y] + f[hl.clamp(n, 0, 7), y]
    f.compute_at(out, y).vectorize(x)
    return out


def bytes_at_the_edges():
    image, f = hl.ImageParam(hl.UInt(8), 1, "image"), hl.Func("f")
    edge = hl.BoundaryConditions.repeat_edge(image)
    f[x] = hl.u8((hl.i32(edge[x - 1]) * 3 + edge[x]) / 4)
    return f.vectorize(x, 16)


def looked_up():
    image, table, f = hl.ImageParam(hl.UInt(8), 1, "image"), hl.ImageParam(hl.UInt(8), 1, "table"), hl.Func("f")
    f[x] = table[hl.i32(image[x])]
    return f.vectorize(x, 64)


def looked_up_through_a_func():
    image, table = hl.ImageParam(hl.Float(32), 1, "image"), hl.ImageParam(hl.UInt(8), 1, "table")
    index, f = hl.Func("index"), hl.Func("f")
    index[x] = hl.i32(hl.clamp(image[x], 0.0, 9.0))
    f[x] = table[index[x]]
    index.compute_root().memoize()
    return f


def histogram():
    image, counts, r = hl.ImageParam(hl.UInt(8), 1, "image"), hl.Func("counts"), hl.RDom([(0, 100)], "r")
    counts[x] = 0
    counts[hl.i32(image[r.x])] += 1
    return counts


def dot_product():
    a, b = (hl.ImageParam(hl.Int(16), 1, name) for name in "ab")
    f, r = hl.Func("f"), hl.RDom([(0, 2)], "r")
    f[x] = 0
    f[x] += hl.i32(a[r.x]) * b[2 * x + r.x]
    f.update().atomic().vectorize(r.x).vectorize(x, 8)
    return f


def interleaved():
    f = hl.Func("f")
    f[x, y] = x + y
    f.output_buffer().dim(0).set_bounds(0, 3).dim(1).set_stride(3)
    return f.unroll(x).vectorize(y, 4, hl.TailStrategy.RoundUp)


def on_a_gpu():
    p, last = blur(), hl.Func("last")
    last[x, y] = p.out[x, y]
    p.out.compute_root().gpu_tile(x, y, xi, yi, 8, 8)
    p.rows.compute_at(p.out, x).gpu_threads(x, y)
    return last


def with_an_extern():
    f, g = hl.Func("f"), hl.Func("g")
    f[x] = hl.f32(x)
    g.define_extern(lambda source, out: np.copyto(out, source), [f], hl.Float(32), [x])
    return g


SAID = {
    inlined: {"inline": "It inlined `a` and `b` into `c`, and inlined `a` into `out`."},
    wrapped: {"wrappers": "It made `out` call `rows_in_out"},
    tiled: {
        "overcompute": "It made room in `rows` for any points that are computed past the end, and added ",
        "prefetch": "It added prefetches of `image` in `out`.",
        "tracing": "It added trace events for `out` and `rows`.",
        "use_constraints": "It replaced `image.min.0` by what was promised.",
        "check_constraints": "It added 1 check on `image`.",
        "flatten": "gave `rows` a flat array of ",
        "unroll": "It wrote out `out.s0.yi` as 2 copies",
    },
    guarded: {"trim_loops": "It shortened `f.s0.xi` to"},
    clamped_at_one_end: {
        "partition": "It cut `f.s0.x` into 2 parts (steady state, edge).",
        "transcendentals": "It replaced `exp` in `f` with polynomials.",
    },
    shorter_than_a_vector: {
        "constant_extents": "It fixed the extent of `f.s0.x` at 8, with an `if`",
        "partition": "It made a steady-state copy of `out.s0.y`, which an `if` chooses.",
    },
    clamped_in_parallel: {"partition": "It made each iteration of `f.s0.x` test whether it is in the steady state."},
    bytes_at_the_edges: {
        "partition": "It cut `f.s0.x` into 3 parts (edge, steady state, edge).",
        "narrow": "on `i32` for ",
        "clamped_loads": "It replaced 2 gathers from `image`",
    },
    looked_up: {"small_tables": "It copied 256 entries of `table` into `table.copy`."},
    looked_up_through_a_func: {
        "clamp_indices": "It clamped the indices that depend on data in `f`.",
        "memoize": "It made the loops of `index` run only if",
    },
    histogram: {"paired_scatters": "It marked `counts.s1.r.x` to be unrolled, 2 iterations at a time."},
    dot_product: {"dot_products": " of 2 terms in `f`."},
    interleaved: {"interleave": "It merged 3 strided stores to `f` into 1 dense store."},
    on_a_gpu: {
        "gpu_kernels": "It made 1 kernel, for `out`; put `rows` in shared memory; and added 1 barrier.",
        "gpu_transfers": "It fetched `out`",
    },
    with_an_extern: {"externs": "it only gave `f` and `g` `compute_root`"},
}


@pytest.mark.parametrize("make", SAID, ids=lambda make: make.__name__)
def test_a_pass_says_what_it_did_to_this_program(make):
    said = sentences(make(), "x86-64-linux-avx512_sapphirerapids" + "-opencl" * (make is on_a_gpu))
    for name, words in SAID[make].items():
        assert words in said[name]


def test_a_pass_that_is_not_known_is_described_by_counting(monkeypatch):
    def twice(lowering):
        return lowering.with_body(s.map_statements(lowering.body, lambda e: [e] * (1 + isinstance(e, s.Store))))

    def fewer_funcs(lowering):
        return next(each for each in passes.PASSES if each.name == "inline").run(lowering)

    monkeypatch.setattr(
        passes, "PASSES", (passes.Pass("early", fewer_funcs), *passes.PASSES, passes.Pass("late", twice))
    )
    said = sentences(inlined())
    assert said["early"] == "It removed `a` and `b`, and rewrote `c` and `out`."
    assert said["late"] == "It added 2 stores."


def test_a_sentence_stays_short_in_a_long_pipeline():
    funcs = [hl.Func(f"f{number}") for number in range(12)]
    funcs[0][x] = x
    for lanes, (producer, consumer) in enumerate(pairwise(funcs), 2):
        consumer[x] = producer[x] + 1
        producer.compute_root().vectorize(x, lanes, hl.TailStrategy.RoundUp)
    said = sentences(funcs[-1])
    assert "`f0`, `f1`, `f2` and 9 more at the root" in said["loops"]
    assert said["vectorize"].endswith("of 5 lanes; and so on, in 7 more cases.")


# The schedule.


@pytest.mark.parametrize(
    "source",
    [
        "out.tile(x, y, xi, yi, 8, 4).vectorize(xi, 4).parallel(y)\nrows.compute_at(out, x).unroll(x, 2)",
        "out.tile(x, y, xo, yo, xi, yi, 8, 4, hl.TailStrategy.GuardWithIf).fuse(xo, yo, x).parallel(x)\n"
        "# Inlined: rows",
        "out.split(x, xo, xi, 8).rename(xo, x).split(y, yo, yi, n).reorder(xi, yi, yo, x).unroll(xi)\n"
        "rows.store_at(out, x).compute_at(out, yi).reorder_storage(y, x).fold_storage(y, 4)",
        "out.parallel(y, 8).vectorize(x, 8).unroll(x, 2).never_partition(x)\n"
        "rows.hoist_storage_root().compute_at(out, y).align_bounds(x, 4, 1).bound_extent(y, 16)\n"
        "rows.align_storage(x, 8).store_in(hl.MemoryType.Heap).trace_loads()",
        "out.specialize(n == 1).vectorize(x, 4)\nout.specialize(n == 2)\nout.specialize_fail('no')\n"
        "out.bound(x, 0, 16).prefetch(image, y, y, 2)\n"
        "rows.compute_root().align_extent(x, 2).memoize().always_partition_all()",
        "out.tile(x, y, xi, yi, 8, 8).gpu_threads(xi).gpu_threads(yi).gpu_blocks(x).gpu_blocks(y)\n# Inlined: rows",
        "# out has no directives, so it has one serial loop for each dimension.\n# Inlined: rows",
    ],
)
def test_the_schedule_is_written_as_it_was_given(source):
    p = blur()
    exec(source, {**globals(), **vars(p), "n": hl.Param(hl.Int(32), "n")})
    assert format_directives(program_of(p.out)) == source + "\n"


def test_the_schedule_of_updates_shared_loops_and_wrappers():
    f, g, out, r = hl.Func("f"), hl.Func("g"), hl.Func("out"), hl.RDom([(0, 8)], "r")
    f[x], g[x] = x, -x
    out[x] = f[x] + g[x]
    out[x] += r.x
    out.update().atomic().reorder(x, r.x).parallel(r.x)
    f.compute_root()
    g.compute_root().compute_with(f, x, hl.LoopAlignStrategy.AlignStart)
    wrapper = g.in_(out).name()
    assert format_directives(program_of(out)).splitlines() == [
        "out.update(0).atomic().reorder(x, r.x).parallel(r.x)",
        "g.compute_root().compute_with(f, x, hl.LoopAlignStrategy.AlignStart)",
        "f.compute_root()",
        f"# Inlined: {wrapper}",
        f"# out calls {wrapper} in place of g.",
    ]


def test_a_schedule_that_is_spelt_in_another_way_has_the_same_effect():
    def lowered(source):
        p = blur()
        exec(source.replace("x.i", "hl.Var('x.i')"), {**globals(), **vars(p)})
        return format_directives(program_of(p.out)), p.out.loop_nest()

    given = "out.parallel(y).split(y, yo, yi, 4).serial(yo).reorder(yi, x).unroll(x, 2).reorder(x, yo).reorder(yo, x)"
    written, nest = lowered(given)
    assert written != given and lowered(written) == (written, nest)


@pytest.mark.parametrize("name", summaries.WHEN_CHANGED)
def test_each_pass_has_its_own_sentence_for_its_golden_program(name):
    example = Example(name)
    states = dict(passes.steps(example.out._program(), example.target))
    names = list(states)
    first = passes.Lowering(example.out._program(), example.target, states[name].layouts)
    before = states[names[names.index(name) - 1]] if names.index(name) else first
    clauses = list(summaries.WHEN_CHANGED[name](summaries.Difference(before, states[name])))
    assert clauses and all(clause[0].islower() and "{" not in clause for clause in clauses)
