"""Reading and writing scheduler files: OpenCV's YAML, and our own `kernels` section. See docs/dnn-scheduling.md."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import yaml

from dnn import limits
from dnn.errors import error, expect, located
from dnn.kernels.machine import Tile
from dnn.kernels.site import Choice

VERSION = 1
"""Of the `kernels` section. Users keep tuned files, so a release that raises this must still read the earlier ones."""
MAX_BYTES = 512 * 1024
MAX_DIRECTIVES = 64
"""For one function, and also the most loops that one directive may name."""

Nodes = Mapping[str, yaml.Node]


class Directive(NamedTuple):
    """`names` are loops; the last of a fuse is the new one, and compute_at and store_at begin with a function."""

    kind: str
    names: tuple[str, ...]
    line: int
    factor: int = 0


class Entry(NamedTuple):
    line: int
    directives: tuple[Directive, ...]


@dataclass(frozen=True)
class SchedulerFile:
    path: str = ""
    functions: Mapping[str, Entry] = field(default_factory=dict)
    kernels: Mapping[str, Choice] = field(default_factory=dict)
    kernel_lines: Mapping[str, int] = field(default_factory=dict)


def read(path: str | os.PathLike[str]) -> SchedulerFile:
    with located(os.fspath(path)):
        root = _compose(_read_text(path))
        if version := _fields(root).get("halidepy"):  # First, since a later version may have other sections.
            cause = f"this release reads 'halidepy: {VERSION}', not {_text(version)}; upgrade halidepy, or tune again"
            _expect(version, _text(version) == str(VERSION), cause)
        sections = _fields(root, "scheduling", "patterns", "halidepy", "kernels")
        _expect(root, sections.keys() & {"scheduling", "kernels"}, "expected a section 'scheduling' or 'kernels'")
        _expect(root, version or "kernels" not in sections, f"the section 'kernels' needs 'halidepy: {VERSION}'")

        patterns, kernels = _fields(sections.get("patterns")), _pairs(sections.get("kernels"))
        functions = _unique(_pairs(sections.get("scheduling")))
        return SchedulerFile(
            os.fspath(path),
            {_text(key): _entry(key, body, patterns) for key, body in functions},
            {_text(key): _choice(body) for key, body in _unique(kernels)},
            {_text(key): _line(key) for key, _ in kernels},
        )


@contextmanager
def in_entry(function: str) -> Iterator[None]:
    """Name the function in an error. Its line alone may be a pattern's, which many functions share."""
    try:
        yield
    except error as problem:
        problem.cause += f" (in the entry '{function}')"
        raise


def format_kernels(choices: Mapping[str, Choice]) -> str:
    """The text of a file that has these choices."""
    kernels = {
        layer: ({} if tile is None else {"tile": list(tile)})
        | ({} if winograd is None else {"winograd": int(winograd)})
        for layer, (tile, winograd) in choices.items()
    }
    sections = {"halidepy": VERSION, "kernels": kernels}
    return "%YAML:1.0\n" + yaml.safe_dump(sections, default_flow_style=None, sort_keys=False)


def _read_text(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        expect(len(data) <= MAX_BYTES, f"the file is too large; the limit is {MAX_BYTES:,} bytes")
        return data.decode("utf-8-sig")
    except OSError as problem:
        raise error(f"cannot read the file: {problem.strerror}") from problem
    except UnicodeError as problem:
        raise error("the file must be text in UTF-8") from problem


def _compose(text: str) -> yaml.Node:
    """Nodes rather than dicts, since they keep their lines and their repeated keys."""
    text = re.sub(r"(?m)^%YAML:", "#", text, count=1)  # OpenCV's heading is not valid YAML.
    try:
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            where = f"line {event.start_mark.line + 1 if event.start_mark else 1}"
            limits.check_nesting(depth, f"{where}: the file")
            expect(not isinstance(event, yaml.AliasEvent), f"{where}: aliases are not supported; use a pattern")
        root: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as problem:
        line = problem.problem_mark.line + 1 if problem.problem_mark else 1
        raise error(f"line {line}: this is not YAML: {problem.problem}") from problem
    except yaml.reader.ReaderError as problem:
        line = text.count("\n", 0, problem.position) + 1
        raise error(f"line {line}: this is not YAML: {problem.reason}") from problem
    except (ValueError, OverflowError) as problem:  # PyYAML's own slips, as over the escape "\UFFFFFFFF".
        raise error(f"this is not YAML: {problem}") from problem
    if root is None:
        raise error("the file is empty")
    return root


def _entry(name: yaml.Node, body: yaml.Node, patterns: Nodes) -> Entry:
    with in_entry(_text(name)):
        return Entry(_line(name), _with_patterns(body, patterns))


def _with_patterns(body: yaml.Node, patterns: Nodes) -> tuple[Directive, ...]:
    """A pattern's directives stand where it is named."""
    pairs = _pairs(body)
    params = _fields(next((value for key, value in pairs if _text(key) == "params"), None))
    directives: list[Directive] = []
    for key, value in pairs:
        if _text(key) == "pattern":
            _expect(value, _text(value) in patterns, f"there is no pattern '{_text(value)}'")
            own = _pairs(patterns[_text(value)])
        else:
            own = [] if _text(key) == "params" else [(key, value)]
        for directive in (each for pair in own for each in _directives(*pair, params)):
            directives.append(directive)
            _expect(key, len(directives) <= MAX_DIRECTIVES, f"too many directives; the limit is {MAX_DIRECTIVES}")
    return tuple(directives)


def _directives(key: yaml.Node, value: yaml.Node, params: Nodes) -> Iterator[Directive]:
    kind, line = _text(key), _line(key)
    _expect(key, value.value, f"{kind} has no value")
    match kind:
        case "split" | "vectorize":
            for loop, factor in _pairs(value):
                _expect(loop, factor.value, f"{kind} needs a loop, a colon, a space and a factor, as in {{ x: 8 }}")
                yield Directive(kind, (_text(loop),), _line(loop), _count(params.get(_text(factor), factor)))
        case "reorder" | "parallel" | "unroll" | "gpu_blocks" | "gpu_threads":
            yield Directive(kind, _names(value), line)
        case "fuse":
            parts = _fields(value, "src", "dst")
            _expect(key, len(parts) == 2 and len(_names(parts["src"])) > 1, "fuse needs two or more src, and a dst")
            yield Directive(kind, (*_names(parts["src"]), _text(parts["dst"])), line)
        case "compute_at" | "store_at":
            _expect(key, len(_pairs(value)) == 1, f"{kind} needs one function and its loop, as in {{ relu1: y }}")
            yield Directive(kind, tuple(map(_text, _pairs(value)[0])), line)
        case "compute_root":
            if _flag(value):
                yield Directive(kind, (), line)
        case _:
            known = "split, reorder, fuse, parallel, unroll, vectorize, gpu_blocks, gpu_threads, compute_at, store_at"
            raise error(f"line {line}: '{kind}' is not a directive; there are {known} and compute_root")


def _choice(body: yaml.Node) -> Choice:
    parts, tile = _fields(body, "tile", "winograd"), None
    if sizes := parts.get("tile"):
        _expect(sizes, isinstance(sizes, yaml.SequenceNode) and len(sizes.value) == 2, "a tile is [vectors, pixels]")
        tile = Tile(*map(_count, sizes.value))
    return Choice(tile, _flag(parts["winograd"]) if "winograd" in parts else None)


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _expect(node: yaml.Node, condition: object, cause: str) -> None:
    expect(condition, f"line {_line(node)}: {cause}")


def _pairs(node: yaml.Node | None) -> list[tuple[yaml.Node, yaml.Node]]:
    if node is None or node.value == "":
        return []
    _expect(node, isinstance(node, yaml.MappingNode), "expected 'name: value' pairs")
    return list(node.value)


def _unique(pairs: list[tuple[yaml.Node, yaml.Node]]) -> list[tuple[yaml.Node, yaml.Node]]:
    seen: set[str] = set()
    for key, _ in pairs:
        _expect(key, _text(key) not in seen, f"'{_text(key)}' is given twice")
        seen.add(_text(key))
    return pairs


def _fields(node: yaml.Node | None, *known: str) -> Nodes:
    """A mapping whose keys all differ, and are among the known ones if any are given."""
    for key, _ in _pairs(node) if known else ():
        _expect(key, _text(key) in known, f"'{_text(key)}' is not one of {', '.join(known)}")
    return {_text(key): value for key, value in _unique(_pairs(node))}


def _text(node: yaml.Node) -> str:
    _expect(node, isinstance(node, yaml.ScalarNode) and node.value, "expected a name or a number")
    return str(node.value)


def _names(node: yaml.Node) -> tuple[str, ...]:
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    _expect(node, len(items) <= MAX_DIRECTIVES, f"too many loops; the limit is {MAX_DIRECTIVES}")
    return tuple(map(_text, items))


def _count(node: yaml.Node) -> int:
    text = _text(node)
    _expect(node, re.fullmatch(r"[1-9][0-9]{0,5}", text), f"'{text}' is neither a number from 1 to 999999 nor a param")
    return int(text)


def _flag(node: yaml.Node) -> bool:
    _expect(node, _text(node).lower() in ("0", "1", "false", "true"), f"expected 0 or 1, not '{_text(node)}'")
    return _text(node).lower() in ("1", "true")
