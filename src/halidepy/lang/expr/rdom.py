"""Reduction domains: the boxes that an update iterates over, and their variables."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from numbers import Integral
from typing import Any, TypeAlias

from halidepy.errors import HalideError, HalideKeyError, HalideTypeError, counted
from halidepy.ir import expr as ir
from halidepy.ir import function as records
from halidepy.ir.ops import Op
from halidepy.ir.schedule import OUTERMOST
from halidepy.ir.traverse import calls_in
from halidepy.ir.types import BOOL, I32
from halidepy.lang.expr.expr import Expr, ExprLike, Var, as_node, as_range
from halidepy.lang.keywords import also_takes
from halidepy.lang.names import name_or_unique

_used_domains: weakref.WeakSet[records.Domain] = weakref.WeakSet()


class _Owner(Enum):
    NO_DOMAIN = "the owner of every RVar that only names a loop"


def domain_of(variable: ir.Variable) -> records.Domain | None:
    return variable.owner if isinstance(variable.owner, records.Domain) else None


def is_rvar(variable: ir.Variable) -> bool:
    return isinstance(variable.owner, records.Domain | _Owner)


def mark_used(domain: records.Domain) -> None:
    """A definition has copied the domain's predicates, so it is too late to add any."""
    _used_domains.add(domain)


def new_domain(name: str, ranges: Iterable[tuple[str, records.Range]]) -> records.Domain:
    domain = records.Domain(name)
    for rvar_name, range_ in ranges:
        while ir.Variable(rvar_name, domain) in domain.ranges:
            rvar_name += "'"
        domain.ranges[ir.Variable(rvar_name, domain)] = range_
    return domain


def as_int32(value: Any, role: str) -> ir.Expr:
    """A size or a position that is fixed before any loop runs."""
    node = as_node(value)
    if isinstance(node, ir.Const) and node.type.is_float and float(node.value).is_integer():  # as `width / 2` is
        node = as_node(int(node.value))
    if node.type.is_float:
        raise HalideError(f"{role} is {node}, which has type {node.type}.", "Give an integer.")
    check_invariant(node, role)
    if isinstance(node, ir.Const) and I32.holds(node.value, node.value):
        return ir.Const(I32, node.value)
    return node if node.type is I32 else ir.Apply(Op.CAST, (node,), I32)


def check_invariant(node: ir.Expr, role: str) -> None:
    culprits = [f"the variable {v.name}" for v in node.variables if v.owner is None or is_rvar(v)]
    culprits += [f"the Func {c.source.name}" for c in calls_in([node]) if isinstance(c.source, records.Function)]
    if culprits:
        raise HalideError(
            f"{role} depends on {min(culprits)}.", "Use only constants, Params, and the sizes and pixels of inputs."
        )


def as_fixed_range(value: Any, role: str) -> records.Range:
    low, extent = as_range(value)
    return records.Range(as_int32(low, f"The min of {role}"), as_int32(extent, f"The extent of {role}"))


class RVar(ExprLike):
    """One dimension of an RDom or, when made from a name, a name for a loop split from one."""

    def __init__(self, name: str | RDom | ir.Variable | None = None) -> None:
        if isinstance(name, RDom):
            name = name._node
        if not isinstance(name, ir.Variable):
            name = ir.Variable(name_or_unique(name, "r"), _Owner.NO_DOMAIN)
        self._variable = name

    @property
    def _node(self) -> ir.Variable:
        return self._variable

    def name(self) -> str:
        """The name that loop nests show, such as "r.x"."""
        return self._variable.name

    def min(self) -> Expr:
        """Its first value. It raises for an RVar that only names a loop."""
        return Expr(self._range().min)

    def extent(self) -> Expr:
        """How many values it takes. It raises for an RVar that only names a loop."""
        return Expr(self._range().extent)

    def _range(self) -> records.Range:
        domain = domain_of(self._variable)
        if domain is None:
            raise HalideError(f"The RVar {self.name()} only names a loop and has no range.", "Ask an RDom's RVar.")
        return domain.ranges[self._variable]

    def __repr__(self) -> str:
        return f"<halide.RVar '{self.name()}'>"


class RDom(ExprLike):
    """A reduction domain: a box of points. An update that mentions it runs once for each of them, in order.

    `region` is a list with a (min, extent) pair for each dimension, or an image to cover. The first dimension varies
    fastest. An RDom of a single dimension can stand for its RVar.
    """

    @also_takes(buffer="region", image_param="region")
    def __init__(self, region: Any = None, name: str = "") -> None:
        if hasattr(region, "dim"):
            region = [(region.dim(d).min(), region.dim(d).extent()) for d in range(region.dimensions())]
        if not isinstance(region, Sequence | None):
            raise HalideError(
                f"An RDom cannot be made from {region!r}.",
                "Give an image, or a list of (min, extent) such as [(0, 8)].",
            )
        name = name_or_unique(name, "r")
        ranges = {
            f"{name}.{'xyzw'[d] if d < 4 else d}": as_fixed_range(range_, f"dimension {d} of RDom {name}")
            for d, range_ in enumerate(region or ())
        }
        self._domain = new_domain(name, ranges.items())

    def domain(self) -> records.Domain:
        """The compiler's own record of its ranges and predicates."""
        return self._domain

    def defined(self) -> bool:
        """Whether it has any dimensions. `RDom()` has none."""
        return bool(self._domain.ranges)

    def same_as(self, other: RDom) -> bool:
        """Whether the two are the very same domain. Equal bounds are not enough."""
        return self._domain is other._domain

    def dimensions(self) -> int:
        """How many RVars it has. `r[i]` is number `i` of them."""
        return len(self._domain.ranges)

    def __len__(self) -> int:
        return self.dimensions()

    def __iter__(self) -> Iterator[RVar]:
        return map(RVar, self._domain.ranges)

    def __getitem__(self, dimension: int) -> RVar:
        if not isinstance(dimension, Integral):
            raise HalideTypeError(f"An RDom has no dimension {dimension!r}.", "Index it with 0, 1 and so on.")
        if not 0 <= dimension < len(self):
            raise HalideKeyError(
                f"RDom {self._domain.name} has {counted(len(self), 'dimension')}, so it has no dimension {dimension}.",
                "Give the RDom a (min, extent) pair for each dimension that you use.",
            )
        return list(self)[dimension]

    @property
    def x(self) -> RVar:
        """The RVar of the first dimension, which varies fastest."""
        return self[0]

    @property
    def y(self) -> RVar:
        """The RVar of the second dimension."""
        return self[1]

    @property
    def z(self) -> RVar:
        """The RVar of the third dimension."""
        return self[2]

    @property
    def w(self) -> RVar:
        """The RVar of the fourth dimension."""
        return self[3]

    @property
    def _node(self) -> ir.Variable:
        if len(self) != 1:
            raise HalideError(
                f"RDom {self._domain.name} has {len(self)} dimensions, so it cannot stand for a single RVar.",
                "Name one of them, such as r.x.",
            )
        return self.x._node

    def where(self, predicate: Any) -> None:
        """Keep only the points at which `predicate` holds. It may use pure Vars and call Funcs.

        Call it before the RDom is used in a definition. If it is called several times, all the predicates must hold.
        """
        node, name = as_node(predicate), self._domain.name
        if node.type is not BOOL:
            raise HalideError(f"The predicate of RDom {name} has type {node.type}.", "Give a comparison.")
        if self._domain in _used_domains:
            raise HalideError(
                f"RDom {name} has been used in a definition, so it takes no more predicates.",
                "Call where() before that definition, or make a second RDom.",
            )
        self._domain.predicates += (node,)

    def __repr__(self) -> str:
        if not self.defined():
            return "<halide.RDom RDom()>"
        return f"<halide.RDom '{self._domain.name}' {[tuple(range_) for range_ in self._domain.ranges.values()]}>"


class VarOrRVar:
    """A loop's name of either kind. Directives take a Var or an RVar as it is, so this is never needed."""

    def __init__(self, name: str | Var | RVar | RDom, is_rvar: bool = False) -> None:
        loop = (RVar(name) if is_rvar else Var(name)) if isinstance(name, str) else name
        self.var, self.rvar = (loop, RVar()) if isinstance(loop, Var) else (Var(), RVar(as_loop(loop)))
        self.is_rvar = not isinstance(loop, Var)
        """Whether it stands for an RVar."""

    @property
    def _node(self) -> ir.Variable:
        return (self.rvar if self.is_rvar else self.var)._node

    def name(self) -> str:
        """The name of the Var or RVar that it stands for."""
        return self._node.name


LoopName: TypeAlias = Var | RVar | RDom | VarOrRVar


def as_loop(name: LoopName) -> ir.Variable:
    node = name._node if isinstance(name, LoopName) else None
    if not isinstance(node, ir.Variable):
        raise HalideError(
            f"{name!r} does not name a loop.", "Give the Var or RVar itself, before any size, as in vectorize(x, 8)."
        )
    return OUTERMOST if node is Var.outermost()._node else node
