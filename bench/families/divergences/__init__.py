"""The benchmark of the KL and JS divergences."""
