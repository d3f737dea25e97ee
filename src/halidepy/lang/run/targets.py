"""The target that a method was given, or else its default."""

from __future__ import annotations

import copy
from collections.abc import Callable

from halidepy.errors import HalideError
from halidepy.target import Target


def target_or_default(target: Target | None, default: Callable[[], Target]) -> Target:
    """A copy, since a Target can be changed. An empty `Target()` means the default, as in Halide."""
    if target is None or target == Target():
        target = default()
    if not isinstance(target, Target):
        hint = " Sizes go in one list, as in realize([8, 6])." if isinstance(target, int) else ""
        raise HalideError(f"{target!r} is not a Target.", f'Pass one such as hl.Target("host").{hint}')
    target._require_supported()
    return copy.deepcopy(target)
