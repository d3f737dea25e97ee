"""A camera's pipeline: from a sensor's raw values to a finished picture, all in fixed point.

Each site of the sensor sees one colour, in a mosaic of green and red rows over blue and green ones. The pipeline
suppresses hot sites, fills in the two missing colours along whichever direction is smoother, corrects the colours by a
matrix, applies a tone curve and sharpens. The stages follow Adams et al., "The Frankencamera" (2010).

The schedule streams strips of rows through every stage, keeping only the few rows of each that are still needed.
"""

import numpy as np

import halidepy as hl

SIZE = 2560, 1920
MARGIN = 8
"""The sensor is so much larger than the picture on each side."""
WHITE = 1023
COLOUR_MATRIX = [[358, -77, -25], [-51, 345, -38], [-13, -90, 359]]  # in 256ths
SHARPENING = 24  # in 32nds

x, y, c, xi, yi, strip = map(hl.Var, ["x", "y", "c", "xi", "yi", "strip"])


def stage(name, value):
    func = hl.Func(name)
    func[x, y] = value
    return func


def mean(a, b):
    return hl.cast(a.type(), (hl.i32(a) + b + 1) / 2)


def smoother(first, second):
    """Each is a pair of neighbours and an estimate from them. The pair that differs less lies along any edge."""
    (a, b, one), (p, q, other) = first, second
    return hl.select(hl.absd(hl.i16(a), b) < hl.absd(hl.i16(p), q), one, other)


def demosaic(sites):
    """Three Funcs at the picture's size, and the greens that they share."""

    def plane(number):
        return lambda dx=0, dy=0: hl.i16(sites[x + dx, y + dy, number])

    green_by_red, red, blue, green_by_blue = map(plane, range(4))

    def between(a, b):
        return a, b, mean(a, b)

    across, down = between(green_by_red(), green_by_red(1, 0)), between(green_by_blue(0, -1), green_by_blue())
    at_red = stage("green_at_red", smoother(across, down))
    across, down = between(green_by_blue(-1, 0), green_by_blue()), between(green_by_red(), green_by_red(0, 1))
    at_blue = stage("green_at_blue", smoother(across, down))

    def guided(colour, greens, green_here, one, other):
        """Colour varies slowly where brightness does not, so what is interpolated is its difference from green."""
        green_there = mean(*(hl.i16(greens[x + dx, y + dy]) for dx, dy in (one, other)))
        return colour(*one), colour(*other), mean(colour(*one), colour(*other)) + green_here - green_there

    def diagonally(colour, greens, green_here, dx, dy):
        falling = guided(colour, greens, green_here, (0, 0), (dx, dy))
        return smoother(falling, guided(colour, greens, green_here, (dx, 0), (0, dy)))

    def mosaic(name, *corners):
        top_left, top_right, bottom_left, bottom_right = (stage(f"{name}_{i}", each) for i, each in enumerate(corners))
        top = hl.select(x % 2 == 0, top_left[x / 2, y / 2], top_right[x / 2, y / 2])
        bottom = hl.select(x % 2 == 0, bottom_left[x / 2, y / 2], bottom_right[x / 2, y / 2])
        return stage(name, hl.select(y % 2 == 0, top, bottom))

    reds = mosaic(
        "red",
        guided(red, at_red, green_by_red(), (-1, 0), (0, 0))[2],
        red(),
        diagonally(red, at_red, at_blue[x, y], -1, 1),
        guided(red, at_red, green_by_blue(), (0, 0), (0, 1))[2],
    )
    blues = mosaic(
        "blue",
        guided(blue, at_blue, green_by_red(), (0, -1), (0, 0))[2],
        diagonally(blue, at_blue, at_red[x, y], 1, -1),
        blue(),
        guided(blue, at_blue, green_by_blue(), (0, 0), (1, 0))[2],
    )
    greens = mosaic("green", green_by_red(), at_red[x, y], at_blue[x, y], green_by_blue())
    return (reds, greens, blues), (at_red, at_blue)


def build():
    raw = hl.ImageParam(hl.UInt(16), 2, "raw")
    sites, colours, curve, toned, finished = map(hl.Func, ["sites", "colours", "curve", "toned", "finished"])

    def sensor(dx, dy):
        return raw[x + MARGIN + dx, y + MARGIN + dy]

    brightest_around = hl.max(sensor(-2, 0), sensor(2, 0), sensor(0, -2), sensor(0, 2))
    cooled = stage("cooled", hl.min(sensor(0, 0), brightest_around))
    sites[x, y, c] = hl.mux(c, [cooled[2 * x + dx, 2 * y + dy] for dy in (0, 1) for dx in (0, 1)])
    planes, greens = demosaic(sites)
    colours[x, y, c] = hl.mux(c, [each[x, y] for each in planes])
    rows = [sum(weight * hl.i32(colours[x, y, k]) for k, weight in enumerate(row)) for row in COLOUR_MATRIX]
    corrected = hl.i16(hl.mux(c, rows) / 256)
    curve[x] = hl.u8(hl.sqrt(hl.f32(x) / WHITE) * 255 + 0.5)
    toned[x, y, c] = curve[hl.clamp(corrected, 0, WHITE)]

    def softened(at):
        return mean(mean(hl.u8(at(-1)), at(1)), at(0))

    soft = softened(lambda dx: softened(lambda dy: toned[x + dx, y + dy, c]))
    detail = hl.i16(toned[x, y, c]) - hl.i16(soft)
    finished[x, y, c] = hl.u8(hl.clamp(hl.i16(toned[x, y, c]) + detail * SHARPENING / 32, 0, 255))

    lanes = hl.get_host_target().natural_vector_size(hl.UInt(16))
    finished.bound(c, 0, 3).reorder(c, x, y).tile(x, y, xi, yi, 2 * lanes, 2).vectorize(xi).unroll(yi)
    finished.split(y, strip, y, 32).parallel(strip)
    curve.compute_root()
    toned.store_at(finished, strip).compute_at(finished, y).align_bounds(x, 2).align_bounds(y, 2).reorder(c, x, y)
    toned.tile(x, y, xi, yi, 2 * lanes, 2, hl.TailStrategy.RoundUp).vectorize(xi).unroll(yi).unroll(c)
    colours.compute_at(toned, x).reorder(c, x, y).vectorize(x).unroll(y).unroll(c)
    colours.bound_extent(x, 2 * lanes).bound_extent(y, 2).bound(c, 0, 3)
    for green in greens:
        green.store_at(finished, strip).compute_at(finished, y).fold_storage(y, 4).vectorize(x, lanes)
    sites.store_at(finished, strip).compute_at(finished, y).fold_storage(y, 8)
    sites.bound(c, 0, 4).reorder(c, x, y).vectorize(x, lanes).unroll(c)
    cooled.store_at(finished, strip).compute_at(finished, y).fold_storage(y, 16).vectorize(x, 2 * lanes)
    return finished, [raw]


def sample(photo):
    """What a sensor would make of the photo, with a few hot sites."""
    light = np.pad((photo / 255) ** 2, [(MARGIN, MARGIN), (MARGIN, MARGIN + 64), (0, 0)], "reflect")
    seen = light @ np.linalg.inv(np.array(COLOUR_MATRIX) / 256).T * WHITE
    rows, columns = np.indices(seen.shape[:2])
    raw = seen[rows, columns, np.array([[1, 0], [2, 1]])[rows % 2, columns % 2]].clip(0, WHITE).astype(np.uint16)
    raw[7::41, 5::37] = WHITE
    return [raw], np.empty((3, *photo.shape[:2]), np.uint8)


def pictures(inputs, output):
    return inputs[0][MARGIN:, MARGIN:][: output.shape[1], : output.shape[2]] / WHITE, np.moveaxis(output, 0, 2) / 255
