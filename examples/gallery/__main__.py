"""Run an application on a photo of your own. In examples/: `python -m gallery camera photo.jpg result.png`."""

import argparse

from PIL import Image, ImageOps

from gallery import NAMES, before_and_after, load

parser = argparse.ArgumentParser(prog="python -m gallery", description=__doc__)
parser.add_argument("application", choices=NAMES)
parser.add_argument("photo", help="the application's inputs are made from it")
parser.add_argument("result", help="the picture to write, with the input on the left and the output on the right")
options = parser.parse_args()
try:
    photo = ImageOps.exif_transpose(Image.open(options.photo))
    before, after = before_and_after(load(options.application), photo)
    both = Image.new("RGB", (2 * before.width, before.height))
    both.paste(before)
    both.paste(after, (before.width, 0))
    both.save(options.result)
except (OSError, ValueError) as error:
    parser.error(str(error))
