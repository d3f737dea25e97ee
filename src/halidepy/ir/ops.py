"""The primitive operators. Everything else in the language is written in terms of these.

Each way of reading a program has one table with a rule for each: `interpreters.arithmetic` says what they
compute, `analysis.intervals` bounds them, and `codegen.operators` turns them into instructions.
"""

from enum import Enum


class Op(Enum):
    """Unless noted, the operands and the result all have one type. The value is the printed form."""

    ADD = "+"
    SUB = "-"
    MUL = "*"
    DIV = "/"  # integers: Euclidean, and 0 when dividing by 0
    MOD = "%"  # integers only: never negative, and 0 when dividing by 0
    MIN = "min"  # `a if a < b else b`, so the second operand wins when either is NaN
    MAX = "max"  # `a if a > b else b`
    ABSD = "absd"  # integers only: the distance between them, in the unsigned type of their width

    # Float arithmetic that is rounded on its own, never as part of a fused multiply-add.
    STRICT_ADD = "strict_add"
    STRICT_SUB = "strict_sub"
    STRICT_MUL = "strict_mul"

    # These give a bool.
    EQ = "=="
    NE = "!="
    LT = "<"
    LE = "<="

    # Bit by bit on integers, and so logical on bools.
    AND = "&"
    OR = "|"
    XOR = "^"
    NOT = "~"

    # Integers only. The amount is read as unsigned, and one past the width shifts every bit out.
    # Bits shifted off the top are lost, except in index arithmetic (no data read), where that is an overflow.
    SHL = "<<"
    SHR = ">>"
    POPCOUNT = "popcount"
    CLZ = "count_leading_zeros"
    CTZ = "count_trailing_zeros"

    SELECT = "select"  # (bool, value if true, value if false)
    CAST = "cast"  # to an integer: floats truncate and saturate, with NaN lowest, and integers wrap; to bool: != 0
    REINTERPRET = "reinterpret"  # the same bits as another type of the same width

    # Floats only, correctly rounded.
    NEG = "neg"
    ABS = "abs"
    SQRT = "sqrt"
    FLOOR = "floor"
    CEIL = "ceil"
    ROUND = "round"  # ties go to even
    TRUNC = "trunc"

    # Floats only, within the errors that the manual states.
    EXP = "exp"
    LOG = "log"
    POW = "pow"
    SIN = "sin"
    COS = "cos"
    TAN = "tan"
    ASIN = "asin"
    ACOS = "acos"
    ATAN = "atan"
    ATAN2 = "atan2"
    SINH = "sinh"
    COSH = "cosh"
    TANH = "tanh"
    ASINH = "asinh"
    ACOSH = "acosh"
    ATANH = "atanh"
    ERF = "erf"

    LIKELY = "likely"  # a bool's own value, and a hint that loops be specialised for its being true
    PACK = "pack"  # any number of operands: the update that holds it makes one store for each
    UNDEF = "undef"  # no operands: a store of this does not happen

    # Foreign code, which `ir/foreign.py` describes. Operands have any types.
    CALL = "call"  # (a routine, its arguments)
    RAISES = "raises"  # whether that same call raises an exception
    EXTERN = "extern"  # (a routine, windows and scalars): the whole of an extern stage's definition
    WINDOW = "window"  # some Calls to one source: an array of it that holds those points

    # Enum's own hash runs in Python, and operators key the compiler's hottest tables.
    __hash__ = object.__hash__


COMPARISONS = frozenset({Op.EQ, Op.NE, Op.LT, Op.LE})
ROUNDINGS = frozenset({Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC})
STRICT_FORM = {Op.ADD: Op.STRICT_ADD, Op.SUB: Op.STRICT_SUB, Op.MUL: Op.STRICT_MUL}
TRANSCENDENTALS = frozenset(
    {Op.EXP, Op.LOG, Op.POW, Op.ERF, Op.SIN, Op.COS, Op.TAN, Op.ASIN, Op.ACOS, Op.ATAN, Op.ATAN2}
    | {Op.SINH, Op.COSH, Op.TANH, Op.ASINH, Op.ACOSH, Op.ATANH}
)
