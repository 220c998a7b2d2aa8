// Checks a call on segments, and describes it as one pass with a row for each head of each segment.
#include "core/segments/describe.hpp"

#include <algorithm>

#include "core/arrange.hpp"
#include "core/error.hpp"

namespace softly::core {
namespace {

Counts counts_of(const Layout& list) { return {{list.data, list.dtype}, list.strides[0]}; }

Layout check_offsets(const Layout& offsets) {
  if (offsets.rank == 1 && offsets.count > 0) return offsets;
  refuse_shape(offsets, "it must be [segments + 1]");
}

Layout check_per_item(const Layout& list, int64_t items) {
  if (list.rank == 1 && list.count == items) return list;
  refuse_shape(list, "it must have shape [", items, "], one for each item");
}

void check_index_limits(const Segments& segments) {
  if (std::max(segments.items, segments.count) <= INT32_MAX) return;
  fail(SOFTLY_BAD_VALUE, "index has ", segments.items, " items in ", segments.count,
       " segments; grouping takes at most ", INT32_MAX, " of each");
}

Segments check_segments(const Layout& input, const softly_segments& given, Arrays& arrays) {
  if (input.rank == 0) refuse_shape(input, "it must be [items] or [items, heads...]");
  Segments segments{given.num_segments, input.extents[0], {}, {}, {}};
  const auto per_item = [&](const char* name, const softly_array* list) {
    return counts_of(check_per_item(arrays.read(name, list, Holds::counts), segments.items));
  };
  if (given.offsets || given.order || !given.index) {
    const Layout offsets = check_offsets(arrays.read("offsets", given.offsets, Holds::counts));
    segments.offsets = counts_of(offsets);
    segments.count = offsets.count - 1;
    if (given.num_segments != -1 && given.num_segments != segments.count) {
      fail(SOFTLY_BAD_VALUE, "num_segments is ", given.num_segments, "; with offsets of ", segments.count,
           " segments it must be that or -1");
    }
  } else if (given.num_segments < 0) {
    fail(SOFTLY_BAD_VALUE, "num_segments is ", given.num_segments, "; without offsets it must be at least 0");
  }
  if (given.index) {
    segments.index = per_item("index", given.index);
    check_index_limits(segments);
  }
  if (given.order) segments.order = per_item("order", given.order);
  return segments;
}

class Describer {
 public:
  Describer(const Layout& input, const softly_segments& segments, Arrays& arrays)
      : input_(input),
        segments_(check_segments(input, segments, arrays)),
        empty_is_zero_(check_empty_is_zero(segments.empty, false)) {
    operands_[kInput] = &input_;
  }
  Describer(const Describer&) = delete;
  Describer& operator=(const Describer&) = delete;

  /// `array` has a value for each item, or else for each segment.
  void give(Operand operand, const Layout& array, bool per_item) {
    check_same_type(array, input_);
    Layout wanted = input_;
    if (!per_item) wanted.extents[0] = segments_.count;
    if (!std::ranges::equal(array.shape(), wanted.shape())) {
      refuse_shape(array, "for ", input_.named_shape(), " in ", segments_.count,
                   " segments it must have shape ", list_text(wanted.shape()));
    }
    operands_[operand] = &array;
    if (!per_item) per_segment_ = operand;
  }

  [[nodiscard]] SegmentProblem finish(Settings settings) const {
    settings.empty_is_zero = empty_is_zero_;
    SegmentProblem problem;
    problem.segments = segments_;
    RowProblem& pass = problem.pass;
    arrange(pass, settings, operands_, Axes().set(0));
    problem.heads = pass.rows;
    if (__builtin_mul_overflow(problem.heads, problem.segments.count, &pass.rows)) {
      fail(SOFTLY_BAD_VALUE, "there are ", problem.segments.count, " segments; with ", problem.heads,
           " heads that is too many");
    }

    // The segments are a last dim, which only an operand with a value for each steps along.
    const int last = problem.heads == 1 ? 1 : pass.rank;
    pass.rank = last + 1;
    pass.dims[last] = {problem.segments.count, {}};
    for (const Operand operand : {kInput, kOutput, kUpstream}) {
      pass.dims[0].stride[operand] = 0;
      if (!operands_[operand]) continue;
      const int64_t stride = operands_[operand]->strides[0];
      pass.dims[operand == per_segment_ ? last : 0].stride[operand] = stride;
      const bool continues = last == 1 || pass.dims[1].stride[operand] * problem.heads == stride;
      if (operand == per_segment_ && !continues) pass.evenly_spaced &= ~(1U << operand);
    }
    return problem;
  }

 private:
  Layout input_;
  Segments segments_;
  bool empty_is_zero_;
  Operands operands_{};
  Operand per_segment_ = kOperandCount;
};

}  // namespace

SegmentProblem describe_segments(Operation operation, const softly_array* x, const softly_array* out,
                                 const softly_segments& segments, Arrays& arrays) {
  const Arrays::Entry& input = arrays.read("x", x);
  Describer describer(input, segments, arrays);
  Arrays::Entry& output = arrays.written("out", out);
  const bool per_item = operation != Operation::logsumexp;
  describer.give(kOutput, output, per_item);
  if (per_item) arrays.allow_in_place(output, input);
  return describer.finish({.operation = operation});
}

SegmentProblem describe_segment_gradient(Operation operation, const softly_gradient& gradient,
                                         const softly_segments& segments, Arrays& arrays) {
  if (gradient.bias_gradient || gradient.sink_gradient) {
    fail(SOFTLY_BAD_VALUE, gradient.bias_gradient ? "bias" : "sink",
         "_gradient is given; for segments it must be NULL");
  }
  const bool from_result = operation != Operation::logsumexp;
  const Arrays::Entry& input = from_result ? arrays.read("out", gradient.out) : arrays.read("x", gradient.x);
  Describer describer(input, segments, arrays);
  const Arrays::Entry& upstream = arrays.read("out_gradient", gradient.out_gradient);
  Arrays::Entry& output = arrays.written("x_gradient", gradient.x_gradient);
  describer.give(kUpstream, upstream, from_result);
  describer.give(kOutput, output, true);
  arrays.allow_in_place(output, input);
  if (from_result) arrays.allow_in_place(output, upstream);
  return describer.finish({.operation = operation, .pass = Pass::gradient});
}

SegmentProblem describe_segment_input(const softly_array* x, const softly_segments& segments,
                                      Arrays& arrays) {
  return Describer(arrays.read("x", x), segments, arrays).finish({});
}

Grouping describe_grouping(const softly_array* index, const softly_array* offsets, const softly_array* order,
                           Arrays& arrays) {
  const Layout ids = arrays.read("index", index, Holds::counts);
  if (ids.rank != 1) refuse_shape(ids, "it must be [items]");
  const Layout starts = check_offsets(arrays.written("offsets", offsets, Holds::counts));
  const Layout items = check_per_item(arrays.written("order", order, Holds::counts), ids.count);
  const Segments segments{starts.count - 1, ids.count, counts_of(starts), counts_of(items), counts_of(ids)};
  check_index_limits(segments);
  return {segments};
}

}  // namespace softly::core
