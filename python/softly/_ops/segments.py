"""The ops on segments."""

from softly._ops.op import Call, Op, Result, shape_of


def count_of(call: Call) -> int:
    """The number of segments."""
    if "index" in call:
        return max(call["num_segments"], 0)
    offsets = shape_of(call["offsets"])
    return max(offsets[0] - 1, 0) if offsets else 0


def _results(call: Call) -> dict[str, Result | None]:
    shape = shape_of(call["x"])
    if call["operation"] == "logsumexp" and call["upstream"] is None:
        shape = (count_of(call), *shape[1:])
    return {"out": Result("x", shape)}


def _grouping_results(call: Call) -> dict[str, Result | None]:
    return {
        "offsets": Result("index", (count_of(call) + 1,)),
        "order": Result("index", shape_of(call["index"])),
    }


# With an `upstream` it gives the gradient, and `x` is then the operation's result unless that is logsumexp.
SEGMENT = Op(
    "segment",
    _results,
    "str operation, Tensor x, Tensor offsets, Tensor? order, Tensor? upstream, str? empty=None",
    ("x", "operation", "offsets", "order", "upstream", "backend", "empty"),
)
# The same by an index. It groups the items itself, unless it is given their grouping too.
SEGMENT_BY_INDEX = Op(
    "segment_by_index",
    _results,
    "str operation, Tensor x, Tensor index, SymInt num_segments, "
    "Tensor? offsets, Tensor? order, Tensor? upstream, str? empty=None",
    ("x", "operation", "index", "num_segments", "offsets", "order", "upstream", "backend", "empty"),
)
GROUP_SEGMENTS = Op(
    "group_segments",
    _grouping_results,
    "Tensor index, SymInt num_segments",
    ("index", "num_segments", "backend"),
)
