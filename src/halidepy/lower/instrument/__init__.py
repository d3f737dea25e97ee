"""Passes that add reporting to a program, and change nothing that it computes."""
