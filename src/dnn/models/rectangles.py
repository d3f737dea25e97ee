"""Rotated rectangles. A point is the complex number x + yj, so that to turn it is to multiply it."""

from typing import NamedTuple

import numpy as np

from dnn.graph import Array

RotatedRect = tuple[tuple[float, float], tuple[float, float], float]


class Rectangle(NamedTuple):
    centre: complex
    width: float
    height: float
    degrees: float
    """From the x axis to the width's side. With y pointing down, that is clockwise."""

    def corners(self) -> Array:
        """Bottom left, top left, top right, bottom right."""
        unturned = self.width * np.array([-1, -1, 1, 1]) + 1j * self.height * np.array([1, -1, -1, 1])
        return np.asarray(self.centre + unturned / 2 * np.exp(1j * np.radians(self.degrees)))

    def turned(self, quarters: int) -> "Rectangle":
        """The same shape, described from another side."""
        width, height = (self.height, self.width) if quarters % 2 else (self.width, self.height)
        return Rectangle(self.centre, width, height, self.degrees + 90 * quarters)

    def as_tuples(self) -> RotatedRect:
        x, y, width, height, degrees = map(float, (self.centre.real, self.centre.imag, *self[1:]))
        return (x, y), (width, height), degrees


def smallest_rectangle(points: Array) -> Rectangle:
    """That of least area round the points, at an angle from -90 up to 0 as `cv2.minAreaRect` gives it.

    One of its sides lies along an edge of the convex hull, so each edge is tried.
    """
    hull = _convex_hull(points)
    angles = np.angle(np.roll(hull, -1) - hull)
    views = hull * np.exp(-1j * angles[:, None])
    widths, heights = np.ptp(views.real, axis=1), np.ptp(views.imag, axis=1)
    best = (widths * heights).argmin()
    middle = complex(views[best].real.min() + widths[best] / 2, views[best].imag.min() + heights[best] / 2)
    # Rounding keeps an upright rectangle from falling on either side of the range's end by chance.
    degrees = round(float(np.degrees(angles[best])), 6)
    # It likewise keeps whole pixels whole, for those who compare a side with a limit.
    width, height = round(widths[best], 6), round(heights[best], 6)
    return Rectangle(middle * np.exp(1j * angles[best]), width, height, degrees).turned(-1 - int(degrees // 90))


def pushed_out(corners: Array, distance: float) -> Array | None:
    """The corners of a clockwise polygon whose sides have each moved outwards. None if it has collapsed."""
    sides = np.roll(corners, -1) - corners
    if not ((np.roll(sides, 1).conj() * sides).imag > 0).all():
        return None
    after = -1j * sides / np.abs(sides)
    before = np.roll(after, 1)
    return np.asarray(corners + distance * (before + after) / (1 + (before.conj() * after).real))


def _convex_hull(points: Array) -> Array:
    """Andrew's monotone chain: walk from left to right and back, dropping each point at which the path bends back."""
    ordered: list[complex] = np.unique(points).tolist()
    hull: list[complex] = []
    for walk in ordered, ordered[::-1]:
        chain: list[complex] = []
        for point in walk:
            while len(chain) > 1 and ((chain[-1] - chain[-2]).conjugate() * (point - chain[-1])).imag <= 0:
                chain.pop()
            chain.append(point)
        hull += chain[:-1]
    return np.array(hull or ordered)
