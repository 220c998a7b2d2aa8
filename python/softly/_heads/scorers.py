"""What a loss or a divergence does with a tile of logits. The arithmetic is the library's."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch

from softly import _core
from softly._heads.sides import Side
from softly._ops import divergences, losses
from softly._ops.op import Call, Op
from softly._torch.divergences import divisors_of
from softly._torch.losses import divisor_of

_LARGEST_FLOAT16 = 65504
_LOSS_STATE_FIELDS = _core.loss_state_length(0)
# A tile of each side's logits, or of their gradient. A side that needs no gradient has None for one.
Tiles = Sequence[Any]


class Scorer:
    """It holds a call's ids and upstream gradients as `lists`, with one item for each row that is scored."""

    op: ClassVar[Op]
    gradient_op: ClassVar[Op]
    prefixes: ClassVar[tuple[str, ...]] = ("",)
    ids: ClassVar[str]
    options: ClassVar[tuple[str, ...]]
    upstreams: ClassVar[tuple[str, ...]]
    # Whether an ignored row has no result but 0, and the others one value, which may be reduced.
    reduces: ClassVar[bool] = False

    def __init__(self, call: Call) -> None:
        self.call, self.sides, shard = (
            call,
            [Side(call, prefix) for prefix in self.prefixes],
            call.get("shard"),
        )
        self.hidden = self.sides[0]["hidden"]
        self.start: int = shard.start if shard else 0
        self.classes: int = shard.size if shard else self.sides[0]["head"].shape[0]
        self.shape = self.hidden.shape[:-1]
        self.working = torch.promote_types(call["dtype"], torch.float32)
        self.settings = {name: call[name] for name in self.options} | {"axis": -1, "backend": None}
        self.lists: Call = {}
        self.order: Any = None
        self.count = self.shape.numel()

    def result_shapes(self) -> dict[str, Any]:
        raise NotImplementedError

    def state_length(self) -> int:
        raise NotImplementedError

    def rounds(self) -> int:
        """How often forward has to see each slice of the classes."""
        return 1

    def may_skip(self) -> bool:
        return self.reduces and self.call[self.ids] is not None

    def check(self) -> None:
        """Raises the library's own error for a bad option, or for ids of a bad type or shape."""
        _core.check(self.op, self._on_stand_in(self.hidden.device))
        if self.call.get("shard"):
            _core.check(self.op, self._on_stand_in(self.hidden.device, self.start) | {"wants_state": "only"})

    def take_rows(self) -> None:
        """Waits for the ids, to refuse a bad one, and to leave the ignored rows out.

        A graph that is being captured cannot wait. It takes all rows in the same order, with the ignored ones
        last, so forward and backward agree even if only one of them is captured.
        """
        if (ids := self._each_row(self.ids)) is not None:
            ignored, is_bad = self._flags(ids)
            is_captured = ids.is_cuda and torch.cuda.is_current_stream_capturing()
            skipped = 0
            if not is_captured:
                skipped, bad = torch.stack((ignored, is_bad)).view(2, ids.numel()).sum(1).tolist()
                if bad:
                    _core.run(self.op, self._on_stand_in("cpu"))  # which names the first
            if self.reduces and (skipped or is_captured):
                self.count -= skipped
                self.order = ignored.reshape(-1).argsort(stable=True)[: self.count]
            self.take(self.ids, ids)
        if torch.is_tensor(temperature := self._each_row("temperature")):
            self.take("temperature", temperature)

    def take(self, name: str, each_row: Any) -> None:
        """Lists a tensor that has the rows' shape, and perhaps one more axis."""
        flat = each_row.reshape(self.shape.numel(), *each_row.shape[len(self.shape) :])
        self.lists[name] = flat if self.order is None else flat[self.order]

    def take_upstreams(self) -> Any:
        """Lists the upstream gradients. It gives the factor that they then have, for float16's sake."""
        for name, upstream in self.given_upstreams().items():
            self.take(name, upstream.to(self.working))
        factor = self.headroom()
        if factor is not None:
            self.lists |= {name: self.lists[name] * factor for name in self.upstreams if name in self.lists}
        return factor

    def headroom(self) -> Any:
        """For float16, the power of two that brings the largest gradient of a logit to 2^14 at most."""
        if self.call["dtype"] != torch.float16 or self.count == 0:
            return None
        largest = self.largest_gradients().nan_to_num(0, 0).amax()
        return (14 - largest.log2().ceil()).clamp(-100, 100).exp2()

    def add_to_state(self, logits: Tiles, rows: slice, classes: slice, state: Any, whole: Any) -> Any:
        """The rows' `state`, if they have one, with these classes'. `whole` is from an earlier round."""
        new = self._run(self.op, logits, rows, classes.start, wants_state="only")[-1]
        return (
            new if state is None else _core.run(losses.MERGE_STATES, {"states": torch.stack((state, new))})[0]
        )

    def results_of(self, state: Any) -> tuple[Any, ...]:
        """The call's results, from the whole vocabulary's state of each row."""
        nothing = [state.new_empty((self.count, 0), dtype=self.call["logits_dtype"])] * len(self.sides)
        return self.finished(self._run(self.op, nothing, slice(None), 0, state=state)[:-1])

    def write_gradients(self, logits: Tiles, rows: slice, classes: slice, state: Any, outs: Tiles) -> None:
        self._run(
            self.gradient_op, logits, rows, classes.start, state=state[rows], **self._named("out", outs)
        )

    def given_upstreams(self) -> Call:
        """Those that backward has brought, each in the rows' shape."""
        raise NotImplementedError

    def largest_gradients(self) -> Any:
        """A bound on the magnitude of the logits' gradient, in each row or in all."""
        raise NotImplementedError

    def finished(self, lists: tuple[Any, ...]) -> tuple[Any, ...]:
        """The call's results, from those of the rows that are scored."""
        raise NotImplementedError

    def _each_row(self, name: str) -> Any:
        """An option that broadcasts against the rows, in their shape. Ids stay as they are."""
        value: Any = self.call.get(name)
        if not torch.is_tensor(value) or name in ("target", "tokens"):
            return value
        return (value[..., 0] if value.dim() > len(self.shape) else value).expand(self.shape)

    def _inverse_temperatures(self, spread: int, counted: Any = None) -> Any:
        """Each row's, or 0 for one without a gradient, but at most `spread` times the least.

        A cold row's gradient is mostly far under its bound, and room for that bound would round the other
        rows' to 0. This way a cold row may overflow instead, which shows.
        """
        inverse = self.hidden.new_ones(self.shape, dtype=self.working) / self._each_row("temperature")
        inverse = inverse.to(self.working).nan_to_num(0, 0, 0)
        inverse = (inverse if counted is None else inverse.where(counted, 0)).reshape(-1)
        return inverse.clamp(max=spread * inverse.where(inverse > 0, math.inf).amin())

    def _flags(self, ids: Any) -> tuple[Any, Any]:
        """Which ids are ignored, and which others are no class."""
        ids = ids.long()  # or ignore_index would wrap
        ignored = ids == self.call["ignore_index"]
        return ignored, (ids.clamp(0, self.classes - 1) != ids) & ~ignored

    def _named(self, name: str, tiles: Tiles) -> Call:
        return {prefix + name: tile for prefix, tile in zip(self.prefixes, tiles, strict=True)}

    def _on_tiles(self, logits: Tiles, first: int) -> Call:
        """The start of a call on these logits, whose first class is `first`."""
        return {"logits": logits[0], "vocab_start": first, "vocab_size": self.classes}

    def _run(self, op: Op, logits: Tiles, rows: slice, first: int, **more: Any) -> tuple[Any, ...]:
        lists = {name: each[rows] for name, each in self.lists.items()}
        return _core.run(op, {**self._on_tiles(logits, self.start + first), **self.settings, **lists, **more})

    def _on_stand_in(self, device: Any, start: int = 0) -> Call:
        """The user's call, on logits that take no memory."""
        logits = torch.empty((), dtype=self.call["logits_dtype"], device=device).expand(
            *self.shape, self.classes
        )
        given = {name: self.call[name] for name in (self.ids, *self.options)}
        if device == "cpu":
            given = {name: each.cpu() if torch.is_tensor(each) else each for name, each in given.items()}
        return {**self._on_tiles([logits] * len(self.sides), start), **given, "axis": -1, "backend": None}


class ReducingScorer(Scorer):
    """Each row has one value, so its gradient is known at once, up to a factor."""

    reduces = True

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.settings |= {"reduction": "none", "divisor": None}

    def score(self, logits: Tiles, rows: slice, factor: Any, outs: Tiles) -> Any:
        """The values of whole rows. It writes their gradients, times `factor`."""
        raise NotImplementedError

    def divisor(self) -> Any:
        raise NotImplementedError

    def upstream(self) -> Any:
        """The gradient of each row's value: one number, or one for each row."""
        given = self.call[self.upstreams[0]]
        if self.call["reduction"] == "none":
            return given.reshape(self.shape)
        return (given / self.divisor()).to(self.working)

    def given_upstreams(self) -> Call:
        return {self.upstreams[0]: self.upstream().expand(self.shape)}

    def finished(self, lists: tuple[Any, ...]) -> tuple[Any, ...]:
        each = lists[0].view(-1)
        if self.call["reduction"] != "none":
            return ((each.sum(dtype=torch.float64) / self.divisor()).to(self.working),)
        if self.order is not None:
            each = each.new_zeros(self.shape.numel()).index_copy_(0, self.order, each)
        return (_shaped(each, *self.result_shapes().values()),)


class LossScorer(ReducingScorer):
    op, gradient_op, ids = losses.CROSS_ENTROPY, losses.CROSS_ENTROPY_GRADIENT, "target"
    options = (
        "reduction",
        "weight",
        "ignore_index",
        "label_smoothing",
        "z_loss",
        "scale",
        "softcap",
        "divisor",
    )
    upstreams = ("loss_gradient",)

    def result_shapes(self) -> dict[str, Any]:
        return {"loss": self.call["target"].shape if self.call["reduction"] == "none" else ()}

    def state_length(self) -> int:
        return _LOSS_STATE_FIELDS + 1

    def score(self, logits: Tiles, rows: slice, factor: Any, outs: Tiles) -> Any:
        more = {"gradient_scale": factor}
        if shard := self.call.get("shard"):
            more["state"] = shard.merged(self.add_to_state(logits, rows, slice(0, None), None, None))
        return self._run(self.op, logits, rows, 0, **more)[0].view(-1)

    def divisor(self) -> Any:
        return divisor_of(self.call)

    def largest_gradients(self) -> Any:
        scale, cap, weight = abs(self.call["scale"]), self.call["softcap"], self.call["weight"]
        logsumexp = min(cap or math.inf, scale * _LARGEST_FLOAT16) + math.log(self.classes)
        one = self.hidden.new_ones((), dtype=self.working)
        heaviest = one if weight is None else weight.abs().amax().to(self.working)
        return (
            self.lists.get("loss_gradient", one).abs()
            * (heaviest + self.call["z_loss"] * logsumexp)
            * 2
            * scale
        )


class StatsScorer(Scorer):
    op, gradient_op, ids = losses.TOKEN_STATS, losses.TOKEN_STATS_GRADIENT, "tokens"
    options = ("temperature", "softcap", "ignore_index")
    upstreams = ("logprob_gradient", "entropy_gradient", "logsumexp_gradient")

    def result_shapes(self) -> dict[str, Any]:
        return {"logprob": self.call["tokens"].shape, "entropy": self.shape, "logsumexp": self.shape}

    def state_length(self) -> int:
        tokens = self.call["tokens"]
        return _LOSS_STATE_FIELDS + (tokens.shape[-1] if tokens.dim() > len(self.shape) else 1)

    def given_upstreams(self) -> Call:
        self.settings |= dict.fromkeys(self.upstreams)
        return {name: self.call[name] for name in self.upstreams if self.call.get(name) is not None}

    def largest_gradients(self) -> Any:
        """The entropy's gradient is -p * (log(p) + entropy)."""
        factors = dict(zip(self.upstreams, (1, 1 + math.log(self.classes), 1), strict=True))
        given = [name for name in self.upstreams if name in self.lists]
        total: Any = sum(self.lists[name].abs().view(self.count, -1).sum(1) * factors[name] for name in given)
        return total * self._inverse_temperatures(1024)

    def finished(self, lists: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(map(_shaped, lists, self.result_shapes().values()))


class DivergenceScorer(ReducingScorer):
    op, gradient_op, ids = divergences.DIVERGENCE, divergences.DIVERGENCE_GRADIENT, "counted"
    prefixes = ("p_", "q_")
    options = (
        "kind",
        "beta",
        "temperature",
        "reduction",
        "divisor",
        "p_scale",
        "p_softcap",
        "q_scale",
        "q_softcap",
    )
    upstreams = ("value_gradient",)

    def result_shapes(self) -> dict[str, Any]:
        return {"value": self.shape if self.call["reduction"] == "none" else ()}

    def state_length(self) -> int:
        return divergences.STATE_LENGTH

    def rounds(self) -> int:
        return 2 if self.call["kind"] == "js" else 1

    def score(self, logits: Tiles, rows: slice, factor: Any, outs: Tiles) -> Any:
        return self._run(self.op, logits, rows, 0, value_gradient=factor, **self._named("out", outs))[0]

    def add_to_state(self, logits: Tiles, rows: slice, classes: slice, state: Any, whole: Any) -> Any:
        return self._run(self.op, logits, rows, 0, wants_state="only", earlier_state=state, state=whole)[-1]

    def divisor(self) -> Any:
        counted = self._each_row("counted")
        return divisors_of(
            self.call,
            self.hidden.new_ones((), dtype=torch.bool).expand(self.shape)[None]
            if counted is None
            else counted[None],
        )[0]

    def largest_gradients(self) -> Any:
        """KL's gradient to p grows with log(P / Q), which is allowed up to 256 at temperature 1.

        The rows that forward has skipped and the gradients that backward drops must not change it.
        """
        is_kl = self.call["kind"] == "kl"
        inverse = self._inverse_temperatures(16 if is_kl else 1024, self._each_row("counted"))
        largest = max(side["scale"] for side in self.sides) * inverse.amax()
        if is_kl:
            largest = largest * 256 * inverse.where(inverse > 0, math.inf).amin().clamp(1, 64)
        return self.lists.get("value_gradient", torch.ones_like(largest)).abs() * largest

    def _flags(self, ids: Any) -> tuple[Any, Any]:
        return ~ids, torch.zeros_like(ids)

    def _on_tiles(self, logits: Tiles, first: int) -> Call:
        return {"p": logits[0], "q": logits[1]}


def _shaped(flat: Any, shape: Any) -> Any:
    """Autograd would not let a user change a view in place that an op has returned."""
    return flat.view(shape).clone()
