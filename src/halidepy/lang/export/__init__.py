"""Compiling ahead of time, for programs that have no Python."""
