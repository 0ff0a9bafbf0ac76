import numpy as np
from flatbuffers import flexbuffers

from tests.support.cases import given, random_values, result, single

ATTENTION = "odml.scaled_dot_product_attention"


def attention(name, batch, rows, heads, groups, mask=None, **options):
    rng = np.random.default_rng(0)
    shapes = [(batch, rows, heads, 8), *[(batch, 11, groups, 8)] * 2, *[mask] * bool(mask)]
    operands = [given(random_values(rng, shape)) for shape in shapes]
    custom = bytes(flexbuffers.Dumps(options))
    return single(name, ATTENTION, operands, custom_options=custom).but(peer="xnnpack")


def cache_update(positions, written):
    """Only a registerer gives the official runtime this one; test_additions.py compares them."""
    rng = np.random.default_rng(0)
    caches = [random_values(rng, (1, 6, 2, 3)) for _ in range(2)]
    tokens = [random_values(rng, (1, len(positions), 2, 3)) for _ in range(2)]
    expected = [cache.copy() for cache in caches]
    for cache, new in zip(expected, tokens, strict=True):
        cache[:, list(written)] = new[:, list(written.values())]
    operands = list(map(given, (*caches, positions, *tokens)))
    op, outputs = "odml.update_external_kv_cache", [result(), result()]
    return single(str(positions), op, operands, outputs, custom_options=b"").but(
        expected=[expected]
    )


def gated_delta(batch, heads, groups, tokens, depth, width):
    """Beside the paper's S = a (I - b k k') S + b k v', since only LiteRT-LM has a kernel."""
    rng = np.random.default_rng(0)
    queries, keys = rng.uniform(-1, 1, (2, batch, groups, tokens, depth)) / depth**0.5
    values = rng.normal(size=(batch, heads, tokens, width))
    rates, decays = rng.uniform(0.1, 1, (2, batch, heads, tokens))
    first = rng.normal(size=(batch, heads, depth, width))
    output, memory = np.zeros_like(values), first.copy()
    for n, head, token in np.ndindex(rates.shape):
        at, shared = (n, head, token), (n, head * groups // heads, token)
        kept = np.eye(depth) - rates[at] * np.outer(keys[shared], keys[shared])
        written = rates[at] * np.outer(keys[shared], values[at])
        memory[n, head] = decays[at] * kept @ memory[n, head] + written
        output[at] = queries[shared] @ memory[n, head]
    operands = [given(np.float32(x)) for x in (queries, keys, values, rates, np.log(decays), first)]
    name, outputs = f"{values.shape} {keys.shape}", [result(), result()]
    case = single(name, "gated_delta_update", operands, outputs, custom_options=b"")
    return case.but(expected=[[np.float32(output), np.float32(memory)]])


def cases():
    yield gated_delta(1, 2, 2, 1, 16, 64)
    yield gated_delta(2, 6, 2, 7, 5, 71)
    yield attention("plain", 2, 5, 3, 3)
    yield attention("grouped", 2, 9, 6, 2, (2, 1, 9, 11), scale=0.5)
    yield attention("one key head", 1, 1, 4, 1, (11,), logit_cap=1.5)
    yield attention("a mask for each head", 1, 3, 2, 2, (2, 1, 11), scale=2.0, logit_cap=4.0)
    yield cache_update([5], {5: 0})
    yield cache_update([1, 3, 3, 0, 9], {1: 0, 3: 2})
