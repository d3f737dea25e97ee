"""Protocol buffers without protoc: declare the few fields that an importer reads, and parse files with them.

    schema = Schema(
        Net={"name": (1, "string"), "layer": (100, "Layer[]")},
        Layer={"top": (4, "string[]"), "phase": (10, "Phase")},
        enums={"Phase": {"TRAIN": 0, "TEST": 1}},
    )
    net = schema.parse_binary("Net", data, "the caffemodel")

Fields that are not declared are skipped. Every singular field answers `HasField`, an enum keeps numbers that it has no
name for, and a protobuf map is declared as what it is on the wire: a repeated message of key (1) and value (2).
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory, text_format

from dnn.errors import error

MAX_NESTING = 100
"""How deep messages may nest in text. It is also the protobuf package's own limit for binary files."""

_Field = descriptor_pb2.FieldDescriptorProto
_CLOSING = {"{": "}", "<": ">"}
# An escaped backslash, or one that starts no escape, as in a Windows path. Both mean a backslash.
_BACKSLASH = re.compile(r"""\\\\|\\(?!['"abfnrtvxuU0-3]|[4-7](?![0-7]{2}))""")

Fields = dict[str, list[Any]]
"""A message read without a schema: each field's values in file order, as int, float, bool, str or Fields."""


class Schema:
    """Message classes made from {field: (number, type)} tables. A type ending in `[]` is repeated."""

    def __init__(
        self, *, enums: Mapping[str, Mapping[str, int]] | None = None, **messages: Mapping[str, tuple[int, str]]
    ) -> None:
        enums = enums or {}
        file = descriptor_pb2.FileDescriptorProto(name="schema", syntax="editions", edition=descriptor_pb2.EDITION_2023)
        for name, values in enums.items():  # The first value of each must be 0.
            enum = file.enum_type.add(name=name)
            for label, number in values.items():
                enum.value.add(name=label, number=number)
        for name, fields in messages.items():
            declared = file.message_type.add(name=name)
            for label, (number, spelling) in fields.items():
                kind = spelling.removesuffix("[]")
                field = declared.field.add(name=label, number=number)
                field.label = _Field.LABEL_OPTIONAL if kind == spelling else _Field.LABEL_REPEATED
                if kind in messages or kind in enums:
                    field.type = _Field.TYPE_ENUM if kind in enums else _Field.TYPE_MESSAGE
                    field.type_name = f".{kind}"
                else:
                    field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
        self._pool = descriptor_pool.DescriptorPool()
        self._pool.Add(file)

    def new(self, name: str, /, **fields: Any) -> Any:
        """A message of the named type. Nested messages may be given as dictionaries."""
        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(name))(**fields)

    def parse_binary(self, name: str, data: bytes, what: str) -> Any:
        """The message that `data` holds. `what` names the file in an error."""
        parsed = self.new(name)
        try:
            parsed.ParseFromString(data)
        except message.DecodeError as cause:
            raise error(f"{what} is truncated, damaged, nested too deeply or of another format: {cause}") from None
        return parsed

    def parse_text(self, name: str, data: bytes, what: str) -> Any:
        """The message that `data` spells in protobuf's text format."""
        with _text(data, what) as text:
            return text_format.Merge(text, self.new(name), allow_unknown_field=True, max_recursion_depth=MAX_NESTING)


def parse_fields(data: bytes, what: str) -> Fields:
    """Text format with no schema, for files in which anyone may invent a field. Enum values become strings."""
    with _text(data, what) as text:
        return _fields(text_format.Tokenizer(text.split("\n")), closing="", depth=0)


@contextmanager
def _text(data: bytes, what: str) -> Iterator[str]:
    try:
        # Comments come in every encoding, and must not stop a file from loading.
        yield _BACKSLASH.sub(r"\\\\", data.decode("utf-8-sig", errors="replace"))
    except text_format.ParseError as cause:
        raise error(f"{what} is not valid protobuf text in UTF-8: {_shortened(str(cause))}") from None
    except RecursionError:  # The protobuf package does not count depth while it skips an unknown field.
        raise error(f"{what} nests messages more than {MAX_NESTING} deep") from None


def _shortened(complaint: str) -> str:
    """The parser quotes the whole line, which is long and unprintable when the file is not text."""
    printable = "".join(letter if letter.isprintable() else "?" for letter in complaint)
    return printable if len(printable) < 200 else f"{printable[:100]} ... {printable[-80:]}"


def _fields(tokens: Any, closing: str, depth: int) -> Fields:
    if depth > MAX_NESTING:
        raise tokens.ParseError(f"Messages nest more than {MAX_NESTING} deep.")
    fields: Fields = {}
    while not tokens.LookingAt(closing):
        if tokens.AtEnd():
            raise tokens.ParseErrorPreviousToken(f'The file ends before a closing "{closing}".')
        values = fields.setdefault(tokens.ConsumeIdentifier(), [])
        if not tokens.TryConsume(":") and tokens.token not in _CLOSING:
            raise tokens.ParseError('Expected ":" or "{".')
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_value(tokens, depth))
                if not tokens.LookingAt("]"):
                    tokens.Consume(",")
        else:
            values.append(_value(tokens, depth))
        if tokens.token in (",", ";"):
            tokens.NextToken()
    tokens.NextToken()
    return fields


def _value(tokens: Any, depth: int) -> Any:
    token = tokens.token
    if token in _CLOSING:
        tokens.NextToken()
        return _fields(tokens, _CLOSING[token], depth + 1)
    if token.startswith(("'", '"')):
        return tokens.ConsumeString()
    if token.lower() in ("true", "false"):
        return tokens.ConsumeBool()
    if token.isidentifier() and token not in ("inf", "nan"):
        return tokens.ConsumeIdentifier()
    return tokens.ConsumeInteger() if token.lstrip("-").isdigit() else tokens.ConsumeFloat()
