"""OpenCV's scheduler files: parse.py reads one, check.py refuses what is wrong, and apply.py schedules layers by it."""

from dnn.kernels.site import Choice
from dnn.scheduler_file.parse import Directive, Entry, SchedulerFile, format_kernels, read

__all__ = ["Choice", "Directive", "Entry", "SchedulerFile", "format_kernels", "read"]
