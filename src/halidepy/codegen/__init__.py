"""Code generation: from lowered statements to LLVM IR, to C, and to kernels for GPUs."""
