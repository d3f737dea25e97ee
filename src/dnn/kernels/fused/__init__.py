"""Kernels that span several layers: one is computed inside the loops of the next."""
