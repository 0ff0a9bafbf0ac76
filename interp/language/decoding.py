"""Drives a decoder's `prefill` and `decode` signatures over one cache, updated in place."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from interp.errors import BrokenModelError, UnsupportedModelError
from interp.graph import Array
from interp.interpreter import CompiledModel, TensorBuffer

# An input that another model of the bundle makes from the tokens, and that model's name there.
EMBEDDERS = {"embeddings": "tf_lite_embedder", "per_layer_embeddings": "tf_lite_per_layer_embedder"}
_FED = ("tokens", "input_pos", "mask", "param_tensor")
_DECODE = re.compile(r"decode(_cache_(\d+))?")  # A model may come with caches of several lengths.
_KEYS_OR_VALUES = re.compile(r"(?:.*_)?(?:k|v|keys?|values?)(?:_.*)?")
_UNBOUNDED = 2**31 - 1  # Positions, for a model that keeps no keys.
_PREFILL_GAIN = 4  # About how many tokens a prefill signature takes in the time to decode one.


def _ruled_out(mask: Array) -> float:
    """Finite, and short of the lowest float, as models may scale or add masks."""
    return 0.7 * float(np.finfo(mask.dtype).min)


class _Embedder:
    """Looks up one token at a time."""

    def __init__(self, model: CompiledModel) -> None:
        keys = [key for key in model.get_signature_list() if key.startswith("decode")]
        self._model, self._index = model, model.get_signature_index(keys[0]) if keys else 0
        self._inputs = model.create_input_buffers(self._index)
        self._outputs = model.create_output_buffers(self._index)
        if [buffer.array.size for buffer in self._inputs] != [1] or len(self._outputs) != 1:
            raise UnsupportedModelError("the bundle's embedder has no signature for one token")

    def fill(self, embeddings: Array, tokens: Sequence[int]) -> None:
        result = self._outputs[0].array
        if embeddings.size != len(tokens) * result.size or embeddings.dtype != result.dtype:
            raise BrokenModelError("the bundle's embedder does not fit its decoder")
        for row, token in zip(embeddings.reshape(len(tokens), -1), tokens, strict=True):
            self._inputs[0].array[...] = token
            self._model.run_by_index(self._index, self._inputs, self._outputs)
            row[...] = result.reshape(-1)


class _Signature:
    """A signature with its buffers. The cache's are both inputs and outputs."""

    def __init__(
        self,
        model: CompiledModel,
        key: str,
        cache: dict[str, TensorBuffer],
        embedders: Mapping[str, _Embedder],
    ) -> None:
        self._model, self._key, self._cache = model, key, cache
        ports = model.get_signature_list()[key]
        self._embedders = {name: embedders[name] for name in ports["inputs"] if name in embedders}
        for name in set(ports["inputs"]) & set(ports["outputs"]) - set(cache):
            cache[name] = model.create_input_buffer_by_name(key, name)
        self._inputs = {
            name: cache.get(name) or model.create_input_buffer_by_name(key, name)
            for name in ports["inputs"]
        }
        self.fed = {name: self._inputs[name].array for name in _FED if name in self._inputs}
        others = sorted(set(self._inputs) - set(cache) - set(self.fed) - set(embedders))
        if others or "input_pos" not in self.fed or not ("tokens" in self.fed or self._embedders):
            raise UnsupportedModelError(
                f"signature {key!r} takes {', '.join(others) or 'no tokens'}, but text is "
                f"generated only from {', '.join(_FED)}, a cache, and a bundle's embedders"
            )
        self.length = self.fed["input_pos"].size

    @cached_property
    def outputs(self) -> dict[str, TensorBuffer]:
        """Their shapes need a plan, which is not worth making for a signature that never runs."""
        return {
            name: self._cache.get(name) or self._model.create_output_buffer_by_name(self._key, name)
            for name in self._model.get_signature_list()[self._key]["outputs"]
        }

    def run(self, tokens: Sequence[int], start: int) -> None:
        """Tokens that are missing at the end leave entries in the cache that nothing sees."""
        positions, end = np.arange(start, start + self.length), start + len(tokens)
        padded = [*tokens, *[0] * (self.length - len(tokens))]
        if "tokens" in self.fed:
            self.fed["tokens"][...] = padded
        for name, embedder in self._embedders.items():
            embedder.fill(self._inputs[name].array, padded)
        self.fed["input_pos"][...] = positions
        if (mask := self.fed.get("mask")) is not None:
            seen = np.arange(mask.shape[-1]) <= np.minimum(positions, end - 1)[:, None]
            mask[...] = seen if mask.dtype == bool else np.where(seen, 0, _ruled_out(mask))
        if "param_tensor" in self.fed:
            self.fed["param_tensor"].flat[:3] = start, end, end
        self._model.run_by_name(self._key, self._inputs, self.outputs)


class Decoder:
    def __init__(self, model: CompiledModel, embedders: Mapping[str, CompiledModel]) -> None:
        keys = model.get_signature_list()
        found = filter(None, map(_DECODE.fullmatch, keys))
        decode = max(found, key=lambda match: int(match[2] or 0), default=None)
        if decode is None or "logits" not in keys[decode[0]]["outputs"]:
            raise UnsupportedModelError(
                "it is not a language model with a cache: no signature 'decode' gives 'logits'"
            )
        cache: dict[str, TensorBuffer] = {}
        tables = {name: _Embedder(embedder) for name, embedder in embedders.items()}
        self._decode = _Signature(model, decode[0], cache, tables)
        chosen = [k for k in keys if k.startswith("prefill") and k.endswith(decode[1] or "")]
        prefills = [_Signature(model, key, cache, tables) for key in chosen]
        self._prefills = sorted(prefills, key=lambda signature: signature.length)
        self._logits = self._decode.outputs["logits"].array
        if not cache or self._decode.length != 1 or self._logits.dtype.kind != "f":
            raise UnsupportedModelError("'decode' must take a cache and one token, and give floats")
        self.vocabulary_size = self._logits.shape[-1]
        # Without a mask to tell, the cache is [batch, positions, heads, depth] or has heads first.
        mask = self._decode.fed.get("mask")
        shapes = {k: v.array.shape for k, v in cache.items() if _KEYS_OR_VALUES.fullmatch(k)}
        longest = max(shapes[min(shapes)][1:3], default=0) if shapes else _UNBOUNDED
        self.capacity = longest if mask is None else mask.shape[-1]
        # What has no entry for each position keeps a trace of every token that it is shown.
        self._running = [
            v.array for k, v in cache.items() if self.capacity not in shapes.get(k, ())
        ]

    def prefill(self, tokens: Sequence[int]) -> None:
        """Fill the cache with a text's first tokens."""
        for state in self._running:
            state[...] = 0
        done = 0
        while left := len(tokens) - done:
            signature = self._suiting(left)
            # The last run may go over some tokens again, so as not to pass the cache's end.
            start = min(done, self.capacity - signature.length)
            done = min(start + signature.length, len(tokens))
            signature.run(tokens[start:done], start)

    def _suiting(self, left: int) -> _Signature:
        """The longest signature that would be well used. A running state must see no padding."""
        most = left if self._running else min(_PREFILL_GAIN * left, self.capacity)
        worthwhile = [signature for signature in self._prefills if signature.length <= most]
        covering = (signature for signature in worthwhile if signature.length >= left)
        return next(covering, worthwhile[-1] if worthwhile else self._decode)

    def logits(self, token: int, position: int) -> Array:
        """For the token after this one. The next call overwrites them."""
        self._decode.run([token], position)
        return np.asarray(self._logits.reshape(-1, self.vocabulary_size)[0])
