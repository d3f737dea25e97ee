import numpy as np

import halidepy as hl

x = hl.Var("x")


def test_an_array_that_needs_the_lock_anywhere_takes_it_everywhere():
    """Partitioning leaves a plain sum in the middle of this loop, and at its ends an update that is no instruction."""
    r, total = hl.RDom([(0, 64), (0, 500)]), hl.lambda_func(x, 0)
    total[0] = hl.select(hl.likely(r.x > 0), total[0] + 1, hl.max(total[0] + 2, 0))
    total.update().atomic(True).parallel(r.y)
    code = total.compile_to_llvm_assembly()
    assert total.compile_to_lowered_stmt().count("atomic") > 1
    assert "halidepy_lock" in code and "atomicrmw" not in code
    assert np.asarray(total.realize([1])) == 65 * 500
