"""Reads off a call the sizes that its schedule follows from. They may be symbols."""

from typing import Any

from softly import _core
from softly._heads.schedule import Sizes
from softly._ops.op import Call

# The flags of a call that say which gradients it needs.
WANTED = ("of_hidden", "of_head", "of_bias")


def sizes_of(call: Call, skips: bool) -> Sizes:
    """`skips` says that rows may be left out. The others are then gathered, and their gradient scattered."""
    hidden, head, dtype, shard = call["hidden"], call["head"], call["dtype"], call.get("shard")
    is_loss = "target" in call
    ids = 1 if is_loss or call["tokens"].dim() < hidden.dim() else call["tokens"].shape[-1]
    working = max(dtype.itemsize, 4)
    of_hidden, of_head, of_bias = (int(call[name]) for name in WANTED)
    # A row's state is held a few times as it is merged, and once more for each rank.
    states = (_core.loss_state_length(0) + ids) * (6 + (shard.ranks() if shard else 0))
    is_copied = hidden.dtype != dtype or not hidden.is_contiguous()
    # Backward copies the sums that the ranks add up, and a gradient that it scatters.
    at_the_end = working if shard else skips * hidden.itemsize
    has_odd_strides = not (head.is_contiguous() or head.T.is_contiguous())
    return Sizes(
        rows=hidden.shape[:-1].numel(),
        width=head.shape[1],
        classes=classes_of(call),
        operand=dtype.itemsize,
        logit=call["logits_dtype"].itemsize,
        working=working,
        per_row=working * (states + 8 * ids + 16),
        hidden_copy=max((is_copied + skips) * dtype.itemsize, of_hidden * at_the_end),
        head_copy=(head.dtype != dtype or has_odd_strides) * dtype.itemsize,
        widens=int(not hidden.is_cuda and dtype.itemsize < working),
        of_hidden=of_hidden,
        of_head=of_head,
        of_bias=of_bias,
        sums_apart=int(head.itemsize < working),
        waits=int(not is_loss or (call["reduction"] == "none" and (of_head or of_bias))),
    )


def classes_of(call: Call) -> Any:
    """Those of the head that are no padding."""
    classes, shard = call["head"].shape[0], call.get("shard")
    return max(0, min(classes, shard.size - shard.start)) if shard else classes
