# %% [markdown]
# # GPUs
#
# A GPU runs a *kernel*: one body of code, on a grid of *blocks*, each of which is a few hundred *threads*. The threads
# of a block can share a little fast memory and wait for each other. Blocks can do neither. To Halide, these are just
# two more kinds of loop, and the algorithm stays as it is.
#
# Only the last part uses a device. Without [a driver and its extra](../docs/gpu.md), it runs on the CPU.

# %%

import numpy as np
from skimage import data

import halidepy as hl
from halidepy import viz

x, y, xi, yi = hl.vars("x y xi yi")
photo = hl.Buffer(data.camera(), "photo")


def blur(image):
    edge = hl.BoundaryConditions.repeat_edge(image)
    across, out = hl.funcs("across out")
    across[x, y] = sum(hl.u16(edge[x + i, y]) for i in range(-2, 3))
    out[x, y] = hl.u8(sum(across[x, y + j] for j in range(-2, 3)) / 25)
    return across, out


# %% [markdown]
# ## Blocks and threads
#
# `gpu_tile` is `tile`, with the outer loops made blocks and the inner ones threads. With `across` inlined, each thread
# loads 25 pixels, most of which its neighbours load too.

# %%
across, out = blur(photo)
out.gpu_tile(x, y, xi, yi, 16, 16)
out.print_loop_nest()

# %% [markdown]
# ## Shared memory
#
# Compute `across` once for each block instead. `x` is now the inner loop over blocks, and `gpu_threads` shares out the
# loops of `across` among the block's own threads. That puts it in *shared memory*.

# %% alt="In each of 32 by 32 blocks, 16 by 20 threads fill across in shared memory, then 16 by 16 compute out"
across.compute_at(out, x).gpu_threads(x, y)
viz.loop_nest(out, [512, 512])

# %% [markdown]
# A tile of 16 rows needs 20 rows of `across`, so the block gets 16 x 20 threads. Every one of them runs this:
#
# ```text
# across[thread.x, thread.y] = the sum of five pixels
# barrier                        wait until the whole block has got here
# if thread.y < 16:
#     out[this thread's pixel] = the sum of five values of across, over 25
# ```
#
# The compiler has worked out the threads, the memory and the barrier.

# %%
lowered = out.compile_to_lowered_stmt()
grid, heading = [line.strip() for line in lowered.splitlines() if "grid" in line]
print(grid, heading, sep="\n")
assert "blocks of (16, 20, 1) threads, sharing across[u16 * 320]" in heading
assert lowered.count("barrier") == 1

# %% [markdown]
# Without the barrier, a thread could read a row that another has not yet written, on some GPUs and on some days. The
# loop interpreter, `hl.interpret_loops`, runs every thread up to each barrier, and reports any two that race for one
# place in between. So a schedule can be checked without a GPU.

# %%
assert np.array_equal(hl.interpret_loops(out, [20, 18]), hl.interpret(out, [20, 18]))

# %% [markdown]
# ## Running it
#
# A *target* says what to compile for. It decides whether the kernels are written in OpenCL C or in PTX, the assembly
# language of NVIDIA's CUDA. Here is the barrier in each.

# %%
opencl, cuda = hl.Target("host-opencl"), hl.Target("host-cuda")
assert "barrier(CLK_LOCAL_MEM_FENCE)" in out.compile_to_device_source(target=opencl)
assert "bar.sync" in out.compile_to_device_source(target=cuda)

# %% [markdown]
# Copying an image to a GPU often takes longer than filtering it. So a Buffer stays on the GPU, the *device*, from one
# call to the next, and comes back only when the CPU, the *host*, looks at it. Until then `device_dirty` is true. Ten
# blurs in a row cost one copy each way.

# %% alt="A man at a camera, blurred ten times over"
image = hl.ImageParam(hl.UInt(8), 2)
across, out = blur(image)
target = next((each for each in (cuda, opencl) if hl.host_supports_target_device(each)), hl.get_host_target())
if target.has_gpu_feature():
    out.gpu_tile(x, y, xi, yi, 16, 8)
    across.compute_at(out, x).gpu_threads(x, y)
step = out.compile_to_callable([image], target)

now, then = photo.copy(), photo.copy()
for _ in range(10):
    step(now, then)
    now, then = then, now
assert now.device_dirty() == target.has_gpu_feature()

expected = photo
for _ in range(10):
    expected = hl.interpret(blur(expected)[1], [512, 512])
assert np.array_equal(now, expected) and not now.device_dirty()
now

# %% [markdown]
# ## Exercise
#
# Give each thread four rows. Before `gpu_tile`, split `y` by 4, reorder the new inner loop inside `x`, and unroll it.
# Then compute `across` at `xi`, with its `y` unrolled. Where is `across` stored now, how many barriers are there, and
# how many pixels does a thread load for each that it writes?

# %% [markdown]
# ### Answer
#
# Each thread now has an `across` of its own, of 8 values: its four rows, and two more above and below. Every index into
# it is a constant, so it is stored in registers. No thread reads what another wrote, so there is no barrier.
#
# Each of the 8 values takes 5 loads. That is 40 loads for 4 pixels, or 10 for each. Inlining took 25, and shared memory
# took 20 x 5 / 16 = 6.25, and a barrier.

# %%
row = hl.Var("row")
across, out = blur(photo)
out.split(y, y, row, 4).reorder(row, x, y).unroll(row).gpu_tile(x, y, xi, yi, 16, 4)
across.compute_at(out, xi).unroll(y)
out.print_loop_nest()

lowered = out.compile_to_lowered_stmt()
assert "allocate across[u16 * 8] in register" in lowered
assert "barrier" not in lowered and "sharing" not in lowered
assert np.array_equal(hl.interpret_loops(out, [6, 9]), hl.interpret(out, [6, 9]))
