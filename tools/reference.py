"""What the API reference needs beyond the docstrings: links to and from the directives, and names to search by."""

import re
from functools import cache

import griffe
from markdown.extensions.toc import slugify

from tools.lessons import ROOT

DIRECTIVE_PAGES = "scheduling.md", "gpu.md"
# A name in backticks, with any arguments.
CODE = re.compile(r"`(\w+)(\([^`]*\))?`")
# The section for each directive that no table has a row for.
OTHER_SECTIONS = {
    "never_partition_all": ("scheduling.md", "The loops of one stage"),
    "always_partition_all": ("scheduling.md", "The loops of one stage"),
    "update": ("scheduling.md", "The loops of one stage"),
    "atomic": ("scheduling.md", "Reductions"),
    "allow_race_conditions": ("scheduling.md", "Reductions"),
    "rfactor": ("scheduling.md", "Reductions"),
    "copy_to_device": ("gpu.md", "Copies"),
    "copy_to_host": ("gpu.md", "Copies"),
}
STAGE_ONLY = {"rfactor", "unscheduled"}
CLASSES_WITH_DIRECTIVES = {"Func", "Stage", "LoopDirectives", "PlacementDirectives", "GpuDirectives"}


def directive_rows(markdown):
    """The number, the section and the first cell of each line in a table of directives."""
    section, is_in_table = "", False
    for number, line in enumerate(markdown.split("\n")):
        if line.startswith("## "):
            section = line.removeprefix("## ")
        is_in_table = line.startswith("| Directive |") or (is_in_table and line.startswith("|"))
        if is_in_table:
            yield number, section, line.split("|")[1]


@cache
def sections():
    """For each directive, the page and the section that describe it."""
    found = {}
    for page in DIRECTIVE_PAGES:
        for _, section, cell in directive_rows((ROOT / "docs" / page).read_text("utf-8")):
            found |= {name: (page, section) for name, _ in CODE.findall(cell) if not name.startswith("_")}
    return found | OTHER_SECTIONS


def link_directives(markdown):
    """Makes each directive in a page's tables a link to its entry in the reference."""

    def link(code):
        owner = "Stage" if code[1] in STAGE_ONLY else "Func"
        return f"[{code[0]}](api/halidepy.md#halidepy.{owner}.{code[1]})" if code[1] in sections() else code[0]

    lines = markdown.split("\n")
    for number, _, cell in directive_rows(markdown):
        lines[number] = lines[number].replace(cell, CODE.sub(link, cell), 1)
    return "\n".join(lines)


class Reference(griffe.Extension):
    """mkdocstrings calls these as it reads the source."""

    def on_function_instance(self, *, func, **_):
        """Ends a directive's text with a link to the section that describes it."""
        if func.docstring and func.parent.name in CLASSES_WITH_DIRECTIVES and func.name in sections():
            page, section = sections()[func.name]
            func.docstring.value += f"\n\nSee [{section}](../{page}#{slugify(section, '-')})."

    def on_class_members(self, *, cls, **_):
        if cls.name == "ReadByIndex":
            cls.del_member("__call__")  # it only raises, to say that square brackets are meant
        elif cls.docstring and any(str(base).endswith("Enum") for base in cls.bases):
            # Members with no text of their own are listed in one paragraph.
            bare = [name for name, member in cls.members.items() if member.is_attribute and not member.docstring]
            for name in bare:
                cls.del_member(name)
            if bare:
                cls.docstring.value += f"\n\nMembers: {', '.join(f'`{name}`' for name in bare)}."


def spellings(path):
    """The ways in which a reader may write a name. The first is how a program does."""
    package, _, name = path.partition(".")
    last = name.rpartition(".")[2]
    if package == "dnn":
        return [path, name, last, f"cv2.{path}", f"cv.{path}", f"cv2.dnn_{name}"]
    if name.partition(".")[0] in ("viz", "imageio", "dask", "torch"):
        return [path, name, last]
    return [f"hl.{name}", name, last, path, f"halide.{name}"]


def index_names(index):
    """Lets the search find each entry of the reference by its full name, which its heading does not show."""
    index["config"]["fields"]["names"] = index["config"]["fields"]["title"]
    for entry in index["docs"]:
        page, _, path = entry["location"].partition("#")
        if page.startswith("api/") and "." in path:
            names = spellings(path)
            entry["title"] = names[0]
            # The search matches prefixes, and favours rare words. So the path makes each word as rare as the next, and
            # a shorter name counts for more: `blobFromImage` then comes before `blobFromImages`.
            entry["names"] = " ".join(f"{name}/{path}" for name in dict.fromkeys(names))
            entry["boost"] = 1 + 4 / len(path.partition(".")[2])
