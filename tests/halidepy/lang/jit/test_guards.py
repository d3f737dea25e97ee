"""Each case makes `f` multiply by 2, and then changes something."""

import pytest

from halidepy.lang.jit import objects
from tests.halidepy.lang.jit.scripts import ONES, counting, script

DECORATED = """
def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs): return function(*args, **kwargs)
    return wrapper
G = 2
@logged
def g(): return G
"""
DERIVED = """
class Base:
    def gain(self): return self.g
class C(Base):
    def gain(self): return super().gain()
o = C(); o.g = 2
"""
CLOSURE = """
def make(value):
    def change(new):
        nonlocal value
        value = new
    return (lambda: value), change
get, change = make(2)
"""
LAZY = """
o = Plain(cached=None)
def get():
    if o.cached is None: o.cached = 2
    return o.cached
"""
CHAIN = """
last = chain = Plain(next=None, g=2)
for _ in range(300): chain = Plain(next=chain)
def end(node):
    while node.next is not None: node = node.next
    return node
def end_by_recursion(node): return node if node.next is None else end_by_recursion(node.next)
"""
LAYERS = """
layers = [Plain(g=1), Plain(g=1)]
def through():
    total = 0
    for layer in layers: total += layer.g
    return total
"""
TABLE = "p = hl.Param(hl.Int(32), 'p', 2); table = hl.lambda_func(x, p + x)"

# The script, the factor, and a change that makes it 5.
CHANGES = [
    # Names
    ("G = 2", "G", "G = 5"),
    ("G = 2\ndef g(): return G", "g()", "G = 5"),
    ("def g(): return 2", "g()", "def g(): return 5"),
    ("def g(): return 2", "g()", "g.__code__ = (lambda: 5).__code__"),
    ("def g(v=2): return v", "g()", "g.__defaults__ = (5,)"),
    ("def g(*, v=2): return v", "g()", "g.__kwdefaults__['v'] = 5"),
    ("def g(v=[2]): return v[0]", "g()", "g.__defaults__[0][0] = 5"),
    ("def g(): return g.v\ng.v = 2", "g()", "g.v = 5"),
    ("g = hl.jit(times); g.v = 2", "g.v", "g.v = 5"),
    ("", "abs(2)", "def abs(v): return 5"),
    ("G = 2", "sum(G for _ in range(1))", "G = 5"),
    ("G = 2", "[(lambda: G)() for _ in 'a'][0]", "G = 5"),
    ("G = 2", "globals()['G']", "G = 5"),
    ("G = 2", "eval('G')", "G = 5"),
    ("G = 2\ndef g():\n class C: v = G\n return C.v", "g()", "G = 5"),
    ("G = 2\nclass C:\n def __init__(self): self.v = G", "C().v", "G = 5"),
    ("G = 2\ndef g():\n try: return 1 / 0\n except ZeroDivisionError: return G", "g()", "G = 5"),
    ("G = 2\ndef g(): yield G", "next(g())", "G = 5"),
    (DECORATED, "g()", "G = 5"),
    ("G = 2\ng = np.vectorize(lambda v: G)", "int(g(0))", "G = 5"),
    ("G = 2\ng = functools.singledispatch(lambda v: G)", "g(0)", "G = 5"),
    ("G = 2\ng = hl.jit(lambda a: times(a, G))", "g.__wrapped__(image)[x]", "G = 5"),
    (CLOSURE, "get()", "change(5)"),
    (CLOSURE, "get()", "get, change = make(5)"),
    # Modules
    ("", "config.GAIN", "config.GAIN = 5"),
    ("", "config.gain()", "config.GAIN = 5"),
    ("from config import gain", "gain()", "config.GAIN = 5"),
    ("def g():\n from config import GAIN\n return GAIN", "g()", "config.GAIN = 5"),
    ("def g():\n import config as c\n return c.GAIN", "g()", "config.GAIN = 5"),
    ("", "vars(config)['GAIN']", "config.GAIN = 5"),
    ("", "getattr(config, 'LATER', 2)", "config.LATER = 5"),
    ("os.environ['G'] = '2'", "int(os.environ['G'])", "os.environ['G'] = '5'"),
    ("", "int(os.getenv('G', 2))", "os.environ['G'] = '5'"),
    # Attributes
    ("o = Plain(a=Plain(b=2))", "o.a.b", "o.a.b = 5"),
    ("o = Plain(a=Plain(b=2))", "o.a.b", "o.a = Plain(b=5)"),
    ("class C: g = 2", "C.g", "C.g = 5"),
    ("class C: g = 2\no = C()", "o.g", "C.g = 5"),
    ("class C: g = 2\no = C()", "o.g", "o.g = 5"),
    ("class C: g = 2\no = C()", "type(o).g", "C.g = 5"),
    ("class B: g = 2\nclass C(B): pass\no = C()", "(o or None).g", "B.g = 5"),
    ("class C: __slots__ = ('g',)\no = C(); o.g = 2", "o.g", "o.g = 5"),
    ("class C: __slots__ = ('g', 'unset')\no = C(); o.g = 2", "copy.copy(o).g", "o.g = 5"),
    ("class C(Plain): g = property(lambda self: self.h)\no = C(h=2)", "o.g", "o.h = 5"),
    ("class C(Plain): g = property(lambda self: 2)\no = C()", "o.g", "C.g = property(lambda self: 5)"),
    ("class C(Plain): g = functools.cached_property(lambda self: self.h)\no = C(h=2)", "o.g", "o.h = 5; del o.g"),
    ("class C(Plain): __getattr__ = lambda self, name: self.d[name]\no = C(d={'g': 2})", "o.g", "o.d['g'] = 5"),
    ("class C(Plain): __call__ = lambda self: self.g\no = C(g=2)", "o()", "o.g = 5"),
    ("class C(Plain): __getitem__ = lambda self, i: self.g\no = C(g=2)", "o[0]", "o.g = 5"),
    ("class C(Plain): m = lambda self: 2\no = C()", "o.m()", "C.m = lambda self: 5"),
    ("class C: g = 2; m = classmethod(lambda cls: cls.g)", "C.m()", "C.g = 5"),
    ("cell = {}; exec('class C: g = 2', cell); C = cell['C']", "C().g", "C.g = 5"),
    (DERIVED, "o.gain()", "o.g = 5"),
    ("o = dataclasses.make_dataclass('C', ['g'])(2)", "dataclasses.astuple(o)[0]", "o.g = 5"),
    ("o = collections.namedtuple('C', 'g')(2)", "o.g", "o = o._replace(g=5)"),
    ("o = types.SimpleNamespace(g=2)", "operator.attrgetter('g')(o)", "o.g = 5"),
    ("o = Plain(a=2, b=5); name = 'a'", "getattr(o, name)", "name = 'b'"),
    ("o = Plain(ab=2)", "getattr(o, 'a' + str('b'))", "o.ab = 5"),
    ("o = Plain()", "5 if hasattr(o, 'g') else 2", "o.g = 0"),
    ("o = threading.local(); o.g = 2", "o.g", "o.g = 5"),
    ("o = contextvars.ContextVar('o', default=2)", "o.get()", "o.set(5)"),
    ("E = enum.Enum('E', dict(A=2, B=5)); o = E.A", "o.value", "o = E.B"),
    ("a, b = Plain(), Plain(); o = a", "2 if o is a else 5", "o = b"),
    ("a, b = Plain(), Plain(); o = b", "5 if o is a else 2", "o = a"),
    ("a, b = Plain(), Plain(); o = b", "{a: 5}.get(o, 2)", "o = a"),
    ("o = None", "2 if o is None else 5", "o = Plain()"),
    ("o = Plain()", "5 if o is None else 2", "o = None"),
    (LAZY, "get()", "o.cached = 5"),
    ("o = Plain(g=20)\ndef get():\n o.g = min(o.g, 2) if o.g > 9 else o.g\n return o.g", "get()", "o.g = 5"),
    (CHAIN, "end(chain).g", "last.g = 5"),
    (CHAIN, "end_by_recursion(chain).g", "last.g = 5"),
    # Containers
    ("d = {'g': 2}", "d['g']", "d['g'] = 5"),
    ("d = {'a': 2, 'b': 5}; key = 'a'", "d[key]", "key = 'b'"),
    ("d = {'keys': 1}", "len(d.keys()) + d['keys']", "d['keys'] = 4"),
    ("d = {}", "d.get('g', 2)", "d['g'] = 5"),
    ("d = {'g': [Plain(g=2)]}", "sum(each[0].g for each in d.values())", "d['g'][0].g = 5"),
    ("d = {'a': 2, 'b': 5}", "next(iter(d.values()))", "d['a'] = d.pop('a')"),
    ("d = collections.defaultdict(lambda: 2)", "d[0]", "d[0] = 5"),
    ("d = collections.ChainMap({}, {'g': 2})", "d['g']", "d['g'] = 5"),
    ("d = {'v': 2}\ndef g(v): return v", "g(**d)", "d['v'] = 5"),
    ("d = {0: lambda: G}; G = 2", "d[0]()", "G = 5"),
    ("s = [0, 2]", "s[-1]", "s.append(5)"),
    ("s = [0, 2]", "len(s)", "s += 0, 0, 0"),
    ("s = [1, 1, 9]", "sum(s[:2])", "s[0] = 4"),
    ("s = [[1], [1]]", "sum(map(sum, s))", "s[1].append(3)"),
    ("s = [2]; s.append(s)", "list(s)[0]", "s[0] = 5"),
    (LAYERS, "through()", "layers.append(Plain(g=3))"),
    (LAYERS, "through()", "layers[1].g = 4"),
    ("s = set()", "5 if 1 in s else 2", "s.add(1)"),
    ("s = collections.deque([2])", "s[0]", "s.appendleft(5)"),
    ("s = bytearray([2])", "s[-1]", "s.append(5)"),
    ("g = functools.partial(lambda a, b: a[0] * b, [1], b=2)", "g()", "g.keywords['b'] = 5"),
    ("def total(s): return s[0] + total(s[1:]) if len(s) else 0\ns = [1, 1]", "total(s)", "s[1] = 4"),
    # Values that compare equal
    ("G = 1", "2 if type(G) is int else 5", "G = 1.0"),
    ("G = 1", "2 if type(G) is int else 5", "G = True"),
    ("G = 0.0", "3.5 - math.copysign(1.5, G)", "G = -0.0"),
    ("G = [(0.0,)]", "3.5 - math.copysign(1.5, max(G)[0])", "G[0] = (-0.0,)"),
    ("G = np.float32(0)", "3.5 - math.copysign(1.5, G)", "G = -G"),
    ("G = np.int16(1)", "2 if G.itemsize == 2 else 5", "G = np.int32(1)"),
    ("G = math.nan", "2 if G != G else G", "G = 5"),
    # Arrays
    ("w = np.float32([2, 0])", "w[0]", "w[0] = 5"),
    ("w = np.float32([2, 0])", "w.sum()", "w[1] = 3"),
    ("w = np.float32([2, 0])", "w.sum()", "w = np.float32([5])"),
    ("w = np.float32([[2, 0]])", "w[0, :].max()", "w[0, 1] = 5"),
    ("w = np.zeros((2, 5))", "w.shape[0]", "w = w.T"),
    ("w = np.array([Plain(g=2)])", "w.tolist()[0].g", "w[0].g = 5"),
    ("w = np.float32([2])", "hl.Buffer(w)[x * 0]", "w = np.float32([5])"),
    ("w = np.float32([2])", "hl.Buffer(w)[0]", "w[0] = 5"),
    ("w = np.float32([1])", "hl.Buffer(w * 2)[x * 0]", "w[0] = 2.5"),
    ("w = np.float32([[2]])", "hl.Buffer(w[0])[x * 0]", "w = w.copy(); w[0] = 5"),
    ("w = np.float32([5])[:] * 0 + 2", "hl.Buffer(np.asarray(w))[x * 0]", "old = w; w = w * 2.5; old[0] = 5"),
    # halidepy's own
    ("b = hl.Buffer(np.float32([2]))", "b[0]", "b[0] = 5"),
    ("b = hl.Buffer(np.float32([2]))", "b[x * 0]", "b = hl.Buffer(np.float32([5]))"),
    ("b = hl.Buffer(np.float32([2]))", "b.dim(0).min() + 2", "b.set_min([3])"),
    ("i = hl.ImageParam(hl.Float(32), 1); i.set(np.float32([2]))", "i.get()[0]", "i.get()[0] = 5"),
    ("p = hl.Param(hl.Int(32), 'p', 2)", "p", "p = hl.Param(hl.Int(32), 'p', 5)"),
    ("g = hl.lambda_func(x, 2)", "g[x]", "g = hl.lambda_func(x, 5)"),
    ("e = hl.i32(2)", "e", "e = hl.i32(5)"),
    ("t = hl.UInt(8)", "hl.i32(hl.cast(t, hl.i32(258))) * 3 / 256 + 2", "t = hl.Int(32)"),
    (TABLE, "table.realize([1])[0]", "p.set(5)"),
    (f"{TABLE}; g = hl.jit(lambda a: times(a, p))", "g(np.ones(1, 'f4'))[0]", "p.set(5)"),
]


def traced_once(source, factor):
    """The script's globals, its `f` under `hl.jit`, and the list of traces."""
    return script(f"{source}\ndef f(image): return times(image, {factor})")


@pytest.mark.parametrize(("source", "factor", "change"), CHANGES, ids=[f"{row[1]}: {row[2]}" for row in CHANGES])
def test_a_change_is_seen_and_nothing_else_retraces(source, factor, change):
    with traced_once(source, factor) as names:
        f, traces = counting(names["f"])
        assert [f(ONES)[0], f(ONES)[0], len(traces)] == [2, 2, 1]
        exec(change, names)
        assert [f(ONES)[0], f(ONES)[0], len(traces)] == [5, 5, 2]


LARGE = "w = np.full(1 << 19, 2, np.float32); d = dict.fromkeys(range(100_000), 2); o = Plain(w=w, d=d, g=2, frame=0)"
METHODS = "class C(Plain):\n g = property(lambda self: self.h)\n def m(self, i): return [self.g for _ in 'a'][i]"

# The script, the factor, a change that the trace need not know of, and the factor after it.
HARMLESS = [
    ("G = 2; frame = 0", "G", "frame += 1", 2),
    ("G = 2.0", "G", "G = float('2')", 2),
    ("G = [math.nan]", "len(str(G)) - 3", "G = [float('nan')]", 2),
    ("o = Plain(g=2)", "o.g", "o = Plain(g=2, other=1)", 2),
    ("d = {'g': 2}", "d['g'] * d.get('h', 1)", "d['frame'] = 1", 2),
    (LAYERS, "through()", "layers[0].frame = 1", 2),
    ("", "config.GAIN", "config.OTHER = 1", 2),
    (f"{METHODS}\no = C(h=2)", "o.m(0)", "o.frame = 1", 2),
    ("log = logging.getLogger('script')", "log.debug('tracing') or 2", "logging.getLogger('other').debug('')", 2),
    ("w = np.float32([2])", "w.sum()", "w = w.copy()", 2),
    ("p = hl.Param(hl.Int(32), 'p', 2)", "p", "p.set(5)", 5),
    ("b = hl.Buffer(np.float32([2]))", "b[x * 0]", "b[0] = 5", 5),
    ("b = hl.Buffer(np.float32([2])); g = hl.Func(b)", "g[0]", "b[0] = 5; g.realize([1])", 5),
    (LARGE, "hl.Buffer(w)[x]", "w[:] = 5", 5),
    (LARGE, "hl.Buffer(o.w[1:].T)[x]", "w[:] = 5", 5),
    (LARGE, "w[0] * (len(w) // w.shape[0]) * (len(d) // 100_000)", "w[1] = d[1] = 5", 2),
    (f"{LARGE}\ndef g(it, key):\n table = it.d\n return table[key]", "g(o, key=7)", "o.frame += 1; d[8] = 5", 2),
]


@pytest.mark.filterwarnings("error")  # as there would be for a slow guard
@pytest.mark.parametrize(("source", "factor", "change", "after"), HARMLESS, ids=[row[1] for row in HARMLESS])
def test_what_was_not_compiled_in_may_change_freely(source, factor, change, after):
    with traced_once(source, factor) as names:
        f, traces = counting(names["f"])
        assert f(ONES)[0] == 2
        exec(change, names)
        assert [f(ONES)[0], len(traces)] == [after, 1]


def test_a_slow_guard_is_still_right_and_warns():
    with traced_once(LARGE, "w.max()") as names, pytest.warns(RuntimeWarning, match="2,097,1.. bytes"):
        f, _ = counting(names["f"])
        assert f(ONES)[0] == 2
        names["w"][-1] = 5
        assert f(ONES)[0] == 5


# The script, and a statement of the traced function.
SIDE_EFFECTS = [
    ("n = 0", "global n; n += 1"),
    ("n = 0", "global n; n = n + 1; str(n)"),
    ("n = [0]", "n[0] += 1"),
    ("n = []", "n.append(image.type())"),
    ("n = []", "n.append((image, len(n)))"),
    ("n = []", "list.append(n, str(n))"),
    ("n = Plain(count=0)", "n.count += 1"),
    ("n = Plain(count=0)", "setattr(n, 'count', n.count + 1)"),
    ("class C: count = 0\nn = C()", "C.count = n.count + 1"),
    ("n = collections.Counter(traces=0)", "n['traces'] += 1"),
    ("n = np.zeros(1)", "n[0] = n.sum() + 1"),
    ("n = hl.lambda_func(x, x)", "n.compute_root()"),
]


@pytest.mark.parametrize(("source", "statement"), SIDE_EFFECTS, ids=[row[1] for row in SIDE_EFFECTS])
def test_what_tracing_changes_does_not_retrace(source, statement):
    with script(f"{source}\ndef f(image):\n {statement}\n return times(image, 2)") as names:
        (f, f_traces), (g, g_traces) = counting(names["f"]), counting(names["f"])
        for _ in range(3):
            assert f(ONES)[0] == f(ONES.astype("i4"))[0] == g(ONES)[0] == 2
        assert (len(f_traces), len(g_traces)) == (2, 1)


def test_a_log_or_a_counter_can_be_reset():
    with script("log, n = [], 0\ndef f(a):\n global n; n += 1; log.append(1)\n return times(a, 2)") as names:
        f, _ = counting(names["f"])
        f(ONES)
        exec("log.clear(); n = 0", names)
        assert (f(ONES)[0], names["log"], names["n"]) == (2, [], 0)


def test_a_change_from_outside_fails_every_trace_that_changes_the_same_thing():
    with script("n = 0\ndef f(a):\n global n; n += 1\n return times(a, n // 100)") as names:
        f, _ = counting(names["f"])
        assert f(ONES)[0] == f(ONES.astype("i4"))[0] == 0
        names["n"] = 500
        assert f(ONES)[0] == f(ONES.astype("i4"))[0] == 5


def test_the_functions_own_defaults_and_code_can_be_replaced():
    with script("def f(a, gain=2, *, bias=0): return times(a, gain + bias)") as names:
        f, _ = counting(names["f"])
        changes = (
            "",
            "f.__defaults__ = 3,",
            "f.__kwdefaults__['bias'] = 1",
            "f.__code__ = (lambda b, c: times(b, -c)).__code__",
        )
        assert [exec(change, names) or f(ONES)[0] for change in changes] == [2, 3, 4, -3]


@pytest.mark.parametrize(("source", "is_library"), [("import numpy", True), ("import halidepy", False)])
def test_an_installed_module_is_the_users_if_it_uses_halidepy(source, is_library, tmp_path):
    with script("") as names:
        names["config"].__file__ = str(tmp_path / "site-packages" / "config.py")
        exec(source, vars(names["config"]))
        assert objects.is_library("config", own_package="script") == is_library
        assert not objects.is_library("config", own_package="config")
