"""What docs/architecture.md says of the files stays true."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src" / "halidepy"
PAGE = (ROOT / "docs" / "architecture.md").read_text("utf-8")


def files_in_table(heading):
    rows = re.findall(r"^\|.*", PAGE.split(heading + "\n")[1].split("\n#")[0], re.MULTILINE)
    return re.findall(r"`([\w/]+(?:\.py|/))`", "\n".join(rows))


PATH, SKIPPED = files_in_table("## Reading order"), files_in_table("### What the path leaves out")


def length(name):
    return len((SOURCE / name).read_text("utf-8").splitlines())


def imports_of(name):
    for node in ast.walk(ast.parse((SOURCE / name).read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("halidepy."):
            module = node.module.removeprefix("halidepy.").replace(".", "/")
            for each in node.names:
                choices = f"{module}/{each.name}.py", f"{module}/{each.name}/__init__.py", f"{module}.py"
                yield next((file for file in choices if (SOURCE / file).exists()), f"{module}/__init__.py")


def imported_from_outside():
    """The list of passes imports every pass, and the page says that those can be skipped."""
    return {each for name in PATH if name != "lower/passes.py" for each in imports_of(name)} - set(PATH)


def is_listed(name):
    return name.startswith(tuple(SKIPPED))


def test_the_reading_order_is_as_long_as_the_page_says():
    stated = int(re.search(r"about ([\d,]+) lines", PAGE)[1].replace(",", ""))
    assert abs(sum(map(length, PATH)) - stated) <= 150 and stated <= 5300


def test_a_reader_is_told_about_each_file_that_the_path_imports():
    assert {name for name in imported_from_outside() if not is_listed(name)} == set()


def test_every_file_that_it_names_exists():
    ours = re.sub(r"\| [^|]*\.(cpp|h)`[^|]*\|$", "", PAGE, flags=re.MULTILINE)  # the column of Halide's files
    homes = ROOT, SOURCE, SOURCE.parent, SOURCE.parent / "dnn", *(path for path in SOURCE.iterdir() if path.is_dir())
    names = re.findall(r"`([\w/]+(?:\.py|\.ll|/))`", ours)
    assert len(names) > 100
    assert [name for name in names if not any((home / name).exists() for home in homes)] == []
