import numpy as np
import pytest

import halidepy as hl
from halidepy.ir import stmt as s
from halidepy.lower.loops import paired_scatters


@pytest.mark.parametrize("length", [0, 1, 2, 7, 64])
def test_a_histogram_counts_every_element_once(length, monkeypatch):
    paired, only_scatters = [], paired_scatters._only_scatters
    monkeypatch.setattr(paired_scatters, "_only_scatters", lambda loop: only_scatters(loop) and not paired.append(loop))
    values = np.random.default_rng(length).integers(0, 4, 70, np.uint8)
    extent, image = hl.Param(hl.Int(32), "extent", length), hl.Buffer(values)
    counts, r = hl.lambda_func(hl.Var(), 0), hl.RDom([(3, extent)])
    counts[hl.i32(image[r.x])] += 1
    assert counts.compile_to_llvm_assembly() and {type(loop) for loop in paired} == {s.For}
    np.testing.assert_array_equal(counts.realize([256]), np.bincount(values[3 : 3 + length], minlength=256))
