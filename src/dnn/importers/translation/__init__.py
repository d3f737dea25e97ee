"""What the TensorFlow, TFLite and Intel IR importers share: turning another framework's nodes into ours.

A reader parses its file into `FileLayer`s, whose nodes are in the file's own vocabulary. A `Translator` then applies
one rule to each. Rules work on `TensorRef`s, which know their layout and fold constants, so that a rule reads like the
operator's formula.
"""

from dnn.importers.translation.emitter import Emitter, Operand, TensorRef
from dnn.importers.translation.translator import EitherLayout, FileLayer, Rules, Translator

__all__ = ["EitherLayout", "Emitter", "FileLayer", "Operand", "Rules", "TensorRef", "Translator"]
