"""Each of OpenCV's layer types, written as a Caffe layer and run by both libraries."""

import numpy as np
import pytest

import dnn
from tests.dnn import opencv4
from tests.dnn.importers.generated import assert_like_opencv, caffe_weights, caffemodel, noise

IMAGE = (2, 4, 7, 6)


def one_layer(type, block, settings, input_count, output_count=1):
    inputs = [f"in{position}" for position in range(input_count)]
    wires = [f'bottom: "{name}"' for name in inputs] + [f'top: "out{position}"' for position in range(output_count)]
    params = f"{block}_param {{ {settings} }}" if settings else ""
    header = "".join(f'input: "{name}"\n' for name in inputs)
    return f'{header}layer {{ name: "it" type: "{type}" {" ".join(wires)} {params} }}'.encode(), inputs


LAYERS = [
    ("Convolution", "convolution", "num_output: 6 kernel_size: 3 pad: 1 stride: 2 group: 2", [IMAGE]),
    ("Convolution", "convolution", "num_output: 3 kernel_h: 3 kernel_w: 1 pad_h: 2 pad_w: 0 dilation: 2", [IMAGE]),
    ("Convolution", "convolution", "num_output: 2 kernel_size: [1, 2, 3] bias_term: false", [(1, 2, 3, 4, 5)]),
    ("ConvolutionDepthwise", "convolution", "num_output: 4 kernel_size: 3 engine: CAFFE", [IMAGE]),
    ("Deconvolution", "convolution", "num_output: 6 kernel_size: 4 pad: 1 stride: 2 group: 2", [IMAGE]),
    ("Pooling", "pooling", "pool: MAX kernel_size: 3 stride: 2", [IMAGE]),
    ("Pooling", "pooling", "pool: AVE kernel_size: 3 stride: 2 pad: 1", [IMAGE]),
    ("Pooling", "pooling", "pool: AVE kernel_size: 2 stride: 2 pad: 1", [IMAGE]),
    ("Pooling", "pooling", "pool: AVE kernel_h: 2 kernel_w: 3 stride: 2 ceil_mode: false", [IMAGE]),
    ("Pooling", "pooling", "pool: AVE global_pooling: true", [IMAGE]),
    ("Pooling", "pooling", "pool: MAX global_pooling: true", [IMAGE]),
    ("InnerProduct", "inner_product", "num_output: 5", [IMAGE]),
    ("InnerProduct", "inner_product", "num_output: 5 axis: 2 bias_term: false", [IMAGE]),
    ("ReLU", "relu", "negative_slope: 0.25", [IMAGE]),
    ("PReLU", "prelu", "", [IMAGE]),
    ("PReLU", "prelu", "", [(2, 5)]),
    ("PReLU", "prelu", "channel_shared: true", [IMAGE]),
    ("ELU", "elu", "alpha: 0.5", [IMAGE]),
    *[(type, "", "", [IMAGE]) for type in ["ReLU6", "TanH", "Sigmoid", "AbsVal", "BNLL", "Swish", "Mish", "Split"]],
    ("Power", "power", "power: 1.5 scale: 0.5 shift: 4", [IMAGE]),
    *[(type, "", "", [IMAGE]) for type in ["HardSwish", "HardSigmoid", "Gelu", "Softsign", "Round", "Silence"]],
    ("Convolution", "my", "num_output: 2 kernel_size: 3 stride: 2 pad_mode: SAME", [IMAGE]),
    ("Pooling", "my", "pool: AVE kernel_size: 3 stride: 2 pad_mode: SAME ave_pool_padded_area: 0", [IMAGE]),
    ("Pooling", "my", "pool: AVE kernel_size: 3 stride: 2 pad_mode: VALID", [IMAGE]),
    ("Resize", "my", "height: 10 width: 9 interpolation: nearest half_pixel_centers: 1", [IMAGE]),
    ("Resize", "my", "height: 11 width: 9 interpolation: nearest align_corners: 1", [IMAGE]),
    ("Resize", "my", "height: 10 width: 9 interpolation: bilinear half_pixel_centers: 1", [IMAGE]),
    ("Normalize", "my", "start_axis: 2 end_axis: 3 p: 1 channel_shared: 1", [IMAGE]),
    ("Power", "power", "power: 3", [IMAGE]),
    ("Exp", "exp", "base: 2 scale: 0.5 shift: 1", [IMAGE]),
    ("LRN", "lrn", "local_size: 3 alpha: 2 beta: 0.6", [IMAGE]),
    ("LRN", "lrn", "local_size: 3 alpha: 2 norm_region: WITHIN_CHANNEL", [IMAGE]),
    ("MVN", "mvn", "eps: 0.1", [IMAGE]),
    ("MVN", "mvn", "across_channels: true", [IMAGE]),
    ("MVN", "mvn", "normalize_variance: false", [IMAGE]),
    ("BatchNorm", "batch_norm", "eps: 0.1", [IMAGE]),
    ("BatchNorm", "batch_norm", "", [(2, 5)]),
    ("BatchNorm", "batch_norm", "use_global_stats: false", [(1, 4, 7, 6)]),
    ("Scale", "scale", "bias_term: true", [IMAGE]),
    ("Scale", "scale", "axis: 2", [IMAGE]),
    ("Scale", "scale", "axis: 0", [(1, 4, 7, 6), (1, 4)]),
    ("Eltwise", "eltwise", "coeff: 1 coeff: -1 coeff: 0.5", [IMAGE] * 3),
    ("Eltwise", "eltwise", "operation: PROD", [IMAGE] * 2),
    ("Eltwise", "eltwise", "operation: MAX", [IMAGE] * 3),
    ("Concat", "concat", "", [IMAGE, (2, 1, 7, 6)]),
    ("Concat", "concat", "axis: -1", [IMAGE, (2, 4, 7, 1)]),
    ("Crop", "crop", "offset: 1", [IMAGE, (1, 9, 4, 3)]),
    ("Crop", "crop", "axis: 1 offset: [1, 0, 2]", [IMAGE, (1, 2, 4, 3)]),
    ("Dropout", "dropout", "dropout_ratio: 0.4", [IMAGE]),
    ("Softmax", "softmax", "", [IMAGE]),
    ("Softmax", "softmax", "axis: 2", [(2, 3, 4)]),
    ("Flatten", "flatten", "", [IMAGE]),
    ("Flatten", "flatten", "axis: 1 end_axis: -2", [IMAGE]),
    ("Reshape", "reshape", "shape { dim: 0 dim: -1 dim: 2 }", [IMAGE]),
    ("Reshape", "reshape", "shape { dim: 2 dim: 2 } axis: 1 num_axes: 1", [IMAGE]),
    ("Reshape", "reshape", "shape { dim: 1 dim: 8 dim: 21 }", [IMAGE]),
    ("Permute", "permute", "order: [0, 2, 3, 1]", [IMAGE]),
    ("Normalize", "norm", "across_spatial: false channel_shared: false", [IMAGE]),
    ("Normalize", "norm", "channel_shared: true eps: 5", [IMAGE]),
    ("ShuffleChannel", "shuffle_channel", "group: 2", [(2, 6, 3, 2)]),
    ("Interp", "interp", "zoom_factor: 2", [IMAGE]),
    ("Interp", "interp", "height: 5 width: 9", [IMAGE]),
    ("Resize", "resize", "height: 10 width: 9 interpolation: nearest", [IMAGE]),
    ("Resize", "resize", "zoom_factor: 2 interpolation: bilinear", [IMAGE]),
    ("Resize", "resize", "zoom_factor: 2 interpolation: opencv_linear", [IMAGE]),
    (
        "PriorBox",
        "prior_box",
        "min_size: [4, 6] max_size: [8, 9] aspect_ratio: [2, 1, 0.5] variance: 0.1",
        [IMAGE, (1, 3, 20, 30)],
    ),
    (
        "PriorBox",
        "prior_box",
        "width: [4, 6] height: [3, 9] offset_h: [0.2, 0.7] offset_w: [0.1, 0.6] step_h: 2 step_w: 3 clip: false "
        "variance: [0.1, 0.2, 0.3, 0.4]",
        [IMAGE, (1, 3, 20, 30)],
    ),
]


@pytest.mark.parametrize(("type", "block", "settings", "shapes"), LAYERS)
def test_layer_is_like_opencvs(type, block, settings, shapes):
    prototxt, names = one_layer(type, block, settings, len(shapes))
    inputs = {name: noise(*shape, seed=seed) for seed, (name, shape) in enumerate(zip(names, shapes))}
    weights = caffemodel({"unused": [], **caffe_weights(prototxt, inputs)})
    assert_like_opencv("readNetFromCaffe", prototxt, weights, inputs=inputs)


@pytest.mark.parametrize("images", [1, 2])
@pytest.mark.parametrize(
    "settings",
    [
        "share_location: true code_type: CENTER_SIZE keep_top_k: 200 background_label_id: 0",
        "share_location: true code_type: CENTER_SIZE keep_top_k: 9 background_label_id: 3 clip: true",
        "share_location: false code_type: CORNER keep_top_k: 30 background_label_id: 2",
        "share_location: true code_type: CORNER keep_top_k: 30 background_label_id: 0 variance_encoded_in_target: true",
        "share_location: true code_type: CENTER_SIZE keep_top_k: 30 background_label_id: 0 normalized_bbox: false",
    ],
)
def test_detection_output_is_like_opencvs(settings, images):
    common = "num_classes: 3 confidence_threshold: 0.2 nms_param { nms_threshold: 0.4 top_k: 15 }"
    prototxt, names = one_layer("DetectionOutput", "detection_output", f"{common} {settings}", 3)
    corners = np.abs(noise(40, 2)) / 2
    boxes = np.hstack([corners, corners + 0.3]) * (20 if "normalized" in settings else 1)
    priors = np.stack([boxes, np.tile([0.1, 0.1, 0.2, 0.2], (40, 1))]).reshape(1, 2, -1).astype(np.float32)
    priors = priors[:, :1] if "variance_encoded" in settings else priors
    offsets = noise(images, 160 if "share_location: true" in settings else 480) / 2
    inputs = dict(zip(names, [offsets, noise(images, 120), priors]))
    found = assert_like_opencv("readNetFromCaffe", prototxt, inputs=inputs).outputs["it"]
    assert np.count_nonzero(found[..., 2]) >= 9 * images


FASTER_RCNN = b"""
    input: "features" input: "scores" input: "offsets" input: "size"
    layer { name: "rois" type: "Proposal" bottom: "scores" bottom: "offsets" bottom: "size" top: "rois"
            proposal_param { feat_stride: 8 ratio: [0.5, 2] scale: [1, 2, 3] pre_nms_topn: 99 post_nms_topn: 25 } }
    layer { name: "max" type: "ROIPooling" bottom: "features" bottom: "rois" top: "max"
            roi_pooling_param { pooled_h: 3 pooled_w: 2 spatial_scale: 0.125 } }
    layer { name: "mean" type: "PSROIPooling" bottom: "features" bottom: "rois" top: "mean"
            psroi_pooling_param { group_size: 3 output_dim: 2 spatial_scale: 0.125 } }
"""


def test_faster_rcnn_layers_are_like_opencvs():
    inputs = {"features": noise(1, 18, 7, 9), "scores": noise(1, 12, 7, 9), "offsets": noise(1, 24, 7, 9) / 4}
    inputs["size"] = np.float32([[56, 72, 1.6]])
    assert_like_opencv("readNetFromCaffe", FASTER_RCNN, inputs=inputs, outputs=["rois", "max", "mean"])


def run(type, block, settings, *arrays, blobs=None, output_count=1):
    prototxt, names = one_layer(type, block, settings, len(arrays), output_count)
    net = dnn.readNetFromCaffe(prototxt, caffemodel({"it": blobs})) if blobs else dnn.readNetFromCaffe(prototxt)
    net.setPreferableBackend(dnn.DNN_BACKEND_REFERENCE)
    for name, array in zip(names, arrays):
        net.setInput(np.asarray(array, np.float32), name)
    results = net.forward([f"out{position}" for position in range(output_count)])
    return results if output_count > 1 else results[0]


X, AXES = noise(*IMAGE), (0, 2, 3)


@pytest.mark.parametrize(
    ("type", "block", "settings", "blobs", "expected"),
    [
        ("LRN", "lrn", "local_size: 1 k: 2", None, X * (2 + X * X) ** -0.75),
        ("LRN", "lrn", "local_size: 1 k: 2 norm_region: WITHIN_CHANNEL", None, X * (1 + X * X) ** -0.75),
        ("Reorg", "reorg", "stride: 1", None, X),
        ("Log", "log", "base: 10 shift: 9", None, np.log10(X + 9)),
        ("Threshold", "threshold", "threshold: 0.5", None, X > 0.5),
        ("Clip", "clip", "min: -1 max: 0.5", None, X.clip(-1, 0.5)),
        ("Bias", "bias", "", [[1, 2, 3, 4]], X + np.reshape([1, 2, 3, 4], (4, 1, 1))),
        ("Upsample", "upsample", "scale: 2", None, X.repeat(2, 2).repeat(2, 3)),
        ("Interp", "interp", "shrink_factor: 6", None, X[:, :, ::6, :1]),
        ("Dropout", "dropout", "dropout_ratio: 0.25 scale_train: false", None, X * 0.75),
        ("Concat", "concat", "concat_dim: 0", None, X),
        (
            "Pooling",
            "pooling",
            "kernel_size: 4 stride: 4 round_mode: FLOOR",
            None,
            X[..., :4, :4].max((2, 3), keepdims=True),
        ),
        (
            "InnerProduct",
            "inner_product",
            "num_output: 2 transpose: true bias_term: false",
            [noise(168, 2)],
            X.reshape(2, -1) @ noise(168, 2),
        ),
        (
            "BatchNorm",
            "batch_norm",
            "use_global_stats: false",
            [[1] * 4] * 2,
            (X - X.mean(AXES, keepdims=True)) / X.std(AXES, keepdims=True),
        ),
        ("BatchNorm", "batch_norm", "eps: 4", [[1] * 4, [1] * 4, [0]], X / 2),
    ],
)
def test_what_opencv_lacks_or_ignores_follows_caffe(type, block, settings, blobs, expected):
    opencv4.assert_close(run(type, block, settings, X, blobs=blobs), expected.astype(np.float32), 1e-5)


@pytest.mark.parametrize(("settings", "axis", "cuts"), [("slice_point: [1, 3]", 1, [1, 3]), ("axis: 3", 3, [2, 4])])
def test_slice_gives_every_part(settings, axis, cuts):
    for part, expected in zip(run("Slice", "slice", settings, X, output_count=3), np.split(X, cuts, axis), strict=True):
        np.testing.assert_array_equal(part, expected)


def test_rounding_up_makes_no_window_wholly_outside_the_image():
    np.testing.assert_array_equal(run("Pooling", "pooling", "kernel_size: 1 stride: 2", X), X[..., ::2, ::2])


def test_a_same_average_counts_all_of_an_odd_padding():
    result = run("Pooling", "my", "pool: AVE kernel_h: 1 kernel_w: 3 stride: 2 pad_mode: SAME", np.ones((1, 1, 1, 4)))
    np.testing.assert_allclose(result.ravel(), [1, 2 / 3], rtol=1e-6)


def test_axpy_scales_its_second_input_as_senet_defines_it():
    factors = noise(2, 4, 1, 1)
    opencv4.assert_close(run("Axpy", "", "", factors, X, X * X), factors * X + X * X, 1e-6)


def test_prior_box_takes_the_image_size_that_it_is_told():
    priors = run("PriorBox", "prior_box", "min_size: 2 img_size: 8", X[..., :1, :1], X)
    np.testing.assert_allclose(priors, [[[0.375, 0.375, 0.625, 0.625], [0.1] * 4]])


@pytest.mark.parametrize(
    ("type", "block", "settings", "message"),
    [
        ("Convolution", "convolution", "kernel_size: 3", "num_output is missing"),
        ("Convolution", "convolution", "num_output: 2.5 kernel_size: 3", "num_output must be a whole number"),
        ("Convolution", "convolution", "num_output: 4 kernel_size: 3 stride: 0", "stride must be at least 1"),
        ("Convolution", "convolution", "num_output: 2000000000 kernel_size: 3", "too large"),
        ("Convolution", "convolution", "num_output: 4 kernel_size: 3 axis: 2", "Convolution with axis 2"),
        ("Pooling", "pooling", "kernel_size: 3 pool: STOCHASTIC", "Pooling with pool 'stochastic'"),
        ("ReLU", "relu", "ceiling: 6", "ReLU with the parameter ceiling"),
        ("Crop", "", "", "cannot have 1 inputs"),
        ("Flatten", "flatten", "axis: 7", "has no axis 7"),
        ("Reshape", "reshape", "shape { dim: 5 }", "336|shape"),
        ("Slice", "slice", "num_split: 3", "cannot be cut into 3 equal parts"),
        ("Slice", "slice", "num_split: 2000000000", "too many nodes"),
        ("Split", "split", "top_count: 2000000000", "too many nodes"),
        ("Eltwise", "eltwise", "coeff: [1, 2]", "1 inputs but 2 coeff"),
    ],
)
def test_bad_settings_name_the_layer_and_the_cause(type, block, settings, message):
    with pytest.raises(dnn.error, match=message) as raised:
        run(type, block, settings, X)
    assert ("layer 'out0'" if type == "Convolution" else "layer 'it'") in str(raised.value)
