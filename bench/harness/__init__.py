"""Checks, times, judges and reports the cases of any family, and knows none of them."""
