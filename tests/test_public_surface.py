"""What users may rely on is recorded in public_surface.txt: every public name, member, parameter and flag.

A release's lines must hold in all later ones, so a line may only gain optional parameters at its end. After a
deliberate addition, `python -m tests.test_public_surface` rewrites the file.
"""

import enum
import importlib
import inspect
from pathlib import Path

import numpy as np
import pytest
import typer

import dnn
import halidepy as hl

RECORD = Path(__file__).with_name("public_surface.txt")
MODULES = ["halidepy", "halidepy.imageio", "halidepy.viz", "halidepy.dask", "halidepy.torch", "dnn", "dnn.dask"]
COMMANDS = {"halidepy": "halidepy.cli", "halidepy-dnn": "dnn.cli"}
MADE_BY_THE_LIBRARY = {
    *("Callable", "Derivative", "Dimension", "BufferDimension", "FuncRef", "FuncTupleElementRef", "Stage"),
    "FilledPlan",
    *("OutputImageParam", "Layer", "AsyncArray", "Animation", "Explanation", "Row", "jit()"),
}
"""Users never call these classes, so their constructors are free to change."""


def samples():
    """Some attributes exist only on instances."""
    x, r, f = hl.Var(), hl.RDom([(0, 2)]), hl.Func()
    f[x] = hl.f32(x)
    f[r.x] += 1
    param, image = hl.Param(hl.Int(32)), hl.ImageParam(hl.Int(32), 1)
    return [
        *(x, r, r.x, f, f[x], x + 1, f.update(), param, image, image.dim(0), f.output_buffer(), hl.Pipeline(f)),
        *(hl.Buffer(np.zeros(1)), hl.Target(), hl.Int(32), hl.LoopLevel.root(), hl.Range(), hl.Tuple([x, x])),
        *(hl.Argument(param), hl.AutoschedulerParams(), hl.AutoSchedulerResults(), hl.Plan(0), hl.HalideError("", "")),
        *(dnn.Net(), dnn.Image2BlobParams(), dnn.error("")),
    ]


def parameters(function):
    """Without annotations, and with `=` for a default, whose value the other tests pin."""
    texts, has_star = [], False
    for each in inspect.signature(function).parameters.values():
        prefix = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        if each.kind is each.KEYWORD_ONLY and not has_star:
            texts.append("*")
        has_star |= each.kind in (each.KEYWORD_ONLY, each.VAR_POSITIONAL)
        if each.name != "self" and not each.name.startswith("_"):
            texts.append(prefix + each.name + "=" * (each.default is not each.empty))
    return f"({', '.join(texts)})"


def lines_for(name, value, instances):
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from lines_for(f"{name}.{member}", getattr(value, member), instances)
    elif isinstance(value, enum.EnumType):
        yield f"{name}: {' '.join(value.__members__)}"
    elif inspect.isclass(value):
        yield from lines_for_class(name, value, instances)
    else:
        yield name + (parameters(value) if inspect.isroutine(value) else "")


def lines_for_class(name, cls, instances):
    is_called = inspect.isfunction(cls.__init__) and name.rpartition(".")[2] not in MADE_BY_THE_LIBRARY
    yield name + (parameters(cls.__init__) if is_called else "")
    ours = [base for base in cls.__mro__ if base.__module__.split(".")[0] in ("halidepy", "dnn")]
    members = {member for base in ours for member in (*vars(base), *inspect.get_annotations(base))}
    members |= {member for each in instances if type(each) is cls for member in getattr(each, "__dict__", ())}
    for member in sorted(member for member in members if not member.startswith("_")):
        value = getattr(cls, member, None)
        yield f"{name}.{member}" + (parameters(value) if inspect.isroutine(value) else "")


def lines_for_command(name, module):
    for subcommand, command in sorted(typer.main.get_command(importlib.import_module(module).app).commands.items()):
        yield " ".join(["$", name, subcommand, *("/".join(each.opts + each.secondary_opts) for each in command.params)])


def surface():
    instances = samples()
    lines = [line for name in MODULES for line in lines_for(name, importlib.import_module(name), instances)]
    lines += lines_for_class("halidepy.jit()", type(hl.jit(lambda image: None)), instances)
    return lines + [line for name, module in COMMANDS.items() for line in lines_for_command(name, module)]


def test_it_is_as_recorded():
    pytest.importorskip("dask")
    pytest.importorskip("torch")
    recorded, actual = set(RECORD.read_text("utf-8").splitlines()), set(surface())
    assert sorted(recorded - actual) == [], "these have changed or gone"
    assert sorted(actual - recorded) == [], "these are new: make them private, or document and record them"


if __name__ == "__main__":
    RECORD.write_text("".join(line + "\n" for line in surface()), "utf-8")
