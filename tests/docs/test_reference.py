"""Every public function, class and method has text for the API reference."""

import importlib
import inspect

import pytest

MODULES = ["halidepy", "halidepy.viz", "halidepy.imageio", "halidepy.dask", "dnn"]


def is_ours(value):
    return (getattr(value, "__module__", None) or "").partition(".")[0] in ("halidepy", "dnn")


def has_docstring(value):
    """Python makes one up for a dataclass or a NamedTuple, from its fields."""
    return bool(value.__doc__) and not (inspect.isclass(value) and value.__doc__.startswith(f"{value.__name__}("))


def definitions(owner):
    """The public functions and classes of a module, or the methods and properties of a class, inherited or not."""
    for name in getattr(owner, "__all__", None) or dir(owner):
        value = inspect.getattr_static(owner, name)
        value = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
        if name.startswith("_"):
            continue
        if inspect.ismodule(value) and name in getattr(owner, "__all__", ()):
            yield from definitions(value)
        elif (inspect.isfunction(value) or inspect.isclass(value)) and is_ours(value):
            yield value
            if inspect.isclass(value):
                yield from definitions(value)


@pytest.mark.parametrize("module", MODULES)
def test_public_names_have_docstrings(module):
    if module == "halidepy.dask":
        pytest.importorskip("dask")
    found = list(definitions(importlib.import_module(module)))
    assert found
    assert not sorted({f"{each.__module__}.{each.__qualname__}" for each in found if not has_docstring(each)})
