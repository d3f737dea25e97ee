# %% [markdown]
# # A pass of your own
#
# People write arithmetic on pixels in 32 bits, because then it cannot overflow. But a sum of nine bytes fits in 16
# bits, and a register holds twice as many of those. We will add a pass that notices, test it on the loop interpreter,
# and count the instructions that it saves.
#
# halidepy has a fuller pass of this kind, which we first take out of its list.

# %%
import os
import re
import tempfile
from contextlib import contextmanager
from unittest import mock

import numpy as np
from skimage import data

import halidepy as hl
from halidepy.analysis.facts import Facts
from halidepy.analysis.simplify import simplify
from halidepy.ir import stmt as s
from halidepy.ir.build import cast
from halidepy.ir.expr import Apply, Sum
from halidepy.ir.ops import Op
from halidepy.ir.traverse import fold, rewriter
from halidepy.ir.types import I8, I16, I32, U8, U16
from halidepy.lower import passes

passes.PASSES = tuple(each for each in passes.PASSES if each.name != "narrow")

x, y = hl.Var("x"), hl.Var("y")
photo = hl.ImageParam(hl.UInt(8), 2, "photo")
blur = hl.Func("blur")
blur[x, y] = hl.u8(sum(hl.i32(photo[x + dx, y + dy]) for dx in range(3) for dy in range(3)) / 9)
blur.vectorize(x, 32)
pixels = data.camera()[60:262, 150:352]

# %% [markdown]
# ## When is it right?
#
# A cast to 16 bits or fewer keeps only the low 16 bits of its operand. The low bits of a sum or a product depend only
# on the low bits of the operands, so those can always be done in 16 bits, even if they overflow. A quotient, a minimum
# or a maximum depends on all the bits, so its operands must be known to fit. `Facts.limits` gives constant bounds for
# that, by the interval arithmetic of lesson 11.
#
# `fold` walks an expression from the leaves up. It calls `low_bits` with each node, and with what that returned for the
# node's operands. `U16.wrap` keeps the low 16 bits of a number.


# %%
def fits(node):
    return U16.holds(*Facts().limits(node))


def low_bits(node, narrowed):
    """A u16 equal to the low 16 bits of an i32 node, given the same for each of its operands."""
    match node:
        case _ if node.type is not I32:
            return None
        case Apply(Op.ADD | Op.SUB | Op.MUL as op):
            return Apply(op, tuple(narrowed))
        case Apply(Op.DIV | Op.MOD | Op.MIN | Op.MAX as op, operands) if all(map(fits, operands)):
            return Apply(op, tuple(narrowed))
        case Sum():  # the simplifier's form of a + 2*b + 3
            terms = [term if c == 1 else term * U16.wrap(c) for term, c in zip(narrowed, node.coefficients)]
            total = sum(terms[1:], terms[0])
            return total + U16.wrap(node.constant) if node.constant else total
    return simplify(cast(U16, node))  # always right: compute it wide, and then drop the high bits


def narrow_cast(node):
    match node:
        case Apply(Op.CAST, (operand,)) if operand.type is I32 and node.type in (U8, I8, U16, I16):
            return cast(node.type, fold(operand, low_bits, {}))
    return node


a, b = hl.i32(photo[x, y]), hl.i32(photo[x + 1, y])
for value in hl.u8((a + b) / 2), hl.u8((a - b) / 2):
    print(f"{value._node}\n    {narrow_cast(value._node)}")

# %% [markdown]
# The first is narrowed. In the second, `a - b` may be negative, so the division stays wide.
#
# ## The pass
#
# A pass is a function from one `Lowering` to the next. `rewriter` applies a rule to each node of an expression, and
# `map_expressions` does that in each statement. Ours goes just before `vectorize`, where everything is still scalar and
# the simplifier has finished. To adopt it for good, you would add one line to the list in `lower/passes.py`; here we
# swap the list for a while. In a listing, `i32x32(...)` is a cast to 32 lanes of `i32`, and the pass should leave none
# in the blur.


# %%
def narrow(lowering):
    return lowering.with_body(s.map_expressions(lowering.body, rewriter(narrow_cast)))


@contextmanager
def narrowing():
    extended = list(passes.PASSES)
    position = [each.name for each in extended].index("vectorize")
    extended.insert(position, passes.Pass("narrow", narrow, is_optional=True))
    with mock.patch.object(passes, "PASSES", extended):
        yield


with narrowing():
    assert "i32x32" not in blur.compile_to_lowered_stmt()
assert "i32x32" in blur.compile_to_lowered_stmt()

# %% [markdown]
# ## Is it right?
#
# Ask the loop interpreter, which also verifies that the types in the statements agree. Try expressions on both sides of
# each limit, and pixels at both ends of their range, side by side in every order.

# %%
extremes = np.array([0, 1, 127, 128, 254, 255], np.uint8)
neighbours = np.stack(np.meshgrid(extremes, extremes), axis=-1).reshape(1, -1)
photo.set(hl.Buffer(neighbours))

values = {
    "mean": hl.u8((a + b + 1) / 2),
    "blend": hl.u8((a * 77 + b * 179) / 255),
    "just fits": hl.u16((a * 256 + b) / 3),
    "just too large": hl.u16((a * 256 + b + 1) / 3),
    "wraps": hl.i16(a * b * 3 - 40000),
    "negative": hl.i8((a - b) / 3),
    "saturates": hl.u8_sat(2 * a - b),
    "by data": hl.u8(a * 255 / b + a % b),
    "by position": hl.u8(hl.min(a + x * 1000, 200)),
}


def failures():
    wrong = []
    for name, value in values.items():
        f = hl.Func("f")
        f[x, y] = value
        f.vectorize(x, 16)
        sizes = [neighbours.size - 1, 1]
        with narrowing():
            if not np.array_equal(hl.interpret_loops(f, sizes), hl.interpret(f, sizes)):
                wrong.append(name)
    return wrong


assert failures() == []

# %% [markdown]
# As in lesson 15, test the test. If the pass took every operand to fit, these would go wrong:

# %%
careful, fits = fits, lambda node: True
caught = failures()
fits = careful
print(caught)
assert {"just too large", "negative", "saturates"} <= set(caught) and "just fits" not in caught

# %% [markdown]
# ## Is it worth having?
#
# LLVM might have done this anyway, so look at the machine code. Count the instructions in the first loop that has no
# other inside it, which makes 32 pixels of the blur.


# %%
def instructions_in_loop(target):
    assembly = blur.compile_to_assembly(target=hl.Target(target))
    return re.search(r"^(\.LBB\w+):\n(?:\t.*\n)*?\t.*\1\n", assembly, re.MULTILINE)[0].count("\n") - 1


for target in "x86-64-linux-avx2", "arm-64-linux":
    without = instructions_in_loop(target)
    with narrowing():
        with_pass = instructions_in_loop(target)
    print(f"{target}: {without} instructions without the pass, {with_pass} with it")
    assert with_pass < without

# %% [markdown]
# Last, run it. The cache of machine code is keyed on the compiler's source files, and knows nothing of a list swapped
# in memory. An experiment must therefore have a cache of its own, or its code would outlive it.

# %% alt="A man's head and his camera, twice: sharp on the left, and slightly blurred on the right."
photo.set(hl.Buffer(pixels))
with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, HALIDEPY_CACHE_DIR=folder), narrowing():
    blurred = blur.realize([200, 200])
assert np.array_equal(blurred, hl.interpret(blur, [200, 200]))
hl.Buffer(np.hstack([pixels[1:-1, 1:-1], blurred]))

# %% [markdown]
# ## Read next
#
# | File | Look for |
# | --- | --- |
# | `ir/traverse.py`, and the end of `ir/stmt/plain.py` | The few functions that all passes walk and rewrite with |
# | `analysis/ranges.py` | The rules behind `Facts.limits` |
# | `lower/vector/narrow.py` | The pass that we took out, which also chooses among the narrow types |
# | `lower/loops/trim_loops.py` | A short optimisation that rewrites statements |
# | `lower/storage/sliding.py`, `lower/loops/partition.py` | Two that matter more |

# %% [markdown]
# ## Exercise
#
# Division by 16 is often written `>> 4`, which the pass leaves wide. Add `Op.SHR`, with values that test it. Then
# handle a sharpening filter such as `hl.u8_sat((3 * a - b) >> 1)`, whose sums may be negative but fit in an `i16`.

# %% [markdown]
# ### Answer
#
# A shift to the right brings high bits down, so it belongs with division: its operands must fit.
#
# For operands that fit in an `i16`, the low 16 bits are still the whole value, if they are read as signed. So cast them
# to `i16`, do the operation there, and cast the result back. Those casts change no bits, and cost no instructions.
# `u8_sat` is a minimum and a maximum, so it needs no rule of its own.

# %%
first_low_bits = low_bits


def low_bits(node, narrowed):
    match node:
        case Apply(Op.DIV | Op.MOD | Op.MIN | Op.MAX | Op.SHR as op, operands) if node.type is I32:
            for narrow_type in U16, I16:
                if all(narrow_type.holds(*Facts().limits(operand)) for operand in operands):
                    return cast(U16, Apply(op, tuple(cast(narrow_type, each) for each in narrowed)))
    return first_low_bits(node, narrowed)


fitting = {
    "shift": hl.u8((a * 5 + b * 11) >> 4),
    "shift just fits": hl.u16((a * 256 + b) >> 4),
    "sharpen": hl.u8_sat((3 * a - b) >> 1),
    "signed just fits": hl.i16((a * 256 + b - 32768) >> 4),
}
too_wide = {
    "shift just too large": hl.u16((a * 256 + b + 1) >> 4),
    "signed just too small": hl.i16((a * 256 + b - 32769) >> 4),
}
values = fitting | too_wide
for name, value in values.items():
    is_narrowed = "i32" not in repr(narrow_cast(value._node))
    assert is_narrowed == (name in fitting), name
print(simplify(narrow_cast(fitting["sharpen"]._node)))

photo.set(hl.Buffer(neighbours))
assert failures() == []
