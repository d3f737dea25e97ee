"""Expressions and statements as text, in a syntax close to Python's."""

from halidepy.ir.printer.expressions import format_expr
from halidepy.ir.printer.names import loop_in_words, name_of
from halidepy.ir.printer.statements import format_block

__all__ = ["format_block", "format_expr", "loop_in_words", "name_of"]
