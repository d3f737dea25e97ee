"""The model formats: their file extensions, and their importers, each loaded only when it is first needed."""

import importlib
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dnn import collector
from dnn.errors import error
from dnn.graph import Graph
from dnn.importers.files import Source, name_of


class Format(NamedTuple):
    importer: str
    model_extensions: tuple[str, ...]
    config_extension: str | None = None

    def read(self, model: Source | None, config: Source | None = None, **options: Any) -> Graph:
        """Either file may be a path or a buffer. As in OpenCV, an empty path for the optional one means none."""
        model, config = (None if isinstance(source, str) and not source else source for source in (model, config))
        if self.config_extension is None and config is not None:
            raise error("a model in this format is one file, and takes no config", name_of(config))
        if model is None and config is None:
            raise error("no file was given")
        module = importlib.import_module(f"dnn.importers.{self.importer}")
        # A number that is too large for float32 becomes infinite, as it does in C.
        with np.errstate(all="ignore"), collector.paused():
            graph: Graph = module.read(model, config, **options)
        return graph


ONNX = Format("onnx", (".onnx",))
CAFFE = Format("caffe", (".caffemodel",), ".prototxt")
DARKNET = Format("darknet", (".weights",), ".cfg")
TENSORFLOW = Format("tensorflow", (".pb",), ".pbtxt")
TFLITE = Format("tflite", (".tflite",))
TORCH = Format("torch7", (".t7", ".net"))
INTEL_IR = Format("openvino_ir", (".bin",), ".xml")

FRAMEWORKS = {
    "onnx": ONNX,
    "caffe": CAFFE,
    "darknet": DARKNET,
    "tensorflow": TENSORFLOW,
    "tflite": TFLITE,
    "torch": TORCH,
    "dldt": INTEL_IR,
    "openvino": INTEL_IR,
}


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def named(framework: str) -> Format:
    if framework.lower() not in FRAMEWORKS:
        raise error(f"unknown framework '{framework}'; the choices are {', '.join(FRAMEWORKS)}")
    return FRAMEWORKS[framework.lower()]


def identify(first: Source, second: Source, framework: str) -> tuple[Format, Source, Source]:
    """The format of two files in either order, then the model and the config."""
    found = [next((each for each in FRAMEWORKS.values() if _role(each, source)), None) for source in (first, second)]
    files = " and ".join(filter(None, map(name_of, (first, second))))
    if framework:
        format_ = named(framework)
    elif found[0] and found[1] and found[0] is not found[1]:
        raise error("these files belong to different frameworks", files)
    elif known := found[0] or found[1]:
        format_ = known
    else:
        raise error(
            f"cannot tell the format from the extension; pass one of {', '.join(FRAMEWORKS)} as framework", files
        )
    roles = _role(format_, first), _role(format_, second)
    if roles[0] and roles[0] == roles[1]:
        raise error(f"both are {roles[0]} files", files)
    return (format_, second, first) if roles[0] == "config" or roles[1] == "model" else (format_, first, second)


def _role(format_: Format, source: Source) -> str | None:
    extension = Path(name_of(source)).suffix.lower()
    if extension in format_.model_extensions:
        return "model"
    return "config" if extension == format_.config_extension else None


def read_model_optimizer(
    xml: Source | None, bin: Source | None, bufferModelConfig: Source | None = None, bufferWeights: Source | None = None
) -> Graph:
    """Given only the .xml, the weights are the .bin beside it."""
    xml, bin = either(xml, bufferModelConfig), either(bin, bufferWeights)
    if xml is not None and is_path(xml) and (bin is None or not name_of(bin)):
        beside = Path(name_of(xml)).with_suffix(".bin") if name_of(xml) else None
        bin = beside if beside and beside.exists() else None
    return INTEL_IR.read(bin, xml)


def either(path: Source | None, buffer: Source | None) -> Source | None:
    """OpenCV's overloads give an argument one keyword as a path and another as a buffer."""
    return path if buffer is None else buffer
