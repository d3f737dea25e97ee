"""Calls in both directions between pipelines and code that numba has compiled."""
