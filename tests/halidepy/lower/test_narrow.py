"""Arithmetic in a narrower type gives what the wide arithmetic does."""

import operator
import random

import numpy as np
import pytest

import halidepy as hl

x = hl.Var("x")
AVX2 = hl.Target("x86-64-linux-avx2")
LENGTH = 512
WIDE = [hl.Int(16), hl.UInt(16), hl.Int(32), hl.UInt(32), hl.Int(64)]
NARROW = [hl.UInt(8), hl.Int(8), hl.UInt(16), hl.Int(16)]


def extremes(type_, rng):
    """Half of the values are at the ends of the type, or beside zero."""
    dtype = np.asarray(hl.Buffer(type_, [1])).dtype
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    special = rng.choice([low, low + 1, high - 1, high, 0, 1, max(low, -1)], LENGTH + 4)
    return hl.Buffer(np.where(rng.random(LENGTH + 4) < 0.5, special, rng.integers(low, high, LENGTH + 4)).astype(dtype))


def random_value(dice, sources, wide, depth):
    """With the largest magnitude that it can have, which is kept from overflowing a type that may not wrap."""
    if depth == 0 or dice.random() < 0.1:
        source = dice.choice(sources)
        return hl.cast(wide, source[x + dice.randrange(4)]), 2 ** source.type().bits()
    (a, one), (b, other) = (random_value(dice, sources, wide, depth - 1) for _ in "ab")
    small, larger, narrow = dice.choice([1, 2, 3, 4, 7, 16, 100, 255, 256]), max(one, other), dice.choice(NARROW)
    value, size = dice.choice(
        [
            (dice.choice([operator.add, operator.sub, operator.and_, operator.or_, operator.xor])(a, b), 2 * larger),
            (a * b, one * other),
            (a * small + b * dice.randrange(1, 300) + dice.randrange(200), 600 * larger),
            ((a + b + dice.randrange(2)) / 2, 2 * larger),
            ((a - b) / small, 2 * larger),
            (a % small + (b >> dice.randrange(9)), larger + small),
            (dice.choice([hl.min, hl.max])(a, b), larger),
            (hl.clamp(a - b, 0, small), 2 * larger),
            (hl.cast(wide, hl.absd(a, b)), 2 * larger),
            (hl.select(dice.choice([operator.lt, operator.eq, operator.ge])(a + small, b), a, b - 1), 2 * larger),
            (hl.cast(wide, hl.cast(narrow, a + b)), max(2 * larger, 2 ** narrow.bits())),
        ]
    )
    return (value, size) if size < 2**30 else (a, one)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(40))
def test_random_arithmetic_gives_the_interpreters_result(seed):
    dice, rng, f = random.Random(seed), np.random.default_rng(seed), hl.Func()
    values = []
    for _ in range(12):
        sources = [extremes(dice.choice(NARROW[: dice.choice([1, 2, 4])]), rng) for _ in range(2)]
        value, _ = random_value(dice, sources, dice.choice(WIDE), dice.randrange(1, 4))
        values.append(hl.cast(dice.choice(NARROW + WIDE), value))
    f[x] = tuple(values)
    f.vectorize(x, 16)
    for value, ours, expected in zip(values, f.realize([LENGTH]), hl.interpret(f, [LENGTH])):
        np.testing.assert_array_equal(ours, expected, err_msg=str(value))


def assembly_of(value):
    return hl.lambda_func(x, value).vectorize(x, 32).compile_to_assembly(target=AVX2)


def test_bytes_that_are_widened_to_32_bits_are_added_in_16():
    a = hl.ImageParam(hl.UInt(8), 1)
    assembly = assembly_of(hl.u8((hl.i32(a[x]) * 3 + hl.i32(a[x + 1]) + 2) / 4))
    assert "vpaddw" in assembly
    assert "vpaddd" not in assembly


def test_an_average_is_one_instruction():
    a = hl.ImageParam(hl.UInt(8), 1)
    assert "vpavgb" in assembly_of(hl.u8((hl.i32(a[x]) + hl.i32(a[x + 1]) + 1) / 2))


def test_products_of_16_bits_are_paired():
    a = hl.ImageParam(hl.Int(16), 2)
    assert "vpmaddwd" in assembly_of(358 * hl.i32(a[x, 0]) - 77 * hl.i32(a[x, 1]))
