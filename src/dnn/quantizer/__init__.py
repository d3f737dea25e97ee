"""Quantising a float network: choose the tensors, see what values they take, and round each to a grid that spans them.

The result is in ONNX's QDQ form, in which each such tensor passes through a QuantizeLinear and a DequantizeLinear.
"""
