# %% [markdown]
# # Vectorising
#
# A C compiler has to discover that a loop's iterations are independent before it may run them side by side. The points
# of a pure definition are independent by construction, so here there is nothing to discover. Vectorising is a rewrite:
# delete the loop, and let its counter be all of its values at once. Each value has a *lane* of a vector.
#
# We take the program from the compiler just before its pass `vectorize`, and just after. `snapshot` gathers the records
# of a pipeline's Funcs, and `steps` lowers them, yielding the program after each pass. `s.walk` visits every statement
# in a block, however deep. In the listings, `out.s0.x` counts the vectors, and `out.s0.x.i` the lanes of one.

# %%
import itertools

import numpy as np
from skimage import data

import halidepy as hl
from halidepy import viz
from halidepy.analysis.simplify import simplify
from halidepy.ir import stmt as s
from halidepy.ir.expr import ONE, ZERO, Broadcast, Ramp, Sum
from halidepy.ir.printer import format_block
from halidepy.ir.program import snapshot
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import substitute
from halidepy.lower.passes import steps

x = hl.Var("x")
pixels = data.camera()[200]
row = hl.ImageParam(hl.UInt(8), 1, "row")
row.dim(0).set_min(0)  # a promise that it starts at 0, to shorten what is printed
row.set(hl.Buffer(pixels))


def vectorized(value):
    out = hl.Func("out")
    out[x] = value
    out.output_buffer().dim(0).set_min(0)
    return out.vectorize(x, 8, hl.TailStrategy.GuardWithIf)


def around_the_pass(func, target=None):
    """The statements just before the pass "vectorize", and just after it."""
    states = steps(snapshot((func._function,)), target or hl.get_jit_target_from_environment())
    return next((old.body, new.body) for (_, old), (name, new) in itertools.pairwise(states) if name == "vectorize")


def first_vector_loop(block):
    return next(each for each in s.walk(block) if isinstance(each, s.For) and each.kind is LoopKind.VECTORIZED)


smooth = vectorized(row[x] / 2 + row[x + 1] / 2)
before, after = around_the_pass(smooth)
print(format_block((first_vector_loop(before),)))

# %% [markdown]
# Until this pass, a vectorized loop is a loop like any other. We want what you would write in NumPy:

# %%
by_vectors = np.empty(24, np.uint8)
for start in range(0, 24, 8):
    lanes = start + np.arange(8)
    by_vectors[lanes] = pixels[lanes] // 2 + pixels[lanes + 1] // 2
assert np.array_equal(by_vectors, smooth.realize([24]))

# %% [markdown]
# ## Ramps and broadcasts
#
# Two new nodes are enough. `ramp(base, stride, 8)` is `base + stride * np.arange(8)`, and `x8(value)` is one value in
# all 8 lanes. The counter becomes `ramp(0, 1, 8)`, whatever depends on it becomes a vector, and the rest is broadcast.
#
# That alone would be correct, but slow. An index would be a sum of vectors, and a load could only fetch each lane from
# an address of its own. So we add one rule: an index that is linear in the counter is itself a ramp. The simplifier has
# made those easy to find. It turns index arithmetic into one `Sum` node: a constant, plus terms that are each
# multiplied by a constant. The ramp's base is the index in lane 0, and its stride is the step from there to lane 1.


# %%
def widen(node, counter, lanes):
    """A vector of the node's values, for the counter from 0 to `lanes - 1`."""
    if counter not in node.variables:
        return Broadcast(node, lanes)
    if node is counter:
        return Ramp(ZERO, ONE, lanes)
    if isinstance(node, Sum) and all(term is counter or counter not in term.variables for term in node.args):
        first, second = (simplify(substitute(node, {counter: lane})) for lane in (ZERO, ONE))
        return Ramp(first, simplify(second - first), lanes)
    return node.with_args(tuple(widen(operand, counter, lanes) for operand in node.args))


def vectorize(loop):
    (store,) = loop.body
    return s.Store(store.memory, *(widen(part, loop.var, loop.extent.value) for part in (store.index, store.value)))


print(format_block((vectorize(first_vector_loop(before)),)))

# %% [markdown]
# ## The real one
#
# Nodes are interned, so `is` can check that the real pass builds the very same expressions. The stride of a ramp then
# tells the code generator which instructions to use.
#
# | Index | The load |
# | --- | --- |
# | A ramp of stride 1 | One *dense* load, of neighbouring elements |
# | A ramp of a small constant stride, such as 2 or -1 | Dense loads, and a *shuffle*, which picks lanes from them |
# | Anything else, such as data | In general a *gather*, lane by lane |

# %%
for value in row[x] / 2 + row[x + 1] / 2, row[2 * x], row[511 - x], row[row[x]]:
    func = vectorized(value)
    before, after = around_the_pass(func)
    ours = vectorize(first_vector_loop(before))
    real = next(each for each in s.walk(after) if isinstance(each, s.Store))
    assert ours.index is real.index and ours.value is real.value
    assert np.array_equal(func.realize([100]), hl.interpret(func, [100]))
    print(f"{value._node}\n    {real.value}")

# %% [markdown]
# ## The tail
#
# Twenty points are two vectors and a half.

# %% alt="A row of 20 points fills in three steps, of 8, 8 and 4. Each step loads one more point than it stores."
viz.animate(smooth, [20])

# %% [markdown]
# So `GuardWithIf` puts a test, `if x < extent`, around every store, and marks it `likely`. An earlier pass,
# `partition`, solves each such test for the outer counter and cuts the loop in two: a *steady state* where it holds in
# all lanes and can be dropped, and the rest. The steady state is the loop that we have been looking at, and a listing
# labels it.
#
# In the rest, the lanes may disagree about the test. It becomes a *mask*, which turns off some lanes of each load and
# store. `reduce(|, mask)` combines the lanes with "or", and so asks whether any is on. AVX-512 has instructions for
# masks:

# %%
plus_one = vectorized(row[x] + 1)
with_masks = plus_one.compile_to_lowered_stmt(target=hl.Target("x86-64-linux-avx512_skylake"))
print(with_masks)
assert "# steady state" in with_masks and "if mask]" in with_masks

# %% [markdown]
# Arm's NEON has none, so there the tail asks once whether all lanes are on, with `reduce(&, ...)`, and if not runs them
# one at a time. The loop interpreter runs the statements for any target on any machine, and would stop at a lane that
# left its buffer.

# %%
without_masks = plus_one.compile_to_lowered_stmt(target=hl.Target("arm-64-linux"))
print(without_masks)
assert "mask" not in without_masks

for target in "x86-64-linux-avx512_skylake", "arm-64-linux":
    for width in 1, 7, 8, 20:
        assert np.array_equal(hl.interpret_loops(plus_one, [width], hl.Target(target)), pixels[:width] + 1)

# %% [markdown]
# ## Read next
#
# | File | Look for |
# | --- | --- |
# | `lower/vector/widen.py` | `Widener.node` is our `widen`, `sum` makes the ramps, and `masked` the masks |
# | `lower/vector/vectorize.py` | The pass, which finds the loops and chooses between the two kinds of tail |
# | `lower/vector/access_patterns.py` | Indices that are not ramps, and yet need no gather |
# | `lower/loops/partition.py` | The steady state |
# | `lower/loops/unroll.py` | The other way to delete a loop |
# | `codegen/llvm/memory.py` | Dense, strided and gathered loads |

# %% [markdown]
# ## Exercise
#
# Vectorize `row[x / 2]`, which doubles an image's width. `widen` makes it a gather, yet its 8 lanes read only 4
# neighbouring bytes. Print what the real pass makes of it, and find the method in `lower/vector/access_patterns.py`
# that noticed.

# %% [markdown]
# ### Answer
#
# The real index is a shuffle of a dense ramp: load 4 bytes, and use each twice. The method is `shuffled_index`, of
# `PatternWidener`. It works out the index for each lane in turn, and finds that all are at constant distances from the
# first.

# %%
from halidepy.lower.vector.access_patterns import PatternWidener

doubled = vectorized(row[x / 2])
before, after = around_the_pass(doubled)
loop = first_vector_loop(before)
real = next(each for each in s.walk(after) if isinstance(each, s.Store))
print(f"ours: {vectorize(loop).value}\nreal: {real.value}")

assert real.value.index.picks == (0, 0, 1, 1, 2, 2, 3, 3)
assert PatternWidener(loop.var, 8).shuffled_index(loop.body[0].value.index) is real.value.index
assert np.array_equal(doubled.realize([100]), pixels[:50].repeat(2))

# %% [markdown]
# That relies on our promise that the output starts at 0. If it might start at an odd `x`, the distances would not be
# constants. Then another method, `upsampled`, makes one dense load for the even lanes and one for the odd lanes, and
# interleaves them.

# %%
anywhere = hl.Func("out")
anywhere[x] = row[x / 2]
before, after = around_the_pass(anywhere.vectorize(x, 8, hl.TailStrategy.GuardWithIf))
loop = first_vector_loop(before)
real = next(each for each in s.walk(after) if isinstance(each, s.Store))
print(format_block((real,)))

assert real.value.picks == (0, 4, 1, 5, 2, 6, 3, 7)
assert PatternWidener(loop.var, 8).upsampled(loop.body[0].value) is real.value
