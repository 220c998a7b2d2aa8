// The C entry points of the operations on segments: check, describe, and hand over to a back end.
#include "api/gradient.hpp"
#include "api/target.hpp"
#include "core/segments/describe.hpp"
#include "cpu/segments/backend.hpp"
#include "cuda/segments/backend.hpp"

namespace softly::api {
namespace {

constexpr Growing<softly_segments> kSegments{.name = "segments",
                                             .defaults = {sizeof(softly_segments), nullptr, nullptr}};

/// Calls `body(problem, target)` with the problem that `describe` gives.
softly_status with_problem(const softly_target* target, auto describe, auto body) {
  return guarded([&] {
    refuse_vulkan(target, "a call on segments");
    const auto problem = describe();
    body(problem, check_target(target).settings);
  });
}

softly_status run(const softly_target* target, auto describe) {
  return with_problem(target, describe, [](const auto& problem, const softly_target& where) {
    where.backend == SOFTLY_CUDA ? cuda::run(problem, where) : cpu::run(problem);
  });
}

softly_status scratch_size(const softly_target* target, size_t* bytes, auto describe) {
  return with_problem(target, describe, [&](const auto& problem, const softly_target& where) {
    give_size(bytes, where.backend == SOFTLY_CUDA ? cuda::scratch_size(problem, where) : 0);
  });
}

softly_status forward(Operation operation, const softly_array* x, const softly_array* out,
                      const softly_segments* segments, const softly_target* target) {
  return run(target, [&] { return core::describe_segments(operation, x, out, kSegments.read(segments)); });
}

softly_status backward(Operation operation, const softly_gradient* gradient, const softly_segments* segments,
                       const softly_target* target) {
  return run(target, [&] {
    return core::describe_segment_gradient(operation, kGradient.require(gradient), kSegments.read(segments));
  });
}

}  // namespace
}  // namespace softly::api

using namespace softly::api;
using softly::Operation;
namespace core = softly::core;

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
  return run(target, [&] { return core::describe_grouping(index, offsets, order, core::Purpose::run); });
}

softly_status softly_segment_scratch_size(const softly_array* x, const softly_segments* segments,
                                          const softly_target* target, size_t* bytes) {
  return scratch_size(target, bytes,
                      [&] { return core::describe_segment_input(x, kSegments.read(segments)); });
}

softly_status softly_group_segments_scratch_size(const softly_array* index, const softly_array* offsets,
                                                 const softly_array* order, const softly_target* target,
                                                 size_t* bytes) {
  return scratch_size(target, bytes,
                      [&] { return core::describe_grouping(index, offsets, order, core::Purpose::plan); });
}
