"""Pictures of pipelines, of their schedules and of the compiler at work."""

from halidepy.drawing.execution.animation import Animation
from halidepy.drawing.execution.explanation import Explanation, Row
from halidepy.viz.execution import animate, explain
from halidepy.viz.structure import explore, loop_nest, pipeline

__all__ = ["Animation", "Explanation", "Row", "animate", "explain", "explore", "loop_nest", "pipeline"]
