"""Bounds inference: work out which points of each Func are needed, from the outputs back to the inputs.

    g(x) = f(x - 1) + f(x + 1)      for g.xo in ...:
    f.compute_at(g, xo)               f.x.min = g.x.min + g.xo*8 - 1
                                      f.x.max = g.x.min + g.xo*8 + 8
                                      realize f([f.x.min, f.x.max])
                                      produce f: ...

It is done afresh at each level where something is computed or stored, for one iteration of that level. At the root
that covers the whole pipeline, so the inputs are checked there, once, and no load or store needs a check of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, any_of, lt, select
from halidepy.ir.expr import TRUE, ZERO, Expr, Variable, fresh_variable
from halidepy.ir.function import Function, Parameter, Source
from halidepy.ir.program import Program, sources_of
from halidepy.lower.bounds.buffers import box_of, check_input, check_output
from halidepy.lower.bounds.check_overflow import check_overflow, check_region
from halidepy.lower.bounds.directives import apply_bound, check_extents
from halidepy.lower.bounds.regions import Footprints, Region
from halidepy.lower.state import Lowering, computed_in, is_needed, stage_box


def infer_bounds(lowering: Lowering) -> Lowering:
    program = lowering.program

    def at_level(block: s.Block) -> s.Block:
        note = next((stmt for stmt in block if isinstance(stmt, s.Iteration)), None)
        if note is None or not (funcs := funcs_to_bound(program, block)):
            return block
        inference = Inference(lowering, block, with_inputs=False)
        for space in note.spaces:
            inference.add_space(space)
        inference.propagate(funcs)
        start = block.index(note) + 1
        return (*block[:start], *inference.lets, *inference.with_storage(block[start:]))

    body = s.map_blocks(lowering.body, at_level)
    root = infer_at_root(lowering, body, with_inputs=lowering.has_checks)
    checks = [*_check_regions_and_inputs(root)] if lowering.has_checks else []
    for func in program.outputs:
        checks += check_output(program, func, root.storage[func])
    has_work = any_of(_is_not_empty(program.funcs[func].outputs[0]) for func in program.outputs)
    return lowering.with_body((s.If(has_work, (*root.lets, *checks, *root.with_storage(body))),))


def _check_regions_and_inputs(root: Inference) -> Iterator[s.Stmt]:
    for func, region in root.regions:
        yield from check_region(func, root.funcs[func].stages[0].site, region)
    yield from root.checks
    for space in root.spaces:
        yield from check_overflow(root.footprints, space)
    for source, regions in root.demands.items():
        if isinstance(source, Parameter):
            yield from check_input(source, root.footprints.hull(regions))


def infer_at_root(lowering: Lowering, body: s.Block, with_inputs: bool = True) -> Inference:
    program, root = lowering.program, Inference(lowering, body, with_inputs)
    for func in program.outputs:
        buffer = program.funcs[func].outputs[0]
        condition = _is_not_empty(buffer) if len(program.outputs) > 1 else TRUE
        root.demands[func].append(Region(tuple(span.map(root.simplify) for span in box_of(buffer)), condition))
    root.propagate(reversed(list(program.funcs)))
    return root


def funcs_to_bound(program: Program, block: s.Block) -> list[Function]:
    """Those computed or stored in this block, and those within it that lead to them. Consumers come first."""
    wanted: set[Source] = {*computed_in(block), *(stmt.func for stmt in block if isinstance(stmt, s.Realize))}
    if not wanted:
        return []
    inside = computed_in(tuple(s.walk(block)))
    for func, record in program.funcs.items():
        if func in inside and not wanted.isdisjoint(sources_of(record)):
            wanted.add(func)
    return [func for func in reversed(list(program.funcs)) if func in wanted and func in inside]


class Inference:
    """The regions at one level. Each is given names, so that a producer's is a short step from its consumers'.

    For `h(x) = g(x) + g(x + 2)` and `g(x) = f(2*x)`, with h's loops covering x in [a, b]:

        h's space   reads g in [a, b + 2]      That is a *demand* on g. All of g's are in before its turn comes.
        g's region  is the hull of those       g.x.min = a; g.x.max = b + 2
        g's space   reads f in [2*g.x.min, 2*g.x.max], and so on back to the inputs.
    """

    def __init__(self, lowering: Lowering, block: s.Block, with_inputs: bool) -> None:
        self.funcs, self.computed_here, self.with_inputs = lowering.program.funcs, computed_in(block), with_inputs
        self.footprints, self.has_checks = Footprints(lowering), lowering.has_checks
        self.simplify = self.footprints.simplify
        self.demands: defaultdict[Source, list[Region]] = defaultdict(list)
        self.storage: dict[Function, Region] = {}
        self.lets: list[s.Stmt] = []
        self.checks: list[s.Stmt] = []
        self.regions: list[tuple[Function, Region]] = []
        self.spaces: list[s.IterationSpace] = []

    def add_space(self, space: s.IterationSpace) -> tuple[Region | None, Region]:
        """Note what it needs of others. Returns what it reads of its own Func, and what it writes."""
        self.spaces.append(space)
        reads, writes = self.footprints.of(space, self.with_inputs)
        own = reads.pop(space.func, None)
        for source, region in reads.items():
            self.demands[source].append(region)
        return own, writes

    def propagate(self, consumers_first: Iterable[Function]) -> None:
        for func in consumers_first:
            record = self.funcs[func]
            region = self.footprints.hull(self.demands[func])
            self.regions.append((func, region))
            for bound in record.schedule.bounds:
                region, checks = apply_bound(func, bound, region, self.simplify)
                self.checks += checks
            if func in self.computed_here:
                self.lets.append(s.Let(is_needed(func), region.condition))
            touched = []
            for index in reversed(range(len(record.stages))):
                region = region._replace(box=self.named(func, index, region.box))
                if func in self.computed_here and self.has_checks:
                    self.lets += check_extents(func, record, index, region)
                own, writes = self.add_space(self.footprints.whole_stage(func, index, region))
                touched.append(writes)
                if own:  # an update needs the stages before it wherever it reads
                    wider = self.footprints.hull([region, own]).box
                    box = (region.box[d] if record.is_pure_in(d) else span for d, span in enumerate(wider))
                    region = region._replace(box=tuple(box))
            wider = self.footprints.hull(touched).box
            box = (region.box[d] if record.is_pure_in(d) else span for d, span in enumerate(wider))
            self.storage[func] = region._replace(box=tuple(box))
            self.regions.append((func, self.storage[func]))

    def named(self, func: Function, stage: int, box: s.Box) -> s.Box:
        record, named = self.funcs[func], []
        for dimension, (span, names) in enumerate(zip(box, stage_box(func, record, stage))):
            if stage == len(record.stages) - 1 or not record.is_pure_in(dimension):
                variables = [end for end in names if isinstance(end, Variable)]
                if func not in self.computed_here:
                    variables = [fresh_variable(f"{func.name}.{var.name}") for var in variables]
                self.lets += map(s.Let, variables, span)
                span = s.Span(*variables)
            named.append(span)
        return tuple(named)

    def with_storage(self, block: s.Block) -> Iterator[s.Stmt]:
        for stmt in block:
            if isinstance(stmt, s.Realize):
                box, condition = self.storage[stmt.func]
                if condition is not TRUE:  # where nothing is needed the ends mean nothing, so one element will do
                    box = tuple(s.Span(low, select(condition, high, low)) for low, high in box)
                stmt = s.Realize(stmt.func, box)
            yield stmt


def _is_not_empty(buffer: Parameter) -> Expr:
    return all_of(lt(ZERO, buffer.shape(dimension).extent) for dimension in range(buffer.dimensions or 0))
