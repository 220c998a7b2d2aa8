"""What cross_entropy and token_stats do with a tile of logits. The arithmetic is the library's."""

import math
from typing import Any, ClassVar

import torch

from softly import _core
from softly._ops import losses
from softly._ops.op import Call, Op
from softly._torch.losses import divisor_of

_LARGEST_FLOAT16 = 65504


class Scorer:
    """It holds a call's ids and upstream gradients as `lists`, with one item for each row that is scored."""

    op: ClassVar[Op]
    gradient_op: ClassVar[Op]
    ids: ClassVar[str]
    options: ClassVar[tuple[str, ...]]
    upstreams: ClassVar[tuple[str, ...]]
    # Whether an ignored row has no result but 0.
    skips_ignored: ClassVar[bool] = False

    def __init__(self, call: Call) -> None:
        self.call, self.hidden, shard = call, call["hidden"], call.get("shard")
        self.start: int = shard.start if shard else 0
        self.classes: int = shard.size if shard else len(call["head"])
        self.shape = self.hidden.shape[:-1]
        self.working = torch.promote_types(call["dtype"], torch.float32)
        self.settings = {name: call[name] for name in self.options} | {"axis": -1, "backend": None}
        self.lists: Call = {}
        self.order: Any = None
        self.count = self.shape.numel()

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
        ids = self.call[self.ids]
        ignored = ids == self.call["ignore_index"]
        is_captured = ids.is_cuda and torch.cuda.is_current_stream_capturing()
        skipped = 0
        if not is_captured:
            is_bad = (ids.clamp(0, self.classes - 1) != ids) & ~ignored
            skipped, bad = torch.stack((ignored, is_bad)).view(2, ids.numel()).sum(1).tolist()
            if bad:
                _core.run(self.op, self._on_stand_in("cpu"))  # which names the first
        if self.skips_ignored and (skipped or is_captured):
            self.count -= skipped
            self.order = ignored.reshape(-1).argsort(stable=True)[: self.count]
        self.take(self.ids, ids)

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

    def state_of(self, logits: Any, rows: slice, classes: slice) -> Any:
        return self._run(self.op, logits, rows, classes.start, wants_state="only")[-1]

    def results_of(self, state: Any) -> tuple[Any, ...]:
        """The call's results, from the whole vocabulary's state of each row."""
        nothing = state.new_empty((self.count, 0), dtype=self.call["logits_dtype"])
        return self.finished(self._run(self.op, nothing, slice(None), 0, state=state)[:-1])

    def write_gradient(self, logits: Any, rows: slice, classes: slice, state: Any, out: Any) -> None:
        self._run(self.gradient_op, logits, rows, classes.start, state=state[rows], out=out)

    def given_upstreams(self) -> Call:
        """Those that backward has brought, each in the rows' shape."""
        raise NotImplementedError

    def largest_gradients(self) -> Any:
        """A bound on the magnitude of the logits' gradient, in each row or in all."""
        raise NotImplementedError

    def finished(self, lists: tuple[Any, ...]) -> tuple[Any, ...]:
        """The call's results, from those of the rows that are scored."""
        raise NotImplementedError

    def _run(self, op: Op, logits: Any, rows: slice, first: int, **more: Any) -> tuple[Any, ...]:
        lists = {name: each[rows] for name, each in self.lists.items()}
        vocabulary = {"vocab_start": self.start + first, "vocab_size": self.classes}
        return _core.run(op, {"logits": logits, **self.settings, **lists, **vocabulary, **more})

    def _on_stand_in(self, device: Any, start: int = 0) -> Call:
        """The user's call, on logits that take no memory."""
        logits = torch.empty((), dtype=self.call["logits_dtype"], device=device).expand(
            *self.shape, self.classes
        )
        given = {name: self.call[name] for name in (self.ids, *self.options)}
        if device == "cpu":
            given = {name: each.cpu() if torch.is_tensor(each) else each for name, each in given.items()}
        return {
            "logits": logits,
            **given,
            "axis": -1,
            "backend": None,
            "vocab_start": start,
            "vocab_size": self.classes,
        }


class LossScorer(Scorer):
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
    skips_ignored = True

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.settings |= {"reduction": "none", "divisor": None}

    def score_in_place(self, logits: Any, rows: slice, factor: Any) -> Any:
        """The losses of whole rows. Their logits become their gradient, times `factor`."""
        more = {"gradient_scale": 1 if factor is None else factor}
        if shard := self.call.get("shard"):
            more["state"] = shard.merged(self.state_of(logits, rows, slice(0, None)))
        return self._run(self.op, logits, rows, 0, **more)[0].view(-1)

    def upstream(self) -> Any:
        """The gradient of each row's loss: one number, or one for each row."""
        given = self.call["loss_gradient"]
        if self.call["reduction"] == "none":
            return given.reshape(self.shape)
        return (given / divisor_of(self.call)).to(self.working)

    def given_upstreams(self) -> Call:
        return {"loss_gradient": self.upstream().expand(self.shape)}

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

    def finished(self, lists: tuple[Any, ...]) -> tuple[Any, ...]:
        each = lists[0].view(-1)
        if self.call["reduction"] != "none":
            return ((each.sum(dtype=torch.float64) / divisor_of(self.call)).to(self.working),)
        if self.order is not None:
            each = each.new_zeros(self.shape.numel()).index_copy_(0, self.order, each)
        return (_shaped(each, self.call["target"].shape),)


class StatsScorer(Scorer):
    op, gradient_op, ids = losses.TOKEN_STATS, losses.TOKEN_STATS_GRADIENT, "tokens"
    options = ("temperature", "softcap", "ignore_index")
    upstreams = ("logprob_gradient", "entropy_gradient", "logsumexp_gradient")

    def take_rows(self) -> None:
        super().take_rows()
        if torch.is_tensor(temperature := self.call["temperature"]):
            has_axis = temperature.dim() > len(self.shape)
            self.take("temperature", (temperature[..., 0] if has_axis else temperature).expand(self.shape))

    def given_upstreams(self) -> Call:
        self.settings |= dict.fromkeys(self.upstreams)
        return {name: self.call[name] for name in self.upstreams if self.call.get(name) is not None}

    def largest_gradients(self) -> Any:
        """The entropy's gradient is -p * (log(p) + entropy). A greedy row's bound is not finite."""
        factors = dict(zip(self.upstreams, (1, 1 + math.log(self.classes), 1), strict=True))
        given = [name for name in self.upstreams if name in self.lists]
        total: Any = sum(self.lists[name].abs().view(self.count, -1).sum(1) * factors[name] for name in given)
        return (total / self.lists.get("temperature", self.call["temperature"])).to(self.working)

    def finished(self, lists: tuple[Any, ...]) -> tuple[Any, ...]:
        shapes = (self.call["tokens"].shape, self.shape, self.shape)
        return tuple(map(_shaped, lists, shapes))


def _shaped(flat: Any, shape: Any) -> Any:
    """Autograd would not let a user change a view in place that an op has returned."""
    return flat.view(shape).clone()
