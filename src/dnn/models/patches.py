"""The connected patches of a mask, and what their contours enclose.

A patch is held as its runs along the rows, which are far fewer than its pixels: an array of (row, left, right), in
reading order, where right is just outside.
"""

import numpy as np

from dnn.graph import Array


def find_patches(mask: Array, diagonal: bool = True) -> list[Array]:
    """In the order of their first pixels. `diagonal` says whether pixels that touch only at a corner are connected."""
    runs = _runs(mask)
    rows, lefts, rights = runs.T
    # Number the pixels through the whole mask. The runs that one touches in the row above are then a range.
    pitch = mask.shape[1] + 2
    starts, ends = rows * pitch + lefts, rows * pitch + rights
    firsts = np.searchsorted(ends, starts - pitch - diagonal, "right")
    lasts = np.searchsorted(starts, ends - pitch + diagonal, "left")
    parents = list(range(len(runs)))

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    for number, (first, last) in enumerate(zip(firsts.tolist(), lasts.tolist())):
        for above in range(first, last):
            parents[root(number)] = root(above)
    members: dict[int, list[int]] = {}
    for number in range(len(runs)):
        members.setdefault(root(number), []).append(number)
    return [runs[numbers] for numbers in members.values()]


def enclosed_by_contours(mask: Array) -> list[Array]:
    """The pixels on and within each contour that `cv2.findContours` lists with RETR_LIST, in its order.

    One contour runs along the outer edge of each patch, and one along the true pixels round each hole.
    """
    # Where true pixels connect across a corner, false ones cannot. The frame joins all that is no hole into one patch.
    holes = [hole - 1 for hole in find_patches(~np.pad(mask, 1), diagonal=False)[1:]]
    found = [(patch, False) for patch in find_patches(mask)] + [(hole, True) for hole in holes]
    found.sort(key=lambda each: each[0][0].tolist(), reverse=True)
    return [_enclosed(patch, is_hole) for patch, is_hole in found]


def bounds(patch: Array) -> tuple[int, int, int, int]:
    """Left, top, right and bottom, of which the last two are just outside."""
    return int(patch[:, 1].min()), int(patch[0, 0]), int(patch[:, 2].max()), int(patch[-1, 0]) + 1


def mean_over(patch: Array, values: Array) -> float:
    return float(np.concatenate([values[row, left:right] for row, left, right in patch.tolist()]).mean(dtype=float))


def outline(patch: Array) -> Array:
    """The (x, y) of each row's outermost pixels, which span the convex hull. A straight stretch gives only its ends."""
    rows, firsts = np.unique(patch[:, 0], return_index=True)
    points = []
    for columns in patch[firsts, 1], np.maximum.reduceat(patch[:, 2], firsts) - 1:
        steps, is_needed = np.diff(columns), np.ones(len(rows), bool)
        is_needed[1:-1] = (steps[1:] != steps[:-1]) | (np.abs(steps[1:]) > 1)
        points.append(np.column_stack([columns, rows])[is_needed])
    return np.vstack(points)


def _runs(mask: Array) -> Array:
    rows, columns = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    return np.column_stack([rows[::2], columns[::2], columns[1::2]])


def _enclosed(patch: Array, is_hole: bool) -> Array:
    left, top, right, bottom = bounds(patch)
    if len(patch) == bottom - top and not is_hole:  # With one run in each row, it surrounds nothing.
        return patch
    origin = np.array([top, left, left]) - 1
    inside = np.zeros((bottom - top + 2, right - left + 2), bool)
    for row, start, end in (patch - origin).tolist():
        inside[row, start:end] = True
    for surrounded in find_patches(~inside, diagonal=is_hole)[1:]:
        for row, start, end in surrounded.tolist():
            inside[row, start:end] = True
    if is_hole:
        inside |= np.any([np.roll(inside, step, axis) for step in (-1, 1) for axis in (0, 1)], axis=0)
    return np.asarray(_runs(inside) + origin)
