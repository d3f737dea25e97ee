import pytest

import halidepy as hl

torch = pytest.importorskip("torch")
op = pytest.importorskip("halidepy.torch").op

x, y, c = hl.vars("x y c")


def doubles(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.rand(shape, dtype=torch.float64, generator=generator).requires_grad_()


@op
def gated(image, gate, gain=1.0):
    return hl.lambda_func(x, y, image[x, y] * hl.tanh(gate[x, y]) * gain)


@op(shape=lambda image, taps: (image.shape[0], image.shape[1] - len(taps) + 1))
def filtered(image, taps):
    r = hl.RDom(taps)
    return hl.lambda_func(x, y, hl.sum(image[x + r, y] * taps[r]))


@op(shape=lambda table, places: places.shape)
def looked_up(table, places):
    place = places[x, y] * (table.width() - 1)
    below = hl.clamp(hl.i32(place), 0, table.width() - 2)
    return hl.lambda_func(x, y, hl.lerp(table[below], table[below + 1], place - below))


@op
def by_hand(image):
    squares = hl.lambda_func(x, y, hl.BoundaryConditions.repeat_edge(image)[x, y] ** 2)
    result = hl.lambda_func(x, y, squares[x - 1, y] * squares[x, y + 1]).vectorize(x, 4).parallel(y)
    squares.compute_at(result, y)
    return result


@op(shape=lambda image: [image.shape, image.shape[:1], image.shape[:1]])
def several(image):
    r = hl.RDom([(0, image.width())])
    total, where = hl.lambda_func(y, hl.sum(hl.exp(image[r, y]))), hl.lambda_func(y, hl.argmax(image[r, y])[0])
    return hl.Pipeline([hl.lambda_func(x, y, hl.exp(image[x, y]) / total[y]), total, where])


CASES = {
    "pointwise": (gated, [(3, 5), (3, 5)]),
    "reduction": (filtered, [(3, 9), (4,)]),
    "gather": (looked_up, [(6,), (3, 7)]),
    "scheduled": (by_hand, [(4, 6)]),
    "several results": (lambda image: several(image)[:2], [(3, 5)]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_gradcheck(name):
    function, shapes = CASES[name]
    assert torch.autograd.gradcheck(function, [doubles(*shape) for shape in shapes])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pointwise", "reduction", "gather"])
def test_the_backward_pass_has_gradients_too(name):
    function, shapes = CASES[name]
    assert torch.autograd.gradgradcheck(function, [doubles(*shape) for shape in shapes])


@pytest.mark.parametrize("shape", [(3, 5), (70, 33), (1, 1), (0, 4)])
def test_it_agrees_with_pytorch_at_any_size_and_stride(shape):
    image, gate = doubles(*shape), doubles(*shape[::-1]).T
    ours, theirs = gated(image, gate=gate, gain=0.5), image * torch.tanh(gate) * 0.5
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), [image, gate]) for each in (ours, theirs)))


def test_one_tensor_may_be_passed_twice():
    assert torch.autograd.gradcheck(lambda image: gated(image, image), [doubles(2, 3)])


def test_only_what_needs_a_gradient_gets_one():
    image, gate = doubles(2, 3), doubles(2, 3).detach()
    gated(image, gate).sum().backward()
    torch.testing.assert_close(image.grad, torch.tanh(gate))
    *_, where = several(image)
    assert not where.requires_grad
    assert where.tolist() == image.argmax(1).tolist()


def test_an_input_that_changes_before_the_backward_pass_is_noticed():
    image, gate = doubles(2, 3), doubles(2, 3).detach()
    result = gated(image, gate)
    gate += 1
    with pytest.raises(RuntimeError, match="inplace"):
        result.sum().backward()


@pytest.mark.slow
def test_inside_torch_compile():
    image = doubles(2, 3)
    compiled = torch.compile(lambda image: gated(image + 1, image) * 2, backend="eager")
    torch.testing.assert_close(compiled(image), (image + 1) * torch.tanh(image) * 2)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: op(hl.Func()), "not a Python function"),
        (lambda: gated(torch.zeros(2, 2, device="meta"), torch.zeros(2, 2)), "on meta"),
        (lambda: op(lambda image: hl.lambda_func(x, image[x, 0]))(torch.zeros(2, 2)), "1 dimension"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(hl.HalideError, match=message):
        mistake()
