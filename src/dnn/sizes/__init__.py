"""Sizes that are not known until a network runs.

A network is traced once, with a `Size` for each axis of each input. A Size passes for an int: a layer's shape rule
does arithmetic on it, and gets another Size that remembers the formula. When the rule compares one, it gets the answer
for the input in hand, and the comparison is kept as a *guard*:

    with Scope() as scope:
        width = scope.symbol("width", 10)
        count = (width - 3) // 2 + 1         # a Size, which is 4 for this input
        expect(count > 0, "too narrow")      # true, so the trace holds only while width >= 3
    replay = Replay(scope, [count])
    replay([101])                            # [50], with no layer traced again
    replay([2])                              # None, since a guard fails

That is the shape rule of a window of 3 with a stride of 2. Its kernel is compiled once, with `count` as an argument. A
call that fails the guard is traced afresh, and the new trace either raises the error or is kept beside the first.

So a comparison that merely picks a shortcut, such as `if size == 1`, would tie the trace to some sizes for no good
reason. Such code asks `same(size, 1)`, which is true only if it is so at every size, or looks at `typical(size)`.
Every function here also takes plain ints, which is how the reference backend traces.
"""

from dnn.sizes.functions import (
    assumed,
    ceil_div,
    current,
    derived,
    is_fixed,
    is_open,
    is_within,
    key_of,
    maximum,
    minimum,
    same,
    same_shape,
    select,
    simplified,
    typical,
)
from dnn.sizes.replay import Replay
from dnn.sizes.scope import Guess, Scope
from dnn.sizes.size import Size, Table, as_arguments, kernel_arguments

__all__ = [
    "Guess",
    "Replay",
    "Scope",
    "Size",
    "Table",
    "as_arguments",
    "assumed",
    "ceil_div",
    "current",
    "derived",
    "is_fixed",
    "is_open",
    "is_within",
    "kernel_arguments",
    "key_of",
    "maximum",
    "minimum",
    "same",
    "same_shape",
    "select",
    "simplified",
    "typical",
]
