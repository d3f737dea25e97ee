"""Darknet's two files: a .cfg of `[sections]` with `key=value` lines, and a .weights of bare floats in their order."""

import math
import re
import struct
from dataclasses import dataclass

import numpy as np

from dnn import limits
from dnn.errors import error, expect
from dnn.graph import Array


@dataclass
class Section:
    """A value with commas is a list. Every item stays text."""

    type: str
    line: int
    values: dict[str, str | list[str]]


def parse_sections(data: bytes) -> list[Section]:
    sections: list[Section] = []
    # Comments come in every encoding, and must not stop a file from loading.
    for number, line in enumerate(data.decode("utf-8-sig", errors="replace").splitlines(), 1):
        text = "".join(re.split("[#;]", line)[0].split())
        if header := re.fullmatch(r"\[(\w+)\]", text):
            limits.check_node_count(len(sections))
            sections.append(Section(header[1], number, {}))
        elif (setting := re.fullmatch(r"([\w-]+)=(.*)", text)) and sections:
            key, items = setting[1].lower(), [item for item in setting[2].split(",") if item]
            if items:
                sections[-1].values[key] = items if len(items) > 1 else items[0]
        elif text:
            raise error(f"line {number} is neither a [section] nor a key=value inside one, in UTF-8: {line!r:.60}")
    return sections


class Weights:
    """Deals out the file's floats. It goes on counting after they run out, so that `mismatch` can say by how much."""

    def __init__(self, data: bytes) -> None:
        expect(len(data) >= 16, f"the weights file has only {len(data)} bytes")
        major, minor, _ = struct.unpack_from("<3i", data)
        expect(
            0 <= major <= 1000 and 0 <= minor <= 1000, "this is not a Darknet weights file of a version that we know"
        )
        self._data = data
        self._position = 20 if major * 10 + minor >= 2 else 16  # The count of images seen grew to 64 bits in 0.2.
        self._first_starved: str | None = None

    def take(self, layer: str, shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
        """The next arrays, of these shapes in this order; or none, if the file ends before they do."""
        starts = {}
        for name, shape in shapes.items():
            starts[name] = self._position
            self._position += 4 * math.prod(shape)
        if self._position > len(self._data):
            self._first_starved = self._first_starved or layer
            return {}
        return {name: np.ndarray(shapes[name], "<f4", self._data, start).copy() for name, start in starts.items()}

    @property
    def fits(self) -> bool:
        return self._position == len(self._data)

    def mismatch(self, file: str) -> error:
        fault = "truncated" if self._first_starved else "too long"
        sizes = f"it has {len(self._data):,} bytes, and the cfg calls for {self._position:,}"
        return error(f"the weights file is {fault} or is for another cfg: {sizes}", file, self._first_starved)
