"""Writes grey TIFF files, also of the types that Pillow reads but does not write."""

import struct
import zlib


def grey_tiff(samples, *, white_is_zero=False, compressed=False, bits=None, data=None):
    """The file has the samples' byte order. `bits` and `data` stand in for samples of a width that NumPy lacks."""
    order = ">" if samples.dtype.byteorder == ">" else "<"
    data = data or samples.tobytes()
    data = zlib.compress(data) if compressed else data
    tags = {
        256: samples.shape[1],
        257: samples.shape[0],
        258: bits or 8 * samples.itemsize,
        259: 8 if compressed else 1,
        262: int(not white_is_zero),
        273: 8,  # The data follows the header.
        279: len(data),
        339: {"u": 1, "i": 2, "f": 3}[samples.dtype.kind],
    }
    header = {"<": b"II", ">": b"MM"}[order] + struct.pack(f"{order}HI", 42, 8 + len(data))
    entries = b"".join(struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    return header + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)
