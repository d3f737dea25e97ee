"""Time `halidepy.torch.op` against PyTorch's own operators, in both passes: `python benchmarks/race_torch.py [names]`.

Ours have no schedule and no backward pass written for them. Prints a Markdown table, in which a speed above 1 means
that halidepy is faster. Exits with 1 if any results differ.
"""

import statistics

import torch
from measure import agree, alternate, describe_machine, markdown_table, median_seconds, names_and_rounds, seconds
from torch.nn import functional

SIDE = 512


def ours(name):
    import halidepy as hl
    from halidepy.torch import op

    x, y, c, n = hl.vars("x y c n")

    def between(position, size, at):
        """Linear interpolation at a position from 0 to 1, from the first cell to the last."""
        place = hl.clamp(position, 0.0, 1.0) * (size - 1)
        below = hl.clamp(hl.i32(place), 0, size - 2)
        return hl.lerp(at(below), at(below + 1), place - below)

    @op(shape=lambda grid, guide: (*grid.shape[:2], *guide.shape[1:]))
    def bilateral_slice(grid, guide):
        u, v, sliced = hl.f32(x) / (guide.width() - 1), hl.f32(y) / (guide.height() - 1), hl.Func("sliced")

        def layer(k):
            return between(v, grid.height(), lambda j: between(u, grid.width(), lambda i: grid[i, j, k, c, n]))

        sliced[x, y, c, n] = between(guide[x, y, n], grid.dim(2).extent(), layer)
        return sliced

    @op
    def warp(image, places):
        u, v, warped = places[0, x, y, n], places[1, x, y, n], hl.Func("warped")
        warped[x, y, c, n] = between(
            v, image.height(), lambda j: between(u, image.width(), lambda i: image[i, j, c, n])
        )
        return warped

    @op
    def gated(image, gate):
        result = hl.Func("result")
        result[x, y, c, n] = image[x, y, c, n] * hl.tanh(gate[x, y, c, n]) + hl.sqrt(1 + image[x, y, c, n] ** 2)
        return result

    return {"bilateral_slice": bilateral_slice, "warp": warp, "gated": gated}[name]


def theirs(name):
    def sample(source, places):
        return functional.grid_sample(source, 2 * places - 1, padding_mode="border", align_corners=True)

    def bilateral_slice(grid, guide):
        v, u = torch.meshgrid(*(torch.linspace(0, 1, size) for size in guide.shape[1:]), indexing="ij")
        return sample(grid, torch.stack([u.expand_as(guide), v.expand_as(guide), guide], -1)[:, None])[:, :, 0]

    def gated(image, gate):
        return image * torch.tanh(gate) + torch.sqrt(1 + image**2)

    return {"bilateral_slice": bilateral_slice, "warp": sample, "gated": gated}[name]


def levels(*shape):
    """From 0 to 1, and never on the edge of a cell, where an interpolation's slope jumps."""
    return (torch.randint(7 * (SIDE - 1), shape) + 0.3) / (7 * (SIDE - 1))


def nearby_places():
    pixels = torch.stack(torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="xy"), -1)
    return (pixels + torch.randint(-3, 3, (4, SIDE, SIDE, 2)) + 0.3) / (SIDE - 1)


INPUTS = {
    "bilateral_slice": lambda: [levels(2, 12, 8, 16, 16), levels(2, SIDE, SIDE)],
    "warp": lambda: [levels(4, 3, SIDE, SIDE), nearby_places()],
    "gated": lambda: [levels(4, 8, SIDE, SIDE), levels(4, 8, SIDE, SIDE)],
}
LIBRARIES = {"halidepy": ours, "torch": theirs}


def measure(library, name):
    """The times of the first step and of each pass, and the result with its gradients."""
    torch.manual_seed(0)
    inputs = [each.requires_grad_() for each in INPUTS[name]()]
    function = LIBRARIES[library](name)
    first = seconds(lambda: function(*inputs).sum().backward())
    result = function(*inputs)
    adjoint = torch.rand(result.shape)

    def backward():
        return torch.autograd.grad(result, inputs, adjoint, retain_graph=True)

    times = first, median_seconds(lambda: function(*inputs)), median_seconds(backward)
    return times, [each.detach().numpy() for each in (result, *backward())]


def main():
    names, rounds = names_and_rounds(__doc__, INPUTS)
    rows, different = [], []
    for name in names:
        results = alternate(measure, list(LIBRARIES), rounds, name)
        own, other = ([statistics.median(t) for t in zip(*(each[0] for each in side))] for side in results.values())
        passes = ((1e3 * own[each], 1e3 * other[each], other[each] / own[each]) for each in (1, 2))
        rows.append([name, *(f"{figure:.1f}" for each in passes for figure in each), f"{own[0]:.1f}"])
        if not all(agree(a, b, 1e-3) for a, b in zip(*(side[0][1] for side in results.values()))):
            different.append(name)
    heading = ["Operator", "Forward, ms", "PyTorch", "Speed", "Backward, ms", "PyTorch", "Speed", "First step, s"]
    print(markdown_table(heading, rows), end="\n\n")
    print(f"Medians of {rounds} rounds. {describe_machine(list(LIBRARIES))}")
    print(f"Results differ for {', '.join(different)}." if different else "All results agree.")
    return int(bool(different))


if __name__ == "__main__":
    raise SystemExit(main())
