"""Funcs, the parameters that they read, and pipelines of them."""
