"""The benchmark of cross-entropy and token statistics."""
