import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import halidepy as hl

x, y = hl.vars("x y")
DATA = np.array([[3, 1, 4, 1], [5, 9, 2, 9], [5, 3, 5, 8]], np.int32)


def computed(f, sizes):
    """The values, on which the interpreter and the JIT must agree."""
    interpreted, compiled = (
        [np.asarray(buffer).tolist() for buffer in (result if isinstance(result, tuple) else [result])]
        for result in (hl.interpret(f, sizes), f.realize(sizes))
    )
    assert interpreted == compiled
    return compiled[0] if len(compiled) == 1 else compiled


def test_compound_assignment_starts_from_the_identity():
    r = hl.RDom([(1, 3)])
    added, subtracted, multiplied, divided = hl.funcs("a s m d")
    added[x] += x + r
    subtracted[r] -= r * 2
    multiplied[x] *= hl.u8(x + r)
    divided[x] /= 4.0
    assert [computed(f, [4]) for f in (added, subtracted, multiplied, divided)] == [
        [6, 9, 12, 15],
        [0, -2, -4, -6],
        [6, 24, 60, 120],
        [0.25] * 4,
    ]
    assert multiplied.type() == hl.UInt(8)


def test_a_failed_definition_leaves_the_func_as_it_was():
    f = hl.Func()
    with pytest.raises(hl.HalideError, match="uses the Var y"):
        f[x] += y
    f[x, y] = 1.5
    assert (f.dimensions(), f.type(), f.has_update_definition()) == (2, hl.Float(32), False)


def test_a_declared_type_is_used_for_the_identity():
    f = hl.Func(required_type=hl.UInt(8), required_dimensions=1, name="f")
    f[x] -= 1
    assert computed(f, [1]) == [255]


def test_a_tuple_is_updated_all_at_once_or_by_element():
    f = hl.Func()
    f[x] = (x, 10)
    a, b = f[x]
    f[x] = (b, a)
    f[1][0] += 5
    assert computed(f, [2]) == [[10, 15], [0, 1]]
    assert (f.outputs(), f[x].size(), f[x][1].index()) == (2, 2, 1)


def test_implicit_vars_fill_the_missing_dimensions():
    image, shifted = hl.Func(hl.Buffer(DATA)), hl.Func()
    shifted[x, hl._] = image[x + 1, hl._]
    shifted[0, hl._] += 100
    assert [var.name() for var in shifted.args()] == ["x", "_0"]
    assert computed(shifted, [2, 3]) == [[101, 4], [109, 2], [103, 5]]
    assert computed(hl.lambda_func(image[hl._, 1] * 2), [2]) == [10, 18]
    assert computed(hl.lambda_func(x, y, x - y), [2, 2]) == [[0, 1], [-1, 0]]


def test_an_rdom_can_cover_an_image():
    image = hl.ImageParam(hl.Int(32), 2)
    image.set(DATA)
    for source in image, hl.Buffer(DATA):
        r = hl.RDom(source)
        assert computed(hl.Func(hl.sum(source[r.x, r.y])), []) == DATA.sum()


def test_where_clauses_are_stored_apart():
    f, r = hl.Func(), hl.RDom([(0, 9)])
    r.where((r > 1) & (r < x))
    r.where(r != 3)
    f[x] += r
    assert len(f._function.record.stages[1].predicates) == 3
    assert computed(f, [6]) == [0, 0, 0, 2, 2, 6]


def test_a_definition_can_be_read_back():
    f, r = hl.Func("f"), hl.RDom([(2, 5)], "r")
    f[x] = x + 1
    f[r] = r * 2
    assert f.value()._node is (x + 1)._node
    assert f.update_value()._node is (r * 2)._node
    assert [arg._node for arg in f.update_args()] == [rvar._node for rvar in f.rvars()] == [r._node]
    assert (f.rvars()[0].min()._node.value, f.rvars()[0].extent()._node.value) == (2, 5)


@pytest.mark.parametrize(
    ("ours", "numpys"), [(hl.sum, np.sum), (hl.product, np.prod), (hl.minimum, np.min), (hl.maximum, np.max)]
)
def test_inline_reductions(ours, numpys):
    r = hl.RDom([(0, 4)])
    assert computed(hl.lambda_func(y, ours(-hl.Buffer(DATA)[r, y], "named")), [3]) == numpys(-DATA, axis=1).tolist()


def test_argmin_and_argmax_find_the_first_of_equals():
    image = hl.Buffer(DATA)
    r = hl.RDom(image)
    assert computed(hl.Func(hl.argmin(image[r.x, r.y])), []) == [1, 0, 1]
    assert computed(hl.Func(hl.argmax(r, image[r.x, r.y])), []) == [1, 1, 9]


def test_a_reduction_may_use_an_enclosing_rvar_and_a_var_in_its_predicate():
    image, columns, rows = hl.Buffer(DATA), hl.RDom([(0, 4)]), hl.RDom([(0, 3)])
    columns.where(columns <= x)
    f = hl.lambda_func(x, hl.sum(rows, hl.maximum(columns, image[columns, rows])))
    assert computed(f, [4]) == np.maximum.accumulate(DATA, axis=1).sum(axis=0).tolist()


def test_generated_names_are_unique_across_threads():
    with ThreadPoolExecutor(4) as pool:
        names = list(pool.map(lambda _: (hl.Func().name(), hl.RVar().name()), range(400)))
    assert len({name for pair in names for name in pair}) == 800


def test_pickling_keeps_schedules_and_shared_identities():
    scale, r, ri = hl.Param(hl.Int(32), "scale", 2), hl.RDom([(0, 3)]), hl.RVar("ri")
    producer, f = hl.funcs("producer f")
    producer[x] = x * scale
    f[x] += producer[x + r]
    f.update().split(r, r, ri, 2)
    producer.in_(f).compute_at(f, x)
    f, producer, scale = pickle.loads(pickle.dumps((f, producer, scale)))
    scale.set(10)
    producer.compute_root()
    f.update().unroll(ri)
    assert producer.in_(f)._function.record.schedule.compute.func is f._function
    assert computed(f, [2]) == [30, 60]


def test_a_long_chain_and_a_deep_expression_pickle():
    deep = x
    for _ in range(3000):
        deep = deep + 1
    f = hl.lambda_func(x, deep)
    for _ in range(400):
        f, producer = hl.lambda_func(x, f[x] + 1), f
        producer.compute_at(f, x)
    assert np.asarray(hl.interpret(pickle.loads(pickle.dumps(f)), [2])).tolist() == [3400, 3401]
