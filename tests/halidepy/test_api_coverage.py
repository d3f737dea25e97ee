"""docs/halide.md against the public names of the real Halide."""

import ast
import inspect
import re
from enum import Enum
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

import halidepy as hl
from halidepy.lang.jit import Jitted

PAGE = (Path(__file__).parents[2] / "docs" / "halide.md").read_text(encoding="utf-8")

# In Halide these inherit from what they stand for. Ours are replaced by the thing itself when a Generator runs.
DECLARATIONS = {"InputBuffer", "InputScalar", "OutputBuffer", "OutputScalar"}


def names_in_table(heading, columns=slice(None)):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = [" ".join(line.split("|")[1:][columns]) for line in section.splitlines() if line.startswith("|")]
    return set(re.findall(r"`([\w.*]+)`", "\n".join(rows)))


def public(owner):
    return [name for name in dir(owner) if not name.startswith("_")]


def with_attributes(owner):
    """An instance, where some attributes exist only on those."""
    if isinstance(owner, type) and issubclass(owner, Enum):
        return [owner, next(iter(owner))]
    samples = [hl.Target(), hl.Range(), hl.Param(hl.Bool()), hl.Argument(hl.Param(hl.Bool()))]
    samples += [hl.AutoschedulerParams(), hl.AutoSchedulerResults(), hl.VarOrRVar("x")]
    return [owner, *(sample for sample in samples if type(sample) is owner)]


@pytest.fixture(scope="module")
def halides_names():
    """Whether we have each of Halide's names, and each member of the classes that we have."""
    halide = pytest.importorskip("halide")
    found = {name: name in hl.__all__ for name in public(halide) if name != "imageio"}
    for name in [name for name, present in found.items() if present and name not in DECLARATIONS]:
        if isinstance(getattr(halide, name), type) or name == "BoundaryConditions":
            owners = with_attributes(getattr(hl, name))
            for member in public(getattr(halide, name)):
                found[f"{name}.{member}"] = any(member in dir(owner) or hasattr(owner, member) for owner in owners)
    return found


def matches(name, pattern):
    return fnmatchcase(name, f"*{pattern}" if pattern.startswith(".") else pattern)


def test_every_missing_name_is_listed(halides_names):
    patterns = names_in_table("Left out")
    missing = [name for name, present in halides_names.items() if not present]
    assert [name for name in missing if not any(matches(name, pattern) for pattern in patterns)] == []


def test_every_listed_name_is_halides_and_is_missing(halides_names):
    presence = {
        pattern: {present for name, present in halides_names.items() if matches(name, pattern)}
        for pattern in names_in_table("Left out")
    }
    assert sorted(pattern for pattern, found in presence.items() if found != {False}) == []


def own_members(owner):
    """The public ones that our classes define, those that methods set on an instance included."""
    names = set()
    for base in (base for base in owner.__mro__ if base.__module__.startswith("halidepy")):
        nodes = ast.walk(ast.parse(inspect.getsource(base)))
        stores = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
        names |= {*vars(base), *(node.attr for node in stores if ast.unparse(node.value) == "self")}
    return {name for name in names if not name.startswith("_")}


def test_every_addition_is_listed(halides_names):
    halide = pytest.importorskip("halide")
    added = {name for name in hl.__all__ if not name.startswith("_")} - set(halides_names)
    classes = {name: getattr(hl, name) for name in hl.__all__ if isinstance(getattr(hl, name), type)}
    for name, owner in (classes | {"jit": Jitted}).items():
        inherited = own_members(hl.HalideError) if owner is hl.PlanError else set()
        theirs = set(dir(getattr(halide, name, None)))
        added |= {f"{name}.{member}" for member in own_members(owner) - theirs - inherited}
    assert added == names_in_table("Additions", columns=slice(1))


def functions_of_both():
    halide = pytest.importorskip("halide")
    for name in (name for name in hl.__all__ if hasattr(halide, name) and name not in DECLARATIONS):
        theirs, ours = getattr(halide, name), getattr(hl, name)
        if inspect.isfunction(ours):
            yield name, theirs, ours
        elif isinstance(ours, type) or inspect.ismodule(ours):
            for member in ["__init__", *public(theirs)]:
                if inspect.isfunction(function := getattr(ours, member, None)):
                    yield f"{name}.{member}", getattr(theirs, member), function


def test_halides_keywords_are_ours_too():
    """pybind11 lists each overload in the docstring. Those of ours that take any keyword check it when called."""
    refused, count = set(), 0
    for name, theirs, ours in functions_of_both():
        parameters = inspect.signature(ours).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            keywords = set(re.findall(r"(?:\(|, )(?!self|arg\d)(\w+): ", theirs.__doc__ or ""))
            refused |= {f"{name}({word})" for word in keywords - {*parameters, *vars(ours).get("_other_keywords", ())}}
            count += len(keywords)
    assert count > 300
    assert refused == {
        "AutoschedulerParams.__init__(autoscheduler_params)",  # these two are Halide's slips for name and extra
        "AutoschedulerParams.__init__(target)",
        "Module.__init__(name)",  # ours come only from compile_to_module
        "Module.__init__(target)",
    }


def test_another_keyword_reaches_the_same_parameter():
    x, (f, g) = hl.Var("x"), hl.funcs("f g")
    f[x] = x
    g[x] = f[x]
    f.compute_at(loop_level=hl.LoopLevel(g, x))
    assert g.loop_nest().index("for x") < g.loop_nest().index("produce f")
    assert hl.Buffer(hl.Bool(), [8]).cropped(rect=[(2, 3)]).translated(delta=[1]).dim(0).max() == 5


def test_every_public_function_has_a_docstring():
    assert [
        name for name in hl.__all__ if inspect.isfunction(getattr(hl, name)) and not getattr(hl, name).__doc__
    ] == []


def test_every_supported_name_exists():
    assert names_in_table("Supported") - set(hl.__all__) == set()
