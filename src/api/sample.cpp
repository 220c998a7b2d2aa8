// The C entry points of sampling: check, describe, and hand over to a back end.
#include "api/boundary.hpp"
#include "api/target.hpp"
#include "core/describe_sampling.hpp"
#include "cpu/float_mode.hpp"
#include "cpu/sampling/backend.hpp"

namespace softly::api {
namespace {

constexpr Growing<softly_sampling> kSampling{
    .name = "sampling",
    .first_size = offsetof(softly_sampling, invalid_token) + sizeof(int64_t),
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
    .first_size = offsetof(softly_details, probs) + sizeof(void*),
    .defaults = {sizeof(softly_details), SOFTLY_LOGPROBS_RAW, nullptr, nullptr, nullptr, nullptr, nullptr}};

void sample(const softly_array* logits, const softly_array* tokens, const softly_details* details,
            const softly_sampling* sampling, const softly_target* target) {
  refuse_vulkan(target, "sampling");
  // The checks need it as much as the kernels do, since they round the parameters.
  const cpu::FloatMode mode(cpu::Subnormals::keep);
  const auto problem =
      core::describe_sampling(logits, tokens, kDetails.read(details), kSampling.read(sampling));
  if (read_target(target).backend == SOFTLY_CUDA) {
    core::fail(SOFTLY_UNAVAILABLE,
               "sampling is unavailable on the cuda back end: it runs only on the cpu, from host memory");
  }
  check_target(target);
  if (problem) cpu::sample(*problem);
}

}  // namespace
}  // namespace softly::api

using softly::api::guarded;

softly_status softly_default_sampling(softly_sampling* sampling, size_t size) {
  return guarded([&] { softly::api::kSampling.fill(sampling, size); });
}

softly_status softly_default_details(softly_details* details, size_t size) {
  return guarded([&] { softly::api::kDetails.fill(details, size); });
}

softly_status softly_sample(const softly_array* logits, const softly_array* tokens,
                            const softly_sampling* sampling, const softly_target* target) {
  return guarded([&] { softly::api::sample(logits, tokens, nullptr, sampling, target); });
}

softly_status softly_sample_details(const softly_array* logits, const softly_array* tokens,
                                    const softly_details* details, const softly_sampling* sampling,
                                    const softly_target* target) {
  return guarded([&] {
    if (!details) softly::core::fail(SOFTLY_BAD_VALUE, "details is NULL; it must point to a softly_details");
    softly::api::sample(logits, tokens, details, sampling, target);
  });
}
