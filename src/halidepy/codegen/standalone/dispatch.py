"""Choosing, when a library first runs, among the versions of a pipeline for several processors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from halidepy.codegen.llvm.builder import Value, constant
from halidepy.codegen.llvm.statements import Frame
from halidepy.ir.message import Message
from halidepy.ir.types import BOOL, I64
from halidepy.target import Target
from halidepy.target.processors import FEATURE_BITS


def where_each_runs(frame: Frame, targets: Sequence[Target]) -> Iterator[None]:
    """Yields once for each target, within a branch that is taken if the processor can run it. Each must return."""
    if len(targets) == 1:
        yield
        return
    b = frame.b
    features = Value(I64, b.call("i64", "halidepy_processor_features"))
    for target in targets:
        needed = _bits(target)
        with b.only_if(b.binary("icmp eq", b.binary("and", features, needed), needed)), frame.scope():
            yield
    cause = f"This processor can run none of the library's targets, of which the last is {targets[-1]}."
    frame.tell_host(Message("fault", cause), [constant(BOOL, 1)])


def _bits(target: Target) -> int:
    numbers = {name: number for number, name in enumerate(FEATURE_BITS[target.arch])}
    return sum(1 << numbers[name] for name in target._named_instructions())
