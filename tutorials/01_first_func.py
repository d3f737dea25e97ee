# %% [markdown]
# # A first Func
#
# In NumPy an image is an array: some memory with values in it. In Halide an image is a **function** from coordinates to
# values, called a `Func`. It has no size and no memory, and defining it computes nothing.

# %%
import numpy as np
from skimage import data

import halidepy as hl

x, y = hl.Var("x"), hl.Var("y")
rings = hl.Func("rings")
rings[x, y] = (x * x + y * y) / 64 % 256

# %% [markdown]
# A `Var` is a name for a coordinate, as `x` is in "let f(x) = x²". That last line ran once, and its operators did no
# arithmetic. They recorded a formula, an `Expr`:

# %%
print(rings.value())

# %% [markdown]
# To get values, *realize* the Func over a rectangle. That compiles it to machine code, runs the code, and returns a
# `Buffer`, which is Halide's array. The list gives the width and the height, and both coordinates start at 0.

# %% alt="Rings around the top left corner, each shading from black to white. They get narrower further out."
result = rings.realize([400, 200])
result

# %% [markdown]
# You wrote the body of a loop, and the compiler wrote the loops around it. It did just what this does:

# %%
expected = np.empty((200, 400), np.int32)
for row in range(200):
    for column in range(400):
        expected[row, column] = (column * column + row * row) // 64 % 256

assert np.array_equal(result, expected)

# %% [markdown]
# Two things differ from NumPy. `/` on integers gives an integer, as `//` does in Python. And **the axes are reversed**:
# Halide names the coordinate that changes fastest first, so `result[x, y]` is `array[y, x]`. Going from one to the
# other copies nothing.

# %%
array = np.asarray(result)
assert array.shape == (200, 400)
assert result[300, 7] == array[7, 300]

# %% [markdown]
# ## A photo as input
#
# A Buffer can wrap an array, and a Func can read it. We put the colour planes first in NumPy, which makes the channel
# `c` the last coordinate in Halide.

# %% alt="The face of a tabby cat with green eyes."
pixels = data.chelsea().transpose(2, 0, 1).copy()
photo = hl.Buffer(pixels, "photo")
size = [photo.width(), photo.height(), 3]
photo

# %% [markdown]
# Let us brighten it.

# %% alt="The cat is brighter, but its lightest parts have turned into patches of cyan, blue and black."
c = hl.Var("c")
brighter = hl.Func("brighter")
brighter[x, y, c] = photo[x, y, c] + 90
brighter.realize(size)

# %% [markdown]
# The bright parts have gone wrong. Every Expr has a fixed type, and **nothing widens by itself**. The photo holds 8-bit
# unsigned integers, so the sum is one too, and 200 + 90 wraps round to 34. Narrow types are worth this care, as they
# are fast: an instruction that adds 8 floats at once can add 32 of these.
#
# So widen, compute, and narrow again. A *cast* is named after its type: `hl.u16` gives a 16-bit unsigned integer,
# `hl.i16` a signed one, and `hl.f32` a float. One cast is enough, since an operator on two types uses the wider, or the
# float. On the way back, `hl.u8_sat` *saturates*: it gives 255 for anything larger. (`hl.evaluate` computes a single
# Expr.)

# %% alt="The cat is brighter all over, and its lightest parts are white."
assert brighter.type() == hl.UInt(8) and hl.evaluate(hl.u8(200) + 90) == 34

brighter = hl.Func("brighter")
brighter[x, y, c] = hl.u8_sat(hl.u16(photo[x, y, c]) + 90)
result = brighter.realize(size)

assert np.array_equal(result, np.minimum(pixels.astype(np.uint16) + 90, 255))
result

# %% [markdown]
# The NumPy in that assertion makes three passes over memory, and a whole array for each. The Func makes one pass.
#
# ## Funcs that use Funcs
#
# A Func can call others, which makes a *pipeline*. `@hl.jit` wraps one up as an ordinary function of arrays and
# numbers. It compiles on the first call, and later calls reuse the code, whatever the size of the image. `hl.funcs`
# makes several Funcs at once, and `hl.vars` does the same for Vars.


# %% alt="The cat twice: in grey on the left, and in vivid orange on the right."
@hl.jit
def saturate(image, amount):
    value, grey, out = hl.funcs("value grey out")
    value[x, y, c] = hl.f32(image[x, y, c])
    grey[x, y] = (value[x, y, 0] + value[x, y, 1] + value[x, y, 2]) / 3
    out[x, y, c] = hl.u8_sat(grey[x, y] + amount * (value[x, y, c] - grey[x, y]))
    return out


colourless, vivid = saturate(pixels, 0.0), saturate(pixels, 2.0)
assert np.array_equal(colourless[0], pixels.sum(axis=0) // 3)
hl.Buffer(np.concatenate([colourless, vivid], axis=2))

# %% [markdown]
# These definitions are the *algorithm*: they say what each value is. Nothing has said in what order values are
# computed, or whether `grey` is ever stored. That is the *schedule*. Here `@hl.jit` chose one for us, and from lesson 3
# on we shall write our own.

# %% [markdown]
# ## Exercise
#
# Darken the photo towards its corners: multiply each pixel by `1 - d / 100000`, where `d` is its squared distance from
# the centre. Which of your Exprs are integers, and where must one become a float? Then leave only the left half
# darkened. Python's `if` will refuse an Expr, and its message says what to use.

# %% [markdown]
# ### Answer
#
# Vars are 32-bit integers, so `d` is one too. It is below 100,000 everywhere in this photo, so `d / 100000` would be
# the integer 0, and nothing would be darkened. It must become a float *before* the division. The product with the pixel
# is then a float as well, and needs a cast back to a byte.

# %%
d = (x - photo.width() // 2) ** 2 + (y - photo.height() // 2) ** 2
shade = 1 - hl.f32(d) / 100000
darker = hl.Func("darker")
darker[x, y, c] = hl.u8_sat(photo[x, y, c] * shade)

assert d.type() == (d / 100000).type() == hl.Int(32)
assert shade.type() == (photo[x, y, c] * shade).type() == hl.Float(32)

rows, columns = np.indices(pixels.shape[1:])
squared = (columns - photo.width() // 2) ** 2 + (rows - photo.height() // 2) ** 2
dark = np.asarray(darker.realize(size))
assert squared.max() < 100000
assert np.allclose(dark, np.floor(pixels * (1 - squared / 100000)), atol=1)  # 32-bit floats round differently

# %% [markdown]
# Python's `if` runs once, while the formula is being recorded, and then `x` has no value. `hl.select(condition, a, b)`
# puts the choice into the formula, to be made at each pixel.

# %% alt="The cat, with its two left corners in shadow and its right half unchanged."
middle = photo.width() // 2
half = hl.Func("half")
with np.testing.assert_raises(hl.HalideError) as caught:
    half[x, y, c] = darker[x, y, c] if x < middle else photo[x, y, c]
print(caught.exception.cause, caught.exception.remedy, sep="\n")

half[x, y, c] = hl.select(x < middle, darker[x, y, c], photo[x, y, c])
result = half.realize(size)
assert np.array_equal(result, np.where(columns < middle, dark, pixels))
result
