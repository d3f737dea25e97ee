"""Rewrite the Funcs' definitions. There are no loops yet."""
