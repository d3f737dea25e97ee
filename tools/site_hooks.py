"""MkDocs calls these while it builds the manual, so that a new lesson or a new public name needs no entry anywhere."""

import json
from pathlib import Path

import griffe

from tools.animations import with_frames
from tools.lessons import ROOT, all_lessons, by_part
from tools.reference import DIRECTIVE_PAGES, index_names, link_directives

# The sections of halidepy's API page, and the modules that fill each.
TOPICS = {
    "Funcs and reductions": ["func", "expr", "rdom", "reductions", "references", "scatter"],
    "Inputs and outputs": ["buffer", "parameters", "lang", "argument"],
    "Running": ["jit", "interpret", "pipeline", "callable", "plan", "runnable", "errors"],
    "Schedules": ["stage", "levels", "schedule", "autoschedule"],
    "Types and operators": ["types", "operators", "maths", "lerp", "bits", "random", "effects"],
    "Fixed point": ["fixed_point"],
    "Gradients": ["derivative"],
    "Generators": ["generator", "generator_fields"],
    "Storing a pipeline": ["serialize", "parameter"],
    "Targets": ["target", "queries"],
}


def on_config(config):
    """Lists the lessons under Tutorials, and the applications under Gallery."""
    (section,) = (entry["Tutorials"] for entry in config.nav if "Tutorials" in entry)
    for part, lessons in by_part(all_lessons()).items():
        section.append({part: [{f"{each.number}. {each.title}": f"tutorials/{each.name}.md"} for each in lessons]})
    (section,) = (entry["Gallery"] for entry in config.nav if "Gallery" in entry)
    section += (f"gallery/{source.stem}.md" for source in sorted((ROOT / "examples" / "gallery").glob("[a-z]*.py")))


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri in DIRECTIVE_PAGES:
        return link_directives(markdown)
    return with_public_names(markdown) if page.file.src_uri == "api/halidepy.md" else markdown


def on_page_content(html, page, **_):
    return with_frames(html, Path(page.file.abs_src_path).parent)


def on_post_build(config):
    """Adds the reference's names to the index that the search plugin has just written."""
    file = Path(config.site_dir, "search", "search_index.json")
    index = json.loads(file.read_text("utf-8"))
    index_names(index)
    file.write_text(json.dumps(index, separators=(",", ":")), "utf-8")


def with_public_names(markdown):
    """Lists halidepy's public names by topic, since there are too many for one alphabet."""
    package = griffe.load("halidepy", search_paths=[ROOT / "src"])
    topic_of = {module: topic for topic, modules in TOPICS.items() for module in modules}
    sections = {topic: [] for topic in [*TOPICS, "Others"]}
    for name in map(str, package.exports):
        module, member = package[name].target_path.rsplit(".", 1)
        # The source is read, not run, which finds no docstring or signature for names bound as in `u8, u16 = ...`.
        is_found = member in package.modules_collection[module].members
        sections[topic_of.get(module.rpartition(".")[2], "Others")].append((name, is_found))

    for topic, names in sections.items():
        markdown += f"\n## {topic}\n" if names else ""
        if bare := [f"`{name}`" for name, is_found in names if not is_found]:
            markdown += f"\nBesides those below, there are {', '.join(bare)}.\n"
        for name in (name for name, is_found in names if is_found):
            markdown += f"\n::: halidepy.{name}\n    options: {{heading_level: 3, show_root_heading: true}}\n"
    return markdown
