"""The names that users give, and names for what they leave unnamed."""

import itertools

from halidepy.errors import HalideError

_serials = itertools.count()


def unique_name(prefix: str) -> str:
    """The `$` keeps it apart from names that people choose, which matters because Vars of one name are one Var."""
    return f"{prefix}${next(_serials)}"


def as_name(name: object) -> str:
    """It is empty if there is none."""
    if not isinstance(name, str | None):
        raise HalideError(f"A name must be a string, not {name!r}.", "Check the order of the arguments.")
    return name or ""


def name_or_unique(name: object, prefix: str) -> str:
    return as_name(name) or unique_name(prefix)
