"""Pipelines as files. docs/storing.md describes the format.

envelope      the header and the checksum
limits        how much a file may hold
kinds         the kinds of row that the table may hold
writer        a Program becomes rows
reader        rows become records, within the limits
expressions   the rules for one node
checks        the rules for whole Funcs and parameters
images        a Buffer's elements
parameter     hl.Parameter
serialize     Halide's three functions
"""
