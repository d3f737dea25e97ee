"""A browser cannot pause a GIF, so the site gives each one's frames to docs/animations.js, which plays them.

The frames are cut into tiles. One picture, the atlas, holds each distinct tile once, and a frame is a list of the tiles
that differ from the frame before. Both go in the page itself, since a page opened from a disk may not fetch files.
"""

import base64
import html
import io
import json
import math
import re
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from PIL import Image, ImageSequence

_GIF_TAG = re.compile(r'<img\b(?=[^>]*\ssrc="([^":]+\.gif)")')
_TILE = 32
_USUAL_MILLISECONDS = 100  # what browsers give a frame that names no time


def with_frames(page: str, folder: Path) -> str:
    """The HTML, with a `data-animation` on each GIF. Their addresses start from the folder."""

    def tag(found: re.Match[str]) -> str:
        animation = _cut_into_tiles(folder / unquote(html.unescape(found[1])))
        return f'<img data-animation="{html.escape(json.dumps(animation, separators=(",", ":")))}"'

    return _GIF_TAG.sub(tag, page)


def _cut_into_tiles(path: Path) -> dict[str, object]:
    """A frame's changes are pairs of a place in the picture and a place in the atlas. Places count along the rows."""
    in_atlas: dict[bytes, int] = {}
    frames, previous = [], None
    with Image.open(path) as gif:
        width, height = gif.size
        for frame in ImageSequence.Iterator(gif):
            tiles = _tiles_of(frame)
            changed = range(len(tiles)) if previous is None else np.flatnonzero((tiles != previous).any(axis=1))
            changes = [(int(place), in_atlas.setdefault(tiles[place].tobytes(), len(in_atlas))) for place in changed]
            frames.append((frame.info.get("duration") or _USUAL_MILLISECONDS, changes))
            previous = tiles
    return {"width": width, "height": height, "tile": _TILE, "atlas": _atlas(list(in_atlas)), "frames": frames}


def _tiles_of(frame: Image.Image) -> np.ndarray:
    """A row of bytes for each tile."""
    columns, rows = (math.ceil(side / _TILE) for side in frame.size)
    padded = np.asarray(frame.convert("RGBA").crop((0, 0, columns * _TILE, rows * _TILE)))
    return padded.reshape(rows, _TILE, columns, -1).swapaxes(1, 2).reshape(rows * columns, -1)


def _atlas(tiles: list[bytes]) -> str:
    """The address of a square picture of the tiles."""
    side = math.ceil(math.sqrt(len(tiles)))
    atlas, file = Image.new("RGBA", (side * _TILE, side * _TILE)), io.BytesIO()
    for place, tile in enumerate(tiles):
        atlas.paste(Image.frombytes("RGBA", (_TILE, _TILE), tile), (place % side * _TILE, place // side * _TILE))
    atlas.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
