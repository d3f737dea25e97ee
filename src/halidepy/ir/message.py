"""What a running pipeline can say to Python: a fault, a line to print, a trace event, or a request."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from halidepy.errors import HalideError, OutputMismatchError, Site
from halidepy.ir.numbered import Numbered

if TYPE_CHECKING:
    from halidepy.ir.function import Source

MessageKind: TypeAlias = Literal[
    "fault", "mismatch", "print", "trace", "recall", "remember", "gpu", "extern", "profile"
]
"""A mismatch is a fault that an output buffer of another shape would mend."""


class ErrorCode(IntEnum):
    """What a fault returns to a caller in C. The numbers are Halide's, and so are the names, in lower case."""

    SUCCESS = 0
    GENERIC_ERROR = -1
    EXPLICIT_BOUNDS_TOO_SMALL = -2
    BAD_TYPE = -3
    ACCESS_OUT_OF_BOUNDS = -4
    BUFFER_ALLOCATION_TOO_LARGE = -5
    BUFFER_EXTENTS_TOO_LARGE = -6
    CONSTRAINT_VIOLATED = -8
    PARAM_TOO_SMALL = -9
    PARAM_TOO_LARGE = -10
    OUT_OF_MEMORY = -11
    BUFFER_ARGUMENT_IS_NULL = -12
    UNIMPLEMENTED = -20
    UNALIGNED_HOST_PTR = -24
    FOLD_FACTOR_TOO_SMALL = -26
    REQUIREMENT_FAILED = -27
    BUFFER_EXTENTS_NEGATIVE = -28
    SPECIALIZE_FAIL = -31
    HOST_IS_NULL = -34
    BAD_DIMENSIONS = -43
    DEVICE_DIRTY_WITH_NO_DEVICE_SUPPORT = -44
    STORAGE_BOUND_TOO_SMALL = -45
    SPLIT_FACTOR_NOT_POSITIVE = -46


@dataclass(frozen=True, eq=False)
class Message(Numbered):
    """`text` is a format string: `{0}`, `{1}`... are values known at run time, and `{name}` is the subject's name.

    Names stay out of the text so that programs that differ only in their names can share machine code. Braces in a
    user's own words must be doubled, which `literal` does.
    """

    kind: MessageKind
    text: str
    remedy: str = ""
    subject: Source | None = None
    site: Site | None = None
    code: ErrorCode = ErrorCode.GENERIC_ERROR

    @property
    def is_fatal(self) -> bool:
        return self.kind in ("fault", "mismatch")

    def format(self, values: Sequence[object]) -> str:
        return self._fill(self.text, values)

    def error(self, values: Sequence[object]) -> HalideError:
        kind = OutputMismatchError if self.kind == "mismatch" else HalideError
        return kind(self.format(values), self._fill(self.remedy, values), self.site)

    def deliver(self, lanes: NDArray[np.bool_], values: Sequence[NDArray[Any]]) -> None:
        """Raise or print it for each lane that is on. A trace shows a vector whole, on one line."""
        columns = [value[lanes].tolist() for value in values]
        rows: Iterable[Sequence[object]] = zip(*columns) if columns else [()] * int(lanes.sum())
        if self.kind == "trace" and len(lanes) > 1:
            rows = [[f"<{', '.join(map(_spell, column))}>" for column in columns]]
        for row in rows:
            if self.is_fatal:
                raise self.error(row)
            sys.stdout.write(self.format(row) + "\n")  # in one piece, as other threads may be printing

    def _fill(self, template: str, values: Sequence[object]) -> str:
        return template.format(*map(_spell, values), name=self.subject.name if self.subject else "")


def literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _spell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:f}" if isinstance(value, float) else str(value)
