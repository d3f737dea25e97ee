# %% [markdown]
# # An operator for PyTorch
#
# This lesson needs the `torch` extra: in a checkout, `pip install ".[torch]"`.
#
# A network can use only the operators that its library has. To add one, you usually write it twice: the *forward pass*
# computes the result, and the *backward pass* computes the gradients that training needs. Then you make each fast by
# hand. With [gradients](25_gradients.py) and the [autoscheduler](22_autoscheduler.py), writing the algorithm is enough.
#
# Our operator is a *bilateral slice*. A small grid holds a value for each place and each brightness. Every pixel looks
# up its own place and brightness there, and interpolates among the eight cells around that point.

# %%
import numpy as np
import torch
from skimage import data

import halidepy as hl
from halidepy.torch import op

x, y = hl.vars("x y")


def between(position, size, at):
    """Linear interpolation, at a position that runs from 0 at the first cell to 1 at the last."""
    place = hl.clamp(position, 0.0, 1.0) * (size - 1)
    below = hl.clamp(hl.i32(place), 0, size - 2)
    return hl.lerp(at(below), at(below + 1), place - below)


@op(shape=lambda grid, photo: photo.shape)
def sliced(grid, photo):
    across, down = hl.f32(x) / (photo.width() - 1), hl.f32(y) / (photo.height() - 1)

    def plane(k):
        return between(down, grid.height(), lambda j: between(across, grid.width(), lambda i: grid[i, j, k]))

    return hl.lambda_func(x, y, between(photo[x, y], grid.dim(2).extent(), plane))


# %% [markdown]
# `hl.lerp(a, b, t)` goes from `a` to `b` as `t` goes from 0 to 1, and `hl.lambda_func(x, y, value)` makes a Func and
# defines it in one step.
#
# `@op` turns the function into an operator on PyTorch's tensors. A Func has no size of its own, so `shape` says how
# large the result is. As with NumPy, the axes are reversed: a grid of shape `(8, 4, 4)` is indexed `[i, j, k]`, with
# the brightness `k` last.
#
# A grid whose every plane holds its own brightness changes nothing.

# %%
photo = torch.from_numpy(data.camera()) / 255
identity = torch.linspace(0, 1, 8).reshape(8, 1, 1).repeat(1, 4, 4)
assert torch.allclose(sliced(identity, photo), photo, atol=1e-6)

# %% [markdown]
# ## The backward pass
#
# We wrote none. `gradcheck` nudges each input in turn, and compares the change in the result with what the backward
# pass predicts. It needs 64-bit floats, so the function is traced again for those.

# %%
torch.manual_seed(0)
small = [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in [(3, 2, 2), (4, 5)]]
assert torch.autograd.gradcheck(sliced, small)

# %% [markdown]
# The forward pass *gathers* from the grid, at a place that depends on the data. Its derivative therefore *scatters*:
#
# ```text
# for each pixel:
#     for each of the eight cells around it:
#         d_grid[cell] += the cell's weight * d_result[pixel]
# ```
#
# ## Training
#
# Someone has retouched the photo, adding contrast and darkening it towards the right. We learn their edit from the
# photo and the result. This is PyTorch's usual loop: `backward` finds the gradient of the loss, and the optimizer moves
# the grid a step downhill.

# %%
retouched = torch.sigmoid(9 * (photo - 0.45)) * torch.linspace(1, 0.4, 512)
grid = identity.clone().requires_grad_()
optimizer, losses = torch.optim.Adam([grid], lr=0.03), []
for _ in range(100):
    optimizer.zero_grad()
    loss = (sliced(grid, photo) - retouched).square().mean()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

print(f"the mean squared error fell from {losses[0]:.5f} to {losses[-1]:.5f}")
assert losses[-1] < losses[0] / 100

# %% [markdown]
# Only the grid asked for a gradient, so the photo's was never computed. The grid's 128 numbers now hold the edit, and
# it can be applied to another photo, of any size, with nothing compiled again.

# %% alt="Rows of coins, and the same with the learnt edit: more contrast, and darker towards the right"
other = torch.from_numpy(data.coins()) / 255
with torch.no_grad():
    edited = sliced(grid, other).clamp(0, 1)
assert edited.shape == other.shape
hl.Buffer(np.hstack([other, edited]))

# %% [markdown]
# ## Exercise
#
# Let the photo ask for a gradient too, and show `photo.grad` after one backward pass of `sliced(grid, photo).sum()`.
# It is the slope of the learnt tone curve at each pixel. Where is it largest, and why?

# %% [markdown]
# ### Answer
#
# Each pixel of the result depends on one pixel of the photo, so the gradient of the sum holds each pixel's own slope.
# It is largest in the middle greys, where the retoucher's S-shaped curve is steepest, and on the left, where the result
# was darkened least. The black coat and the bright sky lie on the flat ends of the curve.

# %% alt="The slope at each pixel: bright on the face and on the grass at the left, dark on the coat and sky"
photo.requires_grad_()
sliced(grid.detach(), photo).sum().backward()
slope, brightness = photo.grad, photo.detach()

middle = (brightness - 0.45).abs() < 0.1
assert slope[middle].mean() > 2 * slope[brightness < 0.15].mean()
assert slope[middle].mean() > 2 * slope[brightness > 0.75].mean()
on_the_left = torch.arange(512) < 256
assert slope[middle & on_the_left].mean() > slope[middle & ~on_the_left].mean()
hl.Buffer((slope / slope.max()).clamp(0, 1))
