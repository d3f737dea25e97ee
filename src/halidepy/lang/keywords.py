"""Halide's other names for a parameter. It has an overload for each kind of argument, where we have one function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from halidepy.errors import HalideTypeError

Wrapped = TypeVar("Wrapped", bound=Callable[..., Any])


def also_takes(**ours_for: str) -> Callable[[Wrapped], Wrapped]:
    """Under `@also_takes(rect="dimension")`, the keyword `rect=` means `dimension=`."""

    def decorate(function: Wrapped) -> Wrapped:
        @functools.wraps(function)
        def renaming(*args: Any, **named: Any) -> Any:
            renamed = {ours_for.get(keyword, keyword): value for keyword, value in named.items()}
            if len(renamed) < len(named):
                cause = f"Two of the keywords {', '.join(named)} name the same argument of {function.__name__}."
                raise HalideTypeError(cause, "Give only one of them.")
            return function(*args, **renamed)

        vars(renaming)["_other_keywords"] = ours_for
        return cast(Wrapped, renaming)

    return decorate
