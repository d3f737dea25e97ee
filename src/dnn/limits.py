"""The sizes past which a model is refused, before anything is allocated for it."""

import math
from collections.abc import Iterable

from dnn.errors import error
from dnn.sizes import Size, maximum, simplified

MAX_RANK = 12
MAX_ELEMENTS = 2**31 - 1  # Halide's coordinates are 32-bit, and a reshape numbers all of a tensor's elements.
MAX_GROWTH = 2**25  # How many more elements a constant may have than the values that the file stores for it.
MAX_NODES = 100_000
MAX_NESTING = 32
MAX_ITERATIONS = 1_000_000
MAX_FILE_BYTES = 2**31 - 1  # Also the most that protobuf and FlatBuffers can address.


def check_rank(rank: int, what: str = "a tensor") -> None:
    if rank > MAX_RANK:
        raise error(f"{what} has {rank} dimensions; the limit is {MAX_RANK}")


def check_shape(shape: Iterable[int], what: str = "a tensor") -> tuple[int, ...]:
    """Return the shape as a tuple of Python ints and Sizes, or refuse it."""
    sizes = tuple(simplified(size) if isinstance(size, Size) else int(size) for size in shape)
    check_rank(len(sizes), what)
    if any(size < 0 for size in sizes):
        raise error(f"{what} has a negative size in its shape {sizes}")
    if math.prod(maximum(size, 1) for size in sizes) > MAX_ELEMENTS:
        raise error(f"{what} of shape {sizes} is too large; the limit is {MAX_ELEMENTS:,} elements")
    return sizes


def check_growth(shape: Iterable[int], stored: int, what: str = "a constant") -> tuple[int, ...]:
    """`check_shape`, for a constant that reading would make from `stored` values by filling or repeating."""
    sizes = check_shape(shape, what)
    if math.prod(sizes) > stored + MAX_GROWTH:
        raise error(f"{what} of shape {sizes} is made from only {stored:,} values; the limit is {MAX_GROWTH:,} more")
    return sizes


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise error(f"the model has too many nodes; the limit is {MAX_NODES:,}")


def check_nesting(depth: int, what: str = "the model") -> None:
    if depth > MAX_NESTING:
        raise error(f"{what} is nested too deeply; the limit is {MAX_NESTING} levels")


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise error(f"the file has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")


def check_iterations(count: int) -> None:
    if count > MAX_ITERATIONS:
        raise error(f"the loop does not end within the limit of {MAX_ITERATIONS:,} iterations")
