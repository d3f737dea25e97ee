"""The XML of an IR file as plain records, and its constants from the .bin."""

import math
import re
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

import numpy as np

from dnn import limits
from dnn.errors import error, expect, located
from dnn.graph import Array

_TYPES = {"boolean": "?", "f16": "<f2", "f32": "<f4", "f64": "<f8", "bf16": "<f4", "i4": "i1", "u4": "u1"} | {
    f"{kind}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)
}
_PACKED_BITS = {"bf16": 16, "i4": 4, "u4": 4}


@dataclass
class Port:
    """An output. `tensor` is our key for it, `names` are the model's names, and a size of -1 is dynamic."""

    tensor: str
    shape: list[int]
    names: list[str]
    dtype: np.dtype[Any] | None
    """Only for integers."""


@dataclass
class Record:
    """A <layer>. `inputs` are the tensors of other layers' ports, and `data` has its attributes as written."""

    name: str
    type: str
    opset: int
    data: dict[str, str]
    inputs: list[str]
    outputs: list[Port]


class _Builder(ElementTree.TreeBuilder):
    """Refuses a DOCTYPE, since only that can declare entities, and deep nesting, both as soon as they are met."""

    depth = 0

    def doctype(self, name: str, pubid: str, system: str) -> None:
        raise error("an IR file has no DOCTYPE, and entities are not expanded")

    def start(self, tag: str, attrs: dict[str, str]) -> ElementTree.Element:
        self.depth += 1
        limits.check_nesting(self.depth, "the XML")
        return super().start(tag, attrs)

    def end(self, tag: str) -> ElementTree.Element:
        self.depth -= 1
        return super().end(tag)


def parse(xml: bytes) -> list[Record]:
    parser = ElementTree.XMLParser(target=_Builder())
    try:
        xml = xml.lstrip()
        for start in range(0, len(xml), 1024):  # The parser reports a refusal only at the end of what it was fed.
            parser.feed(xml[start : start + 1024])
        net = parser.close()
    except (ElementTree.ParseError, LookupError, ValueError) as problem:
        raise error(f"the file is not well-formed XML: {problem}") from None
    expect(net.tag == "net", f"this is not an IR file: it starts with <{net.tag}>, not <net>")
    version = _text(net, "version")
    expect(version in ("10", "11"), f"IR version {version} is not supported, only 10 and 11: convert the model again")
    layers = net.findall("layers/layer")
    limits.check_node_count(len(layers))
    sources = {_end(edge, "to"): _end(edge, "from") for edge in net.iterfind("edges/edge")}
    return [_record(layer, sources) for layer in layers]


def _text(element: ElementTree.Element, key: str) -> str:
    expect(key in element.attrib, f"a <{element.tag}> has no {key}")
    return element.attrib[key].strip()


def _end(edge: ElementTree.Element, side: str) -> str:
    return f"<{_text(edge, f'{side}-layer')}:{_text(edge, f'{side}-port')}>"


def _record(layer: ElementTree.Element, sources: dict[str, str]) -> Record:
    name = _text(layer, "name")
    with located(layer=name):
        key, inputs, outputs = _text(layer, "id"), [], []
        for port in layer.iterfind("input/port"):
            end = f"<{key}:{_text(port, 'id')}>"
            expect(end in sources, f"no edge leads to its port {_text(port, 'id')}")
            inputs.append(sources[end])
        for port in layer.iterfind("output/port"):
            names = [part.strip().replace("\\,", ",") for part in re.split(r"(?<!\\),", port.get("names", ""))]
            shape = sizes(",".join(dim.text or "?" for dim in port.iterfind("dim")))
            precision = port.get("precision", "").strip().lower()
            dtype = element_type(precision) if precision in _TYPES and precision[0] in "iu" else None
            outputs.append(Port(f"<{key}:{_text(port, 'id')}>", shape, list(filter(None, names)), dtype))
        data = {key: value.strip() for element in layer.iterfind("data") for key, value in element.items()}
        opset = re.fullmatch(r"opset(\d{1,3})", layer.get("version", "").strip())
        return Record(name, _text(layer, "type"), int(opset[1]) if opset else 0, data, inputs, outputs)


def sizes(text: str) -> list[int]:
    """A shape, with -1 for "?" and for ranges such as "1..8"."""
    parts = [part.strip() for part in text.split(",") if part.strip()]
    expect(all(re.fullmatch(r"-1|\?|\d{1,18}|\d*\.\.\d*", part) for part in parts), f"'{text}' is not a shape")
    return [int(part) if part.isdecimal() else -1 for part in parts]


def element_type(name: str) -> np.dtype[Any]:
    expect(name in _TYPES, f"tensors of type '{name}' are not supported")
    return np.dtype(_TYPES[name])


def attribute_value(text: str) -> Any:
    """A boolean, a number, a lower-case word, or with commas a list of them."""
    if "," in text or not text:
        return [attribute_value(part.strip()) for part in text.split(",") if part.strip()]
    if re.fullmatch(r"[-+]?\d{1,20}", text):
        return int(text)
    try:
        return float(text)
    except ValueError:
        return {"true": True, "false": False}.get(text.lower(), text.lower())


def constant(data: dict[str, str], weights: bytes | None) -> Array:
    kind, shape = data.get("element_type", ""), limits.check_shape(sizes(data.get("shape", "")), "a constant")
    dtype, count = element_type(kind), math.prod(shape)
    offset, size = (attribute_value(data.get(key, "")) for key in ("offset", "size"))
    expect(isinstance(offset, int) and offset >= 0, "this constant has no valid offset")
    needed = (count * _PACKED_BITS.get(kind, 8 * dtype.itemsize) + 7) // 8
    expect(size == needed or not count, f"a constant of shape {shape} and type {kind} has {needed} bytes, not {size}")
    if weights is None:
        raise error("its weights are in the .bin file, which was not given")
    if offset + needed > len(weights):
        raise error(
            f"the .bin has {len(weights):,} bytes, not {offset + needed:,}: it is truncated, or another model's"
        )
    stored = np.frombuffer(weights, np.uint8, needed, offset)
    if kind == "bf16":
        return (stored.view("<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if kind in _PACKED_BITS:  # Low half first. Shifting a signed byte down extends its sign.
        halves: Array = np.stack([stored << 4, stored], axis=1).view(dtype) >> 4
        return halves.ravel()[:count].reshape(shape)
    return stored.view(dtype).reshape(shape)
