"""Lowered statements as the text of an LLVM module. `module.emit` is the way in."""
