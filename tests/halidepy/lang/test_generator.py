import pickle

import numpy as np
import pytest

import halidepy as hl

x = hl.Var("x")
RAMP = np.arange(4, dtype=np.uint8)


@hl.alias(triple={"gain": 3, "source.type": "uint8"})
@hl.generator(name="scale")
class Scale:
    gain = hl.GeneratorParam(2)
    with_total = hl.GeneratorParam(False)
    source = hl.InputBuffer(None, 1)
    offset = hl.InputScalar(hl.Int(32))
    scaled = hl.OutputBuffer(hl.Int(32), 1)

    def configure(self):
        if self.with_total:
            self.add_output("total", hl.OutputScalar(int))

    def generate(self):
        self.add_requirement(self.offset >= 0, "negative offset", self.offset)
        self.scaled[x] = hl.i32(self.source[x]) * self.gain + self.offset
        self.scaled.vectorize(x, self.natural_vector_size(hl.Int(32)))
        if self.with_total:
            self.total[()] = hl.sum(self.source[hl.RDom([(0, 4)])] + hl.i32(0))


def test_a_callable_takes_the_inputs_and_then_the_outputs():
    run = Scale({"source.type": hl.UInt(8), "gain": "5", "with_total": "true"}).compile_to_callable()
    scaled, total = np.zeros(4, np.int32), np.zeros((), np.int32)
    run(RAMP, 1, scaled, total)
    assert (scaled.tolist(), total) == ([1, 6, 11, 16], 6)
    with pytest.raises(hl.HalideError, match="negative offset -1"):
        run(RAMP, -1, scaled, total)


def test_an_alias_sets_parameters():
    scaled = np.zeros(4, np.int32)
    hl.create_callable_from_generator(hl.get_host_target(), "triple")(RAMP, 0, scaled)
    assert scaled.tolist() == [0, 3, 6, 9]


def test_calls_compose():
    once = Scale.call(hl.Buffer(RAMP), 1).compute_root()
    twice, total = Scale.call(offset=hl.Expr(7), source=once, generator_params={"with_total": True})
    assert np.asarray(twice.realize([4])).tolist() == [9, 13, 17, 21]
    assert np.asarray(total.realize()) == 16


@pytest.mark.parametrize(
    "run",
    [
        lambda offset: Scale.call(RAMP, offset).realize([4]),
        lambda offset: hl.interpret(hl.lambda_func(x, Scale.call(RAMP, offset)[x]), [4]),
        lambda offset: pickle.loads(pickle.dumps(Scale.call(RAMP, offset))).realize([4]),
        lambda offset: hl.jit(lambda a, b: hl.lambda_func(x, Scale.call(a, b).compute_root()[x]))(RAMP, offset),
    ],
    ids=["alone", "in a larger pipeline", "pickled", "autoscheduled"],
)
def test_a_call_keeps_its_requirements(run):
    assert np.asarray(run(1)).tolist() == [1, 3, 5, 7]
    with pytest.raises(hl.HalideError, match="negative offset -1"):
        run(-1)


def test_contexts_nest():
    outer, inner = hl.Target("x86-64-linux"), hl.Target("x86-64-linux-avx2")
    with hl.GeneratorContext(outer):
        with hl.GeneratorContext(inner):
            assert Scale().target() == inner
        assert hl.active_generator_context().target() == outer


def generator_with(**members):
    return type("Bad", (hl.Generator,), {"out": hl.OutputBuffer(hl.Int(32), None), **members})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Scale({"gian": 1}), "Scale has no generator parameter gian"),
        (lambda: Scale({"scaled.dim": 1}), "Scale has no generator parameter scaled.dim"),
        (lambda: Scale({"gain": 1.5}), "The GeneratorParam gain cannot be 1.5"),
        (lambda: Scale({"source.type": "byte"}), "'byte' is not a type"),
        (lambda: Scale().compile_to_callable(), "The input source needs one type"),
        (lambda: Scale.call(RAMP), "The inputs of Scale are (source, offset)"),
        (lambda: Scale.call(RAMP, 1, offset=1), "Give each input once"),
        (lambda: Scale.call(RAMP.reshape(2, 2), 1), "declared with 1 dimensions of any type, but has 2 of uint8"),
        (lambda: Scale().add_input("late", hl.InputScalar(int)), "too late to add late"),
        (
            lambda: generator_with(configure=lambda g: g.add_output("out", hl.OutputScalar(int)))(),
            "out cannot be added",
        ),
        (lambda: generator_with().call(), "Bad has no generate() method"),
        (lambda: generator_with(out=None).call(), "Bad has no output"),
        (lambda: generator_with(generate=lambda g: None).call(), "leaves its output out undefined"),
        (lambda: generator_with(generate=lambda g: g.out.__setitem__(x, 1.5)).call(), "but has 1 of float32"),
        (lambda: generator_with(generate=lambda g: setattr(g, "out", hl.Func())).call(), "cannot be replaced"),
        (lambda: hl.generator("scale")(generator_with()), "The Generator Scale already has the name scale"),
        (lambda: hl.generator(Scale), "decorator must be called"),
        (lambda: hl.alias(other={})(int), "int is not a Generator"),
        (lambda: hl.create_callable_from_generator(hl.get_host_target(), "blur?"), "No Generator is named blur?"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(hl.HalideError) as caught:
        mistake()
    assert message in str(caught.value)
