"""`@hl.jit`: a Python function that builds a Func becomes a function on NumPy arrays.

Tracing compiles in whatever Python values the function reads. So each trace has a *guard*, a quick test that those
values are still the same, and a call that passes no guard is traced again.

    jitted.py      the decorator: finds or makes a trace, and runs it
    arguments.py   tells a call's images and numbers from its other arguments
    traces.py      the traces that are kept, and when they are dropped
    bytecode.py    what a function's code does with names, such as "passes config.gain to helper"
    scope.py       looks those names up, for one call
    reach.py       follows them through the objects that they hold now, and on into helpers
    objects.py     what is inside each kind of object, and which belong to libraries
    guard.py       records what was reached, and writes the test
"""

from halidepy.lang.jit.jitted import Jitted as Jitted
from halidepy.lang.jit.jitted import jit as jit
