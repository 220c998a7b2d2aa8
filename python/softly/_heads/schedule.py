"""Chooses how the logits are cut into tiles, from the sizes of a call and the memory that it may take.

There are three schedules:

    by rows      Forward forms some whole rows of logits, overwrites them with their gradient, and adds that
                 to the sums of the gradients. Backward only scales and rounds those sums.
    kept         Forward keeps all the logits for backward.
    by classes   Forward merges the states of slices of the classes, and backward forms each slice again. That
                 takes one product more than the others, and JS forms them once more for its normalisers.
"""

import bisect
from collections.abc import Callable
from typing import Literal, NamedTuple

Schedule = Literal["by rows", "kept", "by classes"]

DEFAULT_LOGITS_BYTES = 1 << 30

# Tiles start at multiples of this, which keeps the products aligned.
STEP = 64
# With fewer rows, reading and writing the head's sums for each chunk costs more than another product.
_FEWEST_ROWS_FOR_HEAD_SUMS = 512
# Kept logits must leave room for slices of their gradient that make good products.
_FEWEST_KEPT_CLASSES = 1024
# For scalars, and for the copies and sums that a bias and class weights need.
_SPARE_BYTES = 16 << 10
_BYTES_FOR_EACH_CLASS = 16


class Sizes(NamedTuple):
    """All that a schedule follows from. No field's growth saves memory, so ranks agree by their maxima.

    A divergence has two sides, each with its own hidden states and head. The fields from `width` on are sums
    over the sides.

    Attributes:
        operand: The bytes of an element as the products take it. `logit` and `working` are likewise.
        per_row: The bytes of a row's ids, states and results.
        widens: Whether a product is summed in a wider type only if its operands are converted to that.
        waits: Whether the gradients cannot be summed before backward brings the upstream.
        tiles: How many tiles of logits and their gradients are held at once.
        hidden_copy: The bytes of copies for each row of the hidden states. `head_copy` is likewise.
        of_hidden: Whether the hidden states need a gradient. `of_head` and `of_bias` are likewise.
        hidden_width: The width of the hidden states that need a gradient. `head_width` is likewise.
        apart_width: That of a head whose sums need memory beside its gradient, which has fewer bytes.
    """

    rows: int
    classes: int
    operand: int
    logit: int
    working: int
    per_row: int
    widens: int
    waits: int
    sides: int
    tiles: int
    width: int
    hidden_copy: int
    head_copy: int
    of_hidden: int
    of_head: int
    of_bias: int
    hidden_width: int
    head_width: int
    apart_width: int


class Tile(NamedTuple):
    rows: int
    classes: int


def choose_schedule(sizes: Sizes, memory: int | None) -> Schedule:
    """The one with the fewest products that fits. It only compares the sizes, so they may be symbols."""
    schedules: list[Schedule] = []
    if sizes.of_hidden or sizes.of_head or sizes.of_bias:
        schedules = ["kept"] if sizes.waits else ["by rows", "kept"]
        # Kept logits may be less to hold than the sums. They also save the conversions.
        if sizes.widens or _kept_bytes(sizes) < _sums_bytes(sizes):
            schedules.reverse()
    schedules.append("by classes")
    for schedule in schedules:
        if _fits(sizes, schedule, _least_tile(sizes, schedule), memory):
            return schedule
    least = min(bytes_of(sizes, schedule, _least_tile(sizes, schedule)) for schedule in schedules)
    raise ValueError(f"memory is {memory}; this call needs at least {least} bytes")


def choose_tile(sizes: Sizes, schedule: Schedule, memory: int | None, scored: int) -> Tile:
    """Of those that fit, the one that moves the fewest bytes of operands and sums, for the `scored` rows."""
    if schedule == "by rows":
        rows = _even_cut(scored, lambda n: _fits(sizes, schedule, Tile(n, sizes.classes), memory))
        return Tile(rows, sizes.classes)

    def widest(rows: int) -> Tile:
        return Tile(rows, _even_cut(sizes.classes, lambda n: _fits(sizes, schedule, Tile(rows, n), memory)))

    def traffic(tile: Tile) -> float:
        """A sum is read and written in the working type, which moves four times a 16-bit operand's bytes."""
        if not _fits(sizes, schedule, tile, memory):
            return float("inf")
        for_slices = count_of(sizes.classes, tile.classes) * scored * (4 if sizes.of_hidden else 1)
        return for_slices + count_of(scored, tile.rows) * sizes.classes * (4 if sizes.of_head else 1)

    best = widest(scored)
    while best.rows > STEP:
        lower = widest(pitch_of(count_of(best.rows, 2)))
        if traffic(best) < float("inf") and traffic(best) <= traffic(lower):
            break
        best = lower
    return best


def bytes_of(sizes: Sizes, schedule: Schedule, tile: Tile) -> int:
    """The most bytes of temporaries at any time."""
    total = _SPARE_BYTES + sizes.sides * sizes.classes * _BYTES_FOR_EACH_CLASS
    total += _logits_bytes(sizes, schedule, tile)
    total += sizes.rows * (sizes.per_row + sizes.hidden_copy) + tile.classes * sizes.head_copy
    total += sizes.widens * sizes.working * (tile.rows * tile.classes + sum(tile) * sizes.width)
    if schedule == "by rows":
        return total + _sums_bytes(sizes) + tile.rows * sizes.hidden_width * sizes.working
    return total + (sizes.rows * sizes.hidden_width + tile.classes * sizes.apart_width) * sizes.working


def cuts(total: int, length: int) -> list[slice]:
    """An empty range has one, so that each sum is written, and each rank joins the others."""
    return [slice(start, min(start + length, total)) for start in range(0, total or 1, length or 1)]


def count_of(total: int, length: int) -> int:
    return (total + length - 1) // length if length else 1


def pitch_of(length: int) -> int:
    return (length + STEP - 1) // STEP * STEP


def _least_tile(sizes: Sizes, schedule: Schedule) -> Tile:
    if schedule == "by rows":
        return Tile(min(sizes.rows, _FEWEST_ROWS_FOR_HEAD_SUMS if sizes.of_head else STEP), sizes.classes)
    if schedule == "kept":
        return Tile(sizes.rows, min(sizes.classes, _FEWEST_KEPT_CLASSES))
    return Tile(min(sizes.rows, STEP), min(sizes.classes, STEP))


def _fits(sizes: Sizes, schedule: Schedule, tile: Tile, memory: int | None) -> bool:
    if memory is None:
        return _logits_bytes(sizes, schedule, tile) <= DEFAULT_LOGITS_BYTES
    return bytes_of(sizes, schedule, tile) <= memory


def _logits_bytes(sizes: Sizes, schedule: Schedule, tile: Tile) -> int:
    """The gradient of logits that are wider than the operands is narrowed in a copy."""
    each = sizes.tiles * sizes.logit + (sizes.operand if sizes.operand != sizes.logit else 0)
    return tile.rows * pitch_of(tile.classes) * each + (_kept_bytes(sizes) if schedule == "kept" else 0)


def _kept_bytes(sizes: Sizes) -> int:
    return sizes.sides * sizes.rows * pitch_of(sizes.classes) * sizes.logit


def _sums_bytes(sizes: Sizes) -> int:
    return (sizes.rows * sizes.hidden_width + sizes.classes * sizes.head_width) * sizes.working


def _even_cut(total: int, fits: Callable[[int], bool]) -> int:
    """The length that cuts `total` into the fewest ranges that fit, or one step if none does."""
    if total <= STEP or fits(total):
        return total
    longest = STEP * max(1, bisect.bisect(range(STEP, total, STEP), False, key=lambda n: not fits(n)))
    even = pitch_of(count_of(total, count_of(total, longest)))
    # The products' kernels have tiles of up to four steps.
    return min(longest, count_of(even, 4 * STEP) * 4 * STEP)
