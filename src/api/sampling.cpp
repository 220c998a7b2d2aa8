// The C entry points of sampling: check, describe, and hand over to a back end.
#include "api/boundary.hpp"
#include "api/target.hpp"
#include "core/sampling/describe.hpp"
#include "cpu/runtime/float_mode.hpp"
#include "cpu/sampling/backend.hpp"
#include "cuda/sampling/backend.hpp"

namespace softly::api {
namespace {

constexpr Growing<softly_sampling> kSampling{.name = "sampling",
                                             .defaults = {.size = sizeof(softly_sampling),
                                                          .temperature = {nullptr, 1},
                                                          .top_k = {nullptr, 0},
                                                          .top_p = {nullptr, 1},
                                                          .min_p = {nullptr, 0},
                                                          .bias = nullptr,
                                                          .allowed = nullptr,
                                                          .prompt = nullptr,
                                                          .history = nullptr,
                                                          .repetition_penalty = {nullptr, 1},
                                                          .frequency_penalty = {nullptr, 0},
                                                          .presence_penalty = {nullptr, 0},
                                                          .uniform = nullptr,
                                                          .seed = nullptr,
                                                          .step = nullptr,
                                                          .invalid_token = -1}};

constexpr Growing<softly_details> kDetails{
    .name = "details",
    .defaults = {sizeof(softly_details), SOFTLY_LOGPROBS_RAW, nullptr, nullptr, nullptr, nullptr, nullptr}};

struct SampleCall {
  const softly_array* logits;
  const softly_array* tokens;
  const softly_details* details;
  const softly_sampling* sampling;
  const softly_target* target;

  /// Calls `body(problem, target)`, unless the batch is empty.
  void describe(core::Purpose purpose, auto body) const {
    refuse_vulkan(target, "sampling");
    // The checks need it as much as the kernels do, since they round the parameters.
    const cpu::FloatMode mode(cpu::Subnormals::keep);
    const auto problem =
        core::describe_sampling(logits, tokens, kDetails.read(details), kSampling.read(sampling), purpose);
    const softly_target settings = check_target(target).settings;
    if (problem) body(*problem, settings);
  }

  void run() const {
    describe(core::Purpose::run, [](const core::SampleProblem& problem, const softly_target& where) {
      where.backend == SOFTLY_CUDA ? cuda::sample(problem, where) : cpu::sample(problem);
    });
  }

  [[nodiscard]] size_t scratch_size() const {
    size_t bytes = 0;
    describe(core::Purpose::plan, [&](const core::SampleProblem& problem, const softly_target& where) {
      if (where.backend == SOFTLY_CUDA) bytes = cuda::sample_scratch_size(problem, where);
    });
    return bytes;
  }
};

}  // namespace
}  // namespace softly::api

using softly::api::guarded;
using softly::api::SampleCall;

softly_status softly_default_sampling(softly_sampling* sampling, size_t size) {
  return guarded([&] { softly::api::kSampling.fill(sampling, size); });
}

softly_status softly_default_details(softly_details* details, size_t size) {
  return guarded([&] { softly::api::kDetails.fill(details, size); });
}

softly_status softly_sample(const softly_array* logits, const softly_array* tokens,
                            const softly_sampling* sampling, const softly_target* target) {
  return guarded([&] { SampleCall{logits, tokens, nullptr, sampling, target}.run(); });
}

softly_status softly_sample_details(const softly_array* logits, const softly_array* tokens,
                                    const softly_details* details, const softly_sampling* sampling,
                                    const softly_target* target) {
  return guarded([&] {
    softly::api::kDetails.require(details);
    SampleCall{logits, tokens, details, sampling, target}.run();
  });
}

softly_status softly_sample_scratch_size(const softly_array* logits, const softly_array* tokens,
                                         const softly_details* details, const softly_sampling* sampling,
                                         const softly_target* target, size_t* bytes) {
  return guarded([&] {
    softly::api::give_size(bytes, SampleCall{logits, tokens, details, sampling, target}.scratch_size());
  });
}
