"""The fast algorithms, each of which takes its sizes at run time and is checked against `dnn.layers`.

registry.py lists them, algorithm.py says how one is written, and direct.py is the one to read first. A layer that has
none runs its own definition (plain.py) under the generic schedule.

These words are used throughout:

    lane        one element of a vector
    block       as many channels as a vector has lanes; see `dnn.optimize.layout`
    window      the inputs under one output of a convolution or a pooling
    tap         one position in a window
    term        one of the products that are added up to make an output
    tile        the outputs that are summed together in registers: a few blocks, for each of a few pixels
    strip       a few rows of an image, small enough to stay in cache
    task        one iteration of a parallel loop
    epilogue    the elementwise layers that are applied to each output just before it is stored
    packing     reordering constant weights once, into the order in which the loops read them
    ragged      of an axis, that its last vector or tile is not full
"""
