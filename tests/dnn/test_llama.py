import numpy as np
import pytest

import dnn
from tests.dnn.llama import Sizes, decoder, logits_by_numpy, output_names, random_weights
from tests.dnn.onnx_models import assert_same, forward, load


@pytest.mark.slow
def test_a_llama_style_decoder_continues_from_its_cache():
    sizes, tokens = Sizes(layers=2, heads=6, cached_heads=2, head=8, hidden=70, words=37), [5, 31, 0, 17, 9, 22]
    weights, cache, logits = random_weights(sizes), sizes.empty_cache(), []
    net = load(decoder(sizes, weights), dnn.DNN_BACKEND_HALIDE)
    for part in tokens[:5], tokens[5:]:
        scores, *present = forward(net, {"tokens": np.array([part]), **cache}, output_names(sizes))
        cache = dict(zip(cache, present))
        logits.append(scores[0])
    assert_same([np.concatenate(logits)], [logits_by_numpy(sizes, weights, tokens).astype(np.float32)], 1e-5)
