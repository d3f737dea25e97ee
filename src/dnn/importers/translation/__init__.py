"""What the TensorFlow, TFLite and Intel IR importers share: turning another framework's nodes into ours.

A reader parses its file into `Node`s in the file's own vocabulary. A `Translator` then applies one rule to each.
Rules work on `Value`s, which know their layout and fold constants, so that a rule reads like the operator's formula.
"""

from dnn.importers.translation.emitter import Emitter, Operand, Value
from dnn.importers.translation.translator import EitherLayout, Rules, Step, Translator

__all__ = ["EitherLayout", "Emitter", "Operand", "Rules", "Step", "Translator", "Value"]
