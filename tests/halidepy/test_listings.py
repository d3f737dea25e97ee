"""A listing is short enough to read, and still says just what the statements do."""

import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import halidepy as hl
from halidepy.analysis.evaluate import evaluate
from halidepy.analysis.simplify import simplify
from halidepy.ir import stmt as s
from halidepy.ir.build import clamp, integer, lt, maximum, minimum, select
from halidepy.ir.expr import Load, Variable
from halidepy.ir.function import Parameter
from halidepy.ir.printer import format_block
from halidepy.ir.types import I32
from halidepy.lang.run.runnable import program_of
from halidepy.lower.passes import steps
from tests.programs.program import numbered_program

AVX2 = hl.Target("x86-64-linux-sse41-avx-f16c-fma-avx2")


def listings(pipeline):
    bodies = {id(lowering.body): lowering.body for _, lowering in steps(program_of(pipeline), AVX2)}
    return [format_block(body) for body in bodies.values()]


@pytest.fixture(scope="module")
def blur_listings():
    readme = (Path(__file__).parents[2] / "README.md").read_text("utf-8")
    source, names = re.search(r"^def blur\(.*?return out\n", readme, re.DOTALL | re.MULTILINE)[0], {"hl": hl}
    exec(source, names)
    return listings(names["blur"](hl.ImageParam(hl.Float(32), 2, "image")))


def test_the_blur_fits_the_page_after_every_pass(blur_listings):
    assert max(len(line) for text in blur_listings for line in text.splitlines()) <= 120


def test_no_constant_is_left_to_fold(blur_listings):
    unfolded = r"(?<![\w.'*])(?<![*/%] )\d+ [-+*/] \d+\b(?! ?[*.])|[-+] 0\b|\* [01]\b|select\((True|False)|~True"
    assert [found[0] for text in blur_listings for found in re.finditer(unfolded, text)] == []


def test_the_steady_state_is_marked_and_has_no_clamp_along_its_row(blur_listings):
    across, out = re.findall(r"# steady state\n( +)(.*?)\n(?!\1)", blur_listings[-1], re.DOTALL)
    assert "across[ramp(" in across[1] and "image.max.0" not in across[1]
    assert "out[ramp(" in out[1] and "mask" not in out[1]


@pytest.mark.parametrize("number", range(6))
def test_random_programs_fit_the_page(number):
    lines = []
    numbered_program(number).run(hl, lambda pipeline, *_: lines.extend(pipeline.compile_to_lowered_stmt().splitlines()))
    assert lines and max(map(len, lines)) <= 120


def test_a_name_for_a_load_does_not_outlive_a_store():
    memory = s.Memory("a_buffer_with_a_name_that_is_long_enough_to_be_worth_saving", I32, None)
    load = Load(memory, integer(0))
    store = s.Store(memory, integer(0), load * load)
    assert format_block((store, store)).count(f"= {memory.name}[0]") == 2


IMAGE = Parameter("image", I32, 1)
FIRST, EXTENT, _ = IMAGE.shape(0)
VARIABLES = [FIRST, EXTENT, Variable("a_rather_long_name"), Variable("another_long_name")]
OPERATORS = [
    lambda a, b, c: a + b,
    lambda a, b, c: a - b,
    lambda a, b, c: a * 3 + b - 1,
    lambda a, b, c: a // 2 * (b % 5),
    lambda a, b, c: minimum(a, b) - maximum(b, c),
    lambda a, b, c: simplify(FIRST + EXTENT - a - b + 2),
    lambda a, b, c: select(lt(a, b), c, FIRST + EXTENT - 1),
    clamp,
]
positions = st.integers(1, 6)


@given(
    st.lists(st.tuples(st.sampled_from(OPERATORS), positions, positions, positions), min_size=8, max_size=14),
    st.lists(st.integers(-9, 9), min_size=8, max_size=8),
)
def test_a_listing_run_as_python_gives_the_same_values(recipe, numbers):
    """The same lets come twice, and a variable that they use is bound anew in between."""
    nodes = [integer(2), integer(-1), *VARIABLES]
    for operator, *operands in recipe:
        nodes.append(operator(*(nodes[-back] for back in operands)))
    block, values = [], {}
    for run, given_values in enumerate((numbers[:4], [*numbers[:3], numbers[7]])):
        block += (s.Let(var, integer(n)) for var, n in list(zip(VARIABLES, given_values))[3 * run :])
        block += (s.Let(Variable(f"result_{run}_{at}"), node) for at, node in enumerate(nodes[-3:]))
    for let in block:
        values[let.var] = evaluate(let.value, values)

    text = format_block(tuple(block))
    assert max(map(len, text.splitlines())) <= 120
    names = {"select": lambda c, a, b: a if c else b, "clamp": lambda a, low, high: max(min(a, high), low)}
    names["image_max"] = numbers[0] + numbers[1] - 1
    exec(re.sub(r"image\.(\w+)\.0", r"image_\1", text).replace("/", "//"), names)
    results = {var.name: value.value for var, value in values.items() if var.name.startswith("result")}
    assert {name: names[name] for name in results} == results
