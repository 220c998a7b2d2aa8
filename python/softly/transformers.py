"""The loss of a causal language model of Hugging Face transformers."""

from typing import Any

import torch

import softly

__all__ = ["loss_function"]


def loss_function(
    logits: torch.Tensor,
    labels: torch.Tensor | None,
    vocab_size: int | None = None,
    num_items_in_batch: int | torch.Tensor | None = None,
    ignore_index: int = -100,
    shift_labels: torch.Tensor | None = None,
    **_: Any,
) -> torch.Tensor:
    """The mean loss of each position's guess at the next label. Assign it to a model's `loss_function`.

    The logits are not changed, sliced or copied.

    Args:
        logits: [..., positions, vocabulary].
        labels: [..., positions], in line with the input's tokens.
        vocab_size: If given, it must be the logits' last extent.
        num_items_in_batch: Divides the sum, in place of this batch's own number of labels.
        ignore_index: A label that counts for nothing.
        shift_labels: Labels that are in line with the logits already. They replace `labels`.
    """
    if vocab_size is not None and vocab_size != logits.shape[-1]:
        raise ValueError(
            f"vocab_size is {vocab_size}; it must be the logits' last extent, {logits.shape[-1]}"
        )
    name, given = ("labels", labels) if shift_labels is None else ("shift_labels", shift_labels)
    if given is None:
        raise TypeError("labels is None; it must be a tensor, unless shift_labels is given")
    if given.numel() != logits.shape[:-1].numel():
        raise ValueError(
            f"{name} has shape {list(given.shape)}; for logits of shape {list(logits.shape)} "
            f"it must have shape {list(logits.shape[:-1])}"
        )
    if shift_labels is None:
        given = torch.nn.functional.pad(given, (0, 1), value=ignore_index)[..., 1:]
    if isinstance(num_items_in_batch, torch.Tensor):
        num_items_in_batch = num_items_in_batch.to(logits.device)
    target = given.reshape(logits.shape[:-1]).to(logits.device)
    return softly.cross_entropy(logits, target, ignore_index=ignore_index, divisor=num_items_in_batch)
