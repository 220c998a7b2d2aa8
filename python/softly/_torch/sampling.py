"""PyTorch's rules for the sampler, which has no operator and no gradient."""

from typing import Any

from softly._ops.op import Call
from softly._ops.sampling import SAMPLE, SAMPLE_DETAILS
from softly._torch import private
from softly._torch.route import register
from softly._torch.rules import Rules


class _Sample(Rules):
    def for_operator(self, call: Call) -> Call:
        """vmap runs a call once if none of its tensors is mapped, which would give every sample one draw."""
        if call.get("seed") is None and call.get("uniform") is None and private.is_transforming():
            raise ValueError("seed is None; inside torch.func and vmap, give seed and step, or uniform")
        return call

    def copied(self, result: Any, out: Any) -> Any:
        """Tokens may be int32 and keep an axis of extent 1. The call has been checked, `out` included."""
        return out.copy_(result.reshape(out.shape))


register(_Sample(SAMPLE))
register(_Sample(SAMPLE_DETAILS))
