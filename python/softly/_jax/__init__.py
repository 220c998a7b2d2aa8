"""What JAX sees of softly. Importing it registers each family's rules."""

import jax

if jax.__version_info__ < (0, 6, 2):
    raise RuntimeError(f"JAX has version {jax.__version__}; softly needs 0.6.2 or later")

from softly._jax import divergences, losses, route, sampling, segments, softmax

__all__ = ["divergences", "losses", "route", "sampling", "segments", "softmax"]
