"""Decide how much of each Func is kept, where, and for how long."""
