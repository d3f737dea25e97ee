"""All that a table can name. Nothing outside these two dictionaries is ever made from a file.

The names here, and the order of each kind's fields, are the format: old files depend on them. Any other field needs a
new version of the format, and a reader that still takes the old rows.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, get_type_hints

from halidepy.errors import Site
from halidepy.ir import expr as e
from halidepy.ir import function as f
from halidepy.ir import schedule as s
from halidepy.ir.foreign import Symbol
from halidepy.ir.message import ErrorCode, Message
from halidepy.ir.ops import Op
from halidepy.ir.types import TYPES, Number
from halidepy.lang.storing import expressions
from halidepy.lang.storing.images import PackedImage
from halidepy.target import DeviceAPI


@dataclass(frozen=True)
class Contents:
    """The last row. Funcs and parameters were only names until here, which is how they can refer to each other."""

    outputs: tuple[f.Function, ...]
    requirements: tuple[e.Expr, ...]
    funcs: tuple[tuple[f.Function, f.FuncRecord], ...]
    """Each comes after those that it calls."""
    parameters: tuple[tuple[f.Parameter, f.ParameterRecord, PackedImage | bool | Number | None], ...]


class Kind:
    def __init__(self, record: type, fields: str, make: Callable[..., object] | None = None) -> None:
        self.record, self.fields, self.make = record, fields.split(), make or record

    @cached_property
    def types(self) -> list[Any]:
        """Those of the fields, from the annotations of what makes the record."""
        annotated = f.Function.__init__ if self.make is f.Function else self.make
        hints = get_type_hints(annotated, localns={"Function": f.Function, "Source": f.Source})
        return [hints[field] for field in self.fields]


KINDS = {
    "site": Kind(Site, "file line"),
    # Identities.
    "func": Kind(f.Function, "name"),
    "parameter": Kind(f.Parameter, "name type dimensions", expressions.parameter),
    "symbol": Kind(Symbol, "name", expressions.symbol),
    "rdom": Kind(f.Domain, "name"),
    "message": Kind(Message, "kind text remedy site code"),
    # Expressions.
    "const": Kind(e.Const, "type value", expressions.const),
    "variable": Kind(e.Variable, "name owner type", expressions.variable),
    "apply": Kind(e.Apply, "op args type", expressions.apply),
    "call": Kind(e.Call, "type source args element", expressions.call),
    "effect": Kind(e.Effect, "message args", expressions.effect),
    # Schedules.
    "split": Kind(s.Split, "old outer inner factor tail site"),
    "fuse": Kind(s.Fuse, "inner outer fused"),
    "rename": Kind(s.Rename, "old new"),
    "loop": Kind(s.Loop, "var is_reduction kind partition site device"),
    "level": Kind(s.Level, "func var stage site"),
    "compute_with": Kind(s.ComputeWith, "level alignments default_alignment"),
    "prefetch": Kind(s.Prefetch, "source at ahead offset"),
    "specialization": Kind(s.Specialization, "condition schedule"),
    "stage_schedule": Kind(
        s.StageSchedule, "loops reshapes atomic allow_races compute_with prefetches specializations failure site"
    ),
    "bound": Kind(s.Bound, "dimension site min extent modulus remainder"),
    "storage": Kind(s.StorageDimension, "dimension alignment extent fold"),
    "func_schedule": Kind(
        s.FuncSchedule,
        "storage compute store hoist bounds memory_type memoized is_async ring_buffer trace_loads trace_stores"
        " trace_realizations trace_tags estimates was_inlined_on_purpose storage_site",
    ),
    # Definitions.
    "range": Kind(f.Range, "min extent"),
    "stage": Kind(f.Definition, "args values schedule site domain predicates"),
    "func_record": Kind(f.FuncRecord, "vars stages schedule wrappers outputs"),
    "parameter_record": Kind(
        f.ParameterRecord, "constraints lowest highest estimates host_alignment wrappers trace_loads has_any_stride"
    ),
    "image": Kind(PackedImage, "mins extents order elements"),
    "pipeline": Kind(Contents, "outputs requirements funcs parameters"),
}

_CHOICES: dict[str, type[Enum]] = {
    "op": Op,
    "tail": s.TailStrategy,
    "partition": s.Partition,
    "memory": s.MemoryType,
    "align": s.LoopAlignStrategy,
    "loop": s.LoopKind,
    "device": DeviceAPI,
    "code": ErrorCode,
}

CONSTANTS: dict[str, object] = {
    "none": None,
    "false": False,
    "true": True,
    **{f"type.{type_}": type_ for type_ in TYPES},
    **{f"owner.{name}": owner for name, owner in expressions.OWNERS.items()},
    **{f"{prefix}.{member.name}": member for prefix, choices in _CHOICES.items() for member in choices},
}
# These jump to the address that their first operand gives, which a file must never choose.
del CONSTANTS["op.CALL"], CONSTANTS["op.RAISES"]
