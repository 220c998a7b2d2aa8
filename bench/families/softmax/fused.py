"""Softmax with options and the gradients, on either device: softly's call, PyTorch's, and the check."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

import softly
from bench.families.softmax.reference import error_against, exact_gradient
from bench.families.softmax.workload import Softmax
from bench.harness.accuracy import sampled_rows, steps_of
from bench.harness.arrays import as_tensor
from bench.harness.contest import Contender, Slot, Task
from bench.harness.peers import compile_afresh, pytorch_for
from softly import _core
from softly._ops.softmax import SOFTMAX_GRADIENT

_SCALE = 0.125
_KEPT_SHARE = 0.8


def _future(x: Any) -> Any:
    """What `causal` excludes."""
    queries, keys = x.shape[-2:]
    return x.new_ones(queries, keys, dtype=torch.bool).triu(1 + keys - queries)


def _widened(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))


class Fused:
    """A contender's x is the logits, or else the upstream gradient if the work starts from a saved result."""

    def __init__(self, work: Softmax, slots: Sequence[Slot]) -> None:
        # The CPU's arrays become tensors here, so that no timed call pays for that.
        self.tensors = {id(array): as_tensor(array) for slot in slots for array in slot}
        x, out = self._tensors(*slots[0])
        torch.manual_seed(1)
        self.work, self.x, self.out = work, x, out
        self.scale = _SCALE if work.mask else 1.0
        self.bias: Any = None
        self.where = self.excluded = None
        if work.mask == "bias":
            self.bias = x.new_empty(work.full_mask_shape).normal_()
        elif work.mask == "where":
            self.where = torch.rand(work.full_mask_shape, device=x.device) < _KEPT_SHARE
            self.where.select(work.axis, 0).fill_(True)  # the peers give NaN for an empty row
            self.excluded = ~self.where
        elif work.mask == "causal":
            self.excluded = _future(x)
        self.sink = x.new_empty(1, x.shape[1], 1, 1).normal_() if work.sink else None
        self.options: Any = {
            "scale": self.scale,
            "softcap": work.softcap,
            "bias": self.bias,
            "where": self.where,
            "causal": work.mask == "causal",
            "sink": self.sink,
        }

        # What a gradient reads beside x: the forward pass's result, and its logits if they were capped.
        self.saved: Any = None
        self.logits: Any = None
        if work.operation == "logsumexp":
            self.saved = torch.logsumexp(x, work.axis, keepdim=True)
            self.upstream = torch.randn_like(self.saved)
        elif work.gradient:
            logits = torch.empty_like(x).normal_(0, 3)
            self.saved = getattr(softly, work.operation)(logits, work.axis, **self.options)
            self.logits = logits if work.softcap else None
        # Calls take turns at copies of those, as they do at the slots.
        first = [self.saved, self.logits]
        others = [[None if array is None else array.clone() for array in first] for _ in slots[1:]]
        self.turns = itertools.cycle([first, *others])

    def task(self) -> Task:
        plan = "" if self.work.gradient else softly.explain(self.x, self.work.axis, **self.options)
        return Task(self._ours, {"pytorch": self._eager, "compiled": self._compiled}, self._error, plan)

    def training_step(self) -> Task:
        """The bias is learned, and is [1, heads, queries, keys]. A contender gives y and both gradients."""
        work, scale = self.work, self.scale
        leaves = self.x.detach().requires_grad_(), self.bias.detach().requires_grad_()
        upstream = torch.randn_like(self.x)

        def contender_of(forward: Callable[[Any, Any], Any]) -> Contender:
            def step(_x: Any, _out: Any) -> Any:
                y = forward(*leaves)
                gradients = torch.autograd.grad(y, leaves, upstream)
                if y.is_cuda:
                    torch.cuda.synchronize()
                return y.detach(), *gradients

            return step

        def error(contender: Contender, is_peer: bool) -> float:
            """The gradients' is that of the last head."""
            y, of_x, of_bias = contender(self.x, self.out)
            rows = (array[:, -1].flatten(0, 1).double() for array in (y, upstream))
            exact, roundings = (array.view(y[:, -1].shape) for array in exact_gradient("softmax", *rows))
            return max(
                self._error(lambda _x, _out: y, is_peer),
                error_against(scale * exact, scale * roundings, of_x[:, -1], work.dtype, is_peer),
                error_against(exact.sum(0), roundings.sum(0), of_bias[0, -1], work.dtype, is_peer),
            )

        peers = {
            "pytorch": lambda: contender_of(lambda x, bias: torch.add(bias, x, alpha=scale).softmax(-1)),
            "compiled": lambda: contender_of(compile_afresh(work, self._wide_softmax)),
        }
        return Task(contender_of(lambda x, bias: softly.softmax(x, scale=scale, bias=bias)), peers, error)

    def _tensors(self, x: Any, out: Any) -> tuple[Any, Any]:
        return self.tensors.get(id(x), x), self.tensors.get(id(out), out)

    def _ours(self, x: Any, out: Any) -> Any:
        work, (x, out) = self.work, self._tensors(x, out)
        if not work.gradient:
            return softly.softmax(x, work.axis, out=out, **self.options)
        (saved, logits), reads_x = next(self.turns), work.operation == "logsumexp"
        call = {
            "x": x if reads_x else logits,
            "out": None if reads_x else saved,
            "upstream": self.upstream if reads_x else x,
            "operation": work.operation,
            "axis": work.axis,
            **self.options,
        }
        results = {"x_gradient": out, "bias_gradient": None, "sink_gradient": None}
        _core.run_into(SOFTMAX_GRADIENT, call, results)
        return out

    def _eager(self) -> Contender:
        """It takes as few passes as it can, in x's own type."""
        pytorch_for(self.work)
        composition = self._eager_gradient if self.work.gradient else self._eager_softmax
        return lambda x, out: composition(*self._tensors(x, out))

    def _eager_softmax(self, x: Any, out: Any) -> Any:
        if cap := self.work.softcap:
            logits = (x * (self.scale / cap)).tanh_().mul_(cap)
            logits = logits if self.bias is None else logits.add_(self.bias)
        else:
            logits = x * self.scale if self.bias is None else torch.add(self.bias, x, alpha=self.scale)
        if self.excluded is not None:
            logits.masked_fill_(self.excluded, -math.inf)
        if self.sink is not None:
            return torch.cat([logits, self.sink.expand(*x.shape[:-1], 1)], -1).softmax(-1)[..., :-1]
        return torch._softmax(logits, self.work.axis, False, out=out)

    def _eager_gradient(self, x: Any, out: Any) -> Any:
        saved, logits = next(self.turns)
        if self.work.operation == "logsumexp":
            return torch.mul((x - saved).exp_(), self.upstream, out=out)
        kernel = getattr(torch, f"_{self.work.operation}_backward_data")
        result = {"grad_input" if self.work.operation == "softmax" else "out": out}
        kernel(x, saved, self.work.axis, x.dtype, **result)
        if self.excluded is not None:
            out.masked_fill_(self.excluded, 0)
        if cap := self.work.softcap:
            torch.ops.aten.tanh_backward(out, (logits * (self.scale / cap)).tanh_(), grad_input=out)
        return out.mul_(self.scale) if self.work.mask else out

    def _compiled(self) -> Contender:
        """It reads what softly reads, works in f32 or wider, and makes its own result."""
        if self.work.gradient:
            gradient = compile_afresh(self.work, self._wide_gradient)
            return lambda x, out: gradient(self._tensors(x, out)[0], *next(self.turns))
        softmax = compile_afresh(self.work, self._wide_softmax)
        return lambda x, out: softmax(self._tensors(x, out)[0], self.bias)

    def _wide_softmax(self, x: Any, bias: Any) -> Any:
        z = self._logits_of(_widened(x), bias)
        # The compiler turns a causal mask that is made here into a comparison of indices.
        excluded = _future(x) if self.work.mask == "causal" else self.excluded
        if excluded is not None:
            z = z.masked_fill(excluded, -math.inf)
        if self.sink is None:
            return z.softmax(self.work.axis).to(x.dtype)
        top = z.amax(-1, keepdim=True)
        weights = (z - top).exp()
        return (weights / (weights.sum(-1, keepdim=True) + (self.sink - top).exp())).to(x.dtype)

    def _wide_gradient(self, x: Any, saved: Any, logits: Any) -> Any:
        """It needs no mask, since softmax's result is 0 wherever one excludes."""
        wide, y, axis = _widened(x), _widened(saved), self.work.axis
        if self.work.operation == "logsumexp":
            return ((wide - y).exp() * self.upstream).to(x.dtype)
        if self.work.operation == "log_softmax":
            return (wide - y.exp() * wide.sum(axis, keepdim=True)).to(x.dtype)
        slope = self.scale if logits is None else self._capped_slope(_widened(logits))
        return (y * (wide - (y * wide).sum(axis, keepdim=True)) * slope).to(x.dtype)

    def _logits_of(self, x: Any, bias: Any) -> Any:
        cap = self.work.softcap
        z = cap * (x * (self.scale / cap)).tanh() if cap else x * self.scale
        return z if bias is None else z + bias

    def _capped_slope(self, x: Any) -> Any:
        return self.scale * (1 - (self._logits_of(x, None) / self.work.softcap).square())

    def _error(self, contender: Contender, is_peer: bool) -> float:
        """The worst of sampled rows; infinite if any element at all is NaN."""
        self.out[...] = math.nan
        result = contender(self.x, self.out)
        if result.isnan().any():
            return math.inf
        return error_against(*self._exact(), self._rows(result), self.work.dtype, is_peer)

    def _rows(self, array: Any) -> Any:
        rows = array.expand(self.x.shape).movedim(self.work.axis, -1)
        return rows[sampled_rows(torch, rows.shape)].double()

    def _exact(self) -> tuple[Any, Any]:
        """Sampled rows of the result in float64, and what each may err by, in units of epsilon."""
        x, operation = self._rows(self.x), self.work.operation
        kept = 1 if self.excluded is None else 1 - self._rows(self.excluded)
        if self.work.gradient and operation != "logsumexp":
            exact, roundings = exact_gradient(operation, self._rows(self.saved), x * kept)
            slope = self.scale if self.logits is None else self._capped_slope(self._rows(self.logits))
            return slope * exact, self.scale * roundings

        z = self._logits_of(x, None if self.bias is None else self._rows(self.bias))
        steps = steps_of(x.shape[1])
        if self.work.softcap or self.bias is not None or self.work.sink:
            steps += 4 * float(z.abs().max())
        top = z.amax(1, keepdim=True)
        weights = (z - top).exp() * kept
        of_sink = 0 if self.sink is None else (self._rows(self.sink)[:, :1] - top).exp()
        exact = weights / (weights.sum(1, keepdim=True) + of_sink)
        exact = exact * self._rows(self.upstream) if self.work.gradient else exact
        return exact, (steps + 2 * (top - z)) * exact.abs()
