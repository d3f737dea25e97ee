"""A package for each model format. Its `read` turns a path, or a file's bytes, into a `dnn.graph.Graph`.

The formats share the rest:

    files.py, protos.py, params.py     reading a file, protocol buffers, and a layer's loosely typed settings
    opencv_layers/                     OpenCV's layer types, in which Caffe, Darknet and Torch7 are expressed
    translation/                       a rule for each operator, by which TensorFlow, TFLite and Intel IR are read
    recurrent.py                       RNN, GRU and LSTM, for ONNX and Intel IR
    dynamic_quantization.py            the quantised product that those may use
"""
