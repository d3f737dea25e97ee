# %% [markdown]
# # Machine code
#
# After lowering, a program is loops, loads, stores and arithmetic on vectors. That is nearly *LLVM IR*, a typed
# assembly language for an imaginary machine with endless registers and vectors of any length. halidepy writes it as
# text, and LLVM, which comes with numba, picks the real instructions and registers.
#
# We will do the same for one Func, which brightens a photo, and call the result.

# %%
import ctypes
import re

import numpy as np
from skimage import data

import halidepy as hl
from halidepy.ir.expr import Apply, Call, Const
from halidepy.ir.ops import Op
from halidepy.ir.traverse import postorder
from halidepy.runtime.jit.llvm import Library, Optimised

x = hl.Var("x")
source = hl.ImageParam(hl.UInt(8), 1, "source")
brighter = hl.Func("brighter")
brighter[x] = hl.u8(hl.min(hl.u16(source[x]) + 70, hl.u16(255)))
brighter.vectorize(x, 32)
print(brighter.value()._node)

# %% [markdown]
# ## One instruction for each node
#
# This is the interpreter once more, but where that computed a node's value, this writes a line that will compute it,
# and remembers the line's name. A node that is shared is visited once, and so computed once.
#
# In LLVM IR, a name begins with `%`, and `<32 x i8>` is a vector of 32 integers of 8 bits. Types have no sign, but some
# instructions do: `zext` widens with zeros, and `umin` is the minimum of unsigned numbers. `trunc` drops the high bits,
# and `splat` puts one value in every lane.

# %%
OPCODES = {Op.ADD: "add", Op.SUB: "sub", Op.MUL: "mul"}


def instructions(value, lanes):
    """LLVM IR for a vector of an unsigned value, whose Calls all read the input at x. Also the name of the result."""
    lines, names = [], {}

    def vector(node):
        return f"<{lanes} x i{node.type.bits}>"

    for node in postorder([value], skip={x._node}):
        match node:
            case Const():
                names[node] = f"splat (i{node.type.bits} {node.value})"
                continue
            case Call():
                text = f"load {vector(node)}, ptr %from, align 1"
            case Apply(Op.CAST, (a,)):
                text = f"{'zext' if a.type.bits < node.type.bits else 'trunc'} {vector(a)} {names[a]} to {vector(node)}"
            case Apply(op, (a, b)) if op in OPCODES:
                text = f"{OPCODES[op]} {vector(a)} {names[a]}, {names[b]}"
            case Apply(Op.MIN | Op.MAX as op, (a, b)):
                operands = f"{vector(a)} {names[a]}, {vector(b)} {names[b]}"
                text = f"call {vector(node)} @llvm.u{op.value}.v{lanes}i{node.type.bits}({operands})"
            case _:
                raise NotImplementedError(node)
        names[node] = f"%v{len(lines)}"
        lines.append(f"{names[node]} = {text}")
    return "\n  ".join(lines), f"{vector(value)} {names[value]}"


# %% [markdown]
# LLVM IR has no loops, only jumps (`br`) to labels, and each name is assigned once. So a counter is a `phi`, whose
# value depends on where we came from: 0 on entry, and `%next` from then on. `getelementptr` adds an offset to an
# address, `icmp slt` is `<`, and `noalias` promises that the input and the output do not overlap.


# %%
def module(func, lanes):
    """A function of (input, output, size), for a size that is a positive multiple of `lanes`."""
    body, result = instructions(func.value()._node, lanes)
    return f"""define void @run(ptr noalias %input, ptr noalias %output, i64 %size) {{
entry:
  br label %loop
loop:
  %x = phi i64 [0, %entry], [%next, %loop]
  %from = getelementptr i8, ptr %input, i64 %x
  %to = getelementptr i8, ptr %output, i64 %x
  {body}
  store {result}, ptr %to, align 1
  %next = add i64 %x, {lanes}
  %more = icmp slt i64 %next, %size
  br i1 %more, label %loop, label %done
done:
  ret void
}}
"""


text = module(brighter, 32)
print(text)

# %% [markdown]
# ## Running it
#
# `Optimised` has LLVM optimise the text for a target and make object code of it, and `Library` loads that into this
# process. What comes back is an address, which `ctypes` can call.

# %% alt="A man at a camera, twice. On the right his black coat has become grey, and the sky is white."
library = Library(Optimised(text, hl.get_host_target()).object_code(), exports=["run"], imports={})
run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(library.addresses["run"])

pixels = np.ascontiguousarray(data.camera()[::2, ::2])
ours = np.empty_like(pixels)
run(pixels.ctypes.data, ours.ctypes.data, pixels.size)

source.set(hl.Buffer(pixels.ravel()))
assert np.array_equal(ours.ravel(), brighter.realize([pixels.size]))
hl.Buffer(np.hstack([pixels, ours]))

# %% [markdown]
# ## The instructions
#
# `compile_to_assembly` shows the real compiler's instructions, for any target. Most of them check the buffers and
# handle the tail, so we cut out the first loop: a label, up to a jump back to that label.


# %%
def first_loop(assembly):
    return re.search(r"^(\.LBB\w+):\n(?:\t.*\n)*?\t.*\1\n", assembly, re.MULTILINE)[0].expandtabs(10)


for name, saturating_add in ("x86-64-linux-avx2", "vpaddusb"), ("arm-64-linux", "uqadd"):
    target = hl.Target(name)
    our_loop = first_loop(Optimised(text, target).assembly())
    real_loop = first_loop(brighter.compile_to_assembly(target=target))
    print(f"Ours, for {name}\n{our_loop}\nhalidepy's\n{real_loop}")
    assert saturating_add in our_loop and saturating_add in real_loop

# %% [markdown]
# We asked to widen, add, take a minimum and narrow. LLVM saw that this is an addition that *saturates*, or stops at
# 255, for which both processors have one instruction: `vpaddusb` and `uqadd`. Arm's registers hold 16 bytes, so it also
# cut each vector in two.
#
# LLVM chooses the instructions, but its own vectoriser and unroller are off, so the schedule decides the shape of the
# loops. With no `vectorize`, the loop uses none of x86's vector registers, whose names begin with `xmm` or `ymm`.

# %%
plain = hl.Func("plain")
plain[x] = brighter.value()
scalar_loop = first_loop(plain.compile_to_assembly(target=hl.Target("x86-64-linux-avx2")))
print(scalar_loop)
assert "ymm" not in scalar_loop and "xmm" not in scalar_loop

# %% [markdown]
# ## Read next
#
# | File | Look for |
# | --- | --- |
# | `codegen/llvm/module.py` | The one signature that every pipeline has |
# | `codegen/llvm/statements.py` | Loops and branches. The body of a parallel loop becomes a function. |
# | `codegen/llvm/expressions.py`, `codegen/llvm/operators.py` | Our `instructions`, complete |
# | `runtime/jit/llvm.py` | `Optimised` and `Library`, which we borrowed |
# | `runtime/jit/executable.py` | From a program to machine code, by way of the caches |
# | `runtime/jit/compiled.py` | What happens on each call |
# | `runtime/host/parallel.ll` | How threads share the iterations of a parallel loop |

# %% [markdown]
# ## Exercise
#
# Add `Op.DIV` to `OPCODES`, as LLVM's `udiv`, and compile `source[x] / 3`. Neither processor can divide vectors of
# bytes: what does LLVM do instead? A `udiv` by zero may crash, where the language says that the result is 0. Find how
# `codegen/llvm/operators.py` closes that gap.

# %% [markdown]
# ### Answer
#
# LLVM multiplies by a reciprocal instead. A third is nearly 171 / 512, and near enough that `n * 171 >> 9` is `n // 3`
# for every byte. The product needs more than 8 bits, so both processors widen the bytes, multiply, and keep the high
# bits.

# %%
OPCODES[Op.DIV] = "udiv"
third = hl.Func("third")
third[x] = source[x] / 3
text = module(third, 32)

library = Library(Optimised(text, hl.get_host_target()).object_code(), exports=["run"], imports={})
run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(library.addresses["run"])
every_byte, thirds = np.arange(256, dtype=np.uint8), np.empty(256, np.uint8)
run(every_byte.ctypes.data, thirds.ctypes.data, 256)
assert thirds.tolist() == [n // 3 for n in range(256)] == [n * 171 >> 9 for n in range(256)]

for name in "x86-64-linux-avx2", "arm-64-linux":
    loop = first_loop(Optimised(text, hl.Target(name)).assembly())
    print(f"For {name}\n{loop}")
    assert "div" not in loop and re.search("pmul|pmadd|umull", loop)

# %% [markdown]
# A positive constant cannot be zero, so `divide_by_constant` in `operators.py` needs no guard. Any other divisor goes
# to `_divide`. That divides by 1 wherever the divisor is 0, and then selects 0 as the result there.
# `compile_to_llvm_assembly` shows the real compiler's LLVM IR, in which we can look for the division. LLVM has turned
# the first select into a maximum with 1, and it prints the byte 200 as -56.

# %%
inverse = hl.Func("inverse")
inverse[x] = 200 / source[x]
lines = inverse.compile_to_llvm_assembly(target=hl.Target("x86-64-linux-avx2")).splitlines()
at = next(number for number, line in enumerate(lines) if "udiv i8" in line)
print("\n".join(lines[at - 3 : at + 2]))

source.set(hl.Buffer(every_byte))
assert np.asarray(inverse.realize([4])).tolist() == [0, 200, 100, 66]
