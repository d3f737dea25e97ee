"""The fast algorithms, each of which takes its sizes at run time and is checked against `dnn.layers`.

registry.py lists them. call.py says how one is called, and direct.py is the one to read first. A layer that has none
runs its own definition (plain.py) under the generic schedule.
"""
