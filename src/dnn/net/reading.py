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
    """`readNet(model, config, framework)`, with the files in either order and the format told by their extensions.

    From memory it is `readNet(framework, bufferModel, bufferConfig)`.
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
    return _net(formats.ONNX.read(either(onnxFile, buffer)))


def readNetFromCaffe(
    prototxt: Source = "",
    caffeModel: Source = "",
    *,
    bufferProto: Source | None = None,
    bufferModel: Source | None = None,
) -> Net:
    return _net(formats.CAFFE.read(either(caffeModel, bufferModel), either(prototxt, bufferProto)), check=False)


def readNetFromDarknet(
    cfgFile: Source = "",
    darknetModel: Source = "",
    *,
    bufferCfg: Source | None = None,
    bufferModel: Source | None = None,
) -> Net:
    return _net(formats.DARKNET.read(either(darknetModel, bufferModel), either(cfgFile, bufferCfg)))


def readNetFromTensorflow(
    model: Source = "", config: Source = "", *, bufferModel: Source | None = None, bufferConfig: Source | None = None
) -> Net:
    return _net(formats.TENSORFLOW.read(either(model, bufferModel), either(config, bufferConfig)))


def readNetFromTFLite(model: Source = "", *, bufferModel: Source | None = None) -> Net:
    return _net(formats.TFLITE.read(either(model, bufferModel)))


def readNetFromTorch(model: Source, isBinary: bool = True, evaluate: bool = True) -> Net:
    return _net(formats.TORCH.read(model, binary=isBinary, evaluate=evaluate))


def readNetFromModelOptimizer(xml: Source | None = None, bin: Source | None = None, **buffers: Source) -> Net:
    """Intel's IR. The buffers' keywords are `bufferModelConfig` and `bufferWeights`."""
    return Net.readFromModelOptimizer(xml, bin, **buffers)


def readTorchBlob(filename: Source, isBinary: bool = True) -> Array:
    from dnn.importers import torch7

    return torch7.read_blob(filename, isBinary)


def _net(graph: Graph, check: bool = True) -> Net:
    """Programs for Caffe often register their own layers after reading, so there the check waits for the first use."""
    return Net._checked(graph) if check else Net(graph)
