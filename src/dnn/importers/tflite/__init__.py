"""TFLite's FlatBuffer models.

Quantised networks are computed in float32. Weights are dequantised as they are read, and each quantised result is
rounded to its grid, so a layer matches its integer kernel but for an occasional step. Inputs and outputs keep the
file's integer codes.
"""

import struct

from dnn.errors import error, expect, located
from dnn.graph import Graph
from dnn.importers.files import Source, name_of, read_bytes
from dnn.importers.tflite import control, fourier, indexing, recurrent  # noqa: F401 (their rules)
from dnn.importers.tflite.flatbuffer import Table
from dnn.importers.tflite.subgraphs import parse
from dnn.importers.tflite.translator import SubgraphTranslator


def read(model: Source, config: None = None) -> Graph:
    with located(name_of(model)):
        data = read_bytes(model)
        expect(data[4:8] == b"TFL3", "this is not a TFLite model")
        try:
            model_file = parse(Table(data, 0))
        except (struct.error, ArithmeticError, LookupError, TypeError, ValueError) as problem:
            # The FlatBuffers package has no verifier: a bad offset shows only when it is followed.
            raise error(f"the file is truncated or damaged: {problem}") from problem
        graph = SubgraphTranslator(model_file, model_file.subgraphs[0]).network()
    graph.source = name_of(model)
    return graph
