"""Going back through one definition: from the adjoint of its result, to what it read and to the Func before it.

An update destroys values that the chain rule may need, so each kind has its own way to do without them:

    a sum           f(i) += e                 every step's adjoint is the result's, and none needs the old value
    independent     f(x) = f(x) * e           no step sees another's work, so each reads a copy from before the update
    a choice        f(i) = max(f(i), e)       only the last step to change a point matters, and a rerun finds it
    anything else   f(r) = sin(f(r - 1))      the steps are recorded on a tape, and undone one by one
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from halidepy.analysis.races import race_free_rvars
from halidepy.auto.gradients.adjoints import Adjoint
from halidepy.auto.gradients.chain_rule import backpropagate
from halidepy.auto.gradients.forward import ForwardStage
from halidepy.auto.gradients.records import IterationDomain, add_update, clamped, inlined, new_func, read
from halidepy.auto.gradients.tape import Tape
from halidepy.ir.build import all_of, eq, integer, is_op, lt, negate, select
from halidepy.ir.expr import FALSE, ONE, TRUE, Apply, Call, Expr, Variable
from halidepy.ir.function import Function, Parameter, Source
from halidepy.ir.ops import Op
from halidepy.ir.packs import pack_sizes
from halidepy.ir.traverse import fold
from halidepy.ir.types import I32


class Backward:
    """`after` is the adjoint of the stage's result, and `adjoint_of` collects those of the other Funcs and inputs."""

    def __init__(
        self, stage: ForwardStage, after: Function, adjoint_of: Callable[[Source], Adjoint], before: Adjoint
    ) -> None:
        self.stage, self.definition, self.after = stage, stage.definition, after
        self.adjoint_of, self.before = adjoint_of, before
        self.vars = stage.record.vars
        self.seeds = read(after, self.definition.args)

    def run(self) -> bool:
        """Returns whether the Func's adjoint is the same before the stage as after it."""
        definition = self.definition
        is_one_store = not pack_sizes(definition.expressions())
        if self.stage.index == 0:
            self.send(self.shares(definition.values, self.seeds), self.stage.steps)
        elif is_one_store and self.through_sum():
            return True
        elif is_one_store and race_free_rvars(self.stage.func, definition) == dict(definition.domain).keys():
            self.through_independent_steps()
        elif not (is_one_store and self.through_choice()):
            self.through_tape()
        return False

    def shares(self, values: Sequence[Expr], seeds: Sequence[Expr]) -> dict[Expr, Expr]:
        return backpropagate(values, seeds, self.definition.site)

    def send(
        self, shares: dict[Expr, Expr], steps: IterationDomain, restore: Callable[[Iterable[Expr]], list[Expr]] = list
    ) -> None:
        """`restore` replaces reads of the Func itself with the values that they had at that step."""
        steps = replace(steps, predicates=tuple(restore(steps.predicates)))
        for leaf, share in shares.items():
            source, element = (leaf.source, leaf.element) if isinstance(leaf, Call) else (_parameter(leaf), 0)
            term, *indices = restore([share, *leaf.args])
            adjoint = self.before if source is self.stage.func else self.adjoint_of(source)
            adjoint.add(indices, {element: term}, steps, self.definition.site)

    def steps_that_may_run(self) -> IterationDomain:
        """Without the predicates that look at the Func itself."""
        steps = self.stage.steps
        return replace(steps, predicates=tuple(each for each in steps.predicates if not self.stage.own_reads([each])))

    def through_sum(self) -> bool:
        definition = self.definition
        shares = self.shares(definition.values, self.seeds)
        olds = zip(read(self.stage.func, definition.args), self.seeds)
        if any(shares.pop(old, None) is not seed for old, seed in olds if old.type.is_float):
            return False
        if self.stage.own_reads([*definition.args, *definition.predicates, *shares, *shares.values()]):
            return False
        self.send(shares, self.stage.steps)
        return True

    def through_independent_steps(self) -> None:
        stage, definition = self.stage, self.definition

        def restore(expressions: Iterable[Expr]) -> list[Expr]:
            assert stage.previous
            return stage.reading(stage.previous.result, expressions)

        if definition.args != self.vars or definition.predicates or definition.domain:
            count = Adjoint(self.vars, [I32])
            steps = replace(stage.steps, predicates=tuple(restore(definition.predicates)))
            count.add(restore(definition.args), {0: ONE}, steps, definition.site)
            written = count.finish(f"{stage.name}_writes", definition.site)
            (writes,) = read(written if count.updates else inlined(written), self.vars)
            self.before.add_everywhere([select(eq(writes, 0), each, 0) for each in read(self.after, self.vars)])
        self.send(self.shares(definition.values, self.seeds), stage.steps, restore)

    def through_choice(self) -> bool:
        stage, definition = self.stage, self.definition
        olds = read(stage.func, definition.args)
        choices = {e: self.choice(value, olds[e]) for e, value in enumerate(definition.values) if value.type.is_float}
        made = {element: choice for element, choice in choices.items() if choice}
        if len(made) < len(choices) or stage.own_reads(definition.args):
            return False

        # The update again, with one more element for each float: the number of the last step that changed it.
        start = [*stage.before(self.vars), *[integer(-1)] * len(made)]
        rerun = new_func(f"{stage.name}_winner", self.vars, start, definition.site)
        now, winners = stage.rdom.number(), read(rerun, definition.args)[len(olds) :]
        changes = [select(choice.is_new, now, winner) for choice, winner in zip(made.values(), winners)]
        steps = replace(stage.rdom, predicates=tuple(stage.reading(rerun, definition.predicates)))
        add_update(rerun, definition.args, stage.reading(rerun, [*definition.values, *changes]), steps, definition.site)

        seeds = [select(eq(winner, now), self.seeds[element], 0) for element, winner in zip(made, winners)]
        self.send(self.shares([choice.new for choice in made.values()], seeds), self.steps_that_may_run())
        kept = read(self.after, self.vars)
        for element, winner in zip(made, read(rerun, clamped(self.vars, stage.box))[len(olds) :]):
            kept[element] = select(lt(winner, 0), kept[element], 0)
        self.before.add_everywhere(kept)
        return True

    def choice(self, value: Expr, old: Expr) -> Choice | None:
        """The value as `select(is_new, new, old)`, where `new` does not read the Func, if it can be written so."""

        def rule(node: Expr, operands: list[Choice | None]) -> Choice | None:
            if node is old:
                return Choice(FALSE, node)
            is_own = isinstance(node, Call) and node.source is self.stage.func
            if not is_own and all(operand and operand.is_new is TRUE for operand in operands):
                return Choice(TRUE, node)
            if not isinstance(node, Apply) or node.op not in (Op.SELECT, Op.MIN, Op.MAX):
                return None
            (a, b), (first, second) = node.args[-2:], operands[-2:]
            takes_first = node.args[0] if node.op is Op.SELECT else lt(a, b) if is_op(node, Op.MIN) else lt(b, a)
            if first and second and first.is_new is FALSE:
                return Choice(all_of([negate(takes_first), second.is_new]), second.new) if b is not old else first
            if first and second and second.is_new is FALSE:
                return Choice(all_of([takes_first, first.is_new]), first.new)
            return None

        result = fold(value, rule, {})
        return Choice(FALSE, value.like(0)) if result and result.is_new is FALSE else result

    def through_tape(self) -> None:
        tape = Tape(self.stage, self.steps_that_may_run(), self.after)
        self.before.add_everywhere(tape.adjoint_before())
        shares = self.shares(tape.values, tape.seeds())
        outward = {leaf: share for leaf, share in shares.items() if leaf not in tape.reads}
        self.send(outward, self.steps_that_may_run(), tape.restore)


class Choice(NamedTuple):
    is_new: Expr
    new: Expr


def _parameter(leaf: Expr) -> Parameter:
    assert isinstance(leaf, Variable) and isinstance(leaf.owner, Parameter)
    return leaf.owner
