"""Reads off a call the sizes that its schedule follows from. They may be symbols."""

from typing import Any

from softly._heads.schedule import Sizes
from softly._heads.scorers import Scorer
from softly._heads.sides import WANTED, Side


def sizes_of(scorer: Scorer, skips: bool) -> Sizes:
    """`skips` says that rows may be left out. The others are then gathered, and their gradient scattered."""
    call, sides, shard = scorer.call, scorer.sides, scorer.call.get("shard")
    operand, working = call["dtype"].itemsize, scorer.working.itemsize
    has_head_sums = any(side["of_head"] or side["of_bias"] for side in sides)
    return Sizes(
        scorer.shape.numel(),
        classes_of(scorer),
        operand,
        call["logits_dtype"].itemsize,
        working,
        # A row's state is held a few times as it is merged, once more for each rank, and beside its lists.
        working * scorer.state_length() * (14 + (shard.ranks() if shard else 0)),
        int(not scorer.hidden.is_cuda and operand < working),
        int(not scorer.reduces or (call["reduction"] == "none" and has_head_sums)),
        len(sides),
        # Only one side's gradient can replace its logits.
        len(sides) + (sum(side.has_gradient() for side in sides) > 1),
        *map(sum, zip(*(_sizes_of_side(scorer, side, skips) for side in sides), strict=True)),
    )


def classes_of(scorer: Scorer) -> Any:
    """Those of the head that are no padding."""
    classes, shard = scorer.sides[0]["head"].shape[0], scorer.call.get("shard")
    return max(0, min(classes, shard.size - shard.start)) if shard else classes


def _sizes_of_side(scorer: Scorer, side: Side, skips: bool) -> tuple[int, ...]:
    """The fields of Sizes from `width` on."""
    hidden, head, dtype, working = side["hidden"], side["head"], scorer.call["dtype"], scorer.working.itemsize
    width = head.shape[1]
    of_hidden, of_head, of_bias = (int(side[name]) for name in WANTED)
    is_copied = hidden.dtype != dtype or not hidden.is_contiguous()
    # Backward copies the sums that the ranks add up, and a gradient that it scatters.
    at_the_end = working if scorer.call.get("shard") else skips * hidden.itemsize
    hidden_copy = max((is_copied + skips) * dtype.itemsize, of_hidden * at_the_end)
    has_odd_strides = not (head.is_contiguous() or head.T.is_contiguous())
    head_copy = (head.dtype != dtype or has_odd_strides) * dtype.itemsize
    widths = of_hidden * width, of_head * width, of_head * (head.itemsize < working) * width
    return width, hidden_copy * width, head_copy * width, of_hidden, of_head, of_bias, *widths
