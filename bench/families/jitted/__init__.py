"""Calls from JAX, inside a compiled program."""
