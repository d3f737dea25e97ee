"""One sentence on what a pass did to this program, read off the statements before and after it.

    It inlined `repeat_edge` into `across`.
    It cut `across.s0.x` into 3 parts (edge, steady state, edge).

Each function here gives the clauses of that sentence, for one pass. A pass that has none, such as one of your own, is
described by counting what it added and removed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import TypeAlias

from halidepy.analysis.facts import Facts
from halidepy.analysis.simplify import Simplifier
from halidepy.drawing.explorer.difference import Contents, Difference
from halidepy.drawing.explorer.wording import code, enumerated, grouped, joined, named
from halidepy.drawing.labels import in_units, printable
from halidepy.errors import counted
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.expr import Apply, Call, Dot, Expr, Load, Ramp, Variable
from halidepy.ir.function import Function
from halidepy.ir.ops import TRANSCENDENTALS, Op
from halidepy.ir.printer import format_expr
from halidepy.ir.program import producers_first, sources_of
from halidepy.ir.schedule import LoopKind, Partition
from halidepy.ir.traverse import substitute
from halidepy.lower.state import Lowering
from halidepy.lower.storage.sliding import Slider, loop_name
from halidepy.lower.vector.lane_reductions import needs_one_lane_at_a_time

Clauses: TypeAlias = Iterator[str]

_NOUNS: dict[type[s.Stmt], str] = {
    s.For: "loop",
    s.If: "`if`",
    s.Let: "let",
    s.Provide: "store",
    s.Store: "store",
    s.Allocate: "allocation",
}


def summary(name: str, before: Lowering, after: Lowering, is_listed_alike: bool) -> str:
    """`is_listed_alike` says that the listings before and after the pass are the same."""
    difference = Difference(before, after)
    if is_listed_alike:
        reasons = list(WHEN_UNCHANGED[name](difference)) if name in WHEN_UNCHANGED else []
        return f"The listing is unchanged: {joined(reasons)}." if reasons else "It changed nothing here."
    clauses = list(WHEN_CHANGED[name](difference)) if name in WHEN_CHANGED else []
    return f"It {joined(clauses or list(_counts(difference)))}."


def _where(difference: Difference) -> str:
    return f" in {named(difference.rewritten_funcs)}" if difference.rewritten_funcs else ""


def _saying(clause: str) -> Callable[[Difference], Clauses]:
    """For a pass that does one thing, so that it remains only to say where."""
    return lambda difference: iter([clause.format(where=_where(difference))])


# Any pass.


def _counts(difference: Difference) -> Clauses:
    before, after = difference.before, difference.after
    if not after.placed:
        changed = [func for func, record in after.funcs.items() if record != before.funcs.get(func)]
        gone = [func for func in before.funcs if func not in after.funcs]
        if gone:
            yield f"removed {named(gone)}"
        yield f"rewrote {named(changed)}" if changed else "rewrote the definitions"
        return
    old, new = (
        Counter(_NOUNS.get(type(each.stmt), "other statement") for each in side.placed) for side in (before, after)
    )
    nouns = [*_NOUNS.values(), "other statement"]
    for verb, counts in ("removed", old - new), ("added", new - old):
        if counts:
            yield f"{verb} {enumerated(counted(counts[noun], noun) for noun in nouns if noun in counts)}"
    was, now = (sum(bool(node.args) for node in each.nodes) for each in (before, after))
    if was != now:
        yield f"took the number of operations from {was:,} to {now:,}"
    elif old == new:
        yield f"rewrote {counted(len(difference.new), 'statement')}" if difference.new else "moved some statements"


def _checks(difference: Difference) -> Clauses:
    if faults := [message for message in difference.new_messages if message.is_fatal]:
        subjects = named(fault.subject for fault in faults if fault.subject)
        yield f"added {counted(len(faults), 'check')}" + (f" on {subjects}" if subjects else "")


# The passes on definitions.


def _wrappers(difference: Difference) -> Clauses:
    before, after = difference.before.funcs, difference.after.funcs
    calls = ((f, named(each for each in sources_of(after[f]) if each not in sources_of(before[f]))) for f in after)
    yield from (f"made {callers} call {wrappers}" for callers, wrappers in grouped(calls) if wrappers)


def _externs(difference: Difference) -> Clauses:
    before, after = difference.before.funcs, difference.after.funcs
    if moved := [func for func in after if after[func].schedule.compute != before[func].schedule.compute]:
        yield f"it only gave {named(moved)} `compute_root`, as an extern stage takes whole arrays"


def _inline(difference: Difference) -> Clauses:
    before, after = difference.before.funcs, difference.after.funcs

    def inlined_into(host: Function) -> list[Function]:
        found = producers_first([host], before, known={func: after[func] for func in after if func is not host})
        return [func for func in found if func is not host]

    for hosts, funcs in grouped((host, named(inlined_into(host))) for host in after):
        if funcs:
            yield f"inlined {funcs} into {hosts}"
    if before.keys() == after.keys():
        yield "found nothing to inline, and only tidied some indices"


def _clamp_indices(difference: Difference) -> Clauses:
    before = difference.before.funcs
    clamped = [
        func
        for (func, number), stage in difference.after.lowering.clamped_stages.items()
        if tuple(stage.expressions()) != tuple(before[func].stages[number].expressions())
    ]
    if clamped:
        yield f"clamped the indices that depend on data in {named(clamped)}"


# From definitions to loops.


def _loops(difference: Difference) -> Clauses:
    levels = (
        (func, f"inside the loop {named([each.loop.var])}" if each.loop else "at the root")
        for each in difference.after.placed
        if isinstance(each.stmt, s.Produce)
        for func in each.stmt.funcs
    )
    places = [f"{names} {level}" for names, level in grouped(levels)]
    yield f"built {counted(len(difference.after.all(s.For)), 'loop')}, which compute {joined(places)}"


def _bounds(difference: Difference) -> Clauses:
    after = difference.after
    if producers := [func for func in after.funcs if func not in after.lowering.program.outputs]:
        yield f"worked out which points of {named(producers)} are needed"
    else:
        yield f"took the bounds of {named(after.funcs)} from the caller's buffer"
    yield from _checks(difference)


def _overcompute(difference: Difference) -> Clauses:
    if grown := difference.added(s.Realize):
        yield f"made room in {named(each.func for each in grown)} for any points that are computed past the end"
    yield from _checks(difference)


def _sliding(difference: Difference) -> Clauses:
    """From the pass's own record of its decisions and their reasons, which `viz.explain` reports too."""
    before = difference.before
    slider = Slider(before.lowering)
    slider.block(before.lowering.body, (), {}, {})
    loops = {loop_name(loop): named([loop.var]) for loop in before.all(s.For)}
    slides, folds, failures = [], [], []
    for func, decided in slider.decisions.items():
        names = [code(var.name) for var in before.funcs[func].vars]
        slides += [(func, f"along {names[dimension]} in {loops[loop]}") for loop, dimension in decided.slides.items()]
        folds += [(func, f"to {printable(format_expr(size))} along {names[d]}") for d, size in decided.folds.items()]
        if not decided.slides:
            failures += [
                (func, ("slide", f" in {loops[loop]}, because {why}")) for loop, why in decided.obstacles.items()
            ]
        if decided.why_unfolded and not decided.folds:
            failures.append((func, ("fold", f", because {decided.why_unfolded}")))
    yield from (f"slid a window over {funcs} {how}" for funcs, how in grouped(slides))
    yield from (f"folded the storage of {funcs} {how}" for funcs, how in grouped(folds))
    if steps := max(decided.warm_up_steps for decided in slider.decisions.values()):
        yield f"started the loop {counted(steps, 'iteration')} early, to fill a chain of windows"
    yield from (f"could not {verb} {funcs}{printable(why)}" for funcs, (verb, why) in grouped(failures))


def _why_nothing_slides(difference: Difference) -> Clauses:
    schedules = [record.schedule for record in difference.before.funcs.values()]
    if all(each.store in (None, each.compute) for each in schedules):
        yield "no Func is stored further out than it is computed, so there is no window to slide"
    else:
        yield from (f"it {clause}" for clause in _sliding(difference))


def _memoize(difference: Difference) -> Clauses:
    if cached := difference.added(s.Cached):
        yield f"made the loops of {named(each.func for each in cached)} run only if the cache lacks their result"


def _prefetch(difference: Difference) -> Clauses:
    if targets := [each.target for each in difference.added(s.Prefetch) if isinstance(each.target, Call)]:
        yield f"added prefetches of {named(target.source for target in targets)}{_where(difference)}"


def _tracing(difference: Difference) -> Clauses:
    if subjects := [message.subject for message in difference.new_messages if message.subject]:
        yield f"added trace events for {named(subjects)}"


def _use_constraints(difference: Difference) -> Clauses:
    kept = set(difference.after.nodes)
    if gone := [node for node in difference.before.nodes if isinstance(node, Variable) and node not in kept]:
        yield f"replaced {named(gone)} by what was promised"


# From coordinates to memory.


def _constant_extents(difference: Difference) -> Clauses:
    for names, extent in grouped((loop.var, as_int(loop.extent)) for loop in difference.added(s.For)):
        yield f"fixed the extent of {names} at {extent}, with an `if` to skip the iterations that are not wanted"


def _flatten(difference: Difference) -> Clauses:
    simplify = Simplifier(Facts())
    values: dict[Variable, Expr] = {}
    for let in difference.added(s.Let):
        values[let.var] = simplify(substitute(let.value, values))

    def storage(allocate: s.Allocate) -> str:
        type_, size = allocate.memory.type, as_int(simplify(substitute(allocate.size, values)))
        if size is None:
            return f"a flat array of `{type_}`"
        return f"a flat array of {size:,} `{type_}` ({in_units(size * type_.bytes)})"

    yield "turned coordinates into offsets"
    for names, array in grouped((each.memory, storage(each)) for each in difference.after.all(s.Allocate)):
        yield f"gave {names} {array}"


def _trim_loops(difference: Difference) -> Clauses:
    if loops := difference.added(s.For):
        yield f"shortened {named(loop.var for loop in loops)} to the iterations that an `if` had let through"


def _lifetimes(difference: Difference) -> Clauses:
    if frees := difference.added(s.Free):
        yield f"freed {named(each.memory for each in frees)} just after the last use"


# From loops to vectors.


def _partition(difference: Difference) -> Clauses:
    """The pass marks each loop that it has dealt with as never to be cut again."""
    whole = {loop.var: loop for loop in difference.before.all(s.For)}
    values: dict[Expr, Expr] = {let.var: let.value for let in difference.added(s.Let)}
    copies: defaultdict[Variable, list[s.For]] = defaultdict(list)
    for loop in difference.after.all(s.For):
        if loop.var in whole and loop.partition is Partition.Never:
            copies[loop.var].append(loop)

    pairs = ((each.then[0], each.otherwise[0]) for each in difference.added(s.If) if each.then and each.otherwise)
    chosen = {a.var for a, b in pairs if isinstance(a, s.For) and isinstance(b, s.For) and a.var is b.var}

    def outcome(var: Variable) -> str | None:
        # A steady state runs between two lets of the pass's own. If the first is the loop's start, no edge precedes it.
        steady = (loop for loop in copies[var] if len(loop.extent.variables & values.keys()) == 2)
        if starts := [values[loop.min] for loop in steady if loop.min in values]:
            has_two_edges = any(start is not whole[var].min for start in starts)
            parts = "3 parts (edge, steady state, edge)" if has_two_edges else "2 parts (steady state, edge)"
            return "cut {} into " + parts
        if not _is_one_branch(whole[var].body) and any(_is_one_branch(loop.body) for loop in copies[var]):
            return "made each iteration of {} test whether it is in the steady state"
        if var in chosen:
            return "made a steady-state copy of {}, which an `if` chooses"
        return None if whole[var].partition is Partition.Never else "separated the steady state of {} from its edges"

    yield from (clause.format(names) for names, clause in grouped((var, outcome(var)) for var in copies) if clause)


def _is_one_branch(block: s.Block) -> bool:
    return len(block) == 1 and isinstance(block[0], s.If) and bool(block[0].otherwise)


def _marked_for_unrolling(difference: Difference) -> Clauses:
    unrolled = (loop for loop in difference.added(s.For) if loop.kind is LoopKind.UNROLLED)
    for names, count in grouped((loop.var, as_int(loop.extent)) for loop in unrolled):
        yield f"marked {names} to be unrolled, {counted(count or 0, 'iteration')} at a time"


def _unroll(difference: Difference) -> Clauses:
    copied = {loop.var for loop in difference.added(s.For) if as_int(loop.extent) == 1}
    loops = (loop for loop in difference.before.all(s.For) if loop.var in copied)
    for names, count in grouped((loop.var, as_int(loop.extent)) for loop in loops):
        yield f"wrote out {names} as {count} {'copy' if count == 1 else 'copies'}"


def _gpu_kernels(difference: Difference) -> Clauses:
    if kernels := difference.added(s.Kernel):
        yield f"made {counted(len(kernels), 'kernel')}, for {named(kernel.func for kernel in kernels)}"
    if shared := [memory for kernel in kernels for memory, _ in kernel.shared]:
        yield f"put {named(shared)} in shared memory"
    if barriers := difference.added(s.Barrier):
        yield f"added {counted(len(barriers), 'barrier')}"


def _gpu_transfers(difference: Difference) -> Clauses:
    if fetches := difference.added(s.Fetch):
        yield f"fetched {named(each.memory for each in fetches)} from the device, for the host to use"


def _small_tables(difference: Difference) -> Clauses:
    for each in difference.added(s.Allocate):
        yield f"copied {format_expr(each.size)} entries of {named([each.memory.source])} into {named([each.memory])}"


def _dot_products(difference: Difference) -> Clauses:
    for terms, count in Counter(len(node.left) for node in difference.after.nodes if isinstance(node, Dot)).items():
        yield f"found {counted(count, 'dot product')} of {counted(terms, 'term')}{_where(difference)}"


def _narrow(difference: Difference) -> Clauses:
    def arithmetic(contents: Contents) -> Counter[str]:
        nodes = (node for node in contents.nodes if isinstance(node, Apply) and node.op is not Op.CAST)
        return Counter(code(str(node.type)) for node in nodes if node.type.kind != "bool")

    old, new = arithmetic(difference.before), arithmetic(difference.after)
    wide, narrow = old - new, new - old
    if wide and narrow:
        trade = (
            f"{counted(wide.total(), 'operation')} on {enumerated(wide)} for {narrow.total()} on {enumerated(narrow)}"
        )
        yield f"narrowed the arithmetic{_where(difference)}, trading {trade}"


def _transcendentals(difference: Difference) -> Clauses:
    old, new = (
        Counter(node.op for node in each.nodes if isinstance(node, Apply) and node.op in TRANSCENDENTALS)
        for each in (difference.before, difference.after)
    )
    if old - new:
        yield f"replaced {enumerated(code(op.value) for op in old - new)}{_where(difference)} with polynomials"


def _vectorize(difference: Difference) -> Clauses:
    loops = [loop for loop in difference.before.all(s.For) if loop.kind is LoopKind.VECTORIZED]
    scalar = {loop.var for loop in loops if needs_one_lane_at_a_time(loop)}
    for names, lanes in grouped((loop.var, as_int(loop.extent)) for loop in loops if loop.var not in scalar):
        yield f"turned {names} into vectors of {counted(lanes or 0, 'lane')}"
    if scalar:
        yield f"left {named(loop.var for loop in loops if loop.var in scalar)} serial, as lanes may update one point"


def _clamped_loads(difference: Difference) -> Clauses:
    kept = set(difference.after.nodes)
    loads = (node for node in difference.before.nodes if isinstance(node, Load) and node not in kept)
    if gathers := [load for load in loads if not isinstance(load.index, Ramp)]:
        memories = named(load.memory for load in gathers)
        yield f"replaced {counted(len(gathers), 'gather')} from {memories}, at the edges, with dense loads"


def _interleave(difference: Difference) -> Clauses:
    old, new = (Counter(store.memory for store in each.all(s.Store)) for each in (difference.before, difference.after))
    for memory, fewer in (old - new).items():
        merged = sum(store.memory is memory for store in difference.added(s.Store))
        yield f"merged {fewer + merged} strided stores to {named([memory])} into {counted(merged, 'dense store')}"


def _profile(difference: Difference) -> Clauses:
    if marks := difference.after.all(s.Mark):
        yield f"added {counted(len(marks), 'mark')}, which tell the profiler what is being computed"


def _nothing_refused(difference: Difference) -> Clauses:
    yield "it only checks the schedule, and found nothing to refuse"


WHEN_CHANGED: dict[str, Callable[[Difference], Clauses]] = {
    "wrappers": _wrappers,
    "inline": _inline,
    "clamp_indices": _clamp_indices,
    "loops": _loops,
    "scatter": _saying("split each `scatter`{where} into its loads, and then its stores"),
    "undef": _saying("took out the stores of `undef`{where}"),
    "bounds": _bounds,
    "overcompute": _overcompute,
    "sliding": _sliding,
    "memoize": _memoize,
    "prefetch": _prefetch,
    "tracing": _tracing,
    "use_constraints": _use_constraints,
    "check_constraints": _checks,
    "constant_extents": _constant_extents,
    "tile_prefetch": _prefetch,
    "flatten": _flatten,
    "trim_loops": _trim_loops,
    "lifetimes": _lifetimes,
    "partition": _partition,
    "short_sums": _marked_for_unrolling,
    "paired_scatters": _marked_for_unrolling,
    "gpu_vectors": _marked_for_unrolling,
    "unroll": _unroll,
    "gpu_kernels": _gpu_kernels,
    "gpu_transfers": _gpu_transfers,
    "small_tables": _small_tables,
    "align_lanes": _saying("copied the vector loops{where}, once for each phase of a `select`"),
    "dot_products": _dot_products,
    "narrow": _narrow,
    "transcendentals": _transcendentals,
    "vectorize": _vectorize,
    "clamped_loads": _clamped_loads,
    "transposes": _saying("loaded rows in place of columns{where}, and transposed them in registers"),
    "interleave": _interleave,
    "profile": _profile,
}
"""The simplifier is not here, since counting says best what it did."""

WHEN_UNCHANGED: dict[str, Callable[[Difference], Clauses]] = {
    "externs": _externs,
    "check_gpu": _nothing_refused,
    "check_levels": _nothing_refused,
    "sliding": _why_nothing_slides,
}
