"""Random algorithms: a few Funcs over a few inputs, and the boxes to compute them on."""

from tests.programs.graph import Index, Node, Read, Stage, extent, linear, mapped, regions, subscript, volume, within
from tests.programs.indices import Awkward, coordinate
from tests.programs.values import FLOATS, Value, converted, halide_type, random_array, tamed

VARS = ["x", "y", "z"]
BOUNDARIES = ["repeat_edge", "constant_exterior", "repeat_image", "mirror_image", "mirror_interior"]
SIZES = [1, 2, 3, 4, 5, 7, 8, 11, 12, 13, 16, 17, 24, 31, 37, 48, 67]
MOST_POINTS = 400
MOST_WORK = 12_000

_PATTERNS = {"stencil": 22, "downsample": 3, "upsample": 3, "reverse": 4, "parity": 1, "clamp": 1, "wrap": 1}
_PATTERNS |= {"diagonal": 1, "shift by Param": 1, "gather": 2}
_SLIDING_PATTERNS = {"stencil": 12, "reverse": 3, "downsample": 2, "upsample": 1}
_UPDATES = {"reduction": 6, "scan": 3, "scatter": 3, "slice": 2, "pointwise": 1}


class Algorithm:
    def __init__(self, draft, arithmetic):
        self.draft, self.dice, self.arithmetic = draft, draft.dice, arithmetic
        self.usual_rank = self.dice.weighted({1: 2, 2: 6, 3: 1})
        self.usual_type = self.dice.pick(arithmetic.types)
        self.has_bare_inputs = self.dice.chance(40)
        self.contents = {}  # of each input, as text that lacks its shape

    def write(self):
        draft, dice = self.draft, self.dice
        draft.declarations.append("x, y, z = " + ", ".join(f'hl.Var("{name}")' for name in VARS))
        readable, unread = [self._input()], []
        count = dice.weighted({1: 1, 2: 3, 3: 4, 4: 3, 5: 2})
        for position in range(count):
            is_sibling = len(unread) == 1 and dice.chance(25 if position < count - 1 else 10)
            older = [node for node in readable if node not in unread]
            sources = [dice.pick(older)] if is_sibling or not unread else list(unread)
            if dice.chance(20):
                sources.append(self._input() if dice.chance(40) else dice.pick(older))
            func = self._func(sources)
            unread = [*unread, func] if is_sibling else [func]
            readable.append(func)
        draft.outputs = unread
        if len(unread) == 1 and count > 1 and dice.chance(8):
            draft.outputs.insert(0, dice.pick(readable[1:-1]))
        if len(draft.outputs) > 1:
            draft.features.add("several outputs")
        self._choose_boxes()
        self._declare_inputs()

    def _rank(self):
        return self.dice.integer(1, 3) if self.dice.chance(15) else self.usual_rank

    def _type(self):
        return self.dice.pick(self.arithmetic.types) if self.dice.chance(35) else self.usual_type

    def _input(self):
        """An image, or the Func that puts a boundary condition round it."""
        draft, dice = self.draft, self.dice
        rank, type_ = self._rank(), self._type()
        contents, magnitude = random_array(type_, "{}", positive=not self.arithmetic.is_exact)
        image = Node(draft.name("in"), VARS[:rank], [type_], [magnitude], is_image_param=dice.chance(65))
        self.contents[image] = contents
        if self.has_bare_inputs and dice.chance(75):
            draft.features.add("bare input")
            draft.nodes.append(image)
            return image
        name = draft.name("edge")
        names = [f"{name}.args()[{dimension}]" for dimension in range(rank)]
        edge = Node(name, names, [type_], [magnitude + 9], [Stage(names)], behind=image)
        self._define_boundary(edge, image)
        return edge

    def _define_boundary(self, edge, source, *bounds):
        kind = self.dice.pick(BOUNDARIES)
        exterior = [f"hl.cast({halide_type(source.types[0])}, 1)"] if kind == "constant_exterior" else []
        self.draft.features.add(kind)
        self.draft.definitions.append(
            f"{edge.name} = hl.BoundaryConditions.{kind}({', '.join([source.name, *exterior, *bounds])})"
        )
        self.draft.nodes.append(edge)

    def _fenced(self, source):
        """A boundary condition round part of a Func."""
        box = [(low, low + self.dice.integer(1, 8)) for low in (self.dice.offset(2) for _ in source.vars)]
        stage = Stage(source.vars, [Read(source, [within("", *interval) for interval in box])])
        edge = Node(self.draft.name("edge"), source.vars, source.types, source.magnitudes, [stage], is_hidden=True)
        self._define_boundary(edge, source, str([(low, high - low + 1) for low, high in box]))
        return edge

    def _func(self, sources):
        draft, dice = self.draft, self.dice
        can_fence = [source.name[0] == "f" and len(source.types) == 1 for source in sources]
        sources = [
            self._fenced(source) if can and dice.chance(6) else source for source, can in zip(sources, can_fence)
        ]
        names = VARS[: self._rank()]
        types = [self._type() for _ in range(dice.weighted({1: 17, 2: 2, 3: 1}))]
        func = Node(draft.name("f"), names, types, [], [Stage(names)])
        updates = dice.weighted({0: 50 if draft.favours_windows else 13, 1: 6, 2: 2})
        # A source that only the updates read can be computed inside their loops.
        first = [source for source in sources if not updates or dice.chance(40)]
        operands = [operand for source in first for operand in self._operands(func.stages[0], source)]
        if dice.chance(10):
            operands.append(self._inline_reduction(func.stages[0], dice.pick(sources)))
        values = self._elements(operands, types, names)
        func.magnitudes = [value.magnitude for value in values]
        draft.definitions.append(f'{func.name} = hl.Func("{func.name}")')
        self._define(func, [linear({name: 1}) for name in names], values)
        for _ in range(updates):
            self._update(func, [source for source in sources if source not in func.sources() or dice.chance(40)])
        draft.nodes.append(func)
        return func

    def _elements(self, operands, types, names):
        """A value of each type. Each has the first operand, and they share out the rest."""
        rest = operands[1:]
        return [
            self.arithmetic.mix(operands[:1] + rest[element :: len(types)], type_, names)
            for element, type_ in enumerate(types)
        ]

    def _define(self, func, indices, values):
        texts = [self.arithmetic.finished(value) for value in values]
        if len(texts) > 1:
            self.draft.features.add("tuple")
        right = texts[0] if len(texts) == 1 else f"({', '.join(texts)})"
        self.draft.definitions.append(f"{func.name}{subscript(indices)} = {right}")

    @staticmethod
    def _loads(source, indices):
        access = source.name + subscript(indices)
        if len(source.types) == 1:
            return [Value(access, source.types[0], source.magnitudes[0])]
        return [Value(f"{access}[{at}]", *element) for at, element in enumerate(zip(source.types, source.magnitudes))]

    def _operands(self, stage, source, axes=None, most_taps=3):
        """Some loads from a source, all in one pattern. `axes` has the variables that move along each dimension."""
        dice = self.dice
        axes = axes or [[name] for name in stage.pure]
        if len(axes) > 1 and dice.chance(12):
            self.draft.features.add("transpose")
            axes = axes[1:] + axes[:1]
        axes = (axes + [[]] * 3)[: len(source.vars)]
        patterns = [self._pattern(stage, source, axis) for axis in axes]
        operands = []
        for _ in range(dice.integer(1, most_taps)):
            indices = [pattern(dice.offset(2 if dice.chance(25) else 1)) for pattern in patterns]
            stage.reads.append(Read(source, indices))
            loads = self._loads(source, indices)
            operands += loads if not operands else [dice.pick(loads)]
        return operands

    def _pattern(self, stage, source, axis):
        """A function from a tap's offset to its coordinate."""
        draft, dice = self.draft, self.dice
        terms = dict.fromkeys(axis, 1)
        kind = dice.weighted(_SLIDING_PATTERNS if draft.favours_windows else _PATTERNS) if axis else "stencil"
        if kind == "gather" and not self.arithmetic.is_exact:
            kind = "stencil"
        draft.features.add(kind)
        factor, low = dice.pick([2, 2, 3, 4]), dice.offset(2)
        high = low + dice.integer(2, 9)
        if axis and self.arithmetic.is_exact and draft.corners.chance(3 if kind in _SLIDING_PATTERNS else 40):
            index = self._awkward(stage, source, axis, low, high)
            return lambda tap: index
        match kind:
            case "downsample":
                terms[axis[0]] = min(factor, 3)
            case "reverse":
                terms[axis[0]] = -1
            case "diagonal":
                terms[dice.pick([*stage.pure, *stage.ranges])] = dice.pick([1, -1])
            case "upsample":
                return lambda tap: mapped(linear(terms, tap), f"({{}}) / {factor}", lambda at: at // factor)
            case "clamp":
                text = f"hl.clamp({{}}, {low}, {high})"
                return lambda tap: mapped(linear(terms, tap), text, lambda at: min(max(at, low), high))
            case "shift by Param":
                text = f"{{}} + {draft.param(low)}"
                return lambda tap: mapped(linear(terms, tap), text, lambda at: at + low)
            case "wrap":
                return lambda tap: within(f"({linear(terms, tap).text}) % {factor + 2}", 0, factor + 1)
            case "parity":
                return lambda tap: _neighbour_by_parity(axis[0], tap)
            case "gather":
                index = self._gather(stage, source, axis, low, high)
                return lambda tap: index
        return lambda tap: linear(terms, tap)

    def _gather(self, stage, source, axis, low, high):
        """A coordinate that depends on the data, and is often outside its clamp."""
        indices = [linear({axis[dimension % len(axis)]: 1}) for dimension in range(len(source.vars))]
        stage.reads.append(Read(source, indices))
        data = self.arithmetic.finished(converted(self._loads(source, indices)[0], "i32"))
        if self.dice.chance(25):
            return within(f"hl.i32(hl.u8({data}) & 7)", 0, 7)
        spread = f"{data} % {high - low + 4} + {low - 2}" if self.dice.chance(80) else data
        return within(f"hl.clamp({spread}, {low}, {high})", low, high)

    def _awkward(self, stage, source, axis, low, high):
        """A coordinate that is hard to bound."""
        corners, leaves = self.draft.corners, list(map(coordinate, axis))
        self.draft.features.add("awkward index")
        if corners.chance(50):
            indices = [linear({axis[dimension % len(axis)]: 1}) for dimension in range(len(source.vars))]
            stage.reads.append(Read(source, indices))
            leaves += self._loads(source, indices) * 2
        if corners.chance(30):
            value = corners.pick([0.0, 0.75, -1.5, "float('inf')", "float('nan')"])
            leaves.append(Value(self.draft.param(value, "hl.Float(32)"), "f32"))
        return Awkward(corners, leaves).index(low, high)

    def _domain(self, stage, rank, longest, may_be_empty=True):
        draft, dice = self.draft, self.dice
        name, texts = draft.name("r"), []
        for var in VARS[:rank]:
            low, count = dice.offset(2), dice.integer(2, longest) if dice.chance(90) else 1
            if may_be_empty and dice.chance(5):
                draft.features.add("empty domain")
                count = 0
            stage.ranges[f"{name}.{var}"] = tuple(sorted((low, low + count - 1)))
            if dice.chance(20):
                draft.features.add("Param-sized domain")
                count = draft.param(count)
            texts.append(f"({low}, {count})")
        draft.definitions.append(f'{name} = hl.RDom([{", ".join(texts)}], "{name}")')
        return name

    def _inline_reduction(self, consumer, source):
        names = consumer.pure
        stage = Stage(names)
        self._domain(stage, 1, 4, may_be_empty=False)
        operands = self._operands(stage, source, [[names[0], *stage.ranges], *([name] for name in names[1:])], 1)
        type_ = operands[0].type if operands[0].type != "bool" else "u8"
        value = self.arithmetic.mix(operands, type_, [*names, *stage.ranges])
        value = self.arithmetic.joined(value, converted(self.arithmetic.coordinates(stage.ranges), type_))
        forms = ["maximum", "minimum"]
        if type_ not in FLOATS or not self.arithmetic.is_exact:
            forms += ["sum", "sum"]
        if self.arithmetic.is_exact:
            forms += ["argmin", "argmax"]
        form, value = self.dice.pick(forms), tamed(value)
        hidden = Node(form, names, [type_], [], [Stage(names), stage], is_hidden=True)
        consumer.reads.append(Read(hidden, [linear({name: 1}) for name in names]))
        self.draft.nodes.append(hidden)
        self.draft.features.add("inline reduction")
        if form.startswith("arg") and type_ in ("i32", "i64"):
            self.draft.features.add("wide argmax")
        name = self.draft.name(form)
        self.draft.definitions.append(f"{name} = hl.{form}({self.arithmetic.finished(value)})")
        return Value(f"{name}[0]", "i32", 9) if form.startswith("arg") else Value(name, type_, 4 * value.magnitude)

    def _update(self, func, sources):
        draft, dice = self.draft, self.dice
        kind = dice.weighted(_UPDATES)
        draft.features.add(kind)
        moving = dice.integer(0, len(func.vars) - 1)  # the dimension that the update is not pure in, if any
        is_pure = kind in ("reduction", "pointwise")
        stage = Stage([name for at, name in enumerate(func.vars) if is_pure or at != moving])
        domain = None
        if kind != "pointwise":
            rank = dice.integer(1, 2) if kind in ("reduction", "scatter") else 1
            domain = self._domain(stage, rank, 4 if rank == 2 else 9)
        axes = [[name] if name in stage.pure else [] for name in func.vars]
        for at, rvar in enumerate(stage.ranges):
            axes[(moving + at) % len(axes)].append(rvar)
        names = [*stage.pure, *stage.ranges]
        operands = [operand for source in sources for operand in self._operands(stage, source, axes, 2)]
        if domain and not any(rvar in operand.text for operand in operands for rvar in stage.ranges):
            operands.append(self.arithmetic.coordinates(stage.ranges))
        if domain and dice.chance(25):
            draft.features.add("where")
            draft.definitions.append(f"{domain}.where({self._predicate(stage, operands)})")

        written = [linear({name: 1}) for name in func.vars]
        previous = None
        if kind == "scatter":
            written[moving] = self._target(stage, sources, axes[moving])
        elif not is_pure:
            step = dice.pick([1, -1])
            written[moving] = linear({axes[moving][0]: step}, dice.integer(0, 6))
            if kind == "scan":
                previous = list(written)
                previous[moving] = linear({axes[moving][0]: step}, written[moving].line[2] - step)
        stage.touched = [written, previous or written]
        stage.independent = kind == "slice"
        stage.commutes = kind in ("reduction", "scatter") and dice.chance(80)
        terms = self._elements(operands, func.types, names)
        old = self._loads(func, previous or written)
        if stage.commutes and not (self.arithmetic.is_exact and set(func.types) & set(FLOATS)):
            values = [self._accumulated(*pair, volume(stage.ranges.values())) for pair in zip(old, terms)]
            stage.commutes = "bool" not in func.types  # Halide cannot prove that of its bindings' & and |
        else:
            stage.commutes = False
            values = [self._recurrence(*pair) for pair in zip(old[1:] + old[:1], terms)]
            if len(values) > 1:
                draft.features.add("tuple rotation")
        func.magnitudes = [max(value.magnitude, known) for value, known in zip(values, func.magnitudes)]
        func.stages.append(stage)
        self._define(func, written, values)

    def _predicate(self, stage, operands):
        rvar = self.dice.pick(stage.ranges)
        if self.arithmetic.is_exact and self.dice.chance(25):
            return self.arithmetic.finished(converted(operands[0], "bool"))
        other = self.dice.pick([*stage.pure, *stage.ranges])
        return self.dice.pick([f"{rvar} % 3 != 1", f"{rvar} <= {other}", f"{rvar} + {other} < 6", f"{rvar} > 0"])

    def _target(self, stage, sources, axis):
        """Where a scatter writes."""
        if sources and self.arithmetic.is_exact and self.dice.chance(70):
            return self._gather(stage, sources[0], axis, 0, self.dice.integer(2, 7))
        return within(f"({' + '.join(axis)} * 2) % 5", 0, 4)

    def _accumulated(self, old, term, count):
        """A step that is associative and commutative."""
        numeric = ["{} + {}"] * 5 + ["hl.max({}, {})", "hl.min({}, {})"]
        text = self.dice.pick(["{} | {}", "{} & {}"] if old.type == "bool" else numeric).format(old.text, term.text)
        return Value(text, old.type, old.magnitude + count * term.magnitude)

    def _recurrence(self, old, term):
        """A step whose order matters, and which stays bounded however often it runs."""
        unbounded = old._replace(magnitude=1 << 60)
        return self.arithmetic.joined(term, converted(tamed(unbounded), term.type))

    def _choose_boxes(self):
        draft, dice = self.draft, self.dice
        sizes = [dice.pick(SIZES), dice.pick(SIZES[:13]), dice.pick(SIZES[:6])]
        if draft.favours_windows:
            sizes = [max(size, 7) for size in sizes]
        mins = [dice.offset(9) if dice.chance(35) else 0 for _ in VARS]
        while True:
            box = [(low, low + size - 1) for low, size in zip(mins, sizes)]
            wanted = {output: box[: len(output.vars)] for output in draft.outputs}
            draft.boxes = regions(draft.nodes, wanted)
            work = sum(node.work(volume(needed)) for node, needed in draft.boxes.items())
            if max(sizes) == 1 or (work <= MOST_WORK and max(map(volume, wanted.values())) <= MOST_POINTS):
                return
            shrinking = dice.pick(at for at, size in enumerate(sizes) if size > 1 and 4 * size > max(sizes))
            sizes[shrinking] = SIZES[max(SIZES.index(sizes[shrinking]) - 2, 0)]

    def _declare_inputs(self):
        """A bare input is no larger than it must be. One behind a boundary condition has any size."""
        dice, lines = self.dice, self.draft.declarations
        for image, contents in self.contents.items():
            box = self.draft.boxes.get(image)
            if box is None:
                box = [(low, low + dice.pick([1, 4, 6, 10, 19, 40])) for low in (dice.offset(2) for _ in image.vars)]
            name = image.name
            buffer = f"{name}_buffer" if image.is_image_param else name
            lines.append(f"{name}_array = {contents.format(tuple(map(extent, reversed(box))))}")
            lines.append(f"{buffer} = placed({name}_array, {[low for low, _ in box]})")
            if image.is_image_param:
                lines.append(f'{name} = hl.ImageParam({halide_type(image.types[0])}, {len(box)}, "{name}")')
                lines.append(f"{name}.set({buffer})")


def _neighbour_by_parity(name, tap):
    """The coordinate that a linear upsampling reads."""

    def interval(scope):
        return scope[name][0] // 2 + tap, scope[name][1] // 2 + tap + 2

    return Index(f"{name} / 2 + 2 * ({name} % 2) + {tap}", interval)
