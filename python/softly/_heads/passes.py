"""The forward and the backward pass of a loss from hidden states, by each schedule."""

from typing import Any

import torch

from softly import _core
from softly._heads.projection import Projection, Sums, corner, padded
from softly._heads.schedule import Schedule, Sizes, Tile, bytes_of, choose_schedule, choose_tile, cuts
from softly._heads.scorers import LossScorer, Scorer
from softly._heads.sizes import WANTED, classes_of, sizes_of
from softly._ops.losses import MERGE_STATES, ROUND_GRADIENT

# What forward leaves for backward. Each is a matrix, or is absent.
LEFT = ("state", "logits", "hidden_sums", "head_sums", "bias_sums")


def explain(scorer: Scorer) -> str:
    sizes, memory = sizes_of(scorer.call, scorer.skips_ignored), scorer.call["memory"]
    schedule = choose_schedule(sizes, memory)
    tile = choose_tile(sizes, schedule, memory, sizes.rows)
    has_gradient = any(scorer.call[name] for name in WANTED)
    products = 1 + sizes.of_hidden + sizes.of_head + (has_gradient and schedule == "by classes")
    return (
        f"logits {schedule} ({products} product{'s' * (products > 1)}); tiles of {tile.rows} rows and "
        f"{tile.classes} classes, and at most {bytes_of(sizes, schedule, tile)} bytes of temporaries"
    )


def forward(scorer: Scorer) -> tuple[Any, ...]:
    """The results, and then what is LEFT."""
    call, shard = scorer.call, scorer.call.get("shard")
    sizes = sizes_of(call, scorer.skips_ignored)
    if shard:
        sizes = Sizes(*shard.largest(sizes, scorer.hidden.device))
    schedule = choose_schedule(sizes, call["memory"])
    scorer.take_rows()
    tile, projection = _start(scorer, schedule, sizes if shard else None)
    if schedule == "by rows":
        assert isinstance(scorer, LossScorer)
        losses, sums = _forward_by_rows(scorer, projection, tile)
        return *scorer.finished((losses,)), None, None, *sums

    all_rows, all_classes = scorer.shape.numel(), classes_of(call)
    kept = projection.room(Tile(all_rows, padded(all_classes, scorer.hidden))) if schedule == "kept" else None
    room = projection.room(tile) if kept is None else None
    state = None
    for classes in cuts(all_classes, tile.classes):
        states = []
        for rows in cuts(scorer.count, tile.rows):
            logits = projection.form(rows, classes, room if kept is None else kept[rows, classes])
            states.append(scorer.state_of(logits, rows, classes))
        new = torch.cat(states)
        state = new if state is None else _core.run(MERGE_STATES, {"states": torch.stack((state, new))})[0]
    state = shard.merged(state) if shard else state
    results = scorer.results_of(state)
    # What an operator gives has all the rows, and no elements that were never written.
    state = torch.nn.functional.pad(state, (0, 0, 0, all_rows - scorer.count))
    if kept is not None:
        kept[scorer.count :] = kept[:, all_classes:] = 0
    return *results, state, kept, None, None, None


def backward(scorer: Scorer) -> tuple[Any, ...]:
    """The gradients that are WANTED, from what forward has LEFT."""
    call = scorer.call
    state, kept, *sums = (
        each if each is not None and each.dim() == 2 else None for each in map(call.get, LEFT)
    )
    arrays = [call[name] for name in ("hidden", "head", "head_bias")]
    wanted = [call[name] for name in WANTED]
    if state is None and any(want and each is None for want, each in zip(wanted, sums, strict=True)):
        # A transform or an exported program has hidden from forward that this gradient would be needed.
        state = forward(type(scorer)(call | dict.fromkeys(WANTED, False)))[-len(LEFT)]
    gradients = [
        each.new_empty(each.shape) if want else None for each, want in zip(arrays, wanted, strict=True)
    ]
    of_hidden, of_head, of_bias = gradients
    classes = classes_of(call)
    for gradient in (of_head, of_bias):
        if gradient is not None and classes < len(gradient):
            gradient[classes:] = 0
    matrices = Sums(
        None if of_hidden is None else of_hidden.view(scorer.shape.numel(), of_hidden.shape[-1]),
        None if of_head is None else of_head[:classes],
        None if of_bias is None else of_bias[None, :classes],
    )
    if state is None:
        assert isinstance(scorer, LossScorer)
        _round_sums(scorer, Sums(*sums), matrices)
    else:
        _backward_by_classes(scorer, state, kept, matrices)
    return tuple(gradients)


def _start(scorer: Scorer, schedule: Schedule, agreed: Sizes | None = None) -> tuple[Tile, Projection]:
    """After take_rows(). Ranks that gather states for each chunk of rows have `agreed` on their sizes."""
    call, classes = scorer.call, classes_of(scorer.call)
    sizes = agreed or sizes_of(call, scorer.order is not None)
    tile = choose_tile(sizes, schedule, call["memory"], scorer.count)
    operands = call["hidden"], call["head"], call["head_bias"]
    projection = Projection(*operands, call["dtype"], call["logits_dtype"], scorer.order)
    return Tile(tile.rows, min(tile.classes, classes)), projection


def _forward_by_rows(scorer: LossScorer, projection: Projection, tile: Tile) -> tuple[Any, Sums]:
    """The rows' losses, and the gradients for an upstream of 1, times the scorer's headroom."""
    call, order, width = scorer.call, scorer.order, scorer.hidden.shape[-1]
    shapes = (scorer.shape.numel(), width), (tile.classes, width), (1, tile.classes)
    sums = Sums(
        *(_new(scorer, shape) if call[name] else None for name, shape in zip(WANTED, shapes, strict=True))
    )
    scatters = order is not None and sums.hidden is not None
    if scatters:
        sums.hidden.zero_()
    chunk_sums = _new(scorer, (tile.rows, width)) if scatters else None
    room, classes, factor, losses = projection.room(tile), slice(0, tile.classes), scorer.headroom(), []
    for rows in cuts(scorer.count, tile.rows):
        logits = projection.form(rows, classes, room)
        losses.append(scorer.score_in_place(logits, rows, factor))
        own = _rows_of(sums.hidden, rows) if chunk_sums is None else chunk_sums[: len(logits)]
        projection.add_terms(logits, rows, classes, sums._replace(hidden=own))
        if scatters:
            sums.hidden.index_copy_(0, order[rows], own)
    return torch.cat(losses), sums


def _round_sums(scorer: LossScorer, sums: Sums, gradients: Sums) -> None:
    """Only the hidden states' gradient can have a factor for each row."""
    headroom = scorer.headroom()
    factor = scorer.upstream() if headroom is None else scorer.upstream() / headroom
    factor = factor.reshape(-1) if factor.dim() else factor
    if gradients.hidden is not None and (shard := scorer.call.get("shard")):
        sums = sums._replace(hidden=sums.hidden.clone())  # backward may run again
        shard.add_up(sums.hidden)
    for total, gradient in zip(sums, gradients, strict=True):
        _round(total, factor, gradient)


def _backward_by_classes(scorer: Scorer, state: Any, kept: Any, gradients: Sums) -> None:
    shard = scorer.call.get("shard")
    scorer.take_rows()
    headroom = scorer.take_upstreams()
    factor = 1 if headroom is None else 1 / headroom
    tile, projection = _start(scorer, "by classes" if kept is None else "kept")
    row_cuts, class_cuts = cuts(scorer.count, tile.rows), cuts(classes_of(scorer.call), tile.classes)
    of_scored = _rows_of(gradients.hidden, slice(scorer.count))
    hidden_sums = _sums_for(scorer, of_scored, len(class_cuts) == 1 and not shard)
    room = projection.room(tile)

    def run_slice(classes: slice) -> None:
        own = (
            _rows_of(gradients.head, classes),
            None if gradients.bias is None else gradients.bias[:, classes],
        )
        sums = [_sums_for(scorer, gradient, len(row_cuts) == 1) for gradient in own]
        for rows in row_cuts:
            logits = projection.form(rows, classes, room) if kept is None else kept[rows, classes]
            of_logits = corner(room, rows, classes)
            scorer.write_gradient(logits, rows, classes, state, of_logits)
            projection.add_terms(of_logits, rows, classes, Sums(_rows_of(hidden_sums, rows), *sums))
        for total, gradient in zip(sums, own, strict=True):
            _round(total, factor, gradient)

    for classes in class_cuts:
        run_slice(classes)
    projection.release()
    if shard and hidden_sums is not None:
        shard.add_up(hidden_sums)
    _round(hidden_sums, factor, of_scored)
    if of_scored is not None and scorer.order is not None:
        of_scored = of_scored.clone()
        gradients.hidden.zero_().index_copy_(0, scorer.order, of_scored)


def _sums_for(scorer: Scorer, gradient: Any, is_one_product: bool) -> Any:
    """A gradient holds its own sums if it is as wide, or if the CPU's bfloat16 product gives it whole.

    That rounds once, which cuBLAS does not promise.
    """
    if gradient is None or gradient.dtype == scorer.working:
        return gradient
    is_native = not gradient.is_cuda and gradient.dtype == scorer.call["dtype"] == torch.bfloat16
    return gradient if is_one_product and is_native else _new(scorer, gradient.shape)


def _new(scorer: Scorer, shape: Any) -> Any:
    return scorer.hidden.new_empty(shape, dtype=scorer.working)


def _rows_of(matrix: Any, rows: slice) -> Any:
    return None if matrix is None else matrix[rows]


def _round(sums: Any, factor: Any, gradient: Any) -> None:
    if gradient is not None and (sums is not gradient or torch.is_tensor(factor)):
        _core.run(ROUND_GRADIENT, {"sums": sums, "factor": factor, "out": gradient})
