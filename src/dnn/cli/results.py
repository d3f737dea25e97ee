"""How `run` reports what a network gave: a table, and a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from dnn.blob import Image2BlobParams
from dnn.cli.drawing import Drawing, as_picture, classes_of, draw_boxes, draw_segmentation, find_drawable, save
from dnn.cli.output import print_table, say, spelled
from dnn.errors import error
from dnn.graph import Array


@dataclass
class Report:
    class_names: Sequence[str]
    top: int
    output: Path | None
    drawing: Drawing | None

    def boxes(self, classes: Array, scores: Array, boxes: Array, picture: Image.Image, default: Path) -> None:
        found = list(zip(classes.tolist(), map(self._label, classes), scores.tolist(), boxes))
        rows = [(name, f"{score:.3f}", *map(str, box)) for _, name, score, box in found]
        print_table(["Class"], ["Confidence", "X", "Y", "Width", "Height"], rows)
        draw_boxes(picture, found)
        save(picture, self.output or default)
        say(f"Drew {len(found)} {'box' if len(found) == 1 else 'boxes'} in {self.output or default}")

    def outputs(self, names: Sequence[str], results: Sequence[Array]) -> None:
        """The best classes of a single vector, and otherwise each output's shape and range."""
        if len(results) == 1 and results[0].size in results[0].shape:
            scores = results[0].ravel().astype(float)
            best = np.argsort(-scores, kind="stable")[: self.top]
            print_table(["Class"], ["Score"], [(self._label(number), f"{scores[number]:.4f}") for number in best])
        else:
            rows = [
                (name, spelled(result.shape), *(f"{f(result):.4g}" if result.size else "" for f in (np.min, np.max)))
                for name, result in zip(names, results)
            ]
            print_table(["Output", "Shape"], ["Least", "Greatest"], rows)

    def draw(
        self, results: Sequence[Array], picture: Image.Image | None = None, prepared: Image2BlobParams | None = None
    ) -> None:
        """`picture` is what the network saw, grey if it saw one channel, and `prepared` how that became a blob."""
        if self.output is None:
            return
        if (found := find_drawable(results, self.drawing)) is None:
            shapes = ", ".join(spelled(result.shape) for result in results)
            wanted = f"a {self.drawing}" if self.drawing else "boxes, a segmentation or a picture"
            raise error(f"there is nothing to draw in {self.output}: no output ({shapes}) is {wanted}")
        drawing, planes = found
        if drawing is Drawing.SEGMENTATION:
            classes = classes_of(planes)
            numbers, counts = np.unique(classes, return_counts=True)
            largest = np.argsort(-counts, kind="stable")[: self.top]
            rows = [(self._label(numbers[n]), f"{counts[n] / classes.size:.1%}") for n in largest]
            print_table(["Class"], ["Area"], rows)
            drawn = draw_segmentation(classes, picture.convert("RGB") if picture else None)
        else:
            # Other channels than went in, such as a depth from colours, cannot be on the input's scale.
            drawn = as_picture(planes, prepared if picture and len(picture.getbands()) == len(planes) else None)
        save(drawn, self.output)
        say(f"Saved a {drawing} of {spelled(drawn.size)} in {self.output}")

    def _label(self, number: int) -> str:
        return self.class_names[number] if 0 <= number < len(self.class_names) else f"class {number}"
