"""Sampling from one row by a sort in float64, and how far a drawn token is from what that gives."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Filter(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0


class Reference:
    """`slack` is how far a sampler's rounding may move a share of the probability."""

    def __init__(self, z: NDArray[Any], settings: Filter, slack: float) -> None:
        reals = [settings.temperature, settings.top_p, settings.min_p]
        temperature, top_p, min_p = np.array(reals, np.float32).tolist()
        self.z = z = z.astype(np.float64)
        self.ranked = np.argsort(-z, kind="stable")
        ranked = self.ranked[: 1 if temperature == 0 else settings.top_k if settings.top_k > 0 else None]
        weights = np.exp((z[ranked] - z.max()) / (temperature or 1))
        before = (weights.cumsum() - weights) / weights.sum()

        def kept(margin: float) -> NDArray[np.float64]:
            stays = ((before < top_p + margin) | (top_p == 1)) & (weights >= min_p * (1 - margin))
            stays[0] = True
            by_id = np.zeros_like(z)
            by_id[ranked] = weights * stays
            return by_id

        exact, widest = kept(0), kept(slack)
        self.probs = exact / exact.sum()
        self.possible = widest > 0
        # A token that rounding may keep or drop moves the others' shares by its own.
        self.tolerance = slack + (widest - kept(-slack)).sum() / exact.sum()

    def error(self, token: int, uniform: float, in_rank_order: bool = False) -> float:
        """How far `uniform` lies from the numbers that draw `token`, as a fraction of the tolerance.

        softly lays the tokens out by id. A sampler that sorts lays them out by rank, with ties in any order.
        """
        if not 0 <= token < len(self.z):
            return math.inf
        order = -self.z if in_rank_order else np.arange(len(self.z))
        alike = order == order[token]
        if not self.possible[alike].any():
            return math.inf
        start = self.probs[order < order[token]].sum()
        end = start + self.probs[alike].sum()
        return float(max(start - uniform, uniform - end, 0) / self.tolerance)
