"""A direct convolution's weights, put once into the order in which its loops read them."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np

from dnn.graph import Array
from dnn.kernels.call import Strided
from dnn.kernels.channels import stops_short
from dnn.kernels.convolution import Convolution
from dnn.kernels.site import Site
from dnn.kernels.words import Words, padded_to
from dnn.optimize.folding import ONE
from dnn.optimize.layout import in_blocks, out_of_blocks


def with_whole_runs(weights: Array, lanes: int) -> Array:
    """Pad OIHW weights to a whole block of inputs, since bounds inference cannot see that the last run stops short."""
    count = weights.shape[1]
    return np.pad(weights, [(0, 0), (0, -count % lanes), (0, 0), (0, 0)]) if stops_short(count, lanes) else weights


def with_groups_merged(weights: Array, conv: Convolution) -> Array:
    """Each of the groups that were merged keeps to its own inputs, by having zeros for the others'."""
    outputs, inputs, *kernel = weights.shape
    if (merged := conv.inputs // conv.groups // inputs) == 1:
        return weights
    parts = weights.reshape(conv.groups, merged, -1, inputs, *kernel)
    wide = np.zeros((*parts.shape[:3], merged, inputs, *kernel), weights.dtype)
    for part in range(merged):
        wide[:, part, :, part] = parts[:, part]
    return wide.reshape(outputs, merged * inputs, *kernel)


def pack(weights: Array, conv: Convolution, lanes: int) -> Array:
    """OIHW weights in the order in which they are read: (block, tap row, tap column, input channel, lane)."""
    return in_blocks(with_whole_runs(with_groups_merged(weights, conv), lanes).transpose(0, 2, 3, 1), lanes)


def packed_weights(site: Site, scale: Array) -> Strided:
    lanes, layer, dtype = site.machine.lanes, Convolution.at(site), site.machine.stored_floats
    conv, outputs, inputs = layer.with_whole_blocks(lanes), layer.outputs, layer.inputs // layer.groups

    def unpack(packed: Array) -> Array:
        return np.ascontiguousarray(out_of_blocks(packed, outputs)[..., :inputs].transpose(0, 3, 1, 2))

    form = "direct", lanes, conv.groups, conv.inputs, dtype  # Merged groups are told apart only by their inputs.
    is_exact = conv.groups == layer.groups and dtype == np.float32
    return site.packed(
        form, scale, 0, lambda w: pack(w.astype(dtype, copy=False), conv, lanes), unpack if is_exact else None
    )


def packed_words(
    site: Site, words: Words, form: Hashable, convert: Callable[[Array], Array], scale: Array = ONE
) -> Strided:
    """Like `packed_weights`, for weights that `convert` makes narrow. `form` is that conversion's cache key."""
    lanes = site.machine.lanes
    conv = Convolution.at(site).with_whole_blocks(lanes, words.terms)

    def pack_words(weights: Array) -> Array:
        whole = padded_to(with_groups_merged(convert(weights), conv), 1, words.terms)
        if stops_short(whole.shape[1] // words.terms, lanes // words.terms):
            whole = padded_to(whole, 1, lanes)
        return words.in_words(np.ascontiguousarray(whole.transpose(0, 2, 3, 1)), lanes)

    return site.packed(("direct", lanes, conv.groups, conv.inputs, words, form), scale, 0, pack_words)
