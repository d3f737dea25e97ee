"""A message as the arguments of C's `printf`."""

from __future__ import annotations

import string
from collections.abc import Sequence

from halidepy.ir.message import Message
from halidepy.ir.types import Type

_CONVERSIONS = {"bool": "%s", "int": "%lld", "uint": "%llu", "float": "%f", "bfloat": "%f"}


def printf_format(message: Message, types: Sequence[Type]) -> tuple[str, list[int]]:
    """The format, and the position among the values of each of its arguments.

    Integers are to be passed in 64 bits, floats as doubles, and a bool as the string "true" or "false".
    """
    parts, positions = [], []
    template = f"{message.text} {message.remedy}".rstrip() if message.is_fatal else message.text + "\n"
    for words, field, _, _ in string.Formatter().parse(template):
        if field == "name":
            words += message.subject.name if message.subject else ""
        parts.append(words.replace("%", "%%").replace("\0", " "))
        if field not in (None, "name"):
            positions.append(int(field))
            parts.append(_CONVERSIONS[types[int(field)].kind])
    return "".join(parts), positions
