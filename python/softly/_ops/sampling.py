"""The ops of sample and sample_details."""

from softly._ops.op import Call, Op, Result, shape_of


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


SAMPLE = Op("sample", _results, required=("logits", "out"))
SAMPLE_DETAILS = Op(
    "sample_details", _detailed_results, required=("logits", "out", "top_n", "probs", "logprobs")
)
