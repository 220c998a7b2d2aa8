// The C entry points of the operations on segments.
#include "api/call.hpp"
#include "core/segments/describe.hpp"

namespace softly::api {
namespace {

constexpr Growing<softly_segments> kSegments{
    .name = "segments",
    .defaults = {sizeof(softly_segments), nullptr, nullptr, nullptr, -1, SOFTLY_EMPTY_DEFAULT}};

softly_status forward(Operation operation, const softly_array* x, const softly_array* out,
                      const softly_segments* segments, const softly_target* target) {
  return run(table::kSegments, target, [&](core::Arrays& arrays) {
    return core::describe_segments(operation, x, out, kSegments.read(segments), arrays);
  });
}

softly_status backward(Operation operation, const softly_gradient* gradient, const softly_segments* segments,
                       const softly_target* target) {
  return run(table::kSegments, target, [&](core::Arrays& arrays) {
    return core::describe_segment_gradient(operation, kGradient.require(gradient), kSegments.read(segments),
                                           arrays);
  });
}

auto input(const softly_array* x, const softly_segments* segments) {
  return
      [=](core::Arrays& arrays) { return core::describe_segment_input(x, kSegments.read(segments), arrays); };
}

auto grouping(const softly_array* index, const softly_array* offsets, const softly_array* order) {
  return [=](core::Arrays& arrays) { return core::describe_grouping(index, offsets, order, arrays); };
}

}  // namespace
}  // namespace softly::api

using namespace softly::api;
using softly::Operation;
namespace table = softly::table;

softly_status softly_default_segments(softly_segments* segments, size_t size) {
  return guarded([&] { kSegments.fill(segments, size); });
}

softly_status softly_segment_softmax(const softly_array* x, const softly_array* out,
                                     const softly_segments* segments, const softly_target* target) {
  return forward(Operation::softmax, x, out, segments, target);
}

softly_status softly_segment_softmax_gradient(const softly_gradient* gradient,
                                              const softly_segments* segments, const softly_target* target) {
  return backward(Operation::softmax, gradient, segments, target);
}

softly_status softly_segment_log_softmax(const softly_array* x, const softly_array* out,
                                         const softly_segments* segments, const softly_target* target) {
  return forward(Operation::log_softmax, x, out, segments, target);
}

softly_status softly_segment_log_softmax_gradient(const softly_gradient* gradient,
                                                  const softly_segments* segments,
                                                  const softly_target* target) {
  return backward(Operation::log_softmax, gradient, segments, target);
}

softly_status softly_segment_logsumexp(const softly_array* x, const softly_array* out,
                                       const softly_segments* segments, const softly_target* target) {
  return forward(Operation::logsumexp, x, out, segments, target);
}

softly_status softly_segment_logsumexp_gradient(const softly_gradient* gradient,
                                                const softly_segments* segments,
                                                const softly_target* target) {
  return backward(Operation::logsumexp, gradient, segments, target);
}

softly_status softly_group_segments(const softly_array* index, const softly_array* offsets,
                                    const softly_array* order, const softly_target* target) {
  return run(table::kGrouping, target, grouping(index, offsets, order));
}

softly_status softly_segment_scratch_size(const softly_array* x, const softly_segments* segments,
                                          const softly_target* target, size_t* bytes) {
  return scratch_size(table::kSegments, target, bytes, input(x, segments));
}

softly_status softly_group_segments_scratch_size(const softly_array* index, const softly_array* offsets,
                                                 const softly_array* order, const softly_target* target,
                                                 size_t* bytes) {
  return scratch_size(table::kGrouping, target, bytes, grouping(index, offsets, order));
}

softly_status softly_explain_segments(const softly_array* x, const softly_segments* segments,
                                      const softly_target* target, const char** text) {
  return explain(table::kSegments, target, text, input(x, segments));
}

softly_status softly_explain_group_segments(const softly_array* index, const softly_array* offsets,
                                            const softly_array* order, const softly_target* target,
                                            const char** text) {
  return explain(table::kGrouping, target, text, grouping(index, offsets, order));
}
