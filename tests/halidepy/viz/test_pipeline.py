import base64
import re

import pytest

import halidepy as hl
from halidepy import viz
from halidepy.drawing.footprints import footprints
from tests.halidepy.viz.pictures import AWKWARD_NAMES, blur, lines_in, named, needs_dot, x, y

image = hl.ImageParam(hl.Int(32), 2, "image")


def footprint(value):
    f = hl.Func()
    f[x, y] = 0
    f[x, y] += value
    found = footprints(f._function, f._function.record)[image._parameter]
    return ", ".join(found.indices).replace("\N{MINUS SIGN}", "-"), found.taps


def test_the_footprints_of_stencils():
    assert footprint(image[x - 1, y] + image[x + 1, y + 2]) == ("x-1 … x+1, y … y+2", {(-1, 0), (1, 2)})
    assert footprint(image[2 * x, y] + image[2 * x + 1, y]) == ("x*2 … x*2+1, y", {(0, 0), (1, 0)})
    assert footprint(image[y, x])[0] == "y, x"
    assert footprint(image[x, y] + image[y, x]) == ("x and y, y and x", set())
    assert footprint(image[image[x, y], y])[0] == "from data, y"


def test_a_reduction_domain_is_swept_within_its_where_clauses():
    r = hl.RDom([(-1, 3), (-1, 3)], "r")
    r.where(r.x * r.x + r.y * r.y <= 1)
    assert footprint(image[x + r.x, y + r.y]) == ("x-1 … x+1, y-1 … y+1", {(0, -1), (-1, 0), (0, 0), (1, 0), (0, 1)})
    assert footprint(image[x, hl.RDom([(0, 10**6)]).x]) == ("x, 0 … 999999", {(0, 0)})
    assert footprint(image[x + hl.RDom([(0, 10**6)], "long").x, y])[0] in ("x+long.x, y", "long.x+x, y")


def test_each_func_says_where_it_is_computed():
    p = blur()
    assert "u16, inlined" in lines_in(viz.pipeline(p.out))
    p.rows.store_root().compute_at(p.out, y)
    drawn = lines_in(viz.pipeline(p.out))
    assert drawn[:7] == [
        *("image", "u16, 2-D input"),
        *("rows[x, y]", "u16, computed at out.y", "stored at root"),
        *("out[x, y]", "u16, output"),
    ]


def grid_shapes(graph):
    arrows = [line for line in graph.source.splitlines() if " -> " in line]
    grids = [re.findall(r"<tr>((?:<td[^>]*></td>)+)</tr>", arrow) for arrow in arrows]
    return [(grid[0].count("<td"), len(grid)) if grid else None for grid in grids]


def test_grids_lie_as_the_image_does():
    assert grid_shapes(viz.pipeline(blur().out)) == [(3, 1), (1, 3)]


def test_wrappers_boundaries_and_scans():
    padded, scan, r = hl.BoundaryConditions.repeat_edge(image), hl.Func("scan"), hl.RDom([(1, 9)], "r")
    scan[x, y] = padded[x, y]
    scan[r.x, y] += scan[r.x - 1, y]
    wrapper = padded.in_(scan)
    graph = viz.pipeline(scan)
    assert {"clamped", "[r.x\N{MINUS SIGN}1, y]", "i32, 1 update, output"} <= set(lines_in(graph))
    assert re.findall(r"source(\d) -> source(\d)", graph.source) == [("0", "1"), ("1", "2"), ("2", "3"), ("3", "3")]
    assert any(line.startswith(wrapper.name()) for line in lines_in(graph))


def pictures_in(page):
    return [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]*)"', page)]


@needs_dot
def test_jupyter_shows_the_definitions_the_graph_and_the_loops():
    p = blur()
    p.out.parallel(y)
    for shown in p.out, hl.Pipeline(p.out):
        graph, loops = pictures_in(page := shown._repr_html_())
        assert "out(x, y) = rows(x, y - 1)" in page and "inlined" in graph and "parallel" in loops
    p.out[x, y] += 1  # being shown has not closed it to updates


@needs_dot
def test_jupyter_takes_a_schedule_that_is_half_written():
    p = blur()
    assert hl.Func("undefined")._repr_html_() is None
    p.rows.vectorize(x, 4)
    assert "No loop nest yet. rows is inlined" in p.out._repr_html_()
    assert "rows is computed inside out" in p.rows.compute_at(p.out, y)._repr_html_()


@pytest.mark.parametrize("name", AWKWARD_NAMES[:1] + AWKWARD_NAMES[4:5])
def test_jupyter_without_dot_says_what_to_install_and_keeps_names_as_text(name, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    page = named(name)._repr_html_()
    assert "apt install graphviz" in page
    assert set(re.findall(r"</?(\w+)", page)) == {"div", "details", "summary", "pre", "p", "i"}
