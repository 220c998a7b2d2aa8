// The C entry points of softmax, log_softmax, logsumexp and their gradients.
#include <limits>

#include "api/call.hpp"
#include "core/softmax/describe.hpp"

namespace softly::api {
namespace {

using core::Settings;

constexpr Growing<softly_options> kOptions{
    .name = "options",
    .defaults = {.size = sizeof(softly_options),
                 .axis = -1,
                 .axis_count = 0,
                 .axes = nullptr,
                 .empty = SOFTLY_EMPTY_DEFAULT,
                 .scale = {nullptr, 1},
                 .softcap = 0,
                 .bias = nullptr,
                 .bias_scale = {nullptr, 1},
                 .where = nullptr,
                 .lengths = {nullptr, Settings::kAnyLength},
                 .causal = 0,
                 .window = 0,
                 .query_start = {nullptr, std::numeric_limits<int64_t>::min()},
                 .sink = {nullptr, Settings::kNoSink}}};

Operation check_operation(int32_t operation) {
  if (operation < SOFTLY_SOFTMAX || operation > SOFTLY_LOGSUMEXP) {
    core::fail(SOFTLY_BAD_VALUE, "operation is ", operation, "; it must be a softly_operation");
  }
  return Operation{operation};
}

auto forward(int32_t operation, const softly_array* x, const softly_array* out,
             const softly_options* options) {
  return [=](core::Arrays& arrays) {
    return core::describe(check_operation(operation), x, out, kOptions.read(options), arrays);
  };
}

auto backward(int32_t operation, const softly_gradient* gradient, const softly_options* options) {
  return [=](core::Arrays& arrays) {
    return core::describe_gradient(check_operation(operation), kGradient.require(gradient),
                                   kOptions.read(options), arrays);
  };
}

}  // namespace
}  // namespace softly::api

using namespace softly::api;
using softly::table::kSoftmax;

softly_status softly_default_options(softly_options* options, size_t size) {
  return guarded([&] { kOptions.fill(options, size); });
}

softly_status softly_default_gradient(softly_gradient* gradient, size_t size) {
  return guarded([&] { kGradient.fill(gradient, size); });
}

softly_status softly_softmax(const softly_array* x, const softly_array* out, const softly_options* options,
                             const softly_target* target) {
  return run(kSoftmax, target, forward(SOFTLY_SOFTMAX, x, out, options));
}

softly_status softly_log_softmax(const softly_array* x, const softly_array* out,
                                 const softly_options* options, const softly_target* target) {
  return run(kSoftmax, target, forward(SOFTLY_LOG_SOFTMAX, x, out, options));
}

softly_status softly_logsumexp(const softly_array* x, const softly_array* out, const softly_options* options,
                               const softly_target* target) {
  return run(kSoftmax, target, forward(SOFTLY_LOGSUMEXP, x, out, options));
}

softly_status softly_softmax_gradient(const softly_gradient* gradient, const softly_options* options,
                                      const softly_target* target) {
  return run(kSoftmax, target, backward(SOFTLY_SOFTMAX, gradient, options));
}

softly_status softly_log_softmax_gradient(const softly_gradient* gradient, const softly_options* options,
                                          const softly_target* target) {
  return run(kSoftmax, target, backward(SOFTLY_LOG_SOFTMAX, gradient, options));
}

softly_status softly_logsumexp_gradient(const softly_gradient* gradient, const softly_options* options,
                                        const softly_target* target) {
  return run(kSoftmax, target, backward(SOFTLY_LOGSUMEXP, gradient, options));
}

softly_status softly_explain(int32_t operation, const softly_array* x, const softly_array* out,
                             const softly_options* options, const softly_target* target, const char** text) {
  return explain(kSoftmax, target, text, forward(operation, x, out, options));
}

softly_status softly_scratch_size(int32_t operation, const softly_array* x, const softly_array* out,
                                  const softly_options* options, const softly_target* target, size_t* bytes) {
  return scratch_size(kSoftmax, target, bytes, forward(operation, x, out, options));
}

softly_status softly_explain_gradient(int32_t operation, const softly_gradient* gradient,
                                      const softly_options* options, const softly_target* target,
                                      const char** text) {
  return explain(kSoftmax, target, text, backward(operation, gradient, options));
}

softly_status softly_gradient_scratch_size(int32_t operation, const softly_gradient* gradient,
                                           const softly_options* options, const softly_target* target,
                                           size_t* bytes) {
  return scratch_size(kSoftmax, target, bytes, backward(operation, gradient, options));
}
