from dnn import tuning
from dnn.backends.runner import Options
from dnn.kernels.machine import Tile
from dnn.scheduler_file import Choice
from dnn.tuning import ROUNDS, Gain, Site
from tests.dnn.sketch import Sketch


class Bench:
    """Kernels whose times are given, and a clock that moves a second for each compilation."""

    def __init__(self):
        self.compiled = []

    def clock(self):
        return len(self.compiled)

    def site(self, name, seconds, *times):
        """The default takes 1. A pair of times is for the first race and the second."""
        choices = {Choice(Tile(1, count)): time for count, time in enumerate(times, 1)}

        def compile(choice):
            self.compiled.append(name)
            time = choices.get(choice, 1.0)
            return iter([time[0]] * ROUNDS + [time[1]] * ROUNDS).__next__ if isinstance(time, tuple) else lambda: time

        return Site([name], seconds, lambda: choices, compile)


def test_only_the_best_clear_and_repeated_win_is_kept():
    bench = Bench()
    sites = [bench.site("a", 1, 0.97, 2.0), bench.site("b", 3, 0.9, 0.7, 0.8), bench.site("c", 2, (0.1, 1.0))]
    assert tuning.search(sites, 100, clock=bench.clock) == ([Gain(["b"], Choice(Tile(1, 2)), 0.7)], 3)
    assert "".join(bench.compiled) == "bbbbccaaa"


def test_the_search_stops_on_time_with_what_it_has():
    bench, shown = Bench(), []
    sites = [bench.site("a", 2, 0.9, 0.5), bench.site("b", 1, 0.5)]
    assert tuning.search(sites, 2, shown.append, bench.clock) == ([Gain(["a"], Choice(Tile(1, 1)), 0.9)], 0)
    assert bench.compiled == ["a", "a"] and shown == [0, 1, 2, 2]


def test_equal_layers_share_a_site_and_both_algorithms_are_offered():
    g = Sketch()
    x = g.input(1, 16, 8, 8)
    names = [g.conv(x, 16, 16, 3), g.conv(x, 16, 16, 3), g.conv(x, 16, 16, 1), g("Relu", x)]
    spatial, pointwise = tuning.find_sites([g.trace(*names)], Options(), dict.fromkeys(names, 1.0))
    assert (spatial.layers, spatial.seconds, pointwise.layers) == (names[:2], 2.0, names[2:3])
    choices = list(spatial.alternatives())
    assert len(set(choices)) == 2 * tuning.TILES - 1 and {choice.winograd for choice in choices} == {False, True}
    assert {choice.winograd for choice in pointwise.alternatives()} == {None}
    assert spatial.compile(choices[0])() > 0
