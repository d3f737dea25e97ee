import pytest

from dnn.errors import error
from dnn.importers.protos import Schema, parse_fields

SCHEMA = Schema(
    Tree={"name": (1, "string"), "sizes": (2, "int64[]"), "child": (3, "Tree[]"), "colour": (4, "Colour")},
    enums={"Colour": {"RED": 0, "GREEN": 2}},
)


def test_binary_takes_packed_and_loose_numbers_and_skips_unknown_fields():
    tree = SCHEMA.parse_binary("Tree", b"\x0a\x02ab" + b"\x12\x02\x01\x02" + b"\x10\x03" + b"\x48\x01", "it")
    assert (tree.name, list(tree.sizes), tree.HasField("colour")) == ("ab", [1, 2, 3], False)


def test_an_enum_keeps_a_number_that_it_cannot_name():
    assert SCHEMA.parse_binary("Tree", b"\x20\x07", "it").colour == 7


def test_truncated_binary_is_refused():
    with pytest.raises(error, match="the model is truncated"):
        SCHEMA.parse_binary("Tree", b"\x0a\x05ab", "the model")


def test_text_as_people_save_it():
    text = b'\xef\xbb\xbf# caf\xe9\r\nname: "\xc3\xa9" colour: GREEN\r\nchild { sizes: [1, -2] other { a: 1.5 } }\r\n'
    assert SCHEMA.parse_text("Tree", text, "it") == SCHEMA.new("Tree", name="é", colour=2, child=[{"sizes": [1, -2]}])
    assert parse_fields(text, "it") == {
        "name": ["é"],
        "colour": ["GREEN"],
        "child": [{"sizes": [1, -2], "other": [{"a": [1.5]}]}],
    }


def test_values_without_a_schema():
    fields = parse_fields(b"a: 1e-3, a: .5f; b: true b: False c: <d: 'x' 'y'>", "it")
    assert fields == {"a": [0.001, 0.5], "b": [True, False], "c": [{"d": ["xy"]}]}


@pytest.mark.parametrize("parse", [parse_fields, lambda data, what: SCHEMA.parse_text("Tree", data, what)])
@pytest.mark.parametrize(
    "text", [b"child {", b"}", b"name:", b'name: "a', b"sizes: [1 2]", b"child {" * 5000, b"x {" * 5000, b"\x00" * 9999]
)
def test_bad_text_gets_a_short_error(parse, text):
    with pytest.raises(error, match="the config") as raised:
        parse(text, "the config")
    assert len(str(raised.value)) < 300


@pytest.mark.filterwarnings("error")
def test_a_backslash_that_starts_no_escape_stands_for_itself():
    assert parse_fields(rb'path: "C:\data\\images\777\t\101"', "it") == {"path": ["C:\\data\\images\\777\tA"]}
