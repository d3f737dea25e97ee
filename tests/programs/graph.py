"""What the generator remembers of the text that it writes: who reads whom, and where.

That is enough to size the inputs, to know the legal loop levels and to keep the work small, without asking the
library under test. An interval is (lowest, highest), and a box is a list of them.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Index:
    """One coordinate of an access."""

    text: str
    interval: Callable  # from the variables' intervals, by name
    line: tuple | None = None  # (variable, slope, offset), if it is just that


def linear(terms, offset=0):
    """The sum of `offset` and each variable in `terms` times its coefficient."""

    def interval(scope):
        ends = [sorted(scale * end for end in scope[name]) for name, scale in terms.items()]
        return offset + sum(low for low, _ in ends), offset + sum(high for _, high in ends)

    parts = [{1: name, -1: f"-{name}"}.get(scale, f"{scale} * {name}") for name, scale in terms.items()]
    text = " + ".join(parts + [str(offset)] * (offset != 0 or not parts)).replace("+ -", "- ")
    return Index(text, interval, (*next(iter(terms.items())), offset) if len(terms) == 1 else None)


def mapped(index, template, increasing):
    """An index passed through an increasing function, given as text and as Python."""
    return Index(template.format(index.text), lambda scope: tuple(map(increasing, index.interval(scope))))


def within(text, low, high):
    return Index(text, lambda scope: (low, high))


def subscript(indices):
    return "[" + ", ".join(index.text for index in indices) + "]"


@dataclass
class Read:
    source: "Node"
    indices: list


@dataclass(eq=False)
class Stage:
    pure: list  # the Vars that it loops over
    reads: list = field(default_factory=list)
    ranges: dict = field(default_factory=dict)  # each RVar's interval, innermost first
    touched: list = field(default_factory=list)  # where an update writes and reads its own Func
    commutes: bool = False  # its RVars may run in any order
    independent: bool = False  # its RVars never meet at one point


@dataclass(eq=False)
class Node:
    """A Func or, without stages, an input."""

    name: str
    vars: list
    types: list
    magnitudes: list  # of each element, where overflow is an error
    stages: list = field(default_factory=list)
    is_hidden: bool = False  # made inside the library, and so always inline
    is_image_param: bool = False
    has_unknown_box: bool = False  # rfactor chose its coordinates
    behind: "Node | None" = None  # the input under a boundary condition

    def sources(self):
        return [read.source for stage in self.stages for read in stage.reads]

    def upstream(self):
        return {node for source in set(self.sources()) for node in (source, *source.upstream())}

    def is_pure_in(self, var):
        return all(var in stage.pure for stage in self.stages)

    def work(self, points):
        """Roughly how many loads it takes to compute that many points."""
        return points * sum(volume(stage.ranges.values()) * max(1, len(stage.reads)) for stage in self.stages)


def extent(interval):
    return interval[1] - interval[0] + 1


def volume(box):
    return math.prod(map(extent, box))


def hull(first, second):
    return [(min(a[0], b[0]), max(a[1], b[1])) for a, b in zip(first, second)]


def regions(nodes, wanted):
    """The box of each node that the `wanted` boxes need. `nodes` lists producers first."""
    boxes = dict(wanted)
    for node in reversed(nodes):
        if node not in boxes:
            continue
        for stage in node.stages:
            scope = dict(zip(node.vars, boxes[node])) | stage.ranges
            for indices in stage.touched:
                boxes[node] = hull(boxes[node], [index.interval(scope) for index in indices])
        for stage in node.stages:
            scope = dict(zip(node.vars, boxes[node])) | stage.ranges
            for read in stage.reads:
                box = [index.interval(scope) for index in read.indices]
                boxes[read.source] = hull(boxes.get(read.source, box), box)
    return boxes


class Draft:
    """A program being written."""

    def __init__(self, dice, corners):
        self.dice = dice
        self.corners = corners  # dice for the corners of the language, so that other choices do not depend on those
        self.switches = []  # conditions on a Param, which a select tests and a schedule may specialise on
        self.gains = {}  # the value of each Param that is only an operand
        self.risky = []  # directives that the program may be refused for
        self.declarations, self.definitions, self.schedule = [], [], []
        self.nodes, self.outputs, self.boxes = [], [], {}
        self.features = set()
        # Sliding windows and folding need so much to be just right that some programs must aim at them.
        self.favours_windows = dice.chance(25)
        self._counts = Counter()

    def name(self, prefix):
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"

    def var(self, is_reduction=False):
        name = self.name("q" if is_reduction else "u")
        self.declarations.append(f'{name} = hl.{"RVar" if is_reduction else "Var"}("{name}")')
        return name

    def param(self, value, type_="hl.Int(32)"):
        name = self.name("p")
        self.declarations.append(f'{name} = hl.Param({type_}, "{name}", {value})')
        return name

    def direct(self, receiver, directive, *args, result=None):
        """Add one line to the schedule."""
        self.features.add(directive)
        line = f"{receiver}.{directive}({', '.join(map(str, args))})"
        self.schedule.append(f"{result} = {line}" if result else line)
