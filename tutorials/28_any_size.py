# %% [markdown]
# # One compilation for every size
#
# A page has text lines of any width, and a decoder's cache grows at every token. Compiling takes seconds and running
# takes milliseconds, so `dnn` must never compile for a new size. Three ideas see to that: kernels that are given their
# sizes when they run, a *trace* that records how each size follows from the input's, and *guards* that say for which
# inputs the trace holds. We will build a small version of each, and then look at the real ones.

# %%
import numpy as np

import dnn
import halidepy as hl
from dnn.sizes import Replay, Scope, same

# %% [markdown]
# ## A kernel for any size
#
# A Halide pipeline already takes its sizes at run time: they come with its buffers. This one averages windows of three
# at a stride of two. The window, the stride and the vector are compiled in, because they shape the inner loop. The
# length is not.

# %%
source, pooled, x = hl.ImageParam(hl.Float(32), 1), hl.Func("pooled"), hl.Var("x")
pooled[x] = (source[2 * x] + source[2 * x + 1] + source[2 * x + 2]) / 3
pool = pooled.vectorize(x, 8, hl.TailStrategy.GuardWithIf).compile_to_callable([source])

for length in 5, 41:
    result = np.empty((length - 3) // 2 + 1, np.float32)
    pool(np.arange(length, dtype=np.float32), result)
    print(length, "gives", len(result), "values, from", result[0], "to", result[-1])

# %% [markdown]
# ## A trace of the arithmetic
#
# We had to work out the result's length ourselves, and a layer's *shape rule* does the same. A network has hundreds of
# those rules, and running them all again for each size would take longer than the network does.
#
# So they are run once, on a `Size`. It passes for an int, but each sum or quotient of one is another Size that
# remembers its formula. When a rule *compares* a Size, it gets the answer for the input in hand, and the comparison is
# kept as a guard.


# %%
def pooled_length(length):
    if length < 3:
        raise ValueError(f"a window of 3 does not fit in {length}")
    return (length - 3) // 2 + 1


with Scope() as scope:
    first = scope.symbol("length", 41)
    second = pooled_length(first)
    third = pooled_length(second)
    replay = Replay(scope, [first, second, third, 4 * second])  # The last is the bytes between the two layers.

print(replay.source)

# %% [markdown]
# That function is all that is left of the rules. The two divisions by 2 have become one by 4, and each `if` is a guard.
# A new size costs one call of it.

# %%
assert replay([100]) == [100, 49, 24, 196]
assert replay([6]) is None

# %% [markdown]
# A length of 6 fails a guard, since the second window does not fit. `dnn` then traces again with that input, and the
# rule raises its error in its own words.
#
# ## Questions that cost a guard
#
# Any comparison is a guard, even one that only picks a shortcut. This rule is right, but its trace serves a batch of
# one and no other. `same` asks whether two sizes are equal for *every* input, and so needs no guard.


# %%
def serves_a_batch_of_two(rule):
    with Scope() as scope:
        return Replay(scope, [rule(scope.symbol("batch", 1))])([2]) is not None


assert not serves_a_batch_of_two(lambda batch: 10 if batch == 1 else 10 * batch)
assert serves_a_batch_of_two(lambda batch: 10 if same(batch, 1) else 10 * batch)

# %% [markdown]
# ## A plan with blanks
#
# Last, the kernels are chained in an `hl.PlanTemplate`, in which each number that changes is a `Blank`. A `View` is an
# array in one of the memories that a run is given. Here those are the input, an arena for what lies between the layers,
# and the result. The replay's numbers fill the blanks, and one native call runs both layers.

# %%
views = [hl.View(memory, [hl.Blank(memory)], [1]) for memory in range(3)]
template = hl.PlanTemplate()
template.add(pool, views[0], views[1])
template.add(pool, views[1], views[2])

arena = np.empty(1000, np.float32)
for length in 7, 20, 500:
    numbers = replay([length])
    result = np.empty(numbers[2], np.float32)
    template.fill(numbers).run([np.arange(length, dtype=np.float32), arena, result])
    assert np.allclose(result, 4 * np.arange(len(result)) + 3)

# %% [markdown]
# ## The real thing
#
# A Net does just this, with a symbol for each axis of each input. A callback tells us when it compiles.

# %%
net = dnn.Net()
for name, inputs in ("first", 3), ("second", 32):
    net.addLayerToPrev(name, "Convolution", params={"num_output": 32, "kernel_size": 3, "stride": 2})
    net.getLayer(name).blobs = [np.ones((32, inputs, 3, 3), np.float32)]
net.setInputsNames(["image"])

compiled = []
net.setProgressCallback(lambda done, total: compiled.append(done))
for shape in (1, 3, 64, 64), (1, 3, 7, 301), (5, 3, 97, 13):
    compiled.clear()
    (result,) = net.run({"image": np.ones(shape, np.float32)}).values()
    print(shape, "gives", result.shape, "after compiling" if compiled else "at once")
assert not compiled

try:
    net.run({"image": np.ones((1, 3, 6, 6), np.float32)})
except dnn.error as problem:
    print(problem)

# %% [markdown]
# In the kernel's loop nest, only the loops that are unrolled or vectorized are compiled in. They make the tile of sums
# that stays in registers. Every other loop, over rows, taps and channels, learns its extent when it runs. So layers of
# other shapes can share this machine code, and so can other networks.
#
# A row may end in the middle of a tile. The kernel computes the whole tile anyway, and stores only the pixels that
# exist. The arena is made a little longer, so that the rest can be read.

# %%
net.setInput(np.ones((1, 3, 64, 64), np.float32))
print(net.getLoopNest("second"))

# %% [markdown]
# ## Exercise
#
# Write the shape rule of a layer that adds two vectors, where one of length 1 is repeated. Trace it with lengths 5 and
# 5, and print the replay. Which pairs of lengths does it serve? Why can no single kernel serve the others as fast?
