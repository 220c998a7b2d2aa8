"""Runs a loss from hidden states, a tile of logits at a time, with PyTorch's matrix products."""
