import itertools

import numpy as np
import pytest

import halidepy as hl
from halidepy.analysis.associativity import folds_of, is_commutative

x = hl.Var("x")


def fold_func(update, start, data=None):
    """f[()] = update(state, term, r), over a list of (term, another term)."""
    data = hl.Buffer(np.array(data or [(0, 0)], np.int32))
    f, r = hl.Func("f"), hl.RDom([(0, data.height())])
    f[()] = start
    f[()] = update(list(f[()]), data[0, r.x], data[1, r.x])
    return f


def complex_product(s, a, b):
    return s[0] * a - b * s[1], s[1] * a + s[0] * b


COMMUTATIVE = {
    "sum": (1, lambda s, a, b: a + s[0] - b),
    "product": (1, lambda s, a, b: a * (s[0] * b)),
    "min": (1, lambda s, a, b: hl.min(a, s[0], b)),
    "max": (1, lambda s, a, b: hl.max(s[0], a)),
    "and": (1, lambda s, a, b: s[0] & a),
    "or": (1, lambda s, a, b: a | s[0]),
    "xor": (1, lambda s, a, b: s[0] ^ a),
    "min by select": (1, lambda s, a, b: hl.select(s[0] > a, a, s[0])),
    "independent": (3, lambda s, a, b: (s[0] + a, s[1], hl.max(s[2], b))),
    "complex product": (2, complex_product),
    "constant": (1, lambda s, a, b: 7),
}
ORDERED = {
    "argmin": (2, lambda s, a, b: hl.select(a < s[0], (a, b), tuple(s))),
    "argmax": (2, lambda s, a, b: (hl.select(s[1] < a, b, s[0]), hl.max(s[1], a))),
    "last argmin": (2, lambda s, a, b: (hl.min(s[0], a), hl.select(s[0] < a, s[1], b))),
    "last write": (1, lambda s, a, b: a),
}
NOT_FOLDS = {
    "subtrahend": (1, lambda s, a, b: a - s[0]),
    "doubling": (1, lambda s, a, b: s[0] + s[0] + a),
    "mixed operators": (1, lambda s, a, b: s[0] * 3 + a),
    "division": (1, lambda s, a, b: s[0] / a),
    "crossed elements": (2, lambda s, a, b: (s[1] + a, s[0] + b)),
    "one feeds another": (2, lambda s, a, b: (s[0] + a, s[1] + s[0])),
    "key is not the term compared": (2, lambda s, a, b: hl.select(a < s[0], (b, a), tuple(s))),
    "key goes the other way": (2, lambda s, a, b: (hl.max(s[0], a), hl.select(a < s[0], b, s[1]))),
    "not a complex product": (2, lambda s, a, b: (s[0] * a - s[1] * b, s[1] * b + s[0] * a)),
}


def analyse(f):
    update = f._function.record.stages[1]
    return folds_of(f._function, update), is_commutative(f._function, update)


def result(f):
    buffers = hl.interpret(f, [])
    return [int(np.asarray(buffer)) for buffer in (buffers if isinstance(buffers, tuple) else [buffers])]


@pytest.mark.parametrize("name", COMMUTATIVE | ORDERED)
def test_merging_two_runs_equals_one_run(name):
    size, update = (COMMUTATIVE | ORDERED)[name]
    folds, commutative = analyse(fold_func(update, (0,) * size))
    assert commutative == (name in COMMUTATIVE)
    identity, start = tuple(hl.Expr(fold.identity) for fold in folds), (3,) * size
    for data in itertools.permutations([(2, 5), (-3, 1), (2, -6)]):
        earlier, later = fold_func(update, start, data[:1]), fold_func(update, identity, data[1:])
        merged = hl.Func()
        merged[()] = [hl.Expr(fold.merge(earlier[()]._nodes, later[()]._nodes)) for fold in folds]
        assert result(merged) == result(fold_func(update, start, data))


@pytest.mark.parametrize("name", NOT_FOLDS)
def test_other_updates_are_not_folds(name):
    size, update = NOT_FOLDS[name]
    assert analyse(fold_func(update, (0,) * size)) == (None, False)


@pytest.mark.parametrize("where", ["value", "site", "predicate"])
def test_reading_the_func_anywhere_else_spoils_a_fold(where):
    f, r = hl.Func(), hl.RDom([(0, 4)])
    f[x] = x
    if where == "predicate":
        r.where(f[0] < 9)
    f[hl.clamp(f[1], 0, 3) if where == "site" else 0] += f[r.x] if where == "value" else r.x
    assert analyse(f) == (None, False)
