# %% [markdown]
# # One compilation for every size
#
# A network that reads text meets lines of any width, and one that writes text has a longer input after every word.
# Compiling takes seconds and running takes milliseconds, so `dnn` must not compile again for each size. Three ideas see
# to that: *kernels*, the layers' compiled pipelines, that are given their sizes when they run; a *trace* that records
# how each size follows from the input's; and *guards* that say for which inputs the trace holds. We will try each on a
# small example, and then watch a Net use them.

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
#
# A `Scope` holds the Sizes of one trace. `symbol` makes the first, from a name and its value for the input in hand. A
# `Replay` writes a Python function that computes the Sizes that we list, for any other input.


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
# That function is all that is left of the rules. The last length no longer takes two divisions by 2, but one by 4. Each
# `if` is a guard, and returns `None` when it fails. A new size costs one call.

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
# Last, the kernels are chained in a *plan*, a list of calls that runs with no Python between them. In an
# `hl.PlanTemplate`, each number that changes is a `Blank`, and `Blank(i)` will be filled with the replay's number `i`.
#
# A run is given a list of memories. Here those are the input, an *arena* for what lies between the layers, and the
# result. A `View` is an array in one of them, made from the memory's number, the extents and the strides.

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
# A Net does just this, with a symbol for each axis of each input. A callback tells us when it compiles. `run` is
# `setInput` and `forward` in one, with dictionaries of arrays. The last input is too small, so it fails a guard.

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
# Below is the second layer's loop nest. Only the loops that are unrolled or vectorized have their extents compiled in.
# They make the tile of sums that stays in registers. Every other loop, over rows, taps and channels, learns its extent
# when it runs. So layers of other shapes can share this machine code, and so can other networks.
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

# %% [markdown]
# ### Answer
#
# The first comparison is true for 5 and 5, so the others are never made. The one guard is that the difference is 0, and
# the trace serves every pair of equal lengths.


# %%
def added_length(a, b):
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    raise ValueError(f"lengths {a} and {b} cannot be added")


with Scope() as scope:
    replay = Replay(scope, [added_length(scope.symbol("a", 5), scope.symbol("b", 5))])
print(replay.source)

assert replay([9, 9]) == [9] and replay([1, 1]) == [1]
assert replay([5, 1]) is None and replay([1, 5]) is None

# %% [markdown]
# The guard is worth its cost. With equal lengths, a kernel loads a whole vector of `b` at once. With a length of 1, it
# loads one value into all the lanes. A loop for both must read `b[x * step]`, where `step` is an `hl.Param`, a number
# that is set at run time to 1 or 0. The compiler cannot know where those elements lie, so it fetches them lane by lane.
# On x86 that takes a gather or a row of inserts. So `dnn` compiles another kernel when it first meets a length of 1.

# %%
import re

a, b, step = hl.ImageParam(hl.Float(32), 1), hl.ImageParam(hl.Float(32), 1), hl.Param(hl.Int(32))
for index, is_lane_by_lane in (x, False), (0, False), (x * step, True):
    total = hl.Func("total")
    total[x] = a[x] + b[index]
    assembly = total.bound(x, 0, 64).vectorize(x, 8).compile_to_assembly(target=hl.Target("x86-64-linux-avx2"))
    assert bool(re.search("vgather|vinsertps", assembly)) == is_lane_by_lane
