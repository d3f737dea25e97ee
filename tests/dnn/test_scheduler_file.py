import pytest

import dnn
from dnn import scheduler_file
from dnn.kernels.machine import Tile
from dnn.scheduler_file import Choice, Directive

TEXT = """%YAML:1.0
patterns:
  strip:
    split: { y: rows }  # a symbol
    parallel: yo
scheduling:
  layer:
    split: { c: 4 }
    pattern: strip
    params: { rows: 2 }
    split: { x: 8 }
    fuse: { src: [xo, yi, co], dst: t }
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "s.yml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return scheduler_file.read(tmp_path / "s.yml")

    return read


def test_directives_keep_their_order_and_lines(read):
    assert read(TEXT).functions["layer"].directives == (
        Directive("split", ("c",), 8, 4),
        Directive("split", ("y",), 4, 2),
        Directive("parallel", ("yo",), 5),
        Directive("split", ("x",), 11, 8),
        Directive("fuse", ("xo", "yi", "co", "t"), 12),
    )


@pytest.mark.parametrize(
    "saved", ["\ufeff" + TEXT.replace("\n", "\r\n"), TEXT.replace("%YAML:1.0", "---"), TEXT.rstrip()]
)
def test_files_as_editors_save_them(read, saved):
    assert read(saved) == read(TEXT)


def test_a_tuned_file_of_version_1_opens(read):
    """Users keep these files. Add a text for each new version, and never change this one."""
    text = "%YAML:1.0\nhalidepy: 1\nkernels:\n  conv3:\n    tile: [4, 6]\n    winograd: 0\n  fc: {winograd: 1}\n"
    assert read(text).kernels == {"conv3": Choice(Tile(4, 6), False), "fc": Choice(winograd=True)}


def test_a_tuned_file_states_its_version():
    assert scheduler_file.format_kernels({}).splitlines()[:2] == ["%YAML:1.0", "halidepy: 1"]


def test_choices_are_read_as_written(read):
    choices = {"a: b\n#\u00e9": Choice(Tile(2, 6), False), "12": Choice(Tile(1, 3)), "no": Choice(winograd=True)}
    assert read(scheduler_file.format_kernels(choices)).kernels == choices
    assert read(scheduler_file.format_kernels({})).kernels == {}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("parallel", "paralel"), "line 5: 'paralel' is not a directive"),
        (TEXT.replace("rows: 2", "row: 2"), "line 4: 'rows' is neither.* entry 'layer'"),
        (TEXT.replace("c: 4", "c: 0"), "line 8: '0' is neither"),
        (TEXT.replace("c: 4", "c:4"), "line 8: split needs a loop, a colon, a space"),
        (TEXT.replace("pattern: strip", "pattern: stripe"), "line 9: there is no pattern 'stripe'"),
        (TEXT.replace(", dst: t", ""), "line 12: fuse needs"),
        (TEXT.replace("    params", "\tparams"), "line 10: this is not YAML"),
        (TEXT + "  layer: {}", "line 13: 'layer' is given twice"),
        (TEXT + "    unroll: x\n" * 70, "too many directives"),
        (TEXT + "\0", "line 13: this is not YAML"),
        (TEXT.encode("utf-16"), "UTF-8"),
        ("# nothing", "the file is empty"),
        ("- a", "line 1: expected 'name: value' pairs"),
        ("a: &a [1]\nb: [*a, *a]", "line 2: aliases"),
        ("[" * 5000, "nested too deeply"),
        ("#" * 600_000, "too large"),
        ("kernels: {}", "needs 'halidepy: 1'"),
        ("halidepy: 2\nsections_to_come: {}", "line 1: this release reads 'halidepy: 1', not 2; upgrade"),
        ('scheduling: "\\UFFFFFFFF"', "this is not YAML"),
        ("halidepy: 1\nkernels: {a: {tile: [1]}}", "line 2: a tile is"),
        ("halidepy: 1\nkernels: {a: {winograd: 2}}", "line 2: expected 0 or 1"),
    ],
    ids=lambda value: ascii(value)[-30:],
)
def test_refusals_name_the_file_and_the_line(read, text, message):
    with pytest.raises(dnn.error, match=rf"s\.yml: .*{message}"):
        read(text)
