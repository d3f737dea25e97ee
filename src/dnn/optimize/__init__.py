"""What is decided about a whole network before any of it is compiled. Read these in order:

    fusion.py       which elementwise steps join the kernel before them, as its epilogue
    folding.py      which of those disappear into the kernel's weights
    layout.py       which images are stored in channel blocks
    views.py        which tensors are only another tensor, read in another order
    memory.py       where each tensor lies in one arena

The other modules are smaller rewrites that a reader can skip. `dnn.backends.compiled.lowering` calls most of them.
"""
