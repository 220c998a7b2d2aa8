"""Masked softmax and the gradients, on either device: softly's call, PyTorch's composition, and the check."""

import math
from typing import Any

import torch

import softly
from bench.families.softmax.reference import error_against, exact_gradient
from bench.families.softmax.workload import Softmax
from bench.harness.accuracy import sampled_rows, steps_of
from bench.harness.contest import Contender
from bench.harness.peers import pytorch_for
from softly import _core
from softly._ops.softmax import SOFTMAX_GRADIENT

_SCALE = 0.125
_KEPT_SHARE = 0.8


class Fused:
    """A contender's x is the logits, or else the upstream gradient if the work starts from a saved result."""

    def __init__(self, work: Softmax, x: Any, out: Any) -> None:
        x = torch.as_tensor(x)
        torch.manual_seed(1)
        self.work, self.x, self.out = work, x, out
        self.scale = _SCALE if work.mask else 1.0
        self.bias = self.where = self.excluded = None
        if work.mask == "bias":
            self.bias = x.new_empty(x.shape[-2:]).normal_()
        elif work.mask == "where":
            self.where = torch.rand(len(x), 1, *x.shape[-2:], device=x.device) < _KEPT_SHARE
            self.excluded = ~self.where
        elif work.mask == "causal":
            self.excluded = x.new_ones(x.shape[-2:], dtype=torch.bool).triu(1)
        self.causal = work.mask == "causal"
        self.options: Any = {
            "scale": self.scale,
            "softcap": work.softcap,
            "bias": self.bias,
            "where": self.where,
            "causal": self.causal,
        }

        self.saved: Any = None
        if work.operation == "logsumexp":
            self.saved = torch.logsumexp(x, work.axis, keepdim=True)
            self.upstream = torch.randn_like(self.saved)
        elif work.gradient:
            logits = torch.empty_like(x).normal_(0, 3)
            self.saved = getattr(softly, work.operation)(logits, work.axis, out=logits, **self.options)

    def plan(self) -> str:
        return "" if self.work.gradient else softly.explain(self.x, self.work.axis, **self.options)

    def ours(self, x: Any, out: Any) -> Any:
        work, x, out = self.work, torch.as_tensor(x), torch.as_tensor(out)
        if not work.gradient:
            return softly.softmax(x, work.axis, out=out, **self.options)
        reads_x = work.operation == "logsumexp"
        call = {
            "x": x if reads_x else None,
            "out": None if reads_x else self.saved,
            "upstream": self.upstream if reads_x else x,
            "operation": work.operation,
            "axis": work.axis,
            **self.options,
        }
        results = {"x_gradient": out, "bias_gradient": None, "sink_gradient": None}
        _core.run_into(SOFTMAX_GRADIENT, call, results)
        return out

    def pytorch(self) -> Contender:
        pytorch_for(self.work)
        composition = self._composed_gradient if self.work.gradient else self._composed_softmax
        return lambda x, out: composition(torch.as_tensor(x), torch.as_tensor(out))

    def _composed_softmax(self, x: Any, out: Any) -> Any:
        if cap := self.work.softcap:
            logits = (x * (self.scale / cap)).tanh_().mul_(cap).masked_fill_(self.excluded, -math.inf)
        elif self.bias is None:
            logits = (x * self.scale).masked_fill_(self.excluded, -math.inf)
        else:
            logits = torch.add(self.bias, x, alpha=self.scale)
        return torch._softmax(logits, self.work.axis, False, out=out)

    def _composed_gradient(self, x: Any, out: Any) -> Any:
        if self.work.operation == "logsumexp":
            return torch.mul((x - self.saved).exp_(), self.upstream, out=out)
        kernel = getattr(torch, f"_{self.work.operation}_backward_data")
        result = {"grad_input" if self.work.operation == "softmax" else "out": out}
        kernel(x, self.saved, self.work.axis, x.dtype, **result)
        return out if self.excluded is None else out.masked_fill_(self.excluded, 0).mul_(self.scale)

    def error(self, contender: Contender, is_peer: bool) -> float:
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
            return self.scale * exact, self.scale * roundings

        z, cap, steps = self.scale * x, self.work.softcap, steps_of(x.shape[1])
        z = (cap * (z / cap).tanh() if cap else z) + (0 if self.bias is None else self._rows(self.bias))
        if cap or self.bias is not None:
            steps += 4 * float(z.abs().max())
        below = z - z.amax(1, keepdim=True)
        weights = below.exp() * kept
        exact = weights / weights.sum(1, keepdim=True)
        exact = exact * self._rows(self.upstream) if self.work.gradient else exact
        return exact, (steps - 2 * below) * exact.abs()
