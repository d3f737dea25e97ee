"""MkDocs calls these while it builds the manual, to put the explorer's page for the README's blur into the site.

That page is not in the repository, so a link to it would be dead on a Git host. The Markdown only names its path, and
the name becomes a link here.
"""

import ast
import re

import numpy as np
from mkdocs.structure.files import File

from halidepy import viz
from tools.lessons import ROOT

PATH = "pictures/explore.html"


def on_files(files, config):
    files.append(File.generated(config, PATH, content=viz.explore(blur_of_the_readme())))


def on_page_markdown(markdown, page, files, **_):
    address = files.get_file_from_path(PATH).url_relative_to(page.file)
    return markdown.replace(f"`{PATH}`", f"[{PATH}]({address})")


def blur_of_the_readme():
    """Only the example's imports and its function are run, since the rest would compile it and blur a picture."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    example = ast.parse(next(block for block in blocks if "def blur(" in block))
    example.body = [each for each in example.body if isinstance(each, ast.Import | ast.ImportFrom | ast.FunctionDef)]
    names = {}
    exec(compile(example, "README.md", "exec"), names)
    return names["blur"].trace(np.zeros((1280, 1920), np.float32))
