"""Choosing the next token."""

from math import inf
from numbers import Integral

import numpy as np

from interp.errors import BrokenModelError, InputError
from interp.graph import Array


class Sampler:
    """Greedy, unless there is a temperature, a top-k or a top-p. They apply in that order."""

    def __init__(
        self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None
    ) -> None:
        if temperature is None:
            temperature = 0.0 if top_k is None and top_p is None else 1.0
        if not 0 <= temperature < inf:
            raise InputError(f"the temperature is {temperature}, but must be 0 or more")
        if top_p is not None and not 0 < top_p <= 1:
            raise InputError(f"top-p is {top_p}, but must be above 0 and at most 1")
        require_count("top-k", top_k, 1)
        require_count("the seed", seed, 0)
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._random = np.random.default_rng(seed) if temperature else None

    def __call__(self, logits: Array) -> int:
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise BrokenModelError(f"the model gave a logit of {logits[best]}")
        if self._random is None:
            return best
        tokens = np.arange(logits.size)
        if self._top_k is not None and self._top_k < logits.size:
            tokens = np.sort(np.argpartition(logits, -self._top_k)[-self._top_k :])
        with np.errstate(over="ignore"):
            weights = np.exp((logits[tokens] - np.float64(logits[best])) / self._temperature)
        if self._top_p is not None:
            ordered = np.sort(weights)[::-1]
            totals = np.cumsum(ordered)
            weights[weights < ordered[np.searchsorted(totals, self._top_p * totals[-1])]] = 0
        totals = np.cumsum(weights)
        return int(tokens[np.searchsorted(totals, self._random.random() * totals[-1], "right")])


def require_count(name: str, value: int | None, least: int) -> None:
    if value is not None and (not isinstance(value, Integral) or value < least):
        raise InputError(f"{name} is {value!r}, but must be a whole number from {least} up")
