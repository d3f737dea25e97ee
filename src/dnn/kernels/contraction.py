"""MatMul, Gemm and Einsum on operands that are not constant: each is a batch of matrix products of some views.

einsum("bqc,bchw->bqhw", x, y)      for each b: x as (q, c), times y as (c, h * w)
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from dnn.kernels import product
from dnn.kernels.call import Strided
from dnn.kernels.site import Destination, Site
from dnn.layers.matrix import Contraction
from dnn.layers.tensor import Shape
from dnn.optimize.fusion import Chain, Operand, Operation
from dnn.optimize.memory import Slot
from dnn.optimize.views import View
from dnn.sizes import same


class _Roles(NamedTuple):
    """The labels of a contraction, by the part that each plays in a batch of products."""

    batch: list[str]
    rows: list[str]
    columns: list[str]
    terms: list[str]

    @classmethod
    def of(cls, contraction: Contraction) -> _Roles | None:
        """None unless there are two operands, and each label is in two or three places but never twice in one."""
        if len(contraction.operands) != 2 or any(len(set(each)) < len(each) for each in contraction.operands):
            return None
        (left, right), kept = contraction.operands, contraction.kept
        terms = [label for label in left if label not in kept]
        if set(terms) != {label for label in right if label not in kept}:
            return None
        # An axis that only one operand has joins the batch, by broadcasting, if that keeps the output in order.
        count = max(
            (position + 1 for position, label in enumerate(kept) if label in left and label in right), default=0
        )
        if any(label not in left for label in kept[count:]):
            while count < len(kept) and kept[count] not in left and any(label in left for label in kept[count:]):
                count += 1
        rest = kept[count:]
        return cls(
            kept[:count], [each for each in rest if each in left], [each for each in rest if each not in left], terms
        )

    @property
    def kept(self) -> list[str]:
        return [*self.batch, *self.rows, *self.columns]


def _contraction(site: Site) -> Contraction:
    if isinstance(site.step.geometry, Contraction):
        return site.step.geometry
    attributes, (left, right) = site.step.node.attributes, (len(each.shape) for each in site.step.inputs[:2] if each)
    batch = [f".{n}" for n in range(max(left, right) - 2)]
    first, second = ["row", "term"][-left:], ["term", "column"][:right]
    operands = [
        [*batch[len(batch) - max(rank - 2, 0) :], *(own[::-1] if attributes.get(flag) else own)]
        for rank, own, flag in ((left, first, "transA"), (right, second, "transB"))
    ]
    return Contraction(operands, [*batch, *first[:-1], *second[1:]])


def applies(site: Site) -> bool:
    return _Roles.of(_contraction(site)) is not None and not any(each and each.is_empty for each in site.step.inputs)


def add(site: Site) -> None:
    contraction, layouts = _contraction(site), site.layouts
    roles, sizes = _Roles.of(contraction), dict(zip(contraction.kept, site.output_shape))
    assert roles
    for labels, given in zip(contraction.operands, filter(None, site.step.inputs)):
        sizes |= {label: size for label, size in zip(labels, given.shape) if same(sizes.get(label, 1), 1)}
    outer = [roles.batch[:-1], roles.batch[-1:]]
    left, right = (
        _as_matrices(site, position, contraction.operands[position], [*outer, *axes], sizes)
        for position, axes in enumerate([(roles.rows, roles.terms), (roles.terms, roles.columns)])
    )
    runs = list(map(len, (*outer, roles.rows, roles.columns)))

    def add_calls(destination: Destination) -> None:
        if roles.kept == contraction.kept:
            return product.add_calls(site, left, right, destination, is_packed=False)
        result = Slot.new((*left.shape[:-1], right.shape[-1]), destination.output.dtype)
        product.add_calls(site, left, right, Destination(result, Chain("product"), []), is_packed=False)
        whole = View.of(result.reshape(tuple(sizes[label] for label in roles.kept)))
        order = list(map(roles.kept.index, contraction.kept))
        layouts.copy(whole.transposed(order), View.of(destination.output.reshape(site.output_shape)))
        return None

    site.add_on_rows(_chain(site), runs, add_calls, has_epilogue=roles.kept == contraction.kept)


def _chain(site: Site) -> Chain:
    """The site's chain, preceded by a Gemm's factors and its addend."""
    chain, node, addend = site.chain(), site.step.node, [*site.step.inputs, None][2]
    alpha, beta = (np.float32(node.attributes.get(name, 1)) for name in ("alpha", "beta"))
    if node.op == "Gemm" and addend and beta:
        operand = Operand.of(node.inputs[2], addend.shape, len(site.output_shape))
        chain = chain.preceded_by(lambda value, term: value + term * beta, operand, cache_key=("addend", beta))
    if alpha != 1:
        raw = Operand(f"{chain.head}\0unscaled", ())
        scaling = Operation(lambda value: value * alpha, (raw,), chain.head or "", ("factor", alpha))
        chain = Chain(raw.name, (scaling, *chain.operations))
    return chain


def _as_matrices(site: Site, position: int, own: list[str], axes: list[list[str]], sizes: dict[str, int]) -> Strided:
    """An operand with an axis for each list of labels. It is read where it is, if its rows or its columns are dense."""
    labels, name = [label for axis in axes for label in axis], site.step.node.inputs[position]
    shape: Shape = tuple(math.prod(sizes[label] for label in axis) for axis in axes)
    missing, full = [label for label in labels if label not in own], tuple(sizes[label] for label in labels)

    def arranged(view: View) -> View:
        return (
            view.broadcast((*[1] * len(missing), *view.shape))
            .transposed([[*missing, *own].index(each) for each in labels])
            .broadcast(full)
        )

    found = Strided.of(arranged(site.layouts.view_in_own_type(name)).reshaped(shape))
    if found and (same(found.strides[-1], 1) or (position and same(found.strides[-2], 1))):
        return found
    source = site.layouts.view_in_own_type(name)
    site.layouts.copy(arranged(source), View.of(dense := Slot.new(full, source.stored.dtype)))
    return Strided.dense(dense.reshape(shape), 0)
