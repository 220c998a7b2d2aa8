"""What PyTorch sees of softly. Importing it registers each family's rules and operators."""

from softly._torch import linear, losses, route, sampling, segments, softmax

__all__ = ["linear", "losses", "route", "sampling", "segments", "softmax"]
