"""The one exception that users see, and the means of pointing it at their own code."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import NamedTuple

import numpy

# NumPy calls back into an Expr or a Func that it is given by mistake.
_LIBRARY_FOLDERS = tuple(os.path.dirname(file) + os.sep for file in (__file__, numpy.__file__))


class Site(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def user_site() -> Site:
    """The innermost line on the call stack that is not halidepy's own, or NumPy's."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_LIBRARY_FOLDERS):
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno)


class HalideError(RuntimeError):
    """A fault in the user's program: where it is, what caused it, and what to do about it.

    `site` is the definition or directive at fault. Without one, it is the user's line that is running now.
    """

    def __init__(self, cause: str, remedy: str, site: Site | None = None) -> None:
        self.cause, self.remedy, self.site = cause, remedy, site or user_site()
        super().__init__(cause, remedy, self.site)

    def __str__(self) -> str:
        return f"{self.site}: {self.cause} {self.remedy}"


# Where Python's protocols, or programs written for Halide, expect one of the built-in classes.


class HalideAttributeError(HalideError, AttributeError):
    pass


class HalideIndexError(HalideError, IndexError):
    pass


class HalideKeyError(HalideError, KeyError):
    pass


class HalideTypeError(HalideError, TypeError):
    pass


class HalideValueError(HalideError, ValueError):
    pass


class OutputMismatchError(HalideError):
    """The pipeline needs an output buffer of another shape or layout than the one that it was given."""


class PlanError(HalideError):
    """A fault in one of a Plan's pipelines."""

    step = 0
    """Which one, counted from 0 in the order in which they were added."""

    @staticmethod
    def _of(error: HalideError, step: int) -> PlanError:
        failure = PlanError(error.cause, error.remedy, error.site)
        failure.step = step
        return failure


class ScheduleWarning(UserWarning):
    """A schedule that runs, but probably not as was meant. It is reported at the line that looks mistaken."""


class CompilerBug(AssertionError):
    """A lowered program broke one of the compiler's own rules. It is never the user's fault."""


def counted(number: int, noun: str) -> str:
    """For messages: "1 dimension", but "2 dimensions"."""
    return f"{number} {noun}{'' if number == 1 else 's'}"
