"""The ops of cross_entropy and token_stats.

A call with `wants_state` also gives each row's state if that makes its gradient quicker, and else None, or
with `wants_state="or empty"` a state of no numbers. One with `wants_state="only"` gives nothing but the
state. A call that is given a `state` takes its results from that. With `gradient_scale`, cross_entropy
overwrites the logits with their gradient, and a gradient with `out` is written there.
"""

from softly import _core
from softly._ops.op import Call, Op, Result, shape_of

_COMMON = "float? softcap, int ignore_index, int vocab_start, int? vocab_size"
_LOSS = (
    "Tensor target, Tensor? weight, Tensor? divisor, Scalar? divisor_number, int axis, str reduction, "
    f"float label_smoothing, float z_loss, float scale, {_COMMON}"
)
_STATS = f"Tensor tokens, Tensor? temperature, Scalar? temperature_number, {_COMMON}"
_WHOLE = {"vocab_start": 0, "vocab_size": None}
_LOSS_DEFAULTS: Call = {
    "weight": None,
    "ignore_index": -100,
    "label_smoothing": 0.0,
    "z_loss": 0.0,
    "scale": 1.0,
}
_LOSS_DEFAULTS |= {"softcap": None, "divisor": None, **_WHOLE}
_STATS_DEFAULTS = {"temperature": 1.0, "softcap": None, "ignore_index": -100, **_WHOLE}
_STATE_FIELDS = _core.loss_state_length(0)
_TOTAL = Result("logits", (), "working")

# By whether a tensor is on CUDA. Reducing a row this short again costs the gradient less than writing and
# reading its state does.
MOST_CLASSES_WITHOUT_STATE = {True: 1024, False: 24}


def _loss_results(call: Call) -> dict[str, Result | None]:
    wants_state = "state" not in call and call.get("wants_state")
    loss = Result("logits", shape_of(call["target"]), "working") if call["reduction"] == "none" else _TOTAL
    if not wants_state:
        return {"loss": loss, "state": None}
    shape = shape_of(call["logits"]) or (1,)
    axis = call["axis"] % len(shape)
    state = _state(call, shape[:axis] + shape[axis + 1 :], shape[axis], 1)
    return {"loss": None if wants_state == "only" else loss, "state": state}


def _stats_results(call: Call) -> dict[str, Result | None]:
    wants_state = "state" not in call and call.get("wants_state")
    shape, tokens = shape_of(call["logits"]) or (1,), shape_of(call["tokens"])
    rows = shape[:-1]
    state = None
    if wants_state:
        state = _state(call, rows, shape[-1], tokens[-1] if len(tokens) > len(rows) else 1)
    if wants_state == "only":
        return {"logprob": None, "entropy": None, "logsumexp": None, "state": state}
    each_row = Result("logits", rows, "working")
    return {
        "logprob": Result("logits", tokens, "working"),
        "entropy": each_row,
        "logsumexp": each_row,
        "state": state,
    }


def _state(call: Call, rows: tuple[int, ...], classes: int, ids: int) -> Result | None:
    length = _STATE_FIELDS + ids
    most = MOST_CLASSES_WITHOUT_STATE[getattr(call["logits"], "is_cuda", False)]
    if most and call.get("vocab_size") is None:
        # This is int(classes > most). A comparison would tie an exported program to one side of the limit.
        length *= 2 * classes // (classes + most + 1)
        if call["wants_state"] != "or empty" and length == 0:
            return None
    return Result("logits", (*rows, length), "working")


def _gradient_results(_: Call) -> dict[str, Result | None]:
    return {"logits_gradient": Result("logits")}


CROSS_ENTROPY = Op(
    "cross_entropy",
    _loss_results,
    f"Tensor logits, {_LOSS}",
    ("logits", "target", "axis", "reduction", "backend"),
    _LOSS_DEFAULTS,
)
CROSS_ENTROPY_GRADIENT = Op(
    "cross_entropy_gradient",
    _gradient_results,
    f"Tensor logits, Tensor state, Tensor? loss_gradient, {_LOSS}",
    defaults=_LOSS_DEFAULTS,
)
TOKEN_STATS = Op(
    "token_stats",
    _stats_results,
    f"Tensor logits, {_STATS}",
    ("logits", "tokens", "backend"),
    _STATS_DEFAULTS,
)
TOKEN_STATS_GRADIENT = Op(
    "token_stats_gradient",
    _gradient_results,
    "Tensor logits, Tensor state, Tensor? logprob_gradient, Tensor? entropy_gradient, "
    f"Tensor? logsumexp_gradient, {_STATS}",
    defaults=_STATS_DEFAULTS,
)

# Merges `states`, which has those of a split vocabulary's shards along its first axis.
MERGE_STATES = Op("merge_states", lambda call: {"merged": Result("states", call["states"].shape[1:])})

# Turns `logits`, which hold a gradient that was written for `gradient_scale`, into that for `loss_gradient`.
RESCALE_GRADIENT = Op("rescale_gradient", lambda _: {})

# Writes `sums` times `factor` to `out`.
ROUND_GRADIENT = Op("round_gradient", lambda _: {})
