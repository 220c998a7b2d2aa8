"""Options for [batch, heads, queries, keys] scores, and their meaning written out in NumPy."""

import numpy as np
import scipy.special

from support import logits

SHAPE = (2, 3, 4, 7)


def reals(*shape, seed):
    return logits(*shape, dtype=np.float64, seed=seed) / 3


KEPT = reals(2, 1, 4, 7, seed=1) > -0.7
KEPT[..., 3] = True
LENGTHS = np.array([7, 5], np.int32)[:, None, None]
CASES = {
    "plain": {},
    "scale": {"scale": -0.5},
    "scale per row": {"scale": reals(2, 3, 1, seed=2)},
    "softcap": {"softcap": 2.5, "scale": 0.7},
    "bias": {"bias": reals(7, seed=3)},
    "alibi": {"bias": reals(4, 7, seed=4), "bias_scale": reals(1, 3, 1, 1, seed=5)},
    "where": {"where": KEPT},
    "lengths": {"lengths": LENGTHS},
    "one length": {"lengths": 3},
    "causal": {"causal": True},
    "window": {"window": 2, "query_start": 1},
    "sink": {"sink": reals(1, 3, 1, seed=6)},
    "one sink": {"sink": 0.5},
    "all": {
        "scale": reals(2, 1, 1, 1, seed=7),
        "softcap": 3,
        "bias": reals(3, 1, 7, seed=8),
        "bias_scale": 0.5,
        "where": KEPT,
        "lengths": LENGTHS,
        "window": 5,
        "query_start": np.array([3, 2])[:, None, None],
        "sink": reals(1, 3, 1, 1, seed=9),
    },
}


def converted(options, convert):
    return {
        name: convert(value) if isinstance(value, np.ndarray) else value for name, value in options.items()
    }


def expected(operation, x, options):
    """Along the last axis, in float64."""

    def per_row(name, default):
        value = np.asarray(options.get(name, default))
        return value[..., None] if value.ndim == x.ndim - 1 else value

    queries, keys = x.shape[-2:]
    z = x.astype(np.float64) * per_row("scale", 1)
    if "softcap" in options:
        z = options["softcap"] * np.tanh(z / options["softcap"])
    z = z + options.get("bias", 0) * per_row("bias_scale", 1)
    key = np.arange(keys)
    kept = options.get("where", True) & (key < per_row("lengths", keys))
    if "causal" in options or "window" in options:
        behind = np.arange(queries)[:, None] + per_row("query_start", keys - queries) - key
        kept = kept & (behind >= 0) & (behind < options.get("window", np.inf))
    z = np.where(kept, z, -np.inf)
    total = np.logaddexp(scipy.special.logsumexp(z, -1, keepdims=True), per_row("sink", -np.inf))
    return {"softmax": np.exp(z - total), "log_softmax": z - total, "logsumexp": total[..., 0]}[operation]
