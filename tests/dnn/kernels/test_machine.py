from hypothesis import given
from hypothesis import strategies as st

from dnn.kernels.machine import Tile, even_piece
from dnn.sizes import ceil_div
from tests.dnn.sketch import AVX2, AVX512, machines


@given(machines, st.integers(1, 64), st.integers(1, 4000), st.booleans())
def test_a_tile_fits_its_registers_and_its_shape(machine, blocks, pixels, whole):
    tile = machine.tile(blocks, pixels, whole=whole)
    assert tile.vectors * tile.pixels + tile.vectors + 1 <= machine.registers
    assert tile.vectors <= blocks and tile.pixels <= pixels
    assert not whole or blocks % tile.vectors == 0


def test_tiles_fill_the_registers_and_divide_the_shape_where_they_can():
    assert AVX512.tile(16, 48) == Tile(4, 6)
    assert AVX512.tile(16, 14) == Tile(2, 14)
    assert AVX2.tile(8, 48) == Tile(2, 6)


@given(st.integers(1, 500), st.integers(1, 500))
def test_even_pieces_are_no_more_numerous_than_the_largest(extent, most):
    piece = even_piece(extent, most)
    assert piece <= most and ceil_div(extent, piece) == ceil_div(extent, most)
