"""Tracing: from a graph and its inputs to a straight list of steps. Start in tracer.py."""

from dnn.trace.constants import Constants
from dnn.trace.step import Bodies, Step, checked
from dnn.trace.tracer import Trace, Tracer

__all__ = ["Bodies", "Constants", "Step", "Trace", "Tracer", "checked"]
