"""A decoder in the style of Llama, spelt out in the operators that exporters use, and the same in NumPy.

It has RMS norm, rotary positions, grouped-query attention, a SwiGLU feed-forward layer and a cache. Nothing has a bias.
Weights have Hugging Face's names and layout.
"""

from typing import NamedTuple

import numpy as np
from onnx import helper

from tests.dnn.onnx_models import make_model, normal

EPSILON = 1e-5


class Sizes(NamedTuple):
    layers: int
    heads: int
    cached_heads: int
    head: int
    hidden: int
    words: int
    theta: float = 10000.0

    @property
    def frequencies(self):
        return np.tile(self.theta ** -(np.arange(0, self.head, 2) / self.head), 2).astype(np.float32)

    def empty_cache(self):
        empty = np.zeros((1, self.cached_heads, 0, self.head), np.float32)
        return {f"past_{kind}{layer}": empty for layer in range(self.layers) for kind in "kv"}


def random_weights(sizes):
    width, narrow = sizes.heads * sizes.head, sizes.cached_heads * sizes.head
    each = {
        **{f"self_attn.{name}_proj": (rows, width) for name, rows in zip("qkvo", (width, narrow, narrow, width))},
        **{f"mlp.{name}_proj": (sizes.hidden, width) for name in ("gate", "up")},
        "mlp.down_proj": (width, sizes.hidden),
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
    }
    shapes = {f"layers.{layer}.{name}": shape for layer in range(sizes.layers) for name, shape in each.items()}
    shapes |= {"embed_tokens": (sizes.words, width), "norm": (width,)}
    return {
        name: normal(*shape, seed=seed) / np.float32(width**0.5 if len(shape) == 2 else 1)
        for seed, (name, shape) in enumerate(shapes.items())
    }


class _Writer:
    def __init__(self, sizes, weights):
        self.sizes, self.weights, self.nodes, self.constants = sizes, weights, [], {}

    def __call__(self, op, *inputs, output=None, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op, names, [output or f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.float32(value) if isinstance(value, float) else np.asarray(value)
        return name

    def linear(self, x, name, output=None):
        return self("MatMul", x, self.weights[name].T, output=output)

    def norm(self, x, name):
        root = self("Sqrt", self("Add", self("ReduceMean", self("Pow", x, 2.0), [-1]), EPSILON))
        return self("Mul", self.weights[name], self("Mul", x, self("Div", 1.0, root)))

    def heads(self, x, name):
        split = self("Reshape", self.linear(x, name), [0, 0, -1, self.sizes.head])
        return self("Transpose", split, perm=[0, 2, 1, 3])

    def rotated(self, x):
        half = self.sizes.head // 2
        first, second = (self("Slice", x, [start], [start + half], [-1]) for start in (0, half))
        turned = self("Concat", self("Neg", second), first, axis=-1)
        return self("Add", self("Mul", x, "cos"), self("Mul", turned, "sin"))

    def cached(self, x, name):
        """The cache with `x` appended, and each of its heads repeated for a group of queries."""
        whole = self("Concat", f"past_{name}", x, axis=2, output=f"present_{name}")
        repeated = self(
            "Expand", self("Unsqueeze", whole, [2]), [1, 1, self.sizes.heads // self.sizes.cached_heads, 1, 1]
        )
        return self("Reshape", repeated, [0, self.sizes.heads, -1, self.sizes.head])

    def attention(self, x, layer):
        q, k, v = (self.heads(x, f"layers.{layer}.self_attn.{name}_proj") for name in "qkv")
        keys = self("Transpose", self.cached(self.rotated(k), f"k{layer}"), perm=[0, 1, 3, 2])
        scores = self("Add", self("Mul", self("MatMul", self.rotated(q), keys), self.sizes.head**-0.5), "mask")
        mixed = self("MatMul", self("Softmax", scores, axis=-1), self.cached(v, f"v{layer}"))
        joined = self("Reshape", self("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
        return self.linear(joined, f"layers.{layer}.self_attn.o_proj")

    def feed_forward(self, x, layer):
        gate, up = (self.linear(x, f"layers.{layer}.mlp.{name}_proj") for name in ("gate", "up"))
        gated = self("Mul", self("Mul", gate, self("Sigmoid", gate)), up)
        return self.linear(gated, f"layers.{layer}.mlp.down_proj")


def decoder(sizes, weights, tied=False):
    """From `tokens` and the cache so far, to `logits` and the longer cache. `tied` stores the embedding only once."""
    w = _Writer(sizes, weights)
    past, count = (
        w("Squeeze", w("Shape", name, start=axis, end=axis + 1)) for name, axis in [("past_k0", 2), ("tokens", 1)]
    )
    end = w("Add", past, count)
    positions = w("Unsqueeze", w("Range", past, end, 1), [1])
    angles = w("Mul", w("Cast", positions, to=1), sizes.frequencies)
    w("Cos", angles, output="cos")
    w("Sin", angles, output="sin")
    w("Where", w("Greater", w("Range", 0, end, 1), positions), -np.inf, 0.0, output="mask")

    embedding = w.constant(weights["embed_tokens"])
    x = w("Gather", embedding, "tokens")
    for layer in range(sizes.layers):
        x = w("Add", x, w.attention(w.norm(x, f"layers.{layer}.input_layernorm"), layer))
        x = w("Add", x, w.feed_forward(w.norm(x, f"layers.{layer}.post_attention_layernorm"), layer))
    w("MatMul", w.norm(x, "norm"), w("Transpose", embedding) if tied else weights["embed_tokens"].T, output="logits")
    inputs = {"tokens": np.zeros((1, 1), np.int64), **sizes.empty_cache()}
    return make_model(w.nodes, inputs, output_names(sizes), w.constants)


def output_names(sizes):
    return ["logits", *(name.replace("past", "present") for name in sizes.empty_cache())]


def logits_by_numpy(sizes, weights, tokens):
    """For the whole sequence at once, with no cache."""
    count = len(tokens)
    angles = np.arange(count)[:, None] * sizes.frequencies

    def norm(x, gain):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * gain

    def rotated(x):
        first, second = np.split(x, 2, -1)
        return x * np.cos(angles) + np.concatenate([-second, first], -1) * np.sin(angles)

    x = weights["embed_tokens"][tokens].astype(np.float64)
    for layer in range(sizes.layers):
        own = {name.split(".")[-1]: value for name, value in weights.items() if name.startswith(f"layers.{layer}.")}
        h = norm(x, own["input_layernorm"])
        q, k, v = ((h @ own[f"{name}_proj"].T).reshape(count, -1, sizes.head).swapaxes(0, 1) for name in "qkv")
        k, v = (each.repeat(sizes.heads // sizes.cached_heads, 0) for each in (rotated(k), v))
        shares = np.tril(np.exp(rotated(q) @ k.swapaxes(1, 2) / sizes.head**0.5))
        x = x + (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(count, -1) @ own["o_proj"].T
        h = norm(x, own["post_attention_layernorm"])
        gate = h @ own["gate_proj"].T
        x = x + (gate / (1 + np.exp(-gate)) * (h @ own["up_proj"].T)) @ own["down_proj"].T
    return norm(x, weights["norm"]) @ weights["embed_tokens"].T
