"""The loop interpreter: runs lowered statements, as they stand after any pass, and checks every step.

It stops at an access that is out of bounds, at a race between the iterations of a parallel loop, and at an output
that was made from memory that nothing wrote. Run after each pass in turn, it turns "the answer is wrong" into "this
pass broke it".
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from halidepy.errors import CompilerBug, HalideError
from halidepy.interpreters.arithmetic import Array, apply
from halidepy.interpreters.kernels import run_kernel
from halidepy.interpreters.storage import Lanes, RaceDetector, Storage
from halidepy.ir import stmt as s
from halidepy.ir.expr import (
    Apply,
    Broadcast,
    Call,
    Const,
    Dot,
    Effect,
    Expr,
    Load,
    Ramp,
    Reduce,
    Shuffle,
    Sum,
    Variable,
)
from halidepy.ir.foreign import call_extern, extern_call
from halidepy.ir.function import Argument, Image, Parameter, Source
from halidepy.ir.ops import Op
from halidepy.ir.printer import name_of
from halidepy.ir.program import Program
from halidepy.ir.traverse import postorder
from halidepy.ir.types import I32, I64, Type

_CLEAN = np.zeros(1, bool)
"""No lane is garbage. It is known by its identity, which spares nearly every operation a second array."""
_ON_32_BITS = (Op.REINTERPRET, Op.ABSD, Op.SHL, Op.POPCOUNT, Op.CLZ, Op.CTZ, Op.CALL, Op.RAISES)


def interpret(program: Program, body: s.Block, arguments: Mapping[Parameter, Argument]) -> None:
    interpreter = Interpreter(program, arguments)
    with np.errstate(all="ignore"):
        interpreter.block(body)
    for buffer in program.output_buffers:
        if interpreter.storage[buffer].is_garbage.any():
            raise CompilerBug(f"{buffer.name} was computed from {interpreter.first_garbage}, which was never written")


def _held(type_: Type) -> Type:
    """Offsets have type i32 but may exceed it, so all i32 arithmetic is done in 64 bits."""
    return I64 if type_.element is I32 else type_.element


class _Worksheet:
    """The value that each node of one statement had when it last ran. Most of an index is the same the next time."""

    def __init__(self, roots: Sequence[Expr]) -> None:
        self.roots, self.nodes = roots, postorder(roots)
        self.variables = [node for node in self.nodes if isinstance(node, Variable)]
        self.values: dict[Expr, Lanes] = {}
        self.affected: dict[tuple[Expr, ...], list[Expr]] = {}

    def out_of_date(self, variables: Mapping[Expr, Lanes]) -> list[Expr]:
        """The nodes that read data, or that use a variable which has been bound again. Operands come first."""
        if len(self.values) < len(self.nodes):
            return self.nodes
        changed = tuple([var for var in self.variables if variables[var] is not self.values[var]])
        if changed not in self.affected:
            self.affected[changed] = [n for n in self.nodes if n.reads_data or not n.variables.isdisjoint(changed)]
        return self.affected[changed]


class Interpreter:
    def __init__(self, program: Program, arguments: Mapping[Parameter, Argument]) -> None:
        self.program = program
        self.variables: dict[Expr, Lanes] = {
            var: Lanes(np.array([number], _held(var.type).dtype), _CLEAN)
            for parameter, argument in arguments.items()
            for var, number in parameter.describe(argument).items()
        }
        self.storage: dict[object, Storage] = {
            buffer: Storage.around(buffer.name, image)
            for buffer, image in arguments.items()
            if isinstance(image, Image)
        }
        for func in program.outputs:
            self.storage |= {(func, i): self.storage[buffer] for i, buffer in enumerate(program.funcs[func].outputs)}
        self.detectors: list[RaceDetector] = []
        self.first_garbage = ""
        self.worksheets: dict[s.Stmt, _Worksheet] = {}

    def block(self, block: s.Block) -> None:
        for stmt in block:
            if isinstance(stmt, s.Extern):
                self.extern(stmt)
            elif not isinstance(stmt, s.Prefetch | s.Mark):
                self.statement(stmt, self.operands_of(stmt))

    def statement(self, stmt: s.Stmt, operands: list[Lanes]) -> None:
        match stmt:
            case s.Let():
                self.variables[stmt.var] = operands[0]
            case s.For():
                self.loop(stmt, *_scalars(operands))
            case s.If():
                self.block(stmt.then if operands[0].numbers[0] else stmt.otherwise)
            case s.Realize():
                numbers, rank = _scalars(operands), len(stmt.box)
                box = [range(low, high + 1) for low, high in zip(numbers[: 2 * rank : 2], numbers[1 : 2 * rank : 2])]
                folds = {dimension: fold for (dimension, _), fold in zip(stmt.folds, numbers[2 * rank :])}
                for element, type_ in enumerate(self.program.funcs[stmt.func].types):
                    self.storage[stmt.func, element] = Storage.realize(stmt.func.name, type_, box, folds)
            case s.Provide():
                for element, value in enumerate(operands[len(stmt.args) :]):
                    storage = self.storage[stmt.func, element]
                    self.write(storage, storage.offset_of(_scalars(operands[: len(stmt.args)])), value)
            case s.Allocate():
                self.storage[stmt.memory] = Storage.allocate(stmt.memory.name, stmt.memory.type, *_scalars(operands))
            case s.Free():
                del self.storage[stmt.memory]
            case s.Store():
                offsets, value = operands[0].numbers, operands[1]
                if stmt.mask:
                    on = operands[2].numbers
                    offsets, value = offsets[on], Lanes(*(part[on] for part in np.broadcast_arrays(*value)))
                self.write(self.storage[stmt.memory.parameter or stmt.memory], offsets, value)
            case s.Kernel():
                run_kernel(self, stmt, _scalars(operands))
            case s.Atomic():
                watching, self.detectors = self.detectors, [] if stmt.across_threads else self.detectors
                self.block(stmt.body)
                self.detectors = watching
            case _:
                for inner in stmt.blocks():
                    self.block(inner)

    def loop(self, loop: s.For, first: int, extent: int) -> None:
        outer, detector = self.detectors, RaceDetector(name_of(loop.var), list(self.storage.values()))
        if loop.kind.is_threaded:
            self.detectors = [*outer, detector]
        for detector.iteration in range(first, first + extent):
            self.variables[loop.var] = Lanes(np.array([detector.iteration]), _CLEAN)
            self.block(loop.body)
        self.detectors = outer

    def extern(self, stmt: s.Extern) -> None:
        arguments, is_garbage = [], np.zeros(1, bool)
        for view in stmt.arguments:
            if isinstance(first := view.corners[0], Call | Load):
                storage, offsets = self.elements_of(view)
                numbers, garbage = self.read(storage, offsets.ravel(), first.type)
                arguments.append(numbers.astype(first.type.dtype).reshape(offsets.shape))
                is_garbage |= garbage.any()
            else:
                arguments.append(self.operands_of(s.Evaluate(first))[0].numbers.astype(first.type.dtype).reshape(()))
        places = list(map(self.elements_of, stmt.outputs))
        outputs = [np.zeros(offsets.shape, storage.elements.dtype, order="F") for storage, offsets in places]
        call_extern(extern_call(self.program.funcs[stmt.func])[0], arguments, outputs)
        for (storage, offsets), output in zip(places, outputs):
            self.write(storage, offsets.ravel(), Lanes(output.ravel(), is_garbage))

    def elements_of(self, view: s.ArrayView) -> tuple[Storage, Array]:
        def numbers(expressions: Sequence[Expr]) -> list[int]:
            return _scalars([self.operands_of(s.Evaluate(each))[0] for each in expressions])

        corner = view.corners[0]
        assert isinstance(corner, Call | Load)
        if isinstance(corner, Call):
            storage = self.storage[_key(corner.source, corner.element)]
            first, *lasts = (int(storage.offset_of(numbers(each.args))[0]) for each in view.corners)
        else:
            storage = self.storage[corner.memory.parameter or corner.memory]
            first, *lasts = numbers([each.args[0] for each in view.corners])
        steps = (np.linspace(0, last - first, extent).round() for last, extent in zip(lasts, numbers(view.extents)))
        return storage, sum(np.ix_(*(each.astype(int) for each in steps)), np.array(first))

    def write(self, storage: Storage, offsets: Array, value: Lanes) -> None:
        positions, numbers = storage.positions(offsets), value.numbers.astype(storage.elements.dtype)
        if numbers.dtype == I32.dtype and (overflowed := (numbers != value.numbers) & ~value.garbage).any():
            cause = f"{storage.name} overflows i32 with the value {value.numbers[overflowed][0]}."
            raise HalideError(cause, "Cast to a wider type, or to an unsigned one to wrap.")
        for detector in self.detectors:
            detector.write(storage, positions, numbers)
        storage.elements[positions], storage.is_garbage[positions] = numbers, value.garbage

    def read(self, storage: Storage, offsets: Array, type_: Type) -> Lanes:
        positions = storage.positions(offsets)
        for detector in self.detectors:
            detector.read(storage, positions)
        garbage = storage.is_garbage[positions]
        if not garbage.any():
            garbage = _CLEAN
        elif not self.first_garbage:
            self.first_garbage = f"{storage.name}[{offsets[garbage][0]}]"
        return Lanes(storage.elements[positions].astype(_held(type_).dtype), garbage)

    def operands_of(self, stmt: s.Stmt) -> list[Lanes]:
        if stmt not in self.worksheets:
            self.worksheets[stmt] = _Worksheet(stmt.expressions())
        sheet = self.worksheets[stmt]
        values = sheet.values
        for node in sheet.out_of_date(self.variables):
            values[node] = self.node(node, [values[arg] for arg in node.args])
        return [values[root] for root in sheet.roots]

    def node(self, node: Expr, operands: list[Lanes]) -> Lanes:
        match node:
            case Apply() if node.op is not Op.SELECT:
                pass  # the commonest, so it is spared the tests below
            case Variable():
                return self.variables[node]
            case Const():
                return Lanes(np.array([node.value], _held(node.type).dtype), _CLEAN)
            case Call():
                storage = self.storage[_key(node.source, node.element)]
                value = self.read(storage, storage.offset_of(_scalars(operands)), node.type)
                return Lanes(value.numbers, _any_garbage([value, *operands]))
            case Load(mask=None):
                value = self.read(self.storage[node.memory.parameter or node.memory], operands[0].numbers, node.type)
                return Lanes(value.numbers, _any_garbage([value, *operands]))
            case Load():
                on = operands[1].numbers
                value = Lanes(np.zeros(node.type.lanes, _held(node.type).dtype), np.ones(node.type.lanes, bool))
                storage = self.storage[node.memory.parameter or node.memory]
                value.numbers[on], value.garbage[on] = self.read(storage, operands[0].numbers[on], node.type)
                return Lanes(value.numbers, value.garbage | operands[0].garbage)
            case Shuffle():
                numbers, garbage = zip(*(np.broadcast_arrays(*operand) for operand in operands))
                return Lanes(np.concatenate(numbers)[list(node.picks)], np.concatenate(garbage)[list(node.picks)])
            case Reduce():
                total = reduce(lambda a, b: apply(node.op, node.type, [a, b]), operands[0].numbers[:, None])
                return Lanes(total, np.array([operands[0].garbage.any()]))
            case Apply(Op.SELECT, _):
                condition, a, b = operands
                garbage = condition.garbage
                if a.garbage is not _CLEAN or b.garbage is not _CLEAN:
                    garbage = garbage | np.where(condition.numbers, a.garbage, b.garbage)
                return Lanes(np.where(condition.numbers, a.numbers, b.numbers), garbage)
            case Effect():
                self.send(node, [operand.numbers for operand in operands[1:]])
                return operands[0]
        return Lanes(_compute(node, [operand.numbers for operand in operands]), _any_garbage(operands))

    def send(self, effect: Effect, numbers: list[Array]) -> None:
        if numbers[0].any():
            effect.message.deliver(numbers[0], numbers[1:])


def _compute(node: Expr, numbers: list[Array]) -> Array:
    match node:
        case Apply():
            if node.op in _ON_32_BITS:
                numbers = [each.astype(arg.type.dtype) for each, arg in zip(numbers, node.args)]
            return apply(node.op, node.type.element, numbers).astype(_held(node.type).dtype, copy=False)
        case Sum():
            total: Array = reduce(np.add, [each if c == 1 else c * each for c, each in zip(node.coefficients, numbers)])
            return total + node.constant if node.constant else total
        case Dot():
            total, *factors = (each.astype(_held(node.type).dtype) for each in numbers)
            return reduce(np.add, map(np.multiply, factors[: len(node.left)], factors[len(node.left) :]), total)
        case Ramp():
            return numbers[0] + numbers[1] * np.arange(node.type.lanes)
    assert isinstance(node, Broadcast)
    return numbers[0].repeat(node.type.lanes)


def _key(source: Source, element: int) -> object:
    return source if isinstance(source, Parameter) else (source, element)


def _scalars(operands: Sequence[Lanes]) -> list[int]:
    return [int(operand.numbers[0]) for operand in operands]


def _any_garbage(operands: Sequence[Lanes]) -> Array:
    garbage = _CLEAN
    for each in operands:
        if each.garbage is not _CLEAN:
            garbage = each.garbage if garbage is _CLEAN else garbage | each.garbage
    return garbage
