"""Warnings about two common slips in a schedule. The program runs, but not in the way that it seems to say."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from halidepy.errors import ScheduleWarning, Site
from halidepy.ir.function import FuncRecord, Function
from halidepy.ir.program import Program, sources_of
from halidepy.ir.schedule import LoopKind
from halidepy.lang.definition import stage_name

_shown: dict[str, dict[Any, Any]] = {}
"""For each file, what Python keeps in a module's `__warningregistry__` so as to show a warning only once."""


def warn_about_slips(program: Program) -> None:
    externs = [func for func, record in program.funcs.items() if record.is_extern]
    stored = {*program.outputs, *externs, *(source for func in externs for source in sources_of(program.funcs[func]))}
    for func, record in program.funcs.items():
        is_inlined = record.schedule.compute is None and len(record.stages) == 1 and func not in stored
        for text, (file, line) in (_on_inlined if is_inlined else _on_updates)(func, record):
            warnings.warn_explicit(text, ScheduleWarning, file, line, Path(file).stem, _shown.setdefault(file, {}))


def _on_inlined(func: Function, record: FuncRecord) -> Iterator[tuple[str, Site]]:
    if any(loop.kind is not LoopKind.SERIAL for loop in record.stages[0].schedule.loops):
        return  # lowering refuses that
    # A bound may be there for the autoscheduler's sake, which is then free to inline the Func.
    bounds = (bound.site for bound in record.schedule.bounds if not record.schedule.was_inlined_on_purpose)
    for site in filter(None, (record.stages[0].schedule.site, record.schedule.storage_site, *bounds)):
        remedy = f"Give it loops and storage of its own with {func.name}.compute_root() or compute_at."
        yield f"{func.name} is inlined, so this directive has no effect. {remedy}", site


def _on_updates(func: Function, record: FuncRecord) -> Iterator[tuple[str, Site]]:
    for index in record.forgotten_updates():
        update = stage_name(func, index)
        cause = f"Directives on {func.name} apply only to its pure definition, so {update} runs as plain serial loops."
        remedy = f"Schedule that too, or call {func.name}.update({index - 1}).unscheduled() if this is meant."
        assert record.stages[0].schedule.site
        yield f"{cause} {remedy}", record.stages[0].schedule.site
