"""`readNet` and a reader for each format. Each takes paths, or the files' bytes, in the same places."""

from dnn.graph import Array, Graph
from dnn.importers.files import Source
from dnn.net import formats
from dnn.net.formats import either
from dnn.net.net import Net


def readNet(
    model: Source = "",
    config: Source = "",
    framework: Source = "",
    *,
    bufferModel: Source | None = None,
    bufferConfig: Source | None = None,
) -> Net:
    """Read a network in any format: ONNX, Caffe, Darknet, TensorFlow, TFLite, Torch7 or Intel's IR.

    `model` is the file of weights, and `config` the file that describes the layers, if the format has one. They may
    come in either order. Their extensions tell the format, unless `framework` names it, as "onnx" does.

    From memory it is `readNet(framework, bufferModel, bufferConfig)`, with the files' bytes.
    """
    if bufferModel is not None:
        format_, files = formats.named(str(framework or model)), (bufferModel, bufferConfig)
    elif isinstance(model, str) and config is not None and not formats.is_path(config):
        format_, files = formats.named(model), (config, either(framework, bufferConfig))
    else:
        format_, *paths = formats.identify(model, "" if config is None else config, str(framework))
        files = paths[0], paths[1]
    if format_ is formats.INTEL_IR:
        return readNetFromModelOptimizer(files[1], files[0])
    return _net(format_.read(*files), check=format_ is not formats.CAFFE)


def readNetFromONNX(onnxFile: Source = "", *, buffer: Source | None = None) -> Net:
    """Read an .onnx file, from its path or its bytes. A model with external data needs the path."""
    return _net(formats.ONNX.read(either(onnxFile, buffer)))


def readNetFromCaffe(
    prototxt: Source = "",
    caffeModel: Source = "",
    *,
    bufferProto: Source | None = None,
    bufferModel: Source | None = None,
) -> Net:
    """Read Caffe's .prototxt, which describes the layers, and its .caffemodel, which holds the weights.

    Each is a path or the file's bytes. Without weights, the net has names and shapes.
    """
    return _net(formats.CAFFE.read(either(caffeModel, bufferModel), either(prototxt, bufferProto)), check=False)


def readNetFromDarknet(
    cfgFile: Source = "",
    darknetModel: Source = "",
    *,
    bufferCfg: Source | None = None,
    bufferModel: Source | None = None,
) -> Net:
    """Read Darknet's .cfg, which describes the layers, and its .weights file, `darknetModel`.

    Each is a path or the file's bytes. Without weights, the net has names and shapes.
    """
    return _net(formats.DARKNET.read(either(darknetModel, bufferModel), either(cfgFile, bufferCfg)))


def readNetFromTensorflow(
    model: Source = "", config: Source = "", *, bufferModel: Source | None = None, bufferConfig: Source | None = None
) -> Net:
    """Read a frozen TensorFlow graph, `model`, from a .pb file.

    `config` is an optional .pbtxt, whose structure replaces the model's own. Each is a path or the file's bytes.
    """
    return _net(formats.TENSORFLOW.read(either(model, bufferModel), either(config, bufferConfig)))


def readNetFromTFLite(model: Source = "", *, bufferModel: Source | None = None) -> Net:
    """Read a .tflite file, from its path or its bytes."""
    return _net(formats.TFLITE.read(either(model, bufferModel)))


def readNetFromTorch(model: Source, isBinary: bool = True, evaluate: bool = True) -> Net:
    """Read a network that Lua's Torch7 saved, from a path or the file's bytes. For PyTorch, export to ONNX.

    `isBinary` is False for a file in Torch's text form. If `evaluate` is False, a batch norm that was saved while
    training uses each image's own statistics.
    """
    return _net(formats.TORCH.read(model, binary=isBinary, evaluate=evaluate))


def readNetFromModelOptimizer(xml: Source | None = None, bin: Source | None = None, **buffers: Source) -> Net:
    """Read Intel's IR, as OpenVINO saves it: `xml` describes the layers, and `bin` holds the weights.

    Without `bin`, it is the file beside the .xml. For bytes, the keywords are `bufferModelConfig` and `bufferWeights`.
    """
    return Net.readFromModelOptimizer(xml, bin, **buffers)


def readTorchBlob(filename: Source, isBinary: bool = True) -> Array:
    """The one tensor in a Torch7 file, as float32. `isBinary` is False for a file in Torch's text form."""
    from dnn.importers import torch7

    return torch7.read_blob(filename, isBinary)


def _net(graph: Graph, check: bool = True) -> Net:
    """Programs for Caffe often register their own layers after reading, so there the check waits for the first use."""
    return Net._checked(graph) if check else Net(graph)
