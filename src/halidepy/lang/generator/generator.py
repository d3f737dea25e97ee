"""Generators: pipelines written as classes, whose attributes declare their inputs, outputs and options."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, Self

from halidepy.errors import HalideError
from halidepy.ir.expr import Expr
from halidepy.lang.auto.autoschedule import AutoschedulerParams
from halidepy.lang.expr.types import Type
from halidepy.lang.func.func import Func
from halidepy.lang.func.parameters import ImageParam, Param
from halidepy.lang.func.pipeline import Pipeline
from halidepy.lang.generator.fields import GeneratorParam, Input, OutputBuffer, Port
from halidepy.lang.keywords import also_takes
from halidepy.lang.run.requirements import attach, requirement
from halidepy.target import Target, get_jit_target_from_environment

_contexts: ContextVar[tuple[GeneratorContext, ...]] = ContextVar("generator contexts", default=())
_registry: dict[str, tuple[type[Generator], dict[str, Any]]] = {}
"""By name, a class and the parameters that the name implies."""


class GeneratorContext:
    """`with GeneratorContext(target):` gives the target and any autoscheduler to the Generators made inside it."""

    def __init__(self, target: Target, autoscheduler_params: AutoschedulerParams | None = None) -> None:
        self._target, self._autoscheduler = target, autoscheduler_params or AutoschedulerParams()

    def target(self) -> Target:
        """The target that its Generators compile for."""
        return self._target

    def autoscheduler_params(self) -> AutoschedulerParams:
        """The autoscheduler that its Generators use. Its name is "" if there is none."""
        return self._autoscheduler

    def __enter__(self) -> Self:
        _contexts.set((*_contexts.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _contexts.set(_contexts.get()[:-1])


def active_generator_context() -> GeneratorContext:
    """The innermost one, or else one for the JIT's target."""
    contexts = _contexts.get()
    return contexts[-1] if contexts else GeneratorContext(get_jit_target_from_environment())


def _with_autoscheduler(context: GeneratorContext, settings: dict[str, Any]) -> GeneratorContext:
    """Takes `autoscheduler` and each `autoscheduler.option` out of the generator parameters."""
    options = [key for key in settings if key.startswith("autoscheduler.")]
    if not options and "autoscheduler" not in settings:
        return context
    known = context.autoscheduler_params()
    extra = known.extra | {key.partition(".")[2]: settings.pop(key) for key in options}
    return GeneratorContext(context.target(), AutoschedulerParams(settings.pop("autoscheduler", known.name), extra))


class Generator:
    """A subclass declares its fields as class attributes, and defines and schedules its outputs in `generate`.

    `generator_params` maps the names of its GeneratorParams to values that replace their defaults.
    """

    def __init__(self, generator_params: Mapping[str, Any] | None = None) -> None:
        self._fields: dict[str, object] = {}
        self._ports: dict[str, Port] = {}
        self._requirements: list[Expr] = []
        self._settings = dict(generator_params or {})
        self._context = _with_autoscheduler(active_generator_context(), self._settings)
        for name, field in {k: v for base in type(self).__mro__[::-1] for k, v in vars(base).items()}.items():
            if isinstance(field, GeneratorParam):
                self._set_field(name, field._parse(name, self._settings.pop(name, field._default)))
            elif isinstance(field, Port):
                self._ports[name] = field._completed(name, self._settings)
        self._is_configuring = True
        self.configure()
        self._is_configuring = False
        if self._settings:
            raise HalideError(
                f"{type(self).__name__} has no generator parameter {min(self._settings)}.",
                "Give only GeneratorParams, and the .type or .dim of a field that declares it as None.",
            )

    def configure(self) -> None:
        """Override this to call `add_input` and `add_output`, depending on the GeneratorParams."""

    def generate(self) -> None:
        """Override this to define and schedule the outputs. Each field is an attribute of `self` by then."""
        raise HalideError(f"{type(self).__name__} has no generate() method.", "Write one that defines the outputs.")

    def allow_out_of_order_inputs_and_outputs(self) -> bool:
        """Inputs and outputs may always be declared in any order."""
        return True

    def context(self) -> GeneratorContext:
        """The target and the autoscheduler that this Generator was made with."""
        return self._context

    def target(self) -> Target:
        """The target that it compiles for, on which `generate` may base its schedule."""
        return self._context.target()

    def natural_vector_size(self, type: Type) -> int:
        """How many values of the type fill a vector register of its target."""
        return self.target().natural_vector_size(type)

    def autoscheduler(self) -> AutoschedulerParams:
        """The name and the options of its autoscheduler. The name is "" if there is none."""
        return self._context.autoscheduler_params()

    def using_autoscheduler(self) -> bool:
        """If so, `generate` should call `set_estimates` on its outputs, and need not schedule."""
        return bool(self.autoscheduler().name)

    def add_requirement(self, condition: Any, *values: Any) -> None:
        """Make any pipeline that uses an output check `condition` first, and report these values if it is false."""
        self._requirements.append(requirement(condition, values))

    def add_input(self, name: str, io: Input) -> None:
        """From `configure`, declare the input `self.<name>`. `io` is an InputBuffer or an InputScalar."""
        self._add_port(name, io, Input, "an InputBuffer or an InputScalar")

    def add_output(self, name: str, io: OutputBuffer) -> None:
        """From `configure`, declare the output `self.<name>`. `io` is an OutputBuffer or an OutputScalar."""
        self._add_port(name, io, OutputBuffer, "an OutputBuffer or an OutputScalar")

    def _add_port(self, name: str, port: Port, kind: type[Port], kinds: str) -> None:
        if not self._is_configuring:
            raise HalideError(f"It is too late to add {name} to {type(self).__name__}.", "Add it in configure().")
        if hasattr(self, name) or name in self._ports or not isinstance(port, kind):
            raise HalideError(f"{name} cannot be added to {type(self).__name__}.", f"Give a new name and {kinds}.")
        self._ports[name] = port._completed(name, self._settings)

    def _set_field(self, name: str, value: object) -> None:
        self._fields[name] = vars(self)[name] = value

    def __setattr__(self, name: str, value: object) -> None:
        if name in getattr(self, "_fields", ()):
            raise HalideError(
                f"{name} is a field of {type(self).__name__}, and cannot be replaced.",
                f"To define an output, index it: self.{name}[x] = ...",
            )
        super().__setattr__(name, value)

    def _inputs(self) -> dict[str, Input]:
        return {name: port for name, port in self._ports.items() if isinstance(port, Input)}

    def _build(self, inputs: Mapping[str, object]) -> list[Func]:
        outputs = {name: port._func(name) for name, port in self._ports.items() if isinstance(port, OutputBuffer)}
        if not outputs:
            raise HalideError(f"{type(self).__name__} has no output.", "Declare an OutputBuffer or an OutputScalar.")
        for name, value in {**inputs, **outputs}.items():
            self._set_field(name, value)
        self._requirements = []
        with self._context:
            self.generate()
        for name, func in outputs.items():
            if not func.defined():
                raise HalideError(
                    f"{type(self).__name__} leaves its output {name} undefined.", "Define it in generate()."
                )
            self._ports[name]._check(f"The output {name}", func.types(), func.dimensions())
            attach(func._function, self._requirements)
        return list(outputs.values())

    @classmethod
    def call(
        cls, *args: Any, generator_params: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> Func | tuple[Func, ...]:
        """Build the pipeline on these inputs, as part of a larger one, and return its output or outputs."""
        generator = cls(generator_params)
        ports = generator._inputs()
        given = [*list(ports)[: len(args)], *kwargs]
        if len(args) > len(ports) or sorted(given) != sorted(ports):
            raise HalideError(
                f"The inputs of {cls.__name__} are ({', '.join(ports)}), but it was called with {len(args)} by"
                f" position and ({', '.join(kwargs)}) by name.",
                "Give each input once.",
            )
        values = zip(given, (*args, *kwargs.values()))
        outputs = generator._build({name: ports[name]._bound(name, value) for name, value in values})
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def compile_to_callable(self) -> Callable[..., None]:
        """A function that takes the inputs and then the outputs, in the order in which they are declared."""
        pipeline, inputs, _ = self._alone()
        return pipeline.compile_to_callable(inputs, self.target())

    def _alone(self) -> tuple[Pipeline, list[ImageParam | Param], str]:
        """The pipeline by itself, its inputs, and the source of the schedule if an autoscheduler chose that."""
        inputs = {name: port._unbound(name) for name, port in self._inputs().items()}
        pipeline, schedule = Pipeline(self._build(inputs)), ""
        if self.using_autoscheduler():
            schedule = pipeline.apply_autoscheduler(self.target(), self.autoscheduler()).schedule_source
        return pipeline, list(inputs.values()), schedule


def _register(name: str, cls: type[Generator], settings: dict[str, Any]) -> None:
    """A class may be defined again, as happens in a notebook, but it may not take another's name."""
    holder = _registry.get(name, (cls,))[0]
    if (holder.__module__, holder.__qualname__) != (cls.__module__, cls.__qualname__):
        raise HalideError(f"The Generator {holder.__qualname__} already has the name {name}.", "Choose another.")
    _registry[name] = cls, settings


def generator(name: str = "") -> Callable[[type], type[Generator]]:
    """`@hl.generator()` makes a class a Generator, and registers it under `name` or its own full name."""
    if not isinstance(name, str):
        raise HalideError("The generator decorator must be called.", "Write @hl.generator().")

    def decorate(cls: type) -> type[Generator]:
        if not issubclass(cls, Generator):
            identity = {key: getattr(cls, key) for key in ("__module__", "__qualname__", "__doc__")}
            cls = type(cls.__name__, (cls, Generator), identity)
        _register(name or f"{cls.__module__}.{cls.__qualname__}", cls, {})
        return cls

    return decorate


def alias(**variants: Mapping[str, Any]) -> Callable[[type], type[Generator]]:
    """`@hl.alias(name={...})`, above `@hl.generator()`, registers it again with some parameters set."""

    def decorate(cls: type) -> type[Generator]:
        if not issubclass(cls, Generator):
            raise HalideError(f"{cls.__name__} is not a Generator.", "Put @hl.alias above @hl.generator().")
        for name, settings in variants.items():
            _register(name, cls, dict(settings))
        return cls

    return decorate


@also_takes(context="target")
def create_callable_from_generator(
    target: Target | GeneratorContext, name: str, generator_params: Mapping[str, Any] | None = None
) -> Callable[..., None]:
    """Compile the Generator that is registered under this name."""
    with target if isinstance(target, GeneratorContext) else GeneratorContext(target):
        return registered_generator(name, generator_params or {}).compile_to_callable()


def registered_names() -> list[str]:
    return list(_registry)


def registered_generator(name: str, generator_params: Mapping[str, Any]) -> Generator:
    if name not in _registry:
        raise HalideError(f"No Generator is named {name}.", f"Those registered are: {', '.join(_registry) or 'none'}.")
    cls, settings = _registry[name]
    return cls({**settings, **generator_params})
