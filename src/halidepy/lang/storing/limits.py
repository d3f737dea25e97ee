"""The most that a file may ask of the reader, and how the reader says no."""

MAX_TABLE_BYTES = 32 * 2**20
MAX_ROWS = 500_000
MAX_TEXT = 4096
"""The characters of one name or message."""
MAX_DIMENSIONS = 32
MAX_OPERANDS = 4096
MAX_EXPRESSION_DEPTH = 10_000
MAX_RECORD_DEPTH = 100
"""Only specializations can nest at will, and each takes three levels."""
MAX_WRAPPER_DEPTH = 32
MAX_RESHAPES = 256
"""The splits, fusions and renamings of one stage."""
MAX_STEPS = 2_000_000
"""A node may be shared by many definitions, so a small file could stand for a vast amount of checking."""


class Refusal(Exception):
    """What is wrong, as a clause. The reader and the writer each make a HalideError of it."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise Refusal(complaint)


def require_at_most(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise Refusal(f"it has more than {limit:,} {what}")
