"""The ops of sample, sample_details and verify_draft."""

from softly._ops.op import Call, Op, Result, shape_of

_TABLES = ("bias", "bias_ids", "bias_values", "allowed", "prompt", "history")
PER_ROW = (
    *("temperature", "top_k", "top_p", "min_p", "filter_temperature"),
    *("repetition_penalty", "frequency_penalty", "presence_penalty", "uniform", "seed", "step"),
)
SETTINGS = (*_TABLES, *PER_ROW, "row", "invalid_token", "backend")
_ARGUMENTS = ", ".join(
    [
        *(f"Tensor? {name}" for name in _TABLES),
        *(f"Tensor? {name}, Scalar? {name}_number" for name in PER_ROW),
        "int? invalid_token, Tensor? row",
    ]
)


def is_fresh(call: Call) -> bool:
    """Whether the call leaves its random numbers to the system or the framework."""
    return all(call.get(name) is None for name in ("seed", "step", "uniform", "row"))


def is_greedy(call: Call) -> bool:
    """Whether the call's numbers alone show that its tokens do not depend on the random ones."""
    settings = (call.get("temperature"), 0), (call.get("top_k"), 1)
    return any(not hasattr(given, "shape") and given == greedy for given, greedy in settings)


def _results(call: Call) -> dict[str, Result | None]:
    return {"tokens": Result("logits", shape_of(call["logits"])[:-1], "int64")}


def _detailed_results(call: Call) -> dict[str, Result | None]:
    shape = shape_of(call["logits"])
    rows, top = shape[:-1], (*shape[:-1], call["top_n"])
    return {
        **_results(call),
        "logprob": Result("logits", rows, "float32"),
        "rank": Result("logits", rows, "int64"),
        "top_tokens": Result("logits", top, "int64"),
        "top_logprobs": Result("logits", top, "float32"),
        "probs": Result("logits", shape, "float32") if call["probs"] else None,
    }


def _verified_results(call: Call) -> dict[str, Result | None]:
    shape = shape_of(call["logits"])
    return {"tokens": Result("logits", shape[:-1], "int64"), "count": Result("logits", shape[:-2], "int64")}


SAMPLE = Op("sample", _results, f"Tensor logits, {_ARGUMENTS}", ("logits", "out"))
SAMPLE_DETAILS = Op(
    "sample_details",
    _detailed_results,
    f"Tensor logits, int top_n, bool probs, str logprobs, {_ARGUMENTS}",
    ("logits", "out", "top_n", "probs", "logprobs"),
)
VERIFY_DRAFT = Op(
    "verify_draft",
    _verified_results,
    f"Tensor logits, Tensor draft_tokens, Tensor? draft_logits, {_ARGUMENTS}",
    ("logits", "draft_tokens", "draft_logits"),
)
