"""The forward and the backward pass of a loss or a divergence from hidden states, by each schedule."""

from collections.abc import Sequence
from typing import Any

import torch

from softly import _core
from softly._heads.projection import Projection, Sums, corner, padded
from softly._heads.schedule import Schedule, Sizes, Tile, bytes_of, choose_schedule, choose_tile, cuts
from softly._heads.scorers import ReducingScorer, Scorer, Tiles
from softly._heads.sides import LEFT, OPERANDS, SUMS, WANTED, Side, names_of
from softly._heads.sizes import classes_of, sizes_of
from softly._ops.losses import ROUND_GRADIENT


def explain(scorer: Scorer) -> str:
    sizes, memory = sizes_of(scorer, scorer.may_skip()), scorer.call["memory"]
    schedule = choose_schedule(sizes, memory)
    tile = choose_tile(sizes, schedule, memory, sizes.rows)
    formings = 1
    if schedule == "by classes":
        formings = _rounds(scorer, tile) + any(side.has_gradient() for side in scorer.sides)
    products = formings * sizes.sides + sizes.of_hidden + sizes.of_head
    return (
        f"logits {schedule} ({products} product{'s' * (products > 1)}); tiles of {tile.rows} rows and "
        f"{tile.classes} classes, and at most {bytes_of(sizes, schedule, tile)} bytes of temporaries"
    )


def forward(scorer: Scorer) -> tuple[Any, ...]:
    """The results, the rows' state, and then what each side has LEFT."""
    shard, sizes = scorer.call.get("shard"), sizes_of(scorer, scorer.may_skip())
    if shard:
        sizes = Sizes(*shard.largest(sizes, scorer.hidden.device))
    schedule = choose_schedule(sizes, scorer.call["memory"])
    scorer.take_rows()
    tile, projections = _start(scorer, schedule, sizes if shard else None)
    if schedule == "by rows":
        assert isinstance(scorer, ReducingScorer)
        values, sums = _forward_by_rows(scorer, projections, tile)
        return *scorer.finished((values,)), None, *(each for own in sums for each in (None, *own))

    all_rows, all_classes, keeps = scorer.shape.numel(), classes_of(scorer), schedule == "kept"
    rooms = [
        each.room(Tile(all_rows, padded(all_classes, scorer.hidden)) if keeps else tile)
        for each in projections
    ]
    row_cuts, whole = cuts(scorer.count, tile.rows), None
    for _ in range(_rounds(scorer, tile)):
        states = [None] * len(row_cuts)
        for classes in cuts(all_classes, tile.classes):
            for k, rows in enumerate(row_cuts):
                logits: Tiles = [room[rows, classes] for room in rooms] if keeps else rooms
                if whole is None or not keeps:
                    logits = _formed(projections, rows, classes, logits)
                states[k] = scorer.add_to_state(logits, rows, classes, states[k], _rows_of(whole, rows))
        whole = torch.cat(states)
    whole = shard.merged(whole) if shard else whole
    results = scorer.results_of(whole)
    # What an operator gives has all the rows, and no elements that were never written.
    state = torch.nn.functional.pad(whole, (0, 0, 0, all_rows - scorer.count))
    for kept in rooms if keeps else ():
        kept[scorer.count :] = kept[:, all_classes:] = 0
    return (
        *results,
        state,
        *(each for room in rooms for each in (room if keeps else None, *[None] * len(SUMS))),
    )


def backward(scorer: Scorer) -> tuple[Any, ...]:
    """Each side's gradients that are WANTED, from what forward has LEFT."""
    state, sides = _if_left(scorer.call.get("state")), scorer.sides
    kept, sums = (
        [_if_left(side["logits"]) for side in sides],
        [Sums(*(_if_left(side[name]) for name in SUMS)) for side in sides],
    )
    if state is None and any(
        side[flag] and each is None
        for side, own in zip(sides, sums, strict=True)
        for flag, each in zip(WANTED, own, strict=True)
    ):
        # A transform or an exported program has hidden from forward that this gradient would be needed.
        unwanted = dict.fromkeys(names_of(scorer.prefixes, WANTED), False)
        state = forward(type(scorer)(scorer.call | unwanted))[-1 - len(sides) * len(LEFT)]
    gradients, matrices = zip(*(_new_gradients(scorer, side) for side in sides), strict=True)
    if state is None:
        assert isinstance(scorer, ReducingScorer)
        _round_sums(scorer, sums, matrices)
    else:
        _backward_by_classes(scorer, state, None if kept[0] is None else kept, matrices)
    return tuple(each for own in gradients for each in own)


def _if_left(tensor: Any) -> Any:
    """An operator gives an empty vector for what is absent."""
    return tensor if tensor is not None and tensor.dim() == 2 else None


def _new_gradients(scorer: Scorer, side: Side) -> tuple[list[Any], Sums]:
    """With their parts that are no padding, as matrices."""
    pairs = zip(OPERANDS, WANTED, strict=True)
    gradients = [side[name].new_empty(side[name].shape) if side[flag] else None for name, flag in pairs]
    of_hidden, of_head, of_bias = gradients
    classes = classes_of(scorer)
    for gradient in (of_head, of_bias):
        if gradient is not None and classes < len(gradient):
            gradient[classes:] = 0
    return gradients, Sums(
        None if of_hidden is None else of_hidden.view(scorer.shape.numel(), of_hidden.shape[-1]),
        _rows_of(of_head, slice(classes)),
        None if of_bias is None else of_bias[None, :classes],
    )


def _start(scorer: Scorer, schedule: Schedule, agreed: Sizes | None = None) -> tuple[Tile, list[Projection]]:
    """After take_rows(). Ranks that gather states for each chunk of rows have `agreed` on their sizes."""
    call, sizes = scorer.call, agreed or sizes_of(scorer, scorer.order is not None)
    tile = choose_tile(sizes, schedule, call["memory"], scorer.count)
    projections = [
        Projection(
            side["hidden"], side["head"], side["head_bias"], call["dtype"], call["logits_dtype"], scorer.order
        )
        for side in scorer.sides
    ]
    return Tile(tile.rows, min(tile.classes, classes_of(scorer))), projections


def _rounds(scorer: Scorer, tile: Tile) -> int:
    return scorer.rounds() if tile.classes < classes_of(scorer) else 1


def _formed(projections: Sequence[Projection], rows: slice, classes: slice, rooms: Tiles) -> Tiles:
    return [each.form(rows, classes, room) for each, room in zip(projections, rooms, strict=True)]


def _gradient_rooms(
    scorer: Scorer, projections: Sequence[Projection], tile: Tile, rooms: Tiles | None
) -> Tiles:
    """The last gradient replaces its logits in their `rooms`, unless those are kept."""
    wanted = [k for k, side in enumerate(scorer.sides) if side.has_gradient()]
    return [
        None if k not in wanted else rooms[k] if rooms and k == wanted[-1] else projection.room(tile)
        for k, projection in enumerate(projections)
    ]


def _corners(rooms: Tiles, rows: slice, classes: slice) -> Tiles:
    return [None if room is None else corner(room, rows, classes) for room in rooms]


def _forward_by_rows(
    scorer: ReducingScorer, projections: Sequence[Projection], tile: Tile
) -> tuple[Any, list[Sums]]:
    """The rows' values, and each side's gradients for an upstream of 1, times the scorer's headroom."""
    order, classes, headroom, values = scorer.order, slice(0, tile.classes), scorer.headroom(), []
    sums = [
        Sums(*(shape and _new(scorer, shape) for shape in side.sums_shapes(tile.classes)))
        for side in scorer.sides
    ]
    # The scored rows' sums are scattered among all rows, a chunk at a time.
    chunks = [
        None
        if order is None or own.hidden is None
        else _new(scorer, (tile.rows, own.hidden.zero_().shape[1]))
        for own in sums
    ]
    rooms = [projection.room(tile) for projection in projections]
    gradient_rooms = _gradient_rooms(scorer, projections, tile, rooms)
    for rows in cuts(scorer.count, tile.rows):
        logits, gradients = (
            _formed(projections, rows, classes, rooms),
            _corners(gradient_rooms, rows, classes),
        )
        values.append(scorer.score(logits, rows, 1 if headroom is None else headroom, gradients))
        for projection, gradient, own, chunk in zip(projections, gradients, sums, chunks, strict=True):
            if gradient is not None:
                of_rows = _rows_of(own.hidden, rows) if chunk is None else chunk[: len(gradient)]
                projection.add_terms(gradient, rows, classes, own._replace(hidden=of_rows))
                if chunk is not None:
                    own.hidden.index_copy_(0, order[rows], of_rows)
    return torch.cat(values), sums


def _round_sums(scorer: ReducingScorer, sums: Sequence[Sums], gradients: Sequence[Sums]) -> None:
    """Only the hidden states' gradient can have a factor for each row. The headroom is that of forward."""
    headroom = scorer.headroom()
    factor = scorer.upstream() if headroom is None else scorer.upstream() / headroom
    factor = factor.reshape(-1) if factor.dim() else factor
    for own, wanted in zip(sums, gradients, strict=True):
        if wanted.hidden is not None and (shard := scorer.call.get("shard")):
            own = own._replace(hidden=own.hidden.clone())  # backward may run again
            shard.add_up(own.hidden)
        for total, gradient in zip(own, wanted, strict=True):
            _round(total, factor, gradient)


def _backward_by_classes(scorer: Scorer, state: Any, kept: Tiles | None, gradients: Sequence[Sums]) -> None:
    shard = scorer.call.get("shard")
    scorer.take_rows()
    headroom = scorer.take_upstreams()
    factor = 1 if headroom is None else 1 / headroom
    tile, projections = _start(scorer, "kept" if kept else "by classes")
    row_cuts, class_cuts = cuts(scorer.count, tile.rows), cuts(classes_of(scorer), tile.classes)
    of_scored = [_rows_of(own.hidden, slice(scorer.count)) for own in gradients]
    hidden_sums = [_sums_for(scorer, each, len(class_cuts) == 1 and not shard) for each in of_scored]
    rooms = [] if kept else [projection.room(tile) for projection in projections]
    gradient_rooms = _gradient_rooms(scorer, projections, tile, rooms)

    def run_slice(classes: slice) -> None:
        wanted = [
            (_rows_of(own.head, classes), None if own.bias is None else own.bias[:, classes])
            for own in gradients
        ]
        sums = [[_sums_for(scorer, gradient, len(row_cuts) == 1) for gradient in own] for own in wanted]
        for rows in row_cuts:
            logits = (
                [each[rows, classes] for each in kept] if kept else _formed(projections, rows, classes, rooms)
            )
            of_logits = _corners(gradient_rooms, rows, classes)
            scorer.write_gradients(logits, rows, classes, state, of_logits)
            for projection, gradient, of_rows, own in zip(
                projections, of_logits, hidden_sums, sums, strict=True
            ):
                if gradient is not None:
                    projection.add_terms(gradient, rows, classes, Sums(_rows_of(of_rows, rows), *own))
        for totals, targets in zip(sums, wanted, strict=True):
            for total, gradient in zip(totals, targets, strict=True):
                _round(total, factor, gradient)

    for classes in class_cuts:
        run_slice(classes)
    for projection, total, scored, own in zip(projections, hidden_sums, of_scored, gradients, strict=True):
        projection.release()
        if shard and total is not None:
            shard.add_up(total)
        _round(total, factor, scored)
        if scored is not None and scorer.order is not None:
            scored = scored.clone()
            own.hidden.zero_().index_copy_(0, scorer.order, scored)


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
