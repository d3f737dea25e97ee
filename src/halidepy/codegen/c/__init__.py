"""C source and headers."""
