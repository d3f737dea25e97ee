# %% [markdown]
# # Without Python
#
# So far Python has compiled each pipeline just before running it. A phone, a camera or a C++ program has no Python. For
# those we compile *ahead of time*: Python runs once, on your machine, and leaves a library behind.
#
# Making the library needs nothing more than halidepy. To link it into a program, this lesson needs a C compiler, `cc`.
#
# Our pipeline finds edges: it takes the absolute difference, `hl.absd`, of each pixel's two neighbours, and multiplies
# that by `gain`. An `hl.Param` is a number that is given when the pipeline runs, as an ImageParam is an image.

# %%
import subprocess
import tempfile
from pathlib import Path

import halidepy as hl

x, y = hl.vars("x y")
image, gain = hl.ImageParam(hl.UInt(8), 2, "image"), hl.Param(hl.Float(32), "gain")
edges = hl.Func("edges")
edges[x, y] = hl.u8_sat(hl.absd(image[x + 1, y], image[x - 1, y]) * gain)
edges.vectorize(x, 16).parallel(y)

scratch = tempfile.TemporaryDirectory()
folder = Path(scratch.name)
edges.compile_to_static_library(folder / "edges", [image, gain], "find_edges")
sorted(path.name for path in folder.iterdir())

# %% [markdown]
# The list `[image, gain]` gives the order of the function's arguments, and the output comes last. The header says so.

# %%
header = (folder / "edges.h").read_text()
print(header[header.index("/* Returns 0") : header.index("/* The same")])

# %% [markdown]
# ## Buffers in C
#
# A NumPy array knows its own type and shape. A pointer in C does not, so each array is passed as a `halide_buffer_t`:
# the pointer, which is called `host`, with a type, and a min, an extent and a stride for each dimension.
#
# Our pipeline reads one pixel to either side. So for outputs from 0 to 3, the input must run from -1 to 4, and its min
# says that it does.

# %%
START = """
#include <stdio.h>
#include "edges.h"

int main(void) {
    uint8_t pixels[6] = {10, 10, 10, 50, 50, 50}, found[4];
    halide_dimension_t in_shape[2] = {{.min = -1, .extent = 6, .stride = 1}, {.extent = 1}};
    halide_dimension_t out_shape[2] = {{.min = 0, .extent = 4, .stride = 1}, {.extent = 1}};
    halide_buffer_t in = {.host = pixels, .type = {halide_type_uint, 8, 1}, .dimensions = 2, .dim = in_shape};
    halide_buffer_t out = {.host = found, .type = {halide_type_uint, 8, 1}, .dimensions = 2, .dim = out_shape};
"""


def run_in_c(statements):
    """Build a program from START and these statements, and return what it prints."""
    (folder / "main.c").write_text(START + statements + "}\n")
    subprocess.run(["cc", "main.c", "edges.a", "-lpthread", "-lm", "-o", "main"], cwd=folder, check=True)
    return subprocess.check_output([folder / "main"], stderr=subprocess.STDOUT, text=True)


printed = run_in_c("""
    find_edges(&in, 2.0f, &out);
    printf("%d %d %d %d", found[0], found[1], found[2], found[3]);
""")
assert printed == "0 80 80 0"
print(printed)

# %% [markdown]
# ## Mistakes
#
# Bounds inference has put checks at the start of the function, as it does for the JIT. With no exceptions in C, a
# failed check gives a message and a negative code. Here the input begins at 0, which is one pixel too late.

# %%
printed = run_in_c("""
    in_shape[0].min = 0;
    printf("the code is %d", find_edges(&in, 2.0f, &out));
""")
assert printed.endswith("the code is -4")
print(printed)

# %% [markdown]
# ## Asking how much is needed
#
# In a long pipeline it is hard to see how much input an output needs. The function knows, and will say. If a buffer has
# no memory, the call is a *bounds query*: it computes nothing, and writes the shape that it needs into that buffer.

# %%
printed = run_in_c("""
    out_shape[0].min = 100, out_shape[0].extent = 640;
    in.host = NULL;
    find_edges(&in, 2.0f, &out);
    printf("%d pixels from %d", in_shape[0].extent, in_shape[0].min);
""")
assert printed == "642 pixels from 99"
print(printed)

# %% [markdown]
# ## For another machine
#
# The code need not be for this processor. The same schedule on a phone uses Arm's instruction for an absolute
# difference, sixteen bytes at a time. Given the function's name, `compile_to_assembly` shows the library's code.
# Without one it shows the JIT's.

# %%
phone = hl.Target("arm-64-android")
edges.compile_to_static_library(folder / "for_a_phone", [image, gain], "find_edges", phone)
assembly = edges.compile_to_assembly(fn_name="find_edges", target=phone)
instruction = next(line for line in assembly.splitlines() if "uabd" in line)
print(instruction.strip())

# %% [markdown]
# If you do not know which processor your users have, give several targets, the best first. The library holds the
# pipeline for each, and asks the processor which it can run.

# %%
targets = [hl.Target(f"x86-64-linux{features}") for features in ("-avx512_skylake", "-avx2", "")]
edges.compile_to_multitarget_static_library(folder / "find_edges", [image, gain], targets)
assert (folder / "find_edges.a").stat().st_size > (folder / "edges.a").stat().st_size

# %% [markdown]
# A trained network is exported in the same way, by [`halidepy-dnn export`](../docs/export.md#networks).

# %% [markdown]
# ## Exercise
#
# Pass the pixels in reverse, by pointing `host` at the last and giving the stride -1. Why is that refused? Allow it
# with `image.dim(0).set_stride(None)`, and compare the phone's assembly before and after. What has the freedom cost?

# %% [markdown]
# ### Answer
#
# Unless it is told otherwise, the compiler assumes that the first dimension has a stride of 1, so that it can load
# sixteen pixels with one instruction. The function checks that assumption. Our six pixels give the same edges either
# way round, so we change the first, to see that it now comes last.

# %%
REVERSED = """
    pixels[0] = 0;
    in.host = &pixels[5], in_shape[0].stride = -1;
    int code = find_edges(&in, 2.0f, &out);
    if (code) printf("the code is %d", code);
    else printf("%d %d %d %d", found[0], found[1], found[2], found[3]);
"""
printed = run_in_c(REVERSED)
assert printed.endswith("the code is -8")
print(printed)

image.dim(0).set_stride(None)
edges.compile_to_static_library(folder / "edges", [image, gain], "find_edges")
printed = run_in_c(REVERSED)
assert printed == "0 80 80 20"
print(printed)
scratch.cleanup()

# %% [markdown]
# The JIT can compile again for each layout that it meets, but a library must serve them all with the code that it has.
# With any stride allowed, the sixteen pixels may lie anywhere. So each is loaded by itself into one lane of the vector,
# with `ld1`. Every caller pays for that, even one whose stride is 1.

# %%
import re

any_stride = edges.compile_to_assembly(fn_name="find_edges", target=phone)
before, after = (re.findall(r"ld1\s+\{ v\d+\.b \}\[.*", each) for each in (assembly, any_stride))
print(f"{len(before)} loads of one lane before, and {len(after)} after, such as:", *after[0].split())
assert len(after) >= len(before) + 16
