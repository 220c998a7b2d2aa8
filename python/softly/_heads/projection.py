"""The products of hidden states and a head: a tile of logits, and that tile's terms of the gradients."""

from typing import Any, NamedTuple

import torch

from softly._heads.schedule import Tile, pitch_of

# cuBLAS is up to eight times slower unless the classes of a product are a multiple of this.
_ALIGNED_CLASSES = 8


class Sums(NamedTuple):
    """The gradients so far, or None for one that is not wanted. The bias's is a matrix of one row."""

    hidden: Any
    head: Any
    bias: Any


class Projection:
    """hidden @ head.T + bias, for the rows of `order`, or all. The products take the type `dtype`."""

    def __init__(self, hidden: Any, head: Any, bias: Any, dtype: Any, logits_dtype: Any, order: Any) -> None:
        rows = hidden.to(dtype, memory_format=torch.contiguous_format).contiguous()
        rows = rows.view(hidden.shape[:-1].numel(), hidden.shape[-1])
        self._hidden = rows if order is None else rows.index_select(0, order)
        self._head, self._logits_dtype = head, logits_dtype
        self._bias = None if bias is None else bias.to(dtype)
        self._classes = slice(0, 0)
        self._slice = head[:0].to(dtype)

    def room(self, tile: Tile, dtype: Any = None) -> Any:
        """Memory for logits."""
        shape = tile.rows, padded(tile.classes, self._hidden)
        return self._hidden.new_empty(shape, dtype=dtype or self._logits_dtype)[:, : tile.classes]

    def form(self, rows: slice, classes: slice, room: Any) -> Any:
        """Writes a tile of logits to the start of `room`, and gives it."""
        logits, head = corner(room, rows, classes), self._head_at(classes)
        for part in _aligned_parts(logits):
            bias = None if self._bias is None else self._bias[classes][part]
            _multiply(self._hidden[rows], head[part].T, logits[:, part], bias)
        return logits

    def add_terms(self, gradient: Any, rows: slice, classes: slice, sums: Sums) -> None:
        """Adds what the `gradient` of a tile gives to the sums of its rows and classes, or starts them."""
        hidden, head = self._hidden[rows], self._head_at(classes)
        if gradient.dtype != hidden.dtype:
            gradient = self.room(Tile(*gradient.shape), hidden.dtype).copy_(gradient)

        def add(a: Any, b: Any, total: Any, earlier: int) -> None:
            _multiply(a, b, total, total if earlier else None)

        for part in _aligned_parts(gradient):
            terms = gradient[:, part]
            if sums.hidden is not None:
                add(terms, head[part], sums.hidden, classes.start + part.start)
            if sums.head is not None:
                add(terms.T, hidden, sums.head[part], rows.start)
            if sums.bias is not None:
                add(terms.new_ones(1, len(terms)), terms, sums.bias[:, part], rows.start)

    def release(self) -> None:
        """Frees the copies of the operands, after the last product."""
        self._hidden = self._slice = None

    def _head_at(self, classes: slice) -> Any:
        if classes != self._classes:
            self._slice = None  # so that two copies are never held
            self._classes, self._slice = classes, self._head[classes].to(self._hidden.dtype)
        return self._slice


def padded(classes: Any, hidden: Any) -> Any:
    """The distance between rows of logits, which on CUDA are aligned."""
    return pitch_of(classes) if hidden.is_cuda else classes


def corner(room: Any, rows: slice, classes: slice) -> Any:
    return room[: rows.stop - rows.start, : classes.stop - classes.start]


def _aligned_parts(tile: Any) -> list[slice]:
    classes = tile.shape[1]
    aligned = classes - classes % _ALIGNED_CLASSES
    if tile.is_cuda and 0 < aligned < classes:
        return [slice(0, aligned), slice(aligned, classes)]
    return [slice(0, classes)]


def _multiply(a: Any, b: Any, out: Any, added: Any) -> None:
    """out = a @ b + added. A wider `out` gets the sum of the products unrounded."""
    wider = {}
    if out.dtype != a.dtype and a.is_cuda:
        wider = {"out_dtype": out.dtype}
    elif out.dtype != a.dtype:
        a, b, added = (None if each is None else each.to(out.dtype) for each in (a, b, added))
    if added is None:
        torch.mm(a, b, out=out, **wider)
    else:
        torch.addmm(added, a, b, out=out, **wider)
