"""Rewrite the listings in the golden files: those of the passes named, or else all."""

import sys

from tests.halidepy.lower.golden.example import NAMES, Example

for name in sys.argv[1:] or NAMES:
    example = Example(name)
    if (text := example.text(*example.listings())) != example.recorded:
        example.path.write_text(text)
        print(f"Rewrote {example.path.name}")
