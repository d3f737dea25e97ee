import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import halidepy as hl
from halidepy.analysis.races import race_free_rvars

x, y = hl.vars("x y")
n = hl.Param(hl.Int(32), "n")


def race_free(store, load, region):
    f, r = hl.Func(), hl.RDom(region, "r")
    f[x, y] = 0
    f[store(r.x, r.y)] = f[load(r.x, r.y)] + r.x
    return {rvar.name for rvar in race_free_rvars(f._function, f._function.record.stages[1])}


@pytest.mark.parametrize(
    ("store", "load", "free"),
    [
        (lambda i, j: (i, y), None, {"r.x"}),
        (lambda i, j: (i + y * y + n, y), None, {"r.x"}),
        (lambda i, j: (i + j, j), None, {"r.x", "r.y"}),
        (lambda i, j: (i + j, y), None, set()),
        (lambda i, j: (4 * j - i, y), None, {"r.x", "r.y"}),
        (lambda i, j: (3 * j + i, y), None, set()),
        (lambda i, j: (i / 2, j), None, {"r.y"}),
        (lambda i, j: (i * n, y), None, set()),
        (lambda i, j: (hl.u8(j) * 2, y), None, set()),
        (lambda i, j: (i, j), lambda i, j: (i, j - 1), {"r.x"}),
        (lambda i, j: (i, j), lambda i, j: (j, i), set()),
        (lambda i, j: (i, j), lambda i, j: (0, j + n), {"r.x", "r.y"}),
        (lambda i, j: (2 * i + 1, j), lambda i, j: (2 * j + 4 * n, i), {"r.x", "r.y"}),
        (lambda i, j: (2 * i + 1, j), lambda i, j: (2 * j + n, i), set()),
    ],
)
def test_known_cases(store, load, free):
    assert race_free(store, load or store, [(0, 4), (0, n)]) == free


def test_a_site_that_depends_on_the_func_itself_is_not_fixed():
    f, r = hl.Func(), hl.RDom([(0, 4)])
    f[x, y] = 0
    f[r.x + hl.clamp(f[0, 0], 0, 3), 1] = 1
    assert not race_free_rvars(f._function, f._function.record.stages[1])


coordinates = st.tuples(*[st.integers(-4, 4)] * 3)
sites = st.tuples(coordinates, coordinates)
ranges = st.tuples(st.integers(-2, 2), st.integers(1, 4))


@given(sites, st.none() | sites, ranges, ranges)
def test_no_two_iterations_that_differ_in_a_free_rvar_meet(store, load, columns, rows):
    def at(site):
        return lambda i, j: tuple(a * i + b * j + c for a, b, c in site)

    store, load = at(store), at(load or store)
    free = race_free(store, load, [columns, rows])
    points = list(itertools.product(*(range(low, low + extent) for low, extent in (columns, rows))))
    for p, q in itertools.product(points, points):
        if store(*p) in (store(*q), load(*q)):
            assert all(i == j for name, i, j in zip(("r.x", "r.y"), p, q) if name in free)
