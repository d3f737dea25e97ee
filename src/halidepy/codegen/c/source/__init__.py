"""A whole pipeline as C source. `file.py` puts it together."""
