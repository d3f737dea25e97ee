"""What `setInput` does to a blob, and what to say when it does not fit."""

from collections.abc import Mapping, Sequence
from typing import TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from dnn import limits
from dnn.errors import error, expect
from dnn.graph import Array, DeclaredShape, Graph, Input
from dnn.importers.translation import EitherLayout


def find_input(graph: Graph, name: str) -> Input:
    """No name means the first input."""
    if not isinstance(name, str):
        raise error(f"an input's name is a string, not of the type {type(name).__name__}")
    for given in graph.inputs:
        if name in ("", given.name):
            return given
    known = ", ".join(f"'{given.name}'" for given in graph.inputs) or "none"
    raise error(f"there is no input '{name}'; the net has {known}", graph.source)


def numbers(values: ArrayLike | None, what: str) -> Array:
    """The values as an array, which need not be a copy."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise error(f"{what} must be an array of numbers, but its parts differ in shape") from None
    if array.dtype.kind not in "biuf":
        raise error(f"{what} must be an array of numbers, not {'None' if values is None else f'of {array.dtype}'}")
    return array


def named(graph: Graph, blobs: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """The arguments of `Net.run`. It only reads them, so an array that suits as it is needs no copy."""
    if not isinstance(blobs, Mapping):
        raise error(f"run takes a dictionary of arrays by their inputs' names, not a {type(blobs).__name__}")
    found = ((find_input(graph, name), blob) for name, blob in blobs.items())
    return {given.name: prepare(blob, given, 1, 0, copy=None) for given, blob in found}


def prepare(blob: ArrayLike, given: Input, scale: float, mean: ArrayLike | None, copy: bool | None = True) -> Array:
    """`(blob - mean) * scale`, in the type that the network declares. `copy` is NumPy's."""
    if _is_ready(blob, given) and type(scale) in (int, float) and scale == 1 and type(mean) is int and mean == 0:
        return blob.copy() if copy else blob
    source = numbers(blob, f"the input '{given.name}'")
    expect(np.ndim(scale) == 0 and not isinstance(scale, str), f"scalefactor is one number, not {scale!r}")
    limits.check_shape(source.shape, f"the input '{given.name}'")
    if isinstance(given, EitherLayout) and given.shape and _is_channels_last(source.shape, given.shape):
        source = np.moveaxis(source, -1, 1)
    means = numbers(0 if mean is None else mean, "the mean").ravel()
    if scale != 1 or means.any():
        source = (source.astype(np.result_type(given.dtype, np.float32)) - _by_channel(means, source)) * float(scale)
    with np.errstate(invalid="ignore"):
        array = np.array(source, given.dtype, order="C", copy=copy)
    if given.dtype.kind != "f" and array.dtype != source.dtype and not np.array_equal(array, source):
        raise error(f"the input '{given.name}' takes {given.dtype}, which cannot hold these values")
    return array


def _is_ready(blob: ArrayLike, given: Input) -> TypeGuard[Array]:
    """Most blobs are, and the checks and conversions for the others take as long as a small network does."""
    if type(blob) is not np.ndarray or blob.dtype != given.dtype or isinstance(given, EitherLayout):
        return False
    return blob.flags.c_contiguous and blob.ndim <= limits.MAX_RANK and 0 < blob.size <= limits.MAX_ELEMENTS


def _is_channels_last(shape: tuple[int, ...], declared: DeclaredShape) -> bool:
    """Whether only moving the last axis to second place makes the shape fit. The batch may have any size."""
    return _fits((*shape[-1:], *shape[1:-1]), declared[1:]) and not _fits(shape[1:], declared[1:])


def _fits(shape: tuple[int, ...], declared: DeclaredShape) -> bool:
    return len(shape) == len(declared) and all(a == b or not isinstance(a, int) for a, b in zip(declared, shape))


def usual_shape(given: Input) -> tuple[int, ...] | None:
    """The declared shape, with an open batch size taken to be 1. None if more than that is open."""
    if given.shape is None or not all(isinstance(size, int) for size in given.shape[1:]):
        return None
    return tuple(size if isinstance(size, int) else 1 for size in given.shape)


def stand_in(given: Input) -> Array:
    if (shape := usual_shape(given)) is None:
        raise error(f"the input '{given.name}' has no fixed shape, so call setInput or setInputShape first")
    return np.ones(shape, given.dtype)


def stand_ins(graph: Graph, shapes: Sequence[Sequence[int]], known: Mapping[str, Array]) -> dict[str, Array]:
    """An array for every input: of these shapes for the first ones, and then as `known` or as declared."""
    expect(len(shapes) <= len(graph.inputs), f"{len(shapes)} shapes were given for {len(graph.inputs)} inputs")
    arrays = {}
    for given, shape in zip(graph.inputs, shapes):
        expect(np.ndim(shape) == 1, f"shapes is a list with a list of sizes for each input, not {shapes!r}")
        arrays[given.name] = np.ones(limits.check_shape(shape, f"the input '{given.name}'"), given.dtype)
    for given in graph.inputs[len(shapes) :]:
        arrays[given.name] = known[given.name].copy() if given.name in known else stand_in(given)
    return arrays


def blame(problem: error, graph: Graph, values: Mapping[str, Array]) -> None:
    """An input may have any shape, and a wrong one shows only in some later layer. So that error names it too."""
    for given in graph.inputs:
        if given.name in values and given.shape is not None:
            problem.cause += _difference(given.name, given.shape, values[given.name].shape)


def _difference(name: str, declared: DeclaredShape, shape: tuple[int, ...]) -> str:
    if _fits(shape, declared):
        return ""
    expected = ", ".join(str(size) if isinstance(size, int) else "?" for size in declared)
    is_picture = len(declared) == 4 and len(shape) in (3, 4) and shape[-1] == declared[1]
    remedy = "; blobFromImage makes that of a picture" if is_picture else ""
    return f". The input '{name}' has the shape {shape}, and the model declares ({expected}){remedy}"


def _by_channel(means: Array, blob: Array) -> Array:
    """As with any cv::Scalar, channels past the last mean get 0, even when there is only one."""
    if not means.any():
        return np.zeros((), np.float32)
    expect(blob.ndim >= 2, f"a mean needs a blob with a channel axis, not one of shape {blob.shape}")
    full = np.zeros(blob.shape[1], np.float32)
    full[: len(means)] = means[: len(full)]
    return full.reshape(-1, *[1] * (blob.ndim - 2))
