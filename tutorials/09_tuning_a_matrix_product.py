# %% [markdown]
# # Tuning a matrix product
#
# A blur does little with each byte, and ends up waiting for memory. A product of n by n matrices uses each number n
# times, so it *can* run at the full speed of the arithmetic units, if the schedule keeps them fed. The steps here are
# the ones inside every library of linear algebra, or *BLAS*, and inside `dnn`'s convolutions.
#
# `x` is the column and `y` the row, and the sum runs over `k`, the one RVar of an RDom. `product` only copies `total`,
# which gives us outer loops to compute the sums in. Likewise `panel` only copies `right`, and until step 5 it is
# inlined away.

# %%
import time

import numpy as np

import halidepy as hl
from halidepy import viz

N = 768
a, b = np.random.default_rng(0).standard_normal((2, N, N), np.float32)
left, right = hl.Buffer(a, "left"), hl.Buffer(b, "right")
x, y, xo, yo, xi, yi = hl.vars("x y xo yo xi yi")
k = hl.RDom([(0, N)], "k").x


def multiply():
    panel, total, product = hl.funcs("panel total product")
    panel[x, y] = right[x, y]
    total[x, y] = 0.0
    total[x, y] += left[k, y] * panel[x, k]
    product[x, y] = total[x, y]
    return panel, total, product


# %% [markdown]
# We count speed in GFLOP/s, billions of multiplications and additions a second. The figures on this page were measured
# when it ran, and yours will differ.

# %%
expected, speeds = a.astype(np.float64) @ b, {}


def measure(name, run):
    run()  # the first call may have to start the threads
    trials = []
    while sum(trials) < 0.3:
        start = time.perf_counter()
        run()
        trials.append(time.perf_counter() - start)
    speeds[name] = 2 * N**3 / min(trials) / 1e9
    print(f"{name}: {1000 * min(trials):.1f} ms, {speeds[name]:.1f} GFLOP/s")


def attempt(name, product):
    compiled, result = product.compile_to_callable(), np.empty_like(a)
    measure(name, lambda: compiled(result))
    assert np.allclose(result, expected, atol=1e-3)


# %% [markdown]
# ## 1. The textbook loops
#
# With no schedule, each element is a dot product. That has two faults. It walks down a column of `right`, fetching a
# new cache line for every number. And each addition must wait for the one before.

# %%
panel, total, product = multiply()
attempt("textbook", product)

# %% [markdown]
# ## 2. Go along the rows
#
# Keep a whole row of sums, and put `k` outside `x`. Every sum gets the same terms in the same order, but now memory is
# read in sequence, and neighbouring additions are independent.

# %%
panel, total, product = multiply()
total.compute_at(product, y).update().reorder(x, k)
attempt("rows", product)

# %% [markdown]
# ## 3. Vectors
#
# Independent neighbours are just what a vector needs. This adds to the schedule of step 2. The pure definition of
# `total` and its update each need a `vectorize`.

# %%
lanes = hl.get_host_target().natural_vector_size(hl.Float(32))

product.vectorize(x, lanes)
total.vectorize(x, lanes).update().vectorize(x, lanes)
attempt("vectors", product)

# %% [markdown]
# ## 4. Keep a tile of sums in registers
#
# One instruction, a *multiply-add*, multiplies two vectors and adds the result to a third. But for each of those, step
# 3 loads a vector of `right`, loads its sums and stores them again. To cut that traffic, work on a small tile of the
# result for the whole of `k`. In plain loops, for one tile:

# %%
registers = hl.get_host_target().vector_registers()
vectors, rows = registers // 8, 6
columns = vectors * lanes

sums = np.zeros((rows, columns), np.float32)  # these stay in registers
for step in range(N):
    piece = b[step, :columns]  # loaded once, and used for every row
    for row in range(rows):
        sums[row] += a[row, step] * piece

assert np.allclose(sums, expected[:rows, :columns], atol=1e-3)
print(f"Each step makes {vectors + rows} loads and no stores, for {vectors * rows} multiply-adds.")

# %% [markdown]
# A processor has 16 or 32 vector registers. The sums take three quarters of them, which leaves a few for the values
# that are loaded. A register cannot be chosen by a variable index, so the loops within the tile must all be vectorized
# or unrolled. After `vectorize(x, lanes)`, `x` is the loop over vectors, so that is what `unroll(x)` unrolls.


# %%
def in_registers(rows):
    panel, total, product = multiply()
    product.tile(x, y, xo, yo, xi, yi, columns, rows).reorder(xi, yi, yo, xo)
    product.vectorize(xi, lanes).unroll(xi).unroll(yi)
    total.compute_at(product, yo).vectorize(x, lanes).unroll(x).unroll(y)
    total.update().reorder(x, y, k).vectorize(x, lanes).unroll(x).unroll(y)
    return panel, product


panel, product = in_registers(rows)
attempt("registers", product)

# %% [markdown]
# ## 5. Pack what is reused
#
# The `reorder` made the tiles go down the result, so one after another reads the same narrow band of `right`. But the
# band's rows lie far apart in memory, where they compete for the same few slots of the cache. Copy it once into a dense
# panel. That is called *packing*, and it is all that computing `panel` means. The copy takes time too, so at this size
# it may gain nothing. It pays more as the matrices grow.

# %%
panel.compute_at(product, xo).vectorize(x, lanes).unroll(x)
attempt("packed", product)

# %% [markdown]
# ## 6. Threads
#
# Each band is a task, with its own panel.

# %% alt="Each parallel band packs a panel. Then each of its tiles is zeroed, summed over k and copied out."
product.parallel(xo)
attempt("threads", product)
viz.loop_nest(product, [N, N])

# %% [markdown]
# ## Against a library
#
# NumPy calls a BLAS whose inner loops were written by hand for each processor. It uses threads too.

# %%
result = np.empty_like(a)
measure("NumPy", lambda: np.matmul(a, b, out=result))

print()
for name, speed in speeds.items():
    print(f"{name:10}{speed:7.1f} GFLOP/s  {'#' * round(50 * speed / max(speeds.values()))}")

# %% [markdown]
# The schedule is half a dozen lines, and the algorithm never changed. Unlike the library's, it is yours to extend: a
# bias or a `max(..., 0)` in the definition of `product` is applied while the tile is still in registers.

# %% [markdown]
# ## Exercise
#
# Time step 4 with `rows` from 1 to 12. Explain the rise by counting loads for each multiply-add, and the fall by
# counting registers. Then look for the inner loop in the text that `product.compile_to_assembly()` returns, and count
# its multiply-adds. Their names begin with `vfmadd` on x86, and with `fmla` on Arm.

# %% [markdown]
# ### Answer
#
# Each step of `k` loads `vectors` vectors of `right` and `rows` numbers of `left`, for `vectors * rows` multiply-adds.
# So more rows mean fewer loads for each multiply-add, and more independent sums to work on while an addition finishes.
#
# A step needs a register for each sum, one for each vector of `right`, and one for the number from `left`. Six rows is
# the most that fit.

# %%
loads = {rows: (vectors + rows) / (vectors * rows) for rows in range(1, 13)}
needed = {rows: vectors * rows + vectors + 1 for rows in range(1, 13)}
for rows in loads:
    print(f"{rows:2} rows: {loads[rows]:.2f} loads for each multiply-add, and {needed[rows]} registers of {registers}")

assert all(loads[rows + 1] < loads[rows] for rows in range(1, 12))
assert needed[6] <= registers < needed[7]

# %% [markdown]
# With more rows, the compiler *spills*: it keeps some values in memory, on the stack, and loads and stores them at
# every step. We time the two ends, to set beside step 4's six rows.

# %%
products = {rows: in_registers(rows)[1] for rows in (1, 6, 12)}
for rows in 1, 12:
    attempt(f"rows = {rows}", products[rows])

# %% [markdown]
# In assembly, a loop runs from a label, such as `.LBB0_7:`, to a jump back to that label. So cut the text at labels and
# jumps. The inner loop is the piece with the most multiply-adds, and it has one for each vector of the tile. With
# twelve rows it keeps using the stack, whose address is in `rsp` or `rbp` on x86, and `sp` on Arm.

# %%
import re

multiply_add = re.compile(r"vfmadd|mulps|fmla")  # an old x86 has no multiply-add, and uses mulps
stack_uses = {}
for rows in 6, 12:
    pieces = re.split(r"(?m)^\S+:|^\s+(?:j\w+|b\.\w+|cbn?z)\s", products[rows].compile_to_assembly())
    loop = max(pieces, key=lambda piece: len(multiply_add.findall(piece)))
    count, stack_uses[rows] = len(multiply_add.findall(loop)), len(re.findall(r"\(%r[sb]p\)|\[sp", loop))
    print(f"{rows:2} rows: {count} multiply-adds, and {stack_uses[rows]} uses of the stack")
    assert count == vectors * rows

assert stack_uses[12] > stack_uses[6]
