"""Ways to damage a file. Each takes a `random.Random` and what it damages, and returns a damaged copy."""

import copy
import math
import re
import struct

import numpy as np

from tests.dnn.importers.torch7.writer import Object

INTEGERS = [0, 0, 1, -1, -1, 2, 3, 4, 5, 7, -2, -5, 255, 65536, 10**6, 2**30, 2**31 - 1, -(2**31)]
WIDE_INTEGERS = [*INTEGERS, 2**32, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1e-40, 3e38, -3e38, 1e9, math.inf, -math.inf, math.nan]
_NUMERALS = [*map(repr, [*WIDE_INTEGERS, *FLOATS, 1e300]), "9" * 5000, "", "0x10", "\u00b2"]


def raw(rng, data):
    """Damage that knows nothing of the format."""
    at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
    match rng.randrange(6):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + data[at + rng.choice([1, 4, 30]) :]
        case 2:
            return data[:at] + data[other : other + rng.choice([1, 4, 30, 300])] + data[at:]
        case 3:
            return _with_word(rng, data)
    return data[:at] + rng.randbytes(1) + data[at + 1 :]


def _with_word(rng, data):
    code, values = rng.choice([("<i", INTEGERS), ("<q", WIDE_INTEGERS), ("<f", FLOATS)])
    word = struct.pack(code, rng.choice(values))
    at = len(word) * rng.randrange(len(data) // len(word) or 1)
    return data[:at] + word + data[at + len(word) :]


def text(rng, data):
    """A number is replaced, or a word, a sign or a line is dropped, repeated or replaced by another."""
    pattern = rng.choice([rb"(?<![\w.])-?\d[\d.]*"] * 3 + [rb"[A-Za-z_]\w*", rb'"[^"]*"', rb"[^\w\s]", rb".*\n"])
    if not (found := list(re.finditer(pattern, data))):
        return raw(rng, data)
    chosen, other = rng.choice(found), rng.choice(found)[0]
    choices = [b"", chosen[0] * 2, other, other]
    if b"d" in pattern:
        choices = [rng.choice(_NUMERALS).encode()] * 6 + [other, chosen[0] + b"," + other]
    return data[: chosen.start()] + rng.choice(choices) + data[chosen.end() :]


def message(rng, whole):
    """One field of a protobuf message, at any depth, is dropped, repeated, replaced or newly set."""
    whole = copy.deepcopy(whole)
    fields = list(_fields(whole))
    if not fields:
        return whole
    owner, field = rng.choice(fields)
    if rng.random() < 0.1:
        field = rng.choice(owner.DESCRIPTOR.fields)
    value, action = getattr(owner, field.name), rng.random()
    if action < 0.15:
        owner.ClearField(field.name)
    elif field.is_repeated and value and action < (1 if field.message_type else 0.4):
        at = rng.randrange(len(value))
        if rng.random() < 0.5:
            del value[at]
        else:
            value.append(value[at])
    elif not field.message_type:
        words = [getattr(each, its.name) for each, its in fields if its == field]
        new = _scalar(rng, field, value, [word for each in words for word in (each if field.is_repeated else [each])])
        if not field.is_repeated:
            setattr(owner, field.name, new)
        elif value:
            value[rng.randrange(len(value))] = new
        else:
            value.append(new)
    return whole


def _fields(owner):
    for field, value in owner.ListFields():
        yield owner, field
        for inner in (value if field.is_repeated else [value]) if field.message_type else ():
            yield from _fields(inner)


def _scalar(rng, field, old, neighbours):
    if field.type == field.TYPE_BYTES:
        return rng.choice([_with_word(rng, old)] * 3 + [b"", *neighbours[:3]]) if isinstance(old, bytes) else b""
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if field.cpp_type == field.CPPTYPE_STRING:
        return rng.choice(["", "other", *neighbours])
    choices = {
        field.CPPTYPE_BOOL: [False, True],
        field.CPPTYPE_INT32: [*INTEGERS, *range(6, 20)],  # Among them are ONNX's element types.
        field.CPPTYPE_INT64: WIDE_INTEGERS,
        field.CPPTYPE_UINT64: [0, 2**64 - 1],
    }
    return rng.choice(choices.get(field.cpp_type, FLOATS))


def tree(rng, whole):
    """One item of the dictionaries and lists that the TFLite and Torch writers take is dropped or replaced."""
    whole = copy.deepcopy(whole)
    places = list(_places(whole, set()))
    if not places:
        return whole
    owner, key = rng.choice(places)
    old, action = owner[key], rng.random()
    if action < 0.2:
        del owner[key]
    elif action < 0.3:
        owner[key] = rng.choice([value for other, its in places if not _has_items(value := other[its])] or [0])
    elif isinstance(old, np.ndarray):
        owner[key] = _array(rng, old)
    elif isinstance(old, tuple):
        owner[key] = tuple(_array(rng, np.array(old, np.int64)).ravel().tolist())
    elif isinstance(old, list):
        old.extend(old[-1:])
    elif isinstance(old, np.int8):
        owner[key] = np.int8(rng.choice([rng.randrange(-1, 20), rng.randrange(128)]))
    elif isinstance(old, int | float):
        owner[key] = rng.choice(INTEGERS if isinstance(old, int) else FLOATS)
    return whole


def _has_items(value):
    return isinstance(value, dict | list | Object)


def _places(value, seen):
    value = value.fields if isinstance(value, Object) else value
    if isinstance(value, dict | list) and id(value) not in seen:
        seen.add(id(value))
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key], seen)


def _array(rng, array):
    flat = array.flatten()
    if rng.random() < 0.3 or not flat.size:
        return rng.choice([flat[:0], flat[1:], np.tile(flat, 2), array[None]])
    if flat.dtype == np.uint8:
        return np.frombuffer(_with_word(rng, flat.tobytes()), np.uint8)
    flat[rng.randrange(flat.size)] = rng.choice(FLOATS if flat.dtype.kind == "f" else INTEGERS)
    return flat.reshape(array.shape)
