"""Facts about the target, as constants. They describe the target that `realize` uses by default."""

from halidepy.lang.expr.expr import Expr
from halidepy.lang.expr.types import Type
from halidepy.target import TargetArch, TargetFeature, TargetOS, get_jit_target_from_environment


def target_arch_is(arch: TargetArch) -> Expr:
    """Whether the default JIT target has this architecture."""
    return Expr(get_jit_target_from_environment().arch is arch)


def target_os_is(os: TargetOS) -> Expr:
    """Whether the default JIT target has this system."""
    return Expr(get_jit_target_from_environment().os is os)


def target_bits() -> Expr:
    """The width of an address on the default JIT target."""
    return Expr(get_jit_target_from_environment().bits)


def target_has_feature(feature: TargetFeature) -> Expr:
    """Whether the default JIT target has this feature."""
    return Expr(get_jit_target_from_environment().has_feature(feature))


def target_natural_vector_size(type: Type) -> Expr:
    """How many values of the type fill a vector register of the default JIT target."""
    return Expr(get_jit_target_from_environment().natural_vector_size(type))
