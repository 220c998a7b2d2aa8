// The operations on segments, their gradients, and the grouping of an index.
#include <softly/segment.h>

#include "families/families.hpp"

namespace softly::python {
namespace {

/// An operation reads `gradient`'s x and writes its x_gradient, unless there is an out_gradient.
softly_status run(int32_t operation, const softly_gradient* gradient, const softly_segments* segments,
                  const softly_target* target) {
  // In the order of softly_operation.
  constexpr std::array kOperations{softly_segment_softmax, softly_segment_log_softmax,
                                   softly_segment_logsumexp};
  constexpr std::array kGradients{softly_segment_softmax_gradient, softly_segment_log_softmax_gradient,
                                  softly_segment_logsumexp_gradient};
  return gradient->out_gradient ? kGradients[operation](gradient, segments, target)
                                : kOperations[operation](gradient->x, gradient->x_gradient, segments, target);
}

constexpr auto kExplain = [](int32_t /*operation*/, const softly_gradient* gradient, auto... others) {
  return softly_explain_segments(gradient->x, others...);
};

int32_t parse_num_segments(Call& call) {
  const int32_t count = parse_integer("num_segments", call["num_segments"], "an integer");
  if (count < 0) fail(SOFTLY_BAD_VALUE, "num_segments is ", count, "; it must not be negative");
  return count;
}

nb::object segment(Call& call) {
  const Operation operation = parse_operation(call["operation"]);
  const softly_array* x = call.input("x", Access::read);
  softly_segments segments = defaults(softly_default_segments);
  segments.index = call.array("index", Access::read_counts);
  if (segments.index) segments.num_segments = parse_num_segments(call);
  segments.offsets = call.array("offsets", Access::read_counts);
  segments.order = call.array("order", Access::read_counts);
  segments.empty = parse_empty(call["empty"]);
  softly_gradient gradient = defaults(softly_default_gradient);
  gradient.out_gradient = call.array("upstream", Access::read_reals);
  gradient.x = gradient.out = x;
  gradient.x_gradient = call.result("out");
  return call.finish<run, kExplain>(int32_t(operation), &gradient, &segments);
}

nb::object group_segments(Call& call) {
  parse_num_segments(call);
  const softly_array* index = call.input("index", Access::read_counts);
  const softly_array* offsets = call.result("offsets");
  const softly_array* order = call.result("order");
  return call.finish<softly_group_segments, softly_explain_group_segments>(index, offsets, order);
}

}  // namespace

Entries segment_entries() {
  return {{"segment", segment}, {"segment_by_index", segment}, {"group_segments", group_segments}};
}

}  // namespace softly::python
