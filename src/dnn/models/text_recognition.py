"""Reading the picture of one line of text."""

from collections.abc import Sequence
from typing import Self, overload

import numpy as np
from numpy.typing import ArrayLike

from dnn.errors import error, expect
from dnn.graph import Array
from dnn.models.base import Model
from dnn.models.ctc import decode_by_beam_search, decode_greedily

_GREEDY, _BEAM_SEARCH = "CTC-greedy", "CTC-prefix-beam-search"


class TextRecognitionModel(Model):
    """For a net trained with CTC, which scores a blank and then each entry of the vocabulary at each step."""

    _decode_type = ""
    _vocabulary: tuple[str, ...] = ()
    _beam_size = 10
    _labels_tried = 0

    def setDecodeType(self, decodeType: str) -> Self:
        """Either "CTC-greedy" or "CTC-prefix-beam-search"."""
        known = decodeType in (_GREEDY, _BEAM_SEARCH)
        expect(known, f"the decode type is '{_GREEDY}' or '{_BEAM_SEARCH}', not {decodeType!r}")
        self._decode_type = decodeType
        return self

    def getDecodeType(self) -> str:
        """The decoder that `setDecodeType` named. At first empty."""
        return self._decode_type

    def setDecodeOptsCTCPrefixBeamSearch(self, beamSize: int, vocPruneSize: int = 0) -> Self:
        """How many prefixes to keep (at first 10), and how many of each step's best labels to try (0 for all)."""
        expect(beamSize >= 1, f"beamSize must be at least 1, not {beamSize}")
        self._beam_size, self._labels_tried = beamSize, vocPruneSize
        return self

    def setVocabulary(self, vocabulary: Sequence[str]) -> Self:
        """The text of each label after the blank."""
        entries = tuple(vocabulary)
        expect(all(isinstance(entry, str) for entry in entries), "each entry of the vocabulary must be a string")
        self._vocabulary = entries
        return self

    def getVocabulary(self) -> tuple[str, ...]:
        """The text of each label after the blank. At first empty."""
        return self._vocabulary

    @overload
    def recognize(self, frame: ArrayLike) -> str: ...
    @overload
    def recognize(self, frame: ArrayLike, roiRects: ArrayLike) -> tuple[str, ...]: ...
    def recognize(self, frame: ArrayLike, roiRects: ArrayLike | None = None) -> str | tuple[str, ...]:
        """The frame's text, or a tuple of that in each (x, y, width, height). An empty list means the whole frame."""
        expect(self._decode_type, "no way of decoding is chosen: call setDecodeType")
        expect(self._vocabulary, "the labels have no text: call setVocabulary")
        if roiRects is None:
            return self._read(frame)
        return tuple(map(self._read, _regions(np.asarray(frame), roiRects)))

    def _read(self, frame: ArrayLike) -> str:
        output = self._only_output(frame)
        is_one_line = output.ndim == 3 and 1 in output.shape[:2]
        expect(is_one_line, f"a recogniser gives (steps, 1, labels) or (1, steps, labels), not {output.shape}")
        scores, count = output.reshape(-1, output.shape[2]), 1 + len(self._vocabulary)
        # As in OpenCV, greedy decoding passes over any labels beyond the vocabulary.
        expect(
            scores.shape[1] >= count if self._decode_type == _GREEDY else scores.shape[1] == count,
            f"the net scores the blank and {scores.shape[1] - 1} labels, but the vocabulary has {count - 1}",
        )
        expect(np.isfinite(scores.max(axis=1)).all(), "the net's scores are not finite")
        if self._decode_type == _GREEDY:
            labels = decode_greedily(scores[:, :count])
        else:
            labels = decode_by_beam_search(_as_logarithms(scores), self._beam_size, self._labels_tried)
        return "".join(self._vocabulary[label - 1] for label in labels)


def _as_logarithms(scores: Array) -> Array:
    """Those of a net that ends in a softmax. Logits serve as they are, since a step's offset favours no path."""
    if scores.min(initial=0) < 0 or not np.allclose(scores.sum(axis=1), 1, atol=0.01):
        return scores
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(scores))


def _regions(frame: Array, rectangles: ArrayLike) -> list[Array]:
    expect(frame.ndim in (2, 3), f"a picture is (height, width) or (height, width, channels), not {frame.shape}")
    try:
        boxes = np.asarray(rectangles, int).reshape(-1, 4).tolist()
    except (TypeError, ValueError):
        raise error("each region must be four integers: x, y, width and height") from None
    rows, columns = frame.shape[:2]
    for x, y, width, height in boxes:
        is_inside = 0 <= x < x + width <= columns and 0 <= y < y + height <= rows
        expect(is_inside, f"the region {(x, y, width, height)} is empty or leaves the picture of {columns}x{rows}")
    return [frame[y : y + height, x : x + width] for x, y, width, height in boxes] or [frame]
