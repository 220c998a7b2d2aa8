"""What PyTorch sees of softly. Importing it registers each family's rules and operators."""

from softly._torch import losses, route, sampling, segments, softmax

__all__ = ["losses", "route", "sampling", "segments", "softmax"]
