# %% [markdown]
# # Gradients
#
# A pipeline turns a picture into a result. Often we have the result, and want the picture. Write a *loss*, one number
# that says how far off a guess is, and `propagate_adjoints` writes the pipeline that says how to change each pixel of
# the guess to make it smaller. Here that undoes a camera shake, which averages nine pixels in a row.

# %% alt="A sharp photo of a man at a camera, and a copy that is smeared sideways"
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
blurred = np.asarray(shaken.realize([SIZE, SIZE]))
observed = hl.Buffer(blurred, "observed")
hl.Buffer(np.hstack([sharp, blurred]))

# %% [markdown]
# ## The loss and its gradient
#
# From now on we have only the picture on the right. A good guess is one that looks like it when shaken, so the loss is
# the sum of the squared differences. It is a Func of no dimensions, which is indexed by `[()]`.
#
# The *gradient* of the loss is its slope with respect to each pixel of the guess. `d[guess]` is the Func that computes
# it.

# %% alt="A graph from guess through repeat_edge to shaken, then back through d_shaken and so on to d_guess"
pixel = hl.RDom(observed)
loss = hl.Func("loss")
loss[()] = 0.0
loss[()] += (shaken[pixel.x, pixel.y] - observed[pixel.x, pixel.y]) ** 2

d = hl.propagate_adjoints(loss)
viz.pipeline(d[guess])

# %% [markdown]
# Each Func `f` has gained an *adjoint*, `d[f]`, which is named `d_f`: how fast the loss changes with each of its
# values. (`extended` goes by the name of its boundary condition, `repeat_edge`.) The adjoints run in the opposite
# order, from the loss back to the guess, and one pass gives the slope for all 65,536 pixels. As plain loops, every read
# becomes an addition to the place that was read:

# %% alt="The gradient: flat grey, with light and dark bands along the photo's upright edges"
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
# halidepy solves `column + tap = x` for the column instead, so that each `x` *gathers* its own terms, and the usual
# directives apply. Only the two edges, where the boundary condition read one pixel many times, still scatter. They are
# the updates of `d[guess]`, and `unscheduled` says that we leave them alone on purpose, which silences a warning.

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
# Start from the blurred picture, and step against the gradient, which is downhill. Keeping most of the last step, as
# *momentum*, gets there sooner. The ImageParam shares the array's memory, so the pipeline is compiled once and sees
# each change.

# %% alt="The smeared photo, and the estimate after descent, which is sharp again but for faint ripples"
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
# Add noise to a copy of `blurred`, and watch the descent magnify it. Then add to the loss a small multiple of
# `hl.abs(extended[pixel.x + 1, pixel.y] - extended[pixel.x, pixel.y])`, and find the multiple that looks best. Last,
# turn the problem round: hold the guess at `sharp`, give the nine taps a Buffer of weights, and fit those.

# %% [markdown]
# ### Answer
#
# The shake all but erases fine ripples. To explain the ripples in the noise, the descent must therefore put far larger
# ones in the guess. The new term, called *total variation*, charges for every difference between neighbours. Too little
# of it leaves the noise, and too much flattens the detail.
#
# The multiple is an `hl.Param`, a number that is set at run time, so that one compilation serves all three tries. The
# steps are shorter than before, because the slope of `abs` does not shrink as the guess gets close.

# %% alt="Three estimates: buried in noise with a multiple of 0, clean with 0.01, and flattened with 0.1"
noisy = blurred + np.random.default_rng(0).normal(0, 0.02, blurred.shape).astype(np.float32)
multiple = hl.Param(hl.Float(32), "multiple")
mismatch = shaken[pixel.x, pixel.y] - hl.Buffer(noisy)[pixel.x, pixel.y]
variation = hl.abs(extended[pixel.x + 1, pixel.y] - extended[pixel.x, pixel.y])
smooth_loss = hl.Func("smooth_loss")
smooth_loss[()] = 0.0
smooth_loss[()] += mismatch**2 + multiple * variation
gradient = hl.propagate_adjoints(smooth_loss)[guess]


def descend(values, gradient, rate, steps):
    velocity = np.zeros_like(values)
    for _ in range(steps):
        velocity = 0.9 * velocity - rate * np.asarray(gradient.realize(values.shape[::-1]))
        values += velocity


estimates, errors = [], {}
for value in 0.0, 0.01, 0.1:
    estimate = noisy.copy()
    guess.set(estimate)
    multiple.set(value)
    descend(estimate, gradient, rate=0.1, steps=100)
    estimates.append(estimate.clip(0, 1))
    errors[value] = np.abs(estimate - sharp).mean()
    print(f"multiple {value:4}: mean error {errors[value]:.4f}")

assert errors[0.01] < np.abs(noisy - sharp).mean() < errors[0.0] / 2
assert errors[0.01] < errors[0.1]
hl.Buffer(np.hstack(estimates))

# %% [markdown]
# To find the shake, ask for the gradient with respect to the weights. Every pixel adds to each weight's slope, so the
# rate is divided by their number. Starting from zeros, the descent finds that each tap is a ninth.

# %%
weights = np.zeros(TAPS, np.float32)
taps = hl.Buffer(weights, "taps")
weighted, misfit = hl.funcs("weighted misfit")
weighted[x, y] = 0.0
weighted[x, y] += taps[shake + TAPS // 2] * extended[x + shake, y]
weighted.compute_root().vectorize(x, 8).update().vectorize(x, 8)
misfit[()] = 0.0
misfit[()] += (weighted[pixel.x, pixel.y] - observed[pixel.x, pixel.y]) ** 2

guess.set(sharp)
descend(weights, hl.propagate_adjoints(misfit)[taps], rate=0.5 / SIZE**2, steps=300)
print(weights.round(3))
assert np.allclose(weights, 1 / TAPS, atol=0.005)
