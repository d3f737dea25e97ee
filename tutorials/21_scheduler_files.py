# %% [markdown]
# # Scheduler files
#
# A network's layers are its algorithm, and `dnn` schedules them for you. A *scheduler file* lets you write a layer's
# schedule yourself, in YAML, without touching the model. The format is that of OpenCV's Halide backend, and its
# directives are those of the first lessons.
#
# Our network is one convolution and a ReLU, built as in [lesson 19](19_building_a_network.py).

# %% alt="Eight line drawings of a man at a camera, each with only the edges that face one way"
import tempfile
from pathlib import Path

import numpy as np
from skimage import data

import dnn
import halidepy as hl
from halidepy import viz

# Eight filters, each of which finds edges that face one way.
angles = np.arange(8)[:, None, None, None] * np.pi / 4
sobel = np.outer([1, 2, 1], [-1, 0, 1])
filters = (np.cos(angles) * sobel + np.sin(angles) * sobel.T).astype(np.float32)

net = dnn.Net()
net.addLayerToPrev("conv", "Convolution", params={"num_output": 8, "kernel_size": 3, "pad": 1})
net.getLayer("conv").blobs = [filters]
net.addLayerToPrev("relu", "ReLU")

blob = dnn.blobFromImage(data.camera()[60:260, 150:350], 1 / 255, (96, 96))
net.setInput(blob)
automatic = net.forward()
hl.Buffer(np.clip(255 - 128 * np.hstack(automatic[0]), 0, 255).astype(np.uint8))

# %% [markdown]
# ## The plain loops
#
# A *kernel* is the code that `dnn` picks to compute a layer quickly. An entry under `scheduling` names a layer, and
# stands for it and the layers fused before it: here the ReLU and its convolution. They give up their automatic kernel
# for their plain definition. Its loops start as `x`, `y`, `c` for the channel and `n` for the batch, innermost first.
# Let us only share out the channels among threads.

# %%
folder = tempfile.TemporaryDirectory()
path = Path(folder.name) / "schedule.yml"


def schedule(text):
    """Use this as the scheduler file, and check that the result stays the same but for rounding."""
    path.write_text(text)
    net.setHalideScheduler(path)
    assert np.allclose(net.forward(), automatic, atol=1e-5)


schedule("""
scheduling:
  relu:
    parallel: c
""")
print(net.getLoopNest("relu"))

# %% [markdown]
# ## A tile of sums
#
# The convolution is computed one point at a time, so its own `n`, `c`, `y` and `x` loops above each run once.
#
# Each sum is a chain of nine additions, and each addition waits for the one before. A processor does better with
# several independent sums in vector registers. Directives apply in order:
#
# - `split: { c: 4 }` makes `co` around `ci`.
# - `vectorize: { x: 8 }` splits too. The outer loop stays `x`, and the lanes are `xv`.
# - `reorder` lists loops from the innermost out, as the method does.
# - The loops of the sum go outside the innermost vectorized and unrolled loops. Those become a tile of 4 x 8 sums.
#
# The convolution's padded input is a Func too, `conv_constant_exterior`. Inlined, it tests for the border on each read.
# Here it is computed once for each strip of rows.

# %% alt="Each parallel strip pads its 18 rows, then sums tiles of 4 unrolled channels by 8 vector lanes"
schedule("""
scheduling:
  relu:
    split: { y: 16, c: 4 }
    vectorize: { x: 8 }
    reorder: [xv, ci, x, co, yi, yo]
    unroll: ci
    parallel: yo
  conv_constant_exterior:
    compute_at: { relu: yo }
""")
tiled_loops = net.getLoopNest("relu")
net.drawLoopNest("relu")

# %% [markdown]
# ## The same in halidepy
#
# The file is only another way to write the schedule below. The result is the same, and so are the loops, apart from
# their names and some that run once.

# %% alt="The same loops from Funcs: 6 parallel strips, each with padded rows and tiles of 4 by 8 sums"
x, y, c, n, xv, yo, yi, co, ci = hl.vars("x y c n xv yo yi co ci")
weights, r = hl.Buffer(filters, "weights"), hl.RDom([(0, 3), (0, 3)], "r")

padded, conv, relu = hl.funcs("padded conv relu")
padded[x, y, c, n] = hl.BoundaryConditions.constant_exterior(hl.Buffer(blob, "photo"), 0.0)[x, y, c, n]
conv[x, y, c, n] = 0.0
conv[x, y, c, n] += weights[r.x, r.y, 0, c] * padded[x + r.x - 1, y + r.y - 1, 0, n]
relu[x, y, c, n] = hl.max(conv[x, y, c, n], 0.0)

relu.split(y, yo, yi, 16).split(c, co, ci, 4).split(x, x, xv, 8).vectorize(xv)
relu.reorder(xv, ci, x, co, yi, yo).unroll(ci).parallel(yo)
padded.compute_at(relu, yo)
conv.compute_at(relu, x).vectorize(x).unroll(c)
conv.update().reorder(x, c, r.x, r.y, y, n).vectorize(x).unroll(c)

assert np.allclose(relu.realize([96, 96, 8, 1]), automatic, atol=1e-5)
viz.loop_nest(relu, [96, 96, 8, 1])

# %% [markdown]
# ## Patterns
#
# A real network has dozens of convolutions. Write the directives once, as a pattern with names in place of numbers, and
# let each layer fill those in.

# %%
schedule("""
patterns:
  strips:
    split: { y: rows, c: 4 }
    vectorize: { x: lanes }
    reorder: [xv, ci, x, co, yi, yo]
    unroll: ci
    parallel: yo
scheduling:
  relu:
    pattern: strips
    params: { rows: 16, lanes: 8 }
  conv_constant_exterior:
    compute_at: { relu: yo }
""")
assert net.getLoopNest("relu") == tiled_loops

# %% [markdown]
# A mistake is reported with its line, and leaves the Net as it was. An empty name goes back to the automatic schedule.

# %%
try:
    schedule("scheduling:\n  relu:\n    split: { y: 16 }\n    parallel: y\n")
except dnn.error as error:
    print(str(error).replace(str(path), path.name))
else:
    raise AssertionError("y was split, so there is no loop of that name")
assert net.getLoopNest("relu") == tiled_loops

net.setHalideScheduler("")
assert net.getLoopNest("relu") != tiled_loops and np.array_equal(net.forward(), automatic)

# %% [markdown]
# ## Steering the automatic kernel
#
# The automatic kernels use what directives cannot express. They store channels in blocks of one vector, and rearrange
# the weights beforehand. Some use Winograd's algorithm, which computes a 3 x 3 convolution with fewer multiplications.
# So on real networks they usually win, and the better use of a file is to adjust them.
#
# A `kernels` section sets a convolution's tile, here 1 vector of channels for each of 3 pixels, and `winograd: 0` turns
# that algorithm off. The section is not in OpenCV's format, so the file must give the version of ours, `halidepy: 1`.
# The command `halidepy-dnn tune MODEL` times the likely tiles on your machine, and writes such a file.

# %% alt="The automatic kernel's loops, with a tile of sums that is one vector of channels by 3 unrolled pixels"
schedule("""
halidepy: 1
kernels:
  conv: { tile: [1, 3], winograd: 0 }
""")
assert "unrolled xi in [0, 2]" in net.getLoopNest("relu")
net.drawLoopNest("relu")

# %% [markdown]
# ## Exercise
#
# On the whole 512 x 512 photo, time the automatic kernel, the plain loops and the tile of sums with
# `net.getPerfProfile()`, taking the best of several runs. Then make the tile 8 channels by 64 lanes. What happens when
# it no longer fits in the registers? `net.getPipeline("relu").compile_to_assembly()` will show you.

# %% [markdown]
# ### Answer
#
# `schedule` checks its result against `automatic`, so that must be computed again for the new input. The times were
# measured when this page was made, and yours will differ.

# %%
import re

net.setHalideScheduler("")
net.setInput(dnn.blobFromImage(data.camera(), 1 / 255))
automatic = net.forward()


def report(name):
    trials = []
    for _ in range(5):
        net.forward()
        trials.append(net.getPerfProfile()[0])
    print(f"{name:15}{min(trials) / 1e6:6.2f} ms")


report("automatic")
schedule("scheduling: { relu: { parallel: c } }")
report("plain loops")

TILED = """
scheduling:
  relu:
    split: { y: 16, c: CHANNELS }
    vectorize: { x: LANES }
    reorder: [xv, ci, x, co, yi, yo]
    unroll: ci
    parallel: yo
  conv_constant_exterior:
    compute_at: { relu: yo }
"""
pipelines = {}
for channels, lanes in (4, 8), (8, 64):
    schedule(TILED.replace("CHANNELS", str(channels)).replace("LANES", str(lanes)))
    report(f"tile of {channels} x {lanes}")
    pipelines[channels, lanes] = net.getPipeline("relu")
folder.cleanup()

# %% [markdown]
# The plain loops use no vectors, and are by far the slowest. The small tile may well beat the automatic kernel, which
# is made for layers of many channels, and here has only one to read and eight to write.
#
# AVX2 has 16 vector registers, named `ymm`, of 8 floats each. The small tile takes 4 of them, and the large one would
# take 64. The sums that do not fit are *spilled*: they live on the stack, and every addition must load one and store it
# again. In the assembly, the stack is addressed from `%rsp` or `%rbp`.

# %%
on_the_stack = {}
for tile, pipeline in pipelines.items():
    lines = pipeline.compile_to_assembly(target=hl.Target("x86-64-linux-avx2")).splitlines()
    on_the_stack[tile] = sum(1 for line in lines if "ymm" in line and re.search(r"\(%r[sb]p\)", line))
    print(tile, "has", on_the_stack[tile], "vector instructions that use the stack")
assert on_the_stack[8, 64] > 64 > on_the_stack[4, 8]
