"""softly's losses and sampler for the language models of Hugging Face transformers."""

from typing import Any, TypeVar

import torch

import softly
from softly._losses import Reduction
from softly._transformers.logits import Logits

__all__ = ["generate", "loss_function", "patch"]

_Model = TypeVar("_Model")

# The arguments of softly.cross_entropy that a model's loss cannot take: the one value allowed, and why.
_FIXED = {
    "target": (None, "labels or shift_labels gives the targets"),
    "axis": (-1, "the vocabulary is the last axis"),
    "divisor": (None, "num_items_in_batch gives the divisor"),
    "inplace_gradient": (False, "a model returns its logits, and may read them after its loss"),
    "backend": (None, "a loss runs where its logits are"),
    "gradient_scale": (None, "it goes only with inplace_gradient"),
}


def patch(model: _Model, label_smoothing: float = 0, z_loss: float = 0, keep_logits: bool = False) -> _Model:
    """Has softly compute a model's loss straight from its hidden states. It changes the model, and gives it.

    A call in training mode with labels then gives the stock loss and gradients, and None for the logits. If
    softly cannot serve the model, that call raises ValueError. Any other call gives the logits as before.

    Args:
        model: A model with a language head, or a wrapper of one, such as PEFT's, DDP's or torch.compile's.
        label_smoothing: As in `softly.cross_entropy`, for every call with labels.
        z_loss: Likewise.
        keep_logits: Forms the logits and returns them, and fuses only the loss. It serves trainers that read
            them, and heads that are adapted, quantised or hooked.
    """
    from softly._transformers import patching

    if not isinstance(keep_logits, bool):
        raise TypeError(f"keep_logits is {keep_logits!r}; it must be True or False")
    softly.explain([0.0], operation="cross_entropy", target=0, label_smoothing=label_smoothing, z_loss=z_loss)
    patching.patch(model, patching.Settings(float(label_smoothing), float(z_loss), keep_logits))
    return model


def generate(
    model: Any, inputs: Any = None, *, seed: int | torch.Tensor | None = None, **options: Any
) -> Any:
    """`model.generate(inputs, **options)` for greedy or sampled decoding, with softly drawing the tokens.

    A step's scores hold the drawn token's log-probability, and -inf elsewhere. A setting that softly cannot
    honour, such as beams or `typical_p`, raises ValueError.

    Args:
        seed: One for the batch, or a tensor with one for each prompt, which makes a prompt's draws the same
            in any batch. By default they follow `torch.manual_seed`.
    """
    from softly._transformers import generation

    return generation.generate(model, inputs, seed, options)


def loss_function(
    logits: torch.Tensor,
    labels: torch.Tensor | None,
    vocab_size: int | None = None,
    num_items_in_batch: int | torch.Tensor | None = None,
    ignore_index: int = -100,
    shift_labels: torch.Tensor | None = None,
    *,
    reduction: Reduction = "mean",
    weight: torch.Tensor | None = None,
    label_smoothing: float = 0.0,
    z_loss: float = 0.0,
    scale: float = 1.0,
    softcap: float | None = None,
    **others: Any,
) -> torch.Tensor:
    """The mean loss of each position's guess at the next label, for a loop that has the logits.

    It has the signature of a causal model's `loss_function`. But many models and wrappers ignore that, or
    mean another loss by it, so use `patch` for a model.

    The logits are not changed, sliced or copied. The keyword-only options are those of
    `softly.cross_entropy`, and `functools.partial` sets them. They act on the logits that the model returns,
    after any scale or cap of the model's own.

    Args:
        logits: [..., positions, vocabulary].
        labels: [..., positions], in line with the input's tokens.
        vocab_size: If given, it must be the logits' last extent.
        num_items_in_batch: Divides the sum, in place of this batch's own number of labels.
        ignore_index: A label that counts for nothing.
        shift_labels: Labels that are in line with the logits already. They replace `labels`.
        others: A model hands on every keyword of its own call. They are ignored, except that the remaining
            arguments of `softly.cross_entropy` are refused.
    """
    if isinstance(logits, Logits):
        raise logits.step.refuse("has softly's loss_function as well as its patch", "remove that assignment")
    for keyword, (allowed, reason) in _FIXED.items():
        value = others.get(keyword, allowed)
        if type(value) is not type(allowed) or value != allowed:
            raise ValueError(f"{keyword} is {value!r}; it must be {allowed}, since {reason}")
    if num_items_in_batch is not None and reduction != "mean":
        raise ValueError(f"reduction is {reduction!r}; with num_items_in_batch it must be 'mean'")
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
    # A model that is spread over devices has its logits on the last of them.
    target, weight, divisor = (
        each.to(logits.device) if isinstance(each, torch.Tensor) else each
        for each in (given.reshape(logits.shape[:-1]), weight, num_items_in_batch)
    )
    return softly.cross_entropy(
        logits,
        target,
        reduction=reduction,
        weight=weight,
        ignore_index=ignore_index,
        label_smoothing=label_smoothing,
        z_loss=z_loss,
        scale=scale,
        softcap=softcap,
        divisor=divisor,
    )
