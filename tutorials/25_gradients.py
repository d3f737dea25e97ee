# %% [markdown]
# # Gradients
#
# A pipeline turns a picture into a result. Often we have the result, and want the picture. Write a *loss*, one number
# that says how far off a guess is, and `propagate_adjoints` writes the pipeline that says how to change each pixel of
# the guess to make it smaller. Here that undoes a camera shake.

# %%
import numpy as np
from skimage import data

import halidepy as hl
from halidepy import viz

x, y = hl.vars("x y")
SIZE, TAPS = 256, 9
sharp = data.camera()[64 : 64 + SIZE, 128 : 128 + SIZE].astype(np.float32) / 255

guess = hl.ImageParam(hl.Float(32), 2, "guess")
extended = hl.BoundaryConditions.repeat_edge(guess, [(0, SIZE), (0, SIZE)])
shake = hl.RDom([(-(TAPS // 2), TAPS)], "shake")
shaken = hl.Func("shaken")
shaken[x, y] = 0.0
shaken[x, y] += extended[x + shake, y] / TAPS
shaken.compute_root().vectorize(x, 8).update().vectorize(x, 8)

guess.set(sharp)
observed = shaken.realize([SIZE, SIZE])
blurred = np.asarray(observed)
hl.Buffer(np.hstack([sharp, blurred]))

# %% [markdown]
# ## The loss and its gradient
#
# From now on we have only the picture on the right. A good guess is one that looks like it when shaken.

# %%
pixel = hl.RDom(observed)
loss = hl.Func("loss")
loss[()] = 0.0
loss[()] += (shaken[pixel.x, pixel.y] - observed[pixel.x, pixel.y]) ** 2

d = hl.propagate_adjoints(loss)
viz.pipeline(d[guess])

# %% [markdown]
# Each Func `f` has gained an *adjoint*, `d_f`: how fast the loss changes with each of its values. They run in the
# opposite order, from the loss back to the guess, and one pass gives the slope for all 65,536 pixels. As plain loops,
# every read becomes an addition to the place that was read:

# %%
guess.set(blurred)
d_shaken = 2 * (np.asarray(shaken.realize([SIZE, SIZE])) - blurred)
by_hand = np.zeros_like(blurred)
for column in range(SIZE):
    for tap in range(-(TAPS // 2), TAPS // 2 + 1):
        by_hand[:, np.clip(column + tap, 0, SIZE - 1)] += d_shaken[:, column] / TAPS

assert np.allclose(d[guess].realize([SIZE, SIZE]), by_hand, atol=1e-5)
hl.Buffer(0.5 + by_hand * 4)

# %% [markdown]
# ## Adjoints are Funcs
#
# Those loops *scatter*: neighbouring columns add to the same place, so they could not be the lanes of a vector.
# halidepy solves `column + tap = x` for the column instead, so that each `x` *gathers* what is owed to it. Only the two
# edges, where the boundary condition read one pixel many times, still scatter. So the usual directives apply.

# %%
d[shaken].vectorize(x, 8)
d[extended].update().vectorize(d[extended].args()[0], 8)
d[guess].vectorize(x, 8)
for edge in range(d[guess].num_update_definitions()):
    d[guess].update(edge).unscheduled()
d[guess].print_loop_nest()

# %% [markdown]
# ## Gradient descent
#
# Start from the blurred picture and step downhill, keeping some of the last step as momentum. The ImageParam shares the
# array's memory, so the pipeline is compiled once and sees each change.

# %%
estimate, velocity = blurred.copy(), np.zeros_like(blurred)
guess.set(estimate)
first = loss.realize()[()]
for step in range(1, 301):
    velocity = 0.9 * velocity - 0.5 * np.asarray(d[guess].realize([SIZE, SIZE]))
    estimate += velocity
    if step in (1, 10, 100, 300):
        print(f"step {step:3}: loss {loss.realize()[()]:8.4f}, mean error {np.abs(estimate - sharp).mean():.4f}")

assert loss.realize()[()] < first / 1000
assert np.abs(estimate - sharp).mean() < np.abs(blurred - sharp).mean() / 2
hl.Buffer(np.hstack([blurred, estimate.clip(0, 1)]))

# %% [markdown]
# ## Exercise
#
# Add noise to `blurred`, and watch the descent magnify it. Then add to the loss a small multiple of
# `hl.abs(extended[pixel.x + 1, pixel.y] - extended[pixel.x, pixel.y])`, and find the multiple that looks best. Last,
# turn the problem round: hold the guess at `sharp`, give the taps a Buffer of weights, and fit those.
