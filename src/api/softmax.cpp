// The C entry points of softmax, log_softmax, logsumexp and their gradients: check, describe, and hand over
// to a back end.
#include <limits>

#include "api/boundary.hpp"
#include "api/buffers.hpp"
#include "api/gradient.hpp"
#include "api/target.hpp"
#include "core/softmax/describe.hpp"

namespace softly::api {
namespace {

using core::Purpose;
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

/// Each kind of call passes `use` its job, and the index of the pass that explains it.
struct ForwardCall {
  int32_t operation;
  const softly_array* x;
  const softly_array* out;
  const softly_options* options;

  void describe(const softly_target* target, Purpose purpose, auto use) const {
    const bool in_buffers = read_target(target).backend == SOFTLY_VULKAN;
    if (in_buffers) check_target(target);  // only a whole Vulkan target vouches for what `data` points to
    const auto describer = in_buffers ? describe_in_buffers : core::describe;
    auto problem = describer(check_operation(operation), x, out, kOptions.read(options), purpose);
    use(problem ? core::SoftmaxProblem{{&*problem, 1}} : core::SoftmaxProblem{}, 0);
  }
};

struct GradientCall {
  int32_t operation;
  const softly_gradient* gradient;
  const softly_options* options;

  void describe(const softly_target* target, Purpose purpose, auto use) const {
    refuse_vulkan(target, "a gradient");
    auto passes = core::describe_gradient(check_operation(operation), kGradient.require(gradient),
                                          kOptions.read(options), purpose);
    use(core::SoftmaxProblem{passes.passes, passes.temporary_bytes}, passes.main);
  }
};

softly_status run(const auto& call, const softly_target* target) {
  return guarded([&] {
    call.describe(target, Purpose::run, [&](const core::SoftmaxProblem& job, size_t /*main*/) {
      const auto [backend, settings] = check_target(target);
      if (!job.passes.empty()) backend.run(job, settings);
    });
  });
}

softly_status explain(const auto& call, const softly_target* target, const char** text) {
  return guarded([&] {
    call.describe(target, Purpose::plan, [&](const core::SoftmaxProblem& job, size_t main) {
      const auto [backend, settings] = check_target(target);
      if (job.passes.empty()) return give_text(text, "nothing; the result is empty");
      const std::string others =
          job.passes.size() > 1 ? core::text(", one of ", job.passes.size(), " passes") : "";
      give_text(text, backend.explain(job.passes[main], settings) + others);
    });
  });
}

softly_status scratch_size(const auto& call, const softly_target* target, size_t* bytes) {
  return guarded([&] {
    call.describe(target, Purpose::plan, [&](const core::SoftmaxProblem& job, size_t /*main*/) {
      const auto [backend, settings] = check_target(target);
      give_size(bytes, backend.scratch_size(job, settings));
    });
  });
}

}  // namespace
}  // namespace softly::api

using softly::api::ForwardCall;
using softly::api::GradientCall;
using softly::api::guarded;

softly_status softly_default_options(softly_options* options, size_t size) {
  return guarded([&] { softly::api::kOptions.fill(options, size); });
}

softly_status softly_default_gradient(softly_gradient* gradient, size_t size) {
  return guarded([&] { softly::api::kGradient.fill(gradient, size); });
}

softly_status softly_softmax(const softly_array* x, const softly_array* out, const softly_options* options,
                             const softly_target* target) {
  return run(ForwardCall{SOFTLY_SOFTMAX, x, out, options}, target);
}

softly_status softly_log_softmax(const softly_array* x, const softly_array* out,
                                 const softly_options* options, const softly_target* target) {
  return run(ForwardCall{SOFTLY_LOG_SOFTMAX, x, out, options}, target);
}

softly_status softly_logsumexp(const softly_array* x, const softly_array* out, const softly_options* options,
                               const softly_target* target) {
  return run(ForwardCall{SOFTLY_LOGSUMEXP, x, out, options}, target);
}

softly_status softly_softmax_gradient(const softly_gradient* gradient, const softly_options* options,
                                      const softly_target* target) {
  return run(GradientCall{SOFTLY_SOFTMAX, gradient, options}, target);
}

softly_status softly_log_softmax_gradient(const softly_gradient* gradient, const softly_options* options,
                                          const softly_target* target) {
  return run(GradientCall{SOFTLY_LOG_SOFTMAX, gradient, options}, target);
}

softly_status softly_logsumexp_gradient(const softly_gradient* gradient, const softly_options* options,
                                        const softly_target* target) {
  return run(GradientCall{SOFTLY_LOGSUMEXP, gradient, options}, target);
}

softly_status softly_explain(int32_t operation, const softly_array* x, const softly_array* out,
                             const softly_options* options, const softly_target* target, const char** text) {
  return explain(ForwardCall{operation, x, out, options}, target, text);
}

softly_status softly_scratch_size(int32_t operation, const softly_array* x, const softly_array* out,
                                  const softly_options* options, const softly_target* target, size_t* bytes) {
  return scratch_size(ForwardCall{operation, x, out, options}, target, bytes);
}

softly_status softly_explain_gradient(int32_t operation, const softly_gradient* gradient,
                                      const softly_options* options, const softly_target* target,
                                      const char** text) {
  return explain(GradientCall{operation, gradient, options}, target, text);
}

softly_status softly_gradient_scratch_size(int32_t operation, const softly_gradient* gradient,
                                           const softly_options* options, const softly_target* target,
                                           size_t* bytes) {
  return scratch_size(GradientCall{operation, gradient, options}, target, bytes);
}
