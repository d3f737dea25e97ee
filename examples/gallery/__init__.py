"""Real applications at real sizes, each with a schedule. With its one import changed, each runs on Halide too.

Every module has the same four names:

    SIZE                        the width and height that the schedule was tuned for
    build()                     the output Func, and the ImageParams that it reads
    sample(photo)               an array for each ImageParam, made from an RGB photo, and an array for the result
    pictures(inputs, output)    those arrays as two pictures, before and after, with values from 0 to 1
"""

import importlib
import pkgutil

import numpy as np
from PIL import Image, ImageOps

import halidepy as hl

NAMES = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def load(name):
    return importlib.import_module(f"{__name__}.{name}")


def bound(application, photo):
    """The application's Func, reading inputs that are made from the photo; then those, and an array for the result."""
    (func, params), (inputs, output) = application.build(), application.sample(photo)
    for param, array in zip(params, inputs, strict=True):
        param.set(hl.Buffer(array))
    return func, inputs, output


def before_and_after(application, photo):
    """Two Pillow images. The photo is one too, and is first cut and scaled to the application's size."""
    func, inputs, output = bound(application, np.asarray(ImageOps.fit(photo.convert("RGB"), application.SIZE)))
    func.realize(hl.Buffer(output))
    return [Image.fromarray(np.uint8(each.clip(0, 1) * 255 + 0.5)) for each in application.pictures(inputs, output)]
