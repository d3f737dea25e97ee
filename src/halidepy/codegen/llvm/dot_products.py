"""The instructions for a Dot. Each multiplies the narrow values that fill one 32-bit lane, and adds up the products:

    left    | a0 a1 a2 a3 | a4 a5 a6 a7 |
    right   | b0 b1 b2 b3 | b4 b5 b6 b7 |
    total  += | a0*b0 + ... + a3*b3 | a4*b4 + ... + a7*b7 |

AVX2's `vpmaddubsw` is never used, because it saturates. Without VNNI, bytes are multiplied as 16-bit values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from halidepy.codegen.llvm import operators
from halidepy.codegen.llvm.builder import Builder, Value, constant, llvm_type
from halidepy.ir.build import as_int, cast, is_op
from halidepy.ir.expr import ONE, Apply, Broadcast, Const, Dot, Expr, Load, Ramp, Shuffle, Sum
from halidepy.ir.ops import Op
from halidepy.ir.types import BF16, I8, I16, I32, U8, U64, Type
from halidepy.lower.vector.interleave import start_of_dense
from halidepy.target import Target, TargetArch

Instruction = Callable[[Value, Value, Value], Value]
"""From one register each of totals and of both factors, to the new totals."""

_X86_NAMES = {
    "pmaddwd": {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"},
    "psadbw": {4: "sse2.psad.bw", 8: "avx2.psad.bw", 16: "avx512.psad.bw.512"},
}


def interleaved(parts: Sequence[Expr]) -> Expr:
    """One vector of the parts' first lanes, then their second lanes, and so on. Often that is how they lie in memory.

    f[ramp(0, 2, 8)], f[ramp(1, 2, 8)]     ->     f[ramp(0, 1, 16)]
    """
    first, count, lanes = parts[0], len(parts), parts[0].type.lanes
    if all(isinstance(part, Broadcast) for part in parts):
        return Shuffle((interleaved([part.args[0] for part in parts]),), tuple(range(count)) * lanes)
    if isinstance(first, Load) and (start := start_of_dense(parts)):
        mask = first.mask and Shuffle((first.mask,), tuple(lane // count for lane in range(lanes * count)))
        return Load(first.memory, Ramp(start, ONE, lanes * count), mask)
    if first.reads_data and all(_is_same_operation(first, part) for part in parts):
        return first.with_args(tuple(map(interleaved, zip(*(part.args for part in parts)))))
    vectors = tuple(parts) if lanes > 1 else tuple(Broadcast(part, 2) for part in parts)
    width = vectors[0].type.lanes
    return Shuffle(vectors, tuple(which * width + lane for lane in range(lanes) for which in range(count)))


def _is_same_operation(a: Expr, b: Expr) -> bool:
    if [arg.type for arg in a.args] != [arg.type for arg in b.args] or a.type is not b.type:
        return False
    if isinstance(a, Sum) and isinstance(b, Sum):
        return (a.coefficients, a.constant) == (b.coefficients, b.constant)
    return isinstance(a, Apply) and is_op(b, a.op) and a.op in (Op.CAST, Op.ADD, Op.SUB, Op.XOR, Op.ABSD)


class DotProducts:
    def __init__(self, builder: Builder, value_of: Callable[[Expr], Value], target: Target) -> None:
        self.b, self.value_of, self.has = builder, value_of, target._has_instructions
        self.is_x86 = target.arch is TargetArch.X86
        self.register_lanes = 16 if self.has("avx512bw") else 8 if self.has("avx2") else 4

    def __call__(self, dot: Dot) -> Value:
        total, types = self.value_of(dot.args[0]), (dot.left[0].type.element, dot.right[0].type.element)
        if total.type.lanes > 1 and types[0] is U8 and _are_ones(dot.right):
            if self.is_x86 and len(dot.left) % 8 == 0:
                return self.sums_of_differences(total, interleaved(dot.left))
            types = U8, I8 if self.is_x86 else U8  # Ones can be of whichever type the instruction takes.
        instruction, taken = self.instruction_for(types, total.type)
        if instruction is None or total.type.lanes == 1:
            return self.term_by_term(total, dot)
        sides = zip(taken, (dot.left, dot.right))
        left, right = (self.factors([cast(type_.with_lanes(f.type.lanes), f) for f in side]) for type_, side in sides)
        if total.type.bits == 32:
            return self.in_registers(instruction, total, left, right)
        sums = self.in_registers(instruction, constant(I32.with_lanes(total.type.lanes), 0), left, right)
        return self.b.binary("add", total, self.b.resize(sums, total.type))

    def instruction_for(self, types: tuple[Type, Type], total: Type) -> tuple[Instruction | None, tuple[Type, Type]]:
        """With the types that it takes."""
        if types[0] is BF16:
            return self.vdpbf16ps if self.has("avx512bf16") else None, types
        if I16 in types:  # Two products of -32768 overflow 32 bits, which a sum of 64 would notice.
            return self.pmaddwd if self.is_x86 and total.bits == 32 else None, (I16, I16)
        if total.bits < 32:
            return None, types
        if self.has("avx512vnni") or self.has("avxvnni") or self.has("dotprod"):
            return self.on_bytes, types
        return self.pmaddwd_on_bytes if self.is_x86 else None, types

    def factors(self, parts: Sequence[Expr]) -> Value:
        """A few values that all lanes share are broadcast as one word, which the processor can do as it loads them."""
        type_, count = parts[0].type, len(parts)
        scalars = [_without_broadcast(part) for part in parts]
        if type_.bits * count != 32 or any(each.type.lanes > 1 for each in scalars):
            return self.value_of(interleaved(parts))
        word = self.b.convert("bitcast", self.value_of(interleaved(scalars)), I32)
        return self.b.convert("bitcast", self.b.broadcast(word, type_.lanes), type_.with_lanes(type_.lanes * count))

    def term_by_term(self, total: Value, dot: Dot) -> Value:
        for pair in zip(dot.left, dot.right):
            factors = [operators.cast(self.b, self.value_of(each), total.type) for each in pair]
            total = operators.apply(self.b, Op.ADD, [total, operators.apply(self.b, Op.MUL, factors, True)], True)
        return total

    def in_registers(self, instruction: Instruction, total: Value, left: Value, right: Value) -> Value:
        """Cut the lanes into registers, and each lane's factors into words. What sticks out is filled with zeros."""
        lanes, in_word = total.type.lanes, 32 // left.type.bits
        terms, width = left.type.lanes // lanes, self.width_for(lanes)
        pieces = []
        for first in range(0, lanes, width):
            own = [min(lane, lanes - 1) for lane in range(first, first + width)]
            piece = self.picked(total, own)
            for start in range(0, terms, in_word):
                word = range(start, start + in_word)
                picks = [lane * terms + term if term < terms else None for lane in own for term in word]
                piece = instruction(piece, self.picked(left, picks), self.picked(right, picks))
            pieces.append(piece)
        return self.b.shuffle(pieces, range(lanes))

    def width_for(self, words: int) -> int:
        return min(self.register_lanes, max(4, 1 << (words - 1).bit_length()))

    def picked(self, vector: Value, picks: Sequence[int | None]) -> Value:
        """None picks a zero."""
        zero = vector.type.lanes
        return self.b.shuffle([vector, constant(vector.type, 0)], [zero if pick is None else pick for pick in picks])

    def call(self, name: str, returns: Type, *arguments: object) -> Value:
        return Value(returns, self.b.call(llvm_type(returns), f"llvm.{name}", *arguments))

    def pmaddwd(self, total: Value, left: Value, right: Value) -> Value:
        """With VNNI, LLVM joins the two instructions into `vpdpwssd`."""
        name = _X86_NAMES["pmaddwd"][total.type.lanes]
        return self.b.binary("add", total, self.call(f"x86.{name}", total.type, left, right))

    def pmaddwd_on_bytes(self, total: Value, left: Value, right: Value) -> Value:
        """The even bytes and then the odd ones, each widened where it lies by shifting its 16 bits."""

        def widened(bytes_: Value, is_odd: bool) -> Value:
            pairs = self.b.convert("bitcast", bytes_, I16.with_lanes(bytes_.type.lanes // 2))
            on_top = pairs if is_odd else self.b.binary("shl", pairs, 8)
            return self.b.binary("ashr" if bytes_.type.kind == "int" else "lshr", on_top, 8)

        for is_odd in False, True:
            total = self.pmaddwd(total, widened(left, is_odd), widened(right, is_odd))
        return total

    def on_bytes(self, total: Value, left: Value, right: Value) -> Value:
        """x86 multiplies unsigned bytes by signed ones. Arm takes two of a kind, and in newer processors also those."""
        if left.type.element is I8 and right.type.element is U8:
            left, right = right, left
        kinds = left.type.element, right.type.element
        if self.is_x86:
            name = f"x86.avx512.vpdpbusd.{32 * total.type.lanes}" if kinds == (U8, I8) else None
        else:
            own = {(I8, I8): "sdot", (U8, U8): "udot"}.get(kinds) or ("usdot" if self.has("i8mm") else None)
            name = own and f"aarch64.neon.{own}.v4i32.v16i8"
        if name:
            return self.call(name, total.type, total, left, right)
        # A byte is itself with the top bit flipped, less that bit alone, if both of those have the other signedness.
        other = Type("int" if left.type.kind == "uint" else "uint", 8, left.type.lanes)
        top_bit = constant(other, 0x80)
        flipped = self.b.binary("xor", Value(other, left.name), top_bit)
        excess = self.on_bytes(constant(total.type, 0), top_bit, right)
        return self.b.binary("sub", self.on_bytes(total, flipped, right), excess)

    def vdpbf16ps(self, total: Value, left: Value, right: Value) -> Value:
        bfloats = f"<{left.type.lanes} x bfloat>"
        factors = (f"{bfloats} {self.b.raw(f'bitcast {each} to {bfloats}')}" for each in (left, right))
        return self.call(f"x86.avx512bf16.dpbf16ps.{32 * total.type.lanes}", total.type, total, *factors)

    def sums_of_differences(self, total: Value, terms: Expr) -> Value:
        """`psadbw` adds up the absolute differences of each eight bytes. Plain bytes are their differences from 0."""
        is_distance = is_op(terms, Op.ABSD) and terms.args[0].type.element is U8
        sides = terms.args if is_distance else (terms, Broadcast(Const(U8, 0), terms.type.lanes))
        left, right = map(self.value_of, sides)
        width, pieces = 4 * self.width_for(terms.type.lanes // 4), []
        for first in range(0, terms.type.lanes, width):
            picks = [min(at, terms.type.lanes - 1) for at in range(first, first + width)]
            name, operands = _X86_NAMES["psadbw"][width // 4], (self.picked(left, picks), self.picked(right, picks))
            pieces.append(self.call(f"x86.{name}", U64.with_lanes(width // 8), *operands))
        eights = terms.type.lanes // 8 // total.type.lanes
        for start in range(eights):
            sums = self.b.shuffle(pieces, range(start, eights * total.type.lanes, eights))
            total = self.b.binary("add", total, self.b.resize(sums, total.type))
        return total


def _without_broadcast(node: Expr) -> Expr:
    if is_op(node, Op.CAST) and isinstance(node.args[0], Broadcast):
        return cast(node.type.element, node.args[0].args[0])
    return node.args[0] if isinstance(node, Broadcast) else node


def _are_ones(factors: Sequence[Expr]) -> bool:
    return all(as_int(_without_broadcast(factor)) == 1 for factor in factors)
