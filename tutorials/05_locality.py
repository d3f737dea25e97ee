# %% [markdown]
# # Locality against recomputation
#
# With two stages there is a new question. When is the first computed, and how long are its values kept? Keep them all,
# and they fall out of the cache before they are used. Keep none, and each is computed several times. The choices in
# between are the heart of Halide.
#
# In this pipeline, each point of `consumer` needs three points of `producer`.

# %%
import numpy as np

import halidepy as hl
from halidepy import viz

x, y, xo, yo, xi, yi = hl.vars("x y xo yo xi yi")
SIZE = 8


def pipeline():
    producer, consumer = hl.funcs("producer consumer")
    producer[x, y] = x * y
    consumer[x, y] = producer[x, y] + producer[x, y + 1] + producer[x, y + 2]
    return producer, consumer


# %% [markdown]
# We shall write each schedule in plain loops as well, and count the calls of `produce`. `check` asserts that both get
# the same picture for the same work, and prints what `viz.explain` found.

# %%
calls = []


def produce(i, j):
    calls.append((i, j))
    return i * j


def check(consumer, out):
    row = viz.explain(consumer, [SIZE, SIZE])["producer"]
    assert np.array_equal(consumer.realize([SIZE, SIZE]), out)
    assert (row.computed, row.needed) == (len(calls), len(set(calls)))
    print(f"{row.computed} values computed for {row.needed} needed, and {row.bytes // 4} kept at a time")
    calls.clear()


# %% [markdown]
# ## Inline: keep nothing
#
# By default a Func is *inlined*: its formula is pasted wherever it is called. Values are used the moment that they are
# made, so locality is perfect. But nearly every one is made three times, and along a chain of stencils that multiplies.

# %%
producer, consumer = pipeline()

out = np.zeros((SIZE, SIZE), int)
for j in range(SIZE):
    for i in range(SIZE):
        out[j, i] = produce(i, j) + produce(i, j + 1) + produce(i, j + 2)

check(consumer, out)

# %% [markdown]
# ## `compute_root`: keep everything
#
# All of the producer is computed before any of the consumer, which is how NumPy works. No work is repeated. But on a
# large image, a value has gone out to main memory by the time that it is wanted.

# %%
producer, consumer = pipeline()
producer.compute_root()

kept, out = np.zeros((SIZE + 2, SIZE), int), np.zeros((SIZE, SIZE), int)
for j in range(SIZE + 2):
    for i in range(SIZE):
        kept[j, i] = produce(i, j)
for j in range(SIZE):
    out[j] = kept[j] + kept[j + 1] + kept[j + 2]

check(consumer, out)
viz.animate(consumer, [SIZE, SIZE])

# %% [markdown]
# ## `compute_at`: a piece at a time
#
# `producer.compute_at(consumer, xo)` means: at the start of each iteration of the consumer's loop `xo`, compute what
# that iteration needs. Bounds inference works out what that is. Here it is 4 by 6 values for a tile of 4 by 4, so rows
# near the edge of a tile are computed twice. A larger tile wastes less, and needs more cache.

# %%
producer, consumer = pipeline()
consumer.tile(x, y, xo, yo, xi, yi, 4, 4)
producer.compute_at(consumer, xo)

out = np.zeros((SIZE, SIZE), int)
for top in range(0, SIZE, 4):
    for left in range(0, SIZE, 4):
        kept = np.array([[produce(left + i, top + j) for i in range(4)] for j in range(6)])
        for j in range(4):
            out[top + j, left : left + 4] = kept[j] + kept[j + 1] + kept[j + 2]

check(consumer, out)
viz.animate(consumer, [SIZE, SIZE])

# %% [markdown]
# ## `store_root`: a sliding window
#
# Where values are *kept* is a separate choice from where they are computed. Compute for each row, but store outside
# the loop over rows, and two of the three rows that an iteration needs are already there. The compiler sees that, and
# computes only the new one. It also sees that older rows are dead, and *folds* the storage into a ring of four rows,
# which is three rounded up to a power of two.

# %%
producer, consumer = pipeline()
producer.store_root().compute_at(consumer, y)

ring, out = np.zeros((4, SIZE), int), np.zeros((SIZE, SIZE), int)
for j in range(SIZE):
    for new in [0, 1, 2] if j == 0 else [j + 2]:
        ring[new % 4] = [produce(i, new) for i in range(SIZE)]
    out[j] = ring[j % 4] + ring[(j + 1) % 4] + ring[(j + 2) % 4]

check(consumer, out)
viz.animate(consumer, [SIZE, SIZE])

# %% [markdown]
# No repeated work, and little memory. The price is that each row now depends on the one before, so the rows can no
# longer be shared among threads.

# %%
producer, consumer = pipeline()
producer.store_root().compute_at(consumer, y)
with np.testing.assert_raises(hl.HalideError) as caught:
    consumer.parallel(y).realize([SIZE, SIZE])
print(caught.exception.cause, caught.exception.remedy, sep="\n")

# %% [markdown]
# ## Some of each
#
# Cut the image into strips, give each strip to a thread, and slide within it. Each strip repeats only the two rows that
# fill its window. With strips of 32 rows, that is 6% more work.

# %%
producer, consumer = pipeline()
consumer.split(y, yo, yi, 32).parallel(yo).vectorize(x, 8)
producer.store_at(consumer, yo).compute_at(consumer, yi).vectorize(x, 8)

assert viz.explain(consumer, [64, 128])["producer"].computed == 64 * 4 * (32 + 2)
viz.loop_nest(consumer, [64, 128])

# %% [markdown]
# | Schedule | Repeated work | Locality | Parallelism |
# | --- | --- | --- | --- |
# | Inline | Most | Best | Any loop |
# | Root | None | Worst | Any loop |
# | Tiles | At the edges of tiles | Good | Across tiles |
# | Sliding | None | Good | Not along the slide |
# | Sliding in strips | At the top of each strip | Good | Across strips |
#
# No row wins every column, and that is why there are schedules. As a first guess: inline a Func that is cheap or is
# read at one point, compute a stencil's input in tiles or strips, and use the root for what is small and read
# everywhere.

# %% [markdown]
# ## Exercise
#
# Predict the three numbers for `producer.compute_at(consumer, y)` with no `store_root`, and check them with
# `viz.explain`. Then find a schedule that computes each value once and keeps only four. (Which way should the consumer
# walk?) Why might it still be slow?
