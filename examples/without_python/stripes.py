"""Writes a small ONNX model that tells which way a picture's stripes run: `python stripes.py stripes.onnx`.

It stands in for a trained model, so that this example needs no download. Its two scores are the mean change from left
to right, and from top to bottom.
"""

import sys

import onnx
import onnx.parser

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
stripes (uint8[1, 1, height, width] picture) => (float[1, 2] scores)
<float[2, 1, 2, 2] differences = {1, -1, 1, -1, 1, 1, -1, -1}>
{
    levels = Cast<to = 1>(picture)
    changes = Conv(levels, differences)
    sizes = Abs(changes)
    means = GlobalAveragePool(sizes)
    scores = Flatten(means)
}
"""

if __name__ == "__main__":
    onnx.save(onnx.parser.parse_model(MODEL), sys.argv[1])
