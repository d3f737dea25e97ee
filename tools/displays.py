"""What Jupyter would show for a value, as Markdown that reads on a Git host too: pictures become small files."""

import base64
import html
import io
import pprint
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from tools.lessons import fenced

_METHODS = {
    "image/svg+xml": "_repr_svg_",
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "text/markdown": "_repr_markdown_",
    "text/html": "_repr_html_",
}
_IMAGE_TAG = re.compile(r"<img\b([^>]*)>")
_ALT = re.compile(r'\salt="([^"]*)"')
_EMBEDDED = re.compile(r'src="data:(image/[\w+]+);base64,([^"]+)"')
_KEPT_AS_THEY_ARE = {"image/gif": "gif", "image/svg+xml": "svg"}
_LARGEST_PNG = 24_000  # bytes; a diagram is smaller than this, and a photo is not
_LONGEST_SIDE = 1200


class Pictures:
    """The picture files of one page, in a folder beside it."""

    def __init__(self, folder: str) -> None:
        self.folder, self.files = folder, dict[str, bytes]()

    def add(self, data: bytes, kind: str) -> str:
        """Takes a picture of a MIME type, and returns its address from the page."""
        data, extension = (data, _KEPT_AS_THEY_ARE[kind]) if kind in _KEPT_AS_THEY_ARE else _made_small(data)
        name = f"{self.folder}/{len(self.files) + 1}.{extension}"
        self.files[name] = data
        return name

    def save(self, pages: Path) -> None:
        for name, data in self.files.items():
            (pages / name).parent.mkdir(exist_ok=True)
            (pages / name).write_bytes(data)


def as_markdown(value: object, pictures: Pictures, alternative_texts: Sequence[str] = ()) -> str:
    """Each picture takes the next alternative text. One in HTML keeps its own when there is none left."""
    texts = iter(alternative_texts)
    markdown = _from_value(value, pictures, texts)
    if (spare := next(texts, None)) is not None:
        raise ValueError(f"There is no picture for the alternative text {spare!r}.")
    return markdown


def markdown_picture(text: str, address: str) -> str:
    escaped = re.sub(r"[][\\`*_]", r"\\\g<0>", html.escape(text, quote=False))
    return f"![{escaped}]({address})"


def _from_value(value: object, pictures: Pictures, texts: Iterator[str]) -> str:
    if value is None:
        return ""
    forms = _forms(value)
    for kind in "image/gif", "image/svg+xml", "image/png", "image/jpeg":
        if data := forms.get(kind):
            if isinstance(data, str):
                data = data.encode() if kind == "image/svg+xml" else base64.b64decode(data)
            return markdown_picture(_next_text(texts), pictures.add(data, kind))
    if "text/markdown" in forms:
        return forms["text/markdown"]
    if "text/html" in forms:
        return _from_html(forms["text/html"], pictures, texts)
    return fenced(forms.get("text/plain") or pprint.pformat(value, width=100, sort_dicts=False), "text")


def _next_text(texts: Iterator[str], default: str = "") -> str:
    if text := next(texts, default).strip():
        return text
    raise ValueError('A picture has no alternative text. Begin its cell with: # %% alt="What the picture shows"')


def _forms(value: object) -> dict:
    """The value's forms by MIME type, from the methods of IPython's display protocol."""

    def call(method: str, **options: object) -> object:
        result = getattr(value, method)(**options) if hasattr(type(value), method) else None
        return result[0] if isinstance(result, tuple) else result  # the second of a pair is metadata

    forms = {kind: call(method) for kind, method in _METHODS.items()}
    forms |= call("_repr_mimebundle_", include=None, exclude=None) or {}
    return {kind: form for kind, form in forms.items() if form is not None}


def _made_small(data: bytes) -> tuple[bytes, str]:
    image = Image.open(io.BytesIO(data))
    if image.format == "PNG" and len(data) <= _LARGEST_PNG:
        return data, "png"
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    file = io.BytesIO()
    on_white.convert("RGB").save(file, "JPEG", quality=80, optimize=True)
    return file.getvalue(), "jpg"


def _from_html(source: str, pictures: Pictures, texts: Iterator[str]) -> str:
    """Git hosts drop embedded pictures, so those become files. A blank line would end the block of HTML."""

    def described(tag: re.Match[str]) -> str:
        own = _ALT.search(tag[1])
        text = _next_text(texts, html.unescape(own[1]) if own else "")
        return f'<img alt="{html.escape(text)}"{_ALT.sub("", tag[1])}>'

    source = _IMAGE_TAG.sub(described, source)
    source = _EMBEDDED.sub(lambda found: f'src="{pictures.add(base64.b64decode(found[2]), found[1])}"', source)
    return "<div>\n" + re.sub(r"\n(?=[ \t]*\n)", "&#10;", source.strip()) + "\n</div>"
