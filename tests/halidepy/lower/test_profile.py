"""TargetFeature.Profile. No time is checked, but a Func with nearly all the work must get the larger share."""

import re
import threading

import numpy as np
import pytest

import halidepy as hl

x, y = hl.vars("x y")
PROFILED = hl.get_jit_target_from_environment().with_feature(hl.TargetFeature.Profile)


def pipeline(terms):
    heavy, light, r = hl.Func("heavy"), hl.Func("light"), hl.RDom([(0, terms)])
    heavy[x, y] = hl.u32(x + y)
    heavy[x, y] = heavy[x, y] * heavy[x, y] + hl.u32(r)
    light[x, y] = heavy[x, y] + heavy[x + 1, y]
    return heavy, light


@pytest.mark.parametrize("is_parallel", [False, True])
def test_it_reports_each_funcs_time_and_memory(is_parallel, capsys):
    heavy, light = pipeline(20_000)
    heavy.compute_at(light, y)
    result = (light.parallel(y) if is_parallel else light).realize([99, 64], PROFILED)
    heading, *rows = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r"light: [\d.]+ ms, \d+ samples", heading)
    rows = {row.split()[0]: row for row in rows}
    shares = {name: int(re.search(r"(\d+)%", row)[1]) for name, row in rows.items()}
    assert shares["heavy"] > shares["light"]
    assert 99 <= sum(shares.values()) <= 101
    assert 400 <= int(re.search(r"(\d+) bytes", rows["heavy"])[1]) <= 512
    np.testing.assert_array_equal(result, light.realize([99, 64]))
    assert capsys.readouterr().out == ""


def test_a_failed_run_leaves_no_sampler_behind():
    f = hl.lambda_func(x, hl.require(x < 5, x, "too far"))
    with pytest.raises(hl.HalideError, match="too far"):
        f.realize([10], PROFILED)
    assert not [thread for thread in threading.enumerate() if thread.name == "halidepy profiler"]
