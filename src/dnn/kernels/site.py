"""A site: a group of steps that a kernel is offered, with all that the kernel needs to add its calls."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dnn.graph import Array
from dnn.kernels import elementwise
from dnn.kernels.algorithm import Algorithm, Calls
from dnn.kernels.call import Strided
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.machine import Machine, Tile, expected
from dnn.kernels.words import FLOATS, Words
from dnn.layers.tensor import Shape
from dnn.optimize.folding import ONE, ZERO, Affine, chain_of, fold_into_weights
from dnn.optimize.fusion import Chain
from dnn.optimize.layout import Layouts, blocked_shape, can_be_blocked, merge_axes
from dnn.optimize.memory import Slot
from dnn.optimize.usual_chain import as_usual
from dnn.optimize.views import Stored
from dnn.sizes import same, typical
from dnn.trace import Constants, Step


class Choice(NamedTuple):
    """A scheduler file's wishes for one layer's fast kernel. None leaves the matter to the cost model."""

    tile: Tile | None = None
    winograd: bool | None = None


class Destination(NamedTuple):
    """Where a kernel stores its result, and the chain that it applies first, with that chain's operands."""

    output: Slot
    chain: Chain
    operands: Sequence[Stored]


@dataclass
class Site:
    group: Sequence[Step]
    layouts: Layouts
    constants: Constants
    calls: Calls
    choice: Choice
    following: Site | None = None
    """The next group, if it alone reads this one's result, so that one kernel may compute both."""

    @property
    def step(self) -> Step:
        return self.group[0]

    @property
    def machine(self) -> Machine:
        return replace(self.calls.machine, preferred=self.choice.tile)

    @property
    def input_shape(self) -> Shape:
        assert self.step.inputs[0]
        return self.step.inputs[0].shape

    @property
    def output_shape(self) -> Shape:
        assert self.step.outputs
        return self.step.outputs[0].shape

    @property
    def is_on_images(self) -> bool:
        """Whether its input and outputs can be in blocks: images, signals (images of one row) or volumes."""
        return all(each and can_be_blocked(each) for each in (self.step.inputs[0], *(self.step.outputs or ())))

    @property
    def reads_blocks(self) -> bool:
        """Whether its input is in blocks already. Most kernels leave a plain image plain."""
        return self.is_on_images and self.layouts.is_blocked(self.step.node.inputs[0])

    @property
    def is_convolved_later(self) -> bool:
        """Whether its result leads to a convolution. If not it is better off plain, as the network's outputs are."""
        return self.group[-1].node.outputs[0] in self.layouts.before_convolutions

    @property
    def is_on_volumes(self) -> bool:
        return len(self.input_shape) == 5

    @property
    def has_constant_weights(self) -> bool:
        return all(name in self.constants for name in self.step.node.inputs[1:] if name)

    def tile(
        self,
        family: Hashable,
        blocks: int,
        pixels: int,
        terms: int,
        rows: int,
        whole: bool = False,
        words: Words = FLOATS,
    ) -> Tile:
        """For so many rows of blocks x pixels: `Machine.tile`, or one that another layer of the family has."""
        machine, width = words.tiling(self.machine), expected(pixels)[0]

        def cycles(tile: Tile) -> float:
            fits = tile.vectors <= machine.widest(blocks, terms) and not (whole and blocks % tile.vectors)
            return typical(rows) * terms * machine.cycles(tile, blocks, width) if fits else math.inf

        best = machine.tile(blocks, pixels, terms, whole=whole)
        return best if self.choice.tile else self.calls.sharing.choose(family, best, cycles)

    def image(self) -> Strided:
        """The first input, in blocks, as a batch of images."""
        stored = self.layouts.blocked(self.step.node.inputs[0])
        return Strided.dense(stored.reshape(merge_axes(stored.shape, stored.shape, _as_images(stored.shape)) or ()))

    def chain(self) -> Chain:
        """The group's steps after the first."""
        return chain_of(self.step.node.outputs[0], self.group[1:], self.constants)

    def folded(self, in_usual_form: bool = True) -> tuple[Array, Chain]:
        """For a convolution: the factor for each output channel's weights, and the chain from its bias onwards."""
        bias = self.constants.get([*self.step.node.inputs, ""][2])
        ones = (1,) * (len(self.input_shape) - 2)
        own = Affine(ONE, ZERO if bias is None else bias.astype(np.float64).reshape(1, -1, *ones))
        scale, chain = fold_into_weights(self.group, own, 1, self.constants)
        return scale, as_usual(chain, (1, len(scale), *ones), self.constants) if in_usual_form else chain

    def packed(
        self,
        form: Hashable,
        scale: Array,
        axis: int,
        pack: Callable[[Array], Array],
        unpack: Callable[[Array], Array] | None = None,
    ) -> Strided:
        """The layer's weights, multiplied by `scale` along `axis` and then reordered by `pack`.

        `form` is the cache key of that order. It depends on no size, so all sizes share one packed copy. `pack` is
        given a convolution's weights with two axes of taps, however many they have. See `Weights.packed` for `unpack`.
        """
        weights = self.constants.weights[self.step.node.inputs[1]]
        shape = weights.shape
        planar = (*shape[:2], -1, shape[-1]) if len(shape) > 2 else shape
        if (scale == 1).all():
            restore = (lambda packed: unpack(packed).reshape(shape)) if unpack else None
            return Strided.dense(weights.packed(form, lambda array: pack(array.reshape(planar)), restore))
        factors = scale.reshape(-1, *[1] * (len(planar) - 1 - axis))
        return Strided.dense(
            weights.packed((form, scale.tobytes()), lambda array: pack(array.reshape(planar) * factors))
        )

    def destination(self, chain: Chain, blocked: bool) -> Destination:
        """Make the place for the group's result, and fetch the chain's operands in the same layout."""
        name = self.group[-1].node.outputs[0]
        operands = [self.layouts.operand(each, self.layouts.types[name].shape, blocked) for each in chain.operands]
        return Destination(self.layouts.create(name, blocked), chain, operands)

    def inner_epilogue(self, chain: Chain, overhang: int) -> tuple[Epilogue, list[Strided]]:
        """For a blocked image that a fused kernel never stores, and computes so many pixels past the end of a row."""
        shape = blocked_shape(self.output_shape, self.machine.lanes)
        operands = [self.layouts.operand(operand, self.output_shape, True) for operand in chain.operands]
        image = Strided.dense(Slot.new(shape, np.dtype(np.float32)))
        epilogue, arrays = Epilogue.of(chain, operands, image, tile_axes=2)
        return epilogue, [each if same(each.shape[-2], 1) else each.overhanging(-2, overhang) for each in arrays]

    def add_on_blocks(
        self, algorithm: Algorithm, inputs: Sequence[Strided], destination: Destination, work: int
    ) -> None:
        """Add a call of an algorithm that writes images in blocks."""

        def add(images: Destination) -> None:
            self.calls.add(algorithm, inputs, Strided.dense(images.output), work, images.chain, images.operands, 2)

        self.add_merged(destination, _as_images(destination.output.shape), add)

    def add_on_rows(
        self, chain: Chain, runs: Sequence[int], add: Callable[[Destination], None], has_epilogue: bool = True
    ) -> None:
        """Call `add` with a plain destination, whose axes are merged by `runs`. See `merge_axes`."""
        self.add_merged(self.destination(chain, blocked=False), runs, add, has_epilogue)

    def add_merged(
        self, whole: Destination, runs: Sequence[int], add: Callable[[Destination], None], has_epilogue: bool = True
    ) -> None:
        """Call `add` with the destination's axes merged. A chain that cannot be its epilogue gets a call of its own."""
        if (has_epilogue or not whole.chain.operations) and (destination := merged(whole, runs)):
            return add(destination)
        # An operand, such as an attention mask, spans only some of the axes that the kernel treats as one.
        assert self.step.outputs
        raw, chain = Slot.new(whole.output.shape, self.step.outputs[0].dtype), whole.chain
        add(merged(Destination(raw, Chain(chain.head), []), runs) or whole)
        return elementwise.add_on_arrays(self.calls, chain, [raw, *whole.operands, whole.output], len(chain.operations))


def _as_images(blocked: Shape) -> Sequence[int]:
    """The runs for `merge_axes`. A signal gains an axis of one row, and a volume's planes join the batch."""
    return {4: (1, 1, 0, 1, 1), 5: (1, 1, 1, 1, 1), 6: (1, 2, 1, 1, 1)}[len(blocked)]


def merged(destination: Destination, runs: Sequence[int]) -> Destination | None:
    """The destination with runs of so many axes each made one, or None if an operand forbids it. See `merge_axes`."""
    arrays = []
    for array in destination.output, *destination.operands:
        if (shape := merge_axes(array.shape, destination.output.shape, runs)) is None:
            return None
        arrays.append(array.reshape(shape))
    assert isinstance(arrays[0], Slot)
    return Destination(arrays[0], destination.chain, arrays[1:])
