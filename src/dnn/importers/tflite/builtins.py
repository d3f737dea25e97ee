"""TFLite's builtin operators: each one's number, its name in TensorFlow, and its options.

Most are TensorFlow's operators with the same inputs, and share their rules. A name in capitals is TFLite's own, with
a rule in this package. Options are listed in field order, as "attribute" for an int or "attribute:kind", and a field
that does not affect a float result is "-".
"""

from collections.abc import Callable
from typing import Any

from dnn.importers.tflite.flatbuffer import Table

_WINDOW = "padding:padding stride_w stride_h"
_POOL = f"{_WINDOW} filter_w filter_h activation:byte"
_DILATION = "dilation_w:factor dilation_h:factor"
_VOLUME = "padding:padding stride_d stride_w stride_h activation:byte dilation_d:factor " + _DILATION
_LSTM = "function:byte cell_clip:float projection_clip:float"
_MASKS = "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask"

BUILTINS: dict[int, tuple[str, str]] = {
    0: ("Add", "activation:byte"),
    1: ("AVERAGE_POOL_2D", _POOL),
    2: ("CONCATENATION", "axis activation:byte"),
    3: ("CONV_2D", f"{_WINDOW} activation:byte {_DILATION}"),
    4: ("DEPTHWISE_CONV_2D", f"{_WINDOW} depth_multiplier activation:byte {_DILATION}"),
    5: ("DepthToSpace", "block_size"),
    6: ("DEQUANTIZE", ""),
    7: ("EMBEDDING_LOOKUP", ""),
    8: ("Floor", ""),
    9: ("FULLY_CONNECTED", "activation:byte shuffled:byte keep_num_dims:bool"),
    11: ("L2_NORMALIZATION", "activation:byte"),
    12: ("L2_POOL_2D", _POOL),
    13: ("LRN", "depth_radius bias:float alpha:float beta:float"),
    14: ("Sigmoid", ""),
    17: ("MAX_POOL_2D", _POOL),
    18: ("Mul", "activation:byte"),
    19: ("Relu", ""),
    20: ("RELU_N1_TO_1", ""),
    21: ("Relu6", ""),
    22: ("RESHAPE", "new_shape:ints"),
    23: ("ResizeBilinear", "- - align_corners:bool half_pixel_centers:bool"),
    25: ("SOFTMAX", "beta:float"),
    26: ("SpaceToDepth", "block_size"),
    28: ("Tanh", ""),
    34: ("Pad", ""),
    35: ("UNIDIRECTIONAL_SEQUENCE_RNN", "time_major:bool function:byte"),
    36: ("GATHER", "axis batch_dims"),
    37: ("BatchToSpaceND", ""),
    38: ("SpaceToBatchND", ""),
    39: ("Transpose", ""),
    40: ("Mean", "keep_dims:bool"),
    41: ("Sub", "activation:byte"),
    42: ("Div", "activation:byte"),
    43: ("Squeeze", "squeeze_dims:ints"),
    44: ("UNIDIRECTIONAL_SEQUENCE_LSTM", f"{_LSTM} time_major:bool - diagonal:bool"),
    45: ("StridedSlice", f"{_MASKS} offset:bool"),
    47: ("Exp", ""),
    48: ("TopKV2", ""),
    49: ("Split", ""),
    50: ("LogSoftmax", ""),
    52: ("BIDIRECTIONAL_SEQUENCE_LSTM", f"{_LSTM} merge_outputs:bool time_major:true"),
    53: ("Cast", ""),
    54: ("PRELU", ""),
    55: ("Maximum", ""),
    56: ("ArgMax", ""),
    57: ("Minimum", ""),
    58: ("Less", ""),
    59: ("Neg", ""),
    60: ("PadV2", ""),
    61: ("Greater", ""),
    62: ("GreaterEqual", ""),
    63: ("LessEqual", ""),
    64: ("Select", ""),
    65: ("Slice", ""),
    66: ("Sin", ""),
    67: ("TRANSPOSE_CONV", f"{_WINDOW} activation:byte"),
    69: ("Tile", ""),
    70: ("ExpandDims", ""),
    71: ("Equal", ""),
    72: ("NotEqual", ""),
    73: ("Log", ""),
    74: ("Sum", "keep_dims:bool"),
    75: ("Sqrt", ""),
    76: ("Rsqrt", ""),
    77: ("Shape", ""),
    78: ("Pow", ""),
    79: ("ArgMin", ""),
    81: ("Prod", "keep_dims:bool"),
    82: ("Max", "keep_dims:bool"),
    83: ("Pack", "- axis"),
    84: ("LogicalOr", ""),
    85: ("ONE_HOT", "axis"),
    86: ("LogicalAnd", ""),
    87: ("LogicalNot", ""),
    88: ("Unpack", "- axis"),
    89: ("Min", "keep_dims:bool"),
    90: ("FloorDiv", ""),
    91: ("Any", "keep_dims:bool"),
    92: ("Square", ""),
    93: ("ZerosLike", ""),
    94: ("Fill", ""),
    95: ("FloorMod", ""),
    96: ("Range", ""),
    97: ("ResizeNearestNeighbor", "align_corners:bool half_pixel_centers:bool"),
    98: ("LeakyRelu", "alpha:float"),
    99: ("SquaredDifference", ""),
    100: ("MirrorPad", "mode:mirror"),
    101: ("Abs", ""),
    102: ("SplitV", ""),
    104: ("Ceil", ""),
    105: ("ReverseV2", ""),
    106: ("AddN", ""),
    107: ("GATHER_ND", ""),
    108: ("Cos", ""),
    109: ("WHERE", ""),
    110: ("Rank", ""),
    111: ("Elu", ""),
    112: ("REVERSE_SEQUENCE", "seq_dim batch_dim"),
    113: ("MATRIX_DIAG", ""),
    114: ("QUANTIZE", ""),
    116: ("Round", ""),
    117: ("HARD_SWISH", ""),
    118: ("IF", "then_subgraph else_subgraph"),
    119: ("WHILE", "condition_subgraph body_subgraph"),
    120: ("NON_MAX_SUPPRESSION_V4", ""),
    122: ("SCATTER_ND", ""),
    123: ("SelectV2", ""),
    124: ("Identity", ""),  # DENSIFY: sparse weights are made dense as they are read.
    126: ("BatchMatMul", "adj_x:bool adj_y:bool"),
    128: ("Cumsum", "exclusive:bool reverse:bool"),
    130: ("BroadcastTo", ""),
    131: ("RFFT2D", ""),
    132: ("CONV_3D", _VOLUME),
    133: ("IMAG", ""),
    134: ("REAL", ""),
    135: ("COMPLEX_ABS", ""),
    140: ("All", "keep_dims:bool"),
    141: ("CONV_3D_TRANSPOSE", _VOLUME),
    145: ("BROADCAST_ARGS", ""),
    150: ("GELU", "approximate:bool"),
    151: ("DYNAMIC_UPDATE_SLICE", ""),
    152: ("RELU_0_TO_1", ""),
    156: ("ATAN2", ""),
    158: ("Sign", ""),
}
CUSTOM = 32

_UNSUPPORTED = {
    16: "LSTM",
    24: "RNN",
    27: "SVDF",
    46: "BIDIRECTIONAL_SEQUENCE_RNN",
    68: "SPARSE_TO_DENSE",
    103: "UNIQUE",
    121: "NON_MAX_SUPPRESSION_V5",
    125: "SEGMENT_SUM",
    129: "CALL_ONCE",
    144: "ASSIGN_VARIABLE",
}

_KINDS: dict[str, Callable[[Table, int], Any]] = {
    "": Table.scalar,
    "byte": lambda options, field: options.scalar(field, "byte"),
    "bool": lambda options, field: bool(options.scalar(field, "bool")),
    "true": lambda options, field: bool(options.scalar(field, "bool", default=True)),
    "float": lambda options, field: options.scalar(field, "float"),
    "factor": lambda options, field: options.scalar(field, default=1),
    "ints": lambda options, field: options.vector(field).tolist(),
    "padding": lambda options, field: ("SAME", "VALID")[options.scalar(field, "byte")],
    "mirror": lambda options, field: ("REFLECT", "SYMMETRIC")[options.scalar(field, "byte")],
}


def builtin(code: int, options: Table | None) -> tuple[str, dict[str, Any]]:
    """The operator's name and attributes. One that we lack keeps a name that the refusal can show."""
    op, layout = BUILTINS.get(code) or (_UNSUPPORTED.get(code, f"builtin number {code}"), "")
    fields = [(number, *entry.partition(":")[::2]) for number, entry in enumerate(layout.split()) if entry != "-"]
    attributes = {name: _KINDS[kind](options, number) for number, name, kind in fields} if options else {}
    for name in ("shuffled", "offset", "diagonal"):  # No rule takes these, so they are refused if they are set.
        if not attributes.get(name):
            attributes.pop(name, None)
    return op, attributes
