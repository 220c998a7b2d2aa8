"""What PyTorch sees of softly. Importing it registers each family's rules and operators."""

from softly._torch import divergences, linear, losses, route, sampling, segments, softmax

__all__ = ["divergences", "linear", "losses", "route", "sampling", "segments", "softmax"]
