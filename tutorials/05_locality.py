# %% [markdown]
# # Locality against recomputation
#
# When one Func, the *consumer*, reads another, the *producer*, there is a new question. When is the producer computed,
# and how long are its values kept? Keep them all, and they fall out of the cache before they are used. Keep none, and
# each is computed several times. A schedule has good *locality* if it uses values soon after it makes them, while they
# are still in the cache. Trading that against repeated work is the heart of Halide.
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
# We shall write each schedule in plain loops as well, and count the calls of `produce`. `viz.explain` runs a pipeline,
# and reports for each Func how many values were computed, how many different ones were needed, and how many bytes held
# them. Each value here takes four bytes. `check` asserts that the schedule and the loops get the same picture for the
# same work, and prints those three numbers.

# %%
calls = []


def produce(i, j):
    calls.append((i, j))
    return i * j


def check(consumer, out):
    height, width = out.shape
    row = viz.explain(consumer, [width, height])["producer"]
    assert np.array_equal(consumer.realize([width, height]), out)
    assert (row.computed, row.needed) == (len(calls), len(set(calls)))
    print(f"{row.computed} values computed for {row.needed} needed, and {row.bytes // 4} kept at a time")
    calls.clear()
    return row.computed, row.needed, row.bytes // 4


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

assert check(consumer, out) == (192, 80, 0)

# %% [markdown]
# ## `compute_root`: keep everything
#
# The *root* is the place outside all the loops. Computed there, all of the producer comes before any of the consumer,
# which is how NumPy works. No work is repeated. But on a large image, a value has gone out to main memory by the time
# that it is wanted.

# %% alt="All ten rows of the producer fill first. Then the consumer fills, each pixel reading three of them."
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
# that iteration needs. Bounds inference works out what that is. Here it is 4 by 6 values for a tile of 4 by 4, so the
# last two rows for one tile are computed again for the tile below. A larger tile wastes less, and needs more cache.

# %% alt="For each tile of the consumer, 4 by 6 values are made, used and freed. Rows 4 and 5 are made twice."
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
# Where values are *kept* is a separate choice from where they are computed. Compute for each row, but store outside the
# loop over rows, and two of the three rows that an iteration needs are already there. The compiler sees that, and
# computes only the new one. The three rows are a *window* that *slides* down the producer.
#
# The compiler also sees that older rows will never be read again, and *folds* the storage into a ring, where each new
# row overwrites an old one. The ring has four rows and not three, because `% 4` is much cheaper than `% 3`.

# %% alt="Producer and consumer take turns, a row each. Only the last four rows of the producer stay in memory."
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
# ## `store_at`: some of each
#
# `store_at` is to `store_root` as `compute_at` is to `compute_root`. `producer.store_at(consumer, yo)` means: each
# iteration of the consumer's loop `yo` has storage of its own, which starts empty and is given up when the iteration
# ends. So a producer has two places in the loops. It is stored at one, and computed at the same one or further in. Its
# window can slide along the loops between the two. With `compute_at` alone, it is stored where it is computed, and
# nothing slides.
#
# That is the remedy which the message asks for. Cut the image into strips, give each strip its own ring, and slide
# within it. The strips share nothing, so they can go to different threads. Each strip repeats only the two rows that
# fill its window. With strips of 32 rows, that is 6% more work.

# %% alt="A parallel loop yo holds the producer's storage and a loop yi, which computes producer, then consumer."
producer, consumer = pipeline()
consumer.split(y, yo, yi, 32).parallel(yo).vectorize(x, 8)
producer.store_at(consumer, yo).compute_at(consumer, yi).vectorize(x, 8)

out = np.zeros((128, 64), int)
for top in range(0, 128, 32):  # yo, in any order
    ring = np.zeros((4, 64), int)  # store_at
    for j in range(top, top + 32):  # yi
        for new in [j, j + 1, j + 2] if j == top else [j + 2]:  # compute_at
            ring[new % 4] = [produce(i, new) for i in range(64)]
        out[j] = ring[j % 4] + ring[(j + 1) % 4] + ring[(j + 2) % 4]

assert len(calls) == 4 * (32 + 2) * 64
check(consumer, out)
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
# walk, and at which of its loops should the producer be stored?) Why might it still be slow?

# %% [markdown]
# ### Answer
#
# Each of the consumer's 8 rows computes its own 3 rows of 8, and keeps them only until the next row begins. That is 192
# values computed for 80 needed, which is no better than inlining, and 24 kept.

# %%
producer, consumer = pipeline()
producer.compute_at(consumer, y)

out = np.zeros((SIZE, SIZE), int)
for j in range(SIZE):
    kept = np.array([[produce(i, j + down) for i in range(SIZE)] for down in range(3)])
    out[j] = kept[0] + kept[1] + kept[2]

assert check(consumer, out) == (192, 80, 24)

# %% [markdown]
# The three values that a point needs are in one column. So let the consumer walk down the columns, with `y` as its
# inner loop, and the window is three values instead of three rows. No column needs anything from another, so store at
# `x`, which gives each column a ring of its own.

# %%
producer, consumer = pipeline()
consumer.reorder(y, x)
producer.store_at(consumer, x).compute_at(consumer, y)

out = np.zeros((SIZE, SIZE), int)
for i in range(SIZE):
    ring = np.zeros(4, int)
    for j in range(SIZE):
        for new in [0, 1, 2] if j == 0 else [j + 2]:
            ring[new % 4] = produce(i, new)
        out[j, i] = ring[j % 4] + ring[(j + 1) % 4] + ring[(j + 2) % 4]

assert check(consumer, out) == (80, 80, 4)

# %% [markdown]
# If you used `store_root`, you kept 10. Then both loops are between the storage and the computation, and the window
# slides along both. The compiler folds only along the outer one, because in general the next iteration of the outer
# loop may reuse anything that this one made. So it folds `x` down to one column, and keeps all 10 rows of that.

# %%
producer, consumer = pipeline()
consumer.reorder(y, x)
producer.store_root().compute_at(consumer, y)

row = viz.explain(consumer, [SIZE, SIZE])["producer"]
assert (row.computed, row.bytes // 4) == (80, SIZE + 2)

# %% [markdown]
# Keeping four values is still slow on a large image. Walking down a column touches a new cache line of the output at
# every step, as the transpose of lesson 3 did. And it goes one value at a time, since the inner loop slides and so
# cannot be vectorized. A few rows fit in the cache anyway, so keeping less than that gains nothing.
