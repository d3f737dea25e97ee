"""The names of Halide's that halidepy lacks. Asking for one raises an error that says what to use instead."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from halidepy.errors import HalideAttributeError

REMEDIES = {
    "link_modules submodules resolve_submodules": "Write a library for each pipeline, and link them with your program.",
    "compile_to_buffer *_auto_scheduler_results *_metadata_name*": "Write its files with Module.compile.",
    "install_dir": "Nothing of halidepy's need be on a compiler's paths: each header and library stands alone.",
    "user_context_value": "Compile for a target with the feature user_context, and the error handler is given it.",
    "ArgumentEstimates argument_estimates ArgInfo*": "Call set_estimates, and list the inputs with infer_arguments.",
    "get_argument_estimates buffer_constraints": "Ask for one at a time, with estimate, min_constraint and the like.",
    "default_value set_default_value": "Call scalar and set_scalar: a value is stored with its pipeline.",
    "memory_type": "An input is used where it lies, whatever store_in was given.",
    "hexagon": "Schedule it for the CPU, or for a GPU with gpu_tile.",
    "device_detach_native": "Call device_free.",
    "ExternFuncArgument": "Pass Funcs, images and Exprs to define_extern as they are.",
    "debug_to_file": "Realize that Func, and save the result with numpy.save or halidepy.imageio.imwrite.",
    "halide_": "Take the name from halidepy itself.",
}


def refuse_if_left_out(name: str) -> None:
    for patterns, remedy in REMEDIES.items():
        if any(fnmatchcase(name, pattern) for pattern in patterns.split()):
            raise HalideAttributeError(f"halidepy does not have Halide's {name}.", remedy)


class ExplainsWhatIsLeftOut:
    """A class of which Halide's has more members."""

    __slots__ = ()

    if not TYPE_CHECKING:  # a checker would take every misspelt name for an attribute

        def __getattr__(self, name):
            refuse_if_left_out(name)
            return object.__getattribute__(self, name)
