"""Softmax at the speed of a memory copy, for NumPy, PyTorch, CuPy and JAX arrays."""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from softly import _core
from softly._backends import backends, get_num_threads, set_num_threads
from softly._divergences import js_divergence, kl_divergence
from softly._explain import explain
from softly._linear import (
    linear_cross_entropy,
    linear_js_divergence,
    linear_kl_divergence,
    linear_token_stats,
)
from softly._losses import TokenStats, cross_entropy, token_stats
from softly._sampling import SampleDetails, VerifiedDraft, sample, sample_details, verify_draft
from softly._segments import Segments, group_segments, segment_log_softmax, segment_logsumexp, segment_softmax
from softly._softmax import log_softmax, logsumexp, softmax

__all__ = [
    "SampleDetails",
    "Segments",
    "TokenStats",
    "VerifiedDraft",
    "__version__",
    "backends",
    "cross_entropy",
    "explain",
    "get_num_threads",
    "group_segments",
    "js_divergence",
    "kl_divergence",
    "linear_cross_entropy",
    "linear_js_divergence",
    "linear_kl_divergence",
    "linear_token_stats",
    "log_softmax",
    "logsumexp",
    "sample",
    "sample_details",
    "segment_log_softmax",
    "segment_logsumexp",
    "segment_softmax",
    "set_num_threads",
    "softmax",
    "token_stats",
    "verify_draft",
]

__version__: str = _core.version


def __getattr__(name: str) -> _ModuleType:
    """The modules for other libraries are imported when they are first used."""
    if name in ("torch", "jax", "scipy", "distributed", "transformers"):
        return _import_module(f"softly.{name}")
    raise AttributeError(f"module 'softly' has no attribute {name!r}")
