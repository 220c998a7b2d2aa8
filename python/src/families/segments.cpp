#include "segment.hpp"

#include <softly/segment.h>

#include <algorithm>

#include "arguments.hpp"
#include "borrower.hpp"

namespace softly::python {
namespace {

// In the order of softly_operation.
constexpr std::array kOperations{softly_segment_softmax, softly_segment_log_softmax,
                                 softly_segment_logsumexp};
constexpr std::array kGradients{softly_segment_softmax_gradient, softly_segment_log_softmax_gradient,
                                softly_segment_logsumexp_gradient};

/// `like`'s type and shape, but for the first extent.
Array allocate(const Framework& framework, const Array& like, int64_t first_extent) {
  Format format{.dtype = like.dtype, .rank = like.rank, .shape = like.shape};
  format.shape[0] = first_extent;
  return framework.allocate(like, format.dense());
}

}  // namespace

nb::object segment(nb::handle operation, nb::handle x, nb::handle offsets, nb::handle order,
                   nb::handle upstream) {
  const Operation which = parse_operation(operation);
  const Framework& framework = framework_of(x);
  const Array input = framework.borrow("x", x, Access::read);
  Borrower borrower(framework, input, "x");
  softly_segments segments;
  check(softly_default_segments(&segments, sizeof segments));
  segments.offsets = borrower.borrow("offsets", offsets, Access::read_counts);
  segments.order = borrower.borrow("order", order, Access::read_counts);
  softly_gradient gradient;
  check(softly_default_gradient(&gradient, sizeof gradient));
  gradient.out_gradient = borrower.borrow("the result's gradient", upstream, Access::read_reals);

  // The library refuses offsets of any other shape.
  const bool per_segment = which == Operation::logsumexp && !gradient.out_gradient && segments.offsets &&
                           segments.offsets->rank == 1;
  const Array result = allocate(
      framework, input, per_segment ? std::max<int64_t>(segments.offsets->shape[0] - 1, 0) : input.shape[0]);
  const softly_array from = input.c_array();
  const softly_array to = result.c_array();
  (which == Operation::logsumexp ? gradient.x : gradient.out) = &from;
  gradient.x_gradient = &to;
  launch_on(framework, input.device, input.count() + result.count(), [&](const softly_target& target) {
    check(gradient.out_gradient ? kGradients[size_t(which)](&gradient, &segments, &target)
                                : kOperations[size_t(which)](&from, &to, &segments, &target));
  });
  return framework.deliver(result);
}

nb::tuple group_segments(nb::handle index, nb::handle num_segments) {
  const int32_t count = parse_integer("num_segments", num_segments, "an integer");
  if (count < 0) fail(SOFTLY_BAD_VALUE, "num_segments is ", count, "; it must not be negative");
  const Framework& framework = framework_of(index);
  const Array ids = framework.borrow("index", index, Access::read_counts);
  const Array offsets = allocate(framework, ids, ids.rank == 1 ? int64_t{count} + 1 : 0);
  const Array order = allocate(framework, ids, ids.shape[0]);
  const std::array views{ids.c_array(), offsets.c_array(), order.c_array()};
  launch_on(framework, ids.device, ids.count() + count, [&](const softly_target& target) {
    check(softly_group_segments(views.data(), &views[1], &views[2], &target));
  });
  return nb::make_tuple(framework.deliver(offsets), framework.deliver(order));
}

}  // namespace softly::python
