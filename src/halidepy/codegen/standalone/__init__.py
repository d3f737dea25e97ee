"""LLVM IR for a program without Python: a function for C to call, and messages that format themselves."""
