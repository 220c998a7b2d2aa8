"""The ops of the KL and JS divergences, which a call's `kind` tells apart.

A call with `wants_state` also gives each row's state, and one with `wants_state="only"` nothing else. `state`
and `earlier_state` are the C interface's from_state and earlier_state. A gradient is written to `p_out` or
`q_out` where a call has those, and else made if the call has `of_p` or `of_q`.
"""

from softly import _core
from softly._ops.op import Call, Op, Result, shape_of

STATE_LENGTH = _core.divergence_state_length()
# The logarithm of a probability that is 0 in every type.
DEEPEST_LOG = -2000

_ARGUMENTS = (
    "Tensor p, Tensor q, str kind, int axis, float beta, Tensor? temperature, Scalar? temperature_number, "
    "Tensor? counted, str reduction, Tensor? divisor, Scalar? divisor_number"
)


def _results(call: Call) -> dict[str, Result | None]:
    shape, wants_state = shape_of(call["p"]) or (1,), call.get("wants_state")
    axis = call["axis"] % len(shape)
    rows = shape[:axis] + shape[axis + 1 :]
    value = Result("p", rows if call["reduction"] == "none" else (), "working")
    state = Result("p", (*rows, STATE_LENGTH), "working")
    return {"value": None if wants_state == "only" else value, "state": state if wants_state else None}


def _gradient_results(call: Call) -> dict[str, Result | None]:
    return {f"{side}_gradient": Result(side) if call.get(f"of_{side}") else None for side in "pq"}


DIVERGENCE = Op(
    "divergence",
    _results,
    _ARGUMENTS,
    ("p", "q", "kind", "axis", "beta", "temperature", "counted", "reduction", "divisor", "backend"),
)
DIVERGENCE_GRADIENT = Op(
    "divergence_gradient",
    _gradient_results,
    f"{_ARGUMENTS}, Tensor state, Tensor value_gradient, bool of_p, bool of_q",
)
