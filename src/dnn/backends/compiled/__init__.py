"""The compiled backend: a trace becomes calls (lowering.py) in one arena (memory.py), run natively (executable.py)."""
