// The C entry points of the KL and JS divergences.
#include "api/call.hpp"
#include "core/divergences/describe.hpp"

namespace softly::api {
namespace {

constexpr Growing<softly_divergence_options> kOptions{.name = "divergence_options",
                                                      .defaults = {.size = sizeof(softly_divergence_options),
                                                                   .axis = -1,
                                                                   .reduction = SOFTLY_REDUCTION_MEAN,
                                                                   .beta = core::divergence::kDefaultBeta,
                                                                   .temperature = {nullptr, 1},
                                                                   .divisor = nullptr,
                                                                   .p_scale = 1,
                                                                   .p_softcap = 0,
                                                                   .q_scale = 1,
                                                                   .q_softcap = 0}};

constexpr Growing<softly_divergence_arrays> kArrays{.name = "divergence_arrays",
                                                    .defaults = {sizeof(softly_divergence_arrays),
                                                                 nullptr,
                                                                 nullptr,
                                                                 nullptr,
                                                                 nullptr,
                                                                 nullptr,
                                                                 nullptr,
                                                                 {nullptr, 1},
                                                                 nullptr,
                                                                 nullptr,
                                                                 nullptr}};

auto described(int32_t kind, const softly_divergence_arrays* arrays,
               const softly_divergence_options* options) {
  return [=](core::Arrays& list) {
    return core::divergence::describe(kind, kArrays.require(arrays), kOptions.read(options), list);
  };
}

}  // namespace
}  // namespace softly::api

using namespace softly::api;
using softly::table::kDivergences;

softly_status softly_default_divergence_options(softly_divergence_options* options, size_t size) {
  return guarded([&] { kOptions.fill(options, size); });
}

softly_status softly_default_divergence_arrays(softly_divergence_arrays* arrays, size_t size) {
  return guarded([&] { kArrays.fill(arrays, size); });
}

softly_status softly_kl_divergence(const softly_divergence_arrays* arrays,
                                   const softly_divergence_options* options, const softly_target* target) {
  return run(kDivergences, target, described(SOFTLY_KL, arrays, options));
}

softly_status softly_js_divergence(const softly_divergence_arrays* arrays,
                                   const softly_divergence_options* options, const softly_target* target) {
  return run(kDivergences, target, described(SOFTLY_JS, arrays, options));
}

softly_status softly_divergence_scratch_size(int32_t kind, const softly_divergence_arrays* arrays,
                                             const softly_divergence_options* options,
                                             const softly_target* target, size_t* bytes) {
  return scratch_size(kDivergences, target, bytes, described(kind, arrays, options));
}

softly_status softly_explain_divergence(int32_t kind, const softly_divergence_arrays* arrays,
                                        const softly_divergence_options* options, const softly_target* target,
                                        const char** text) {
  return explain(kDivergences, target, text, described(kind, arrays, options));
}

int64_t softly_divergence_state_length(void) { return softly::core::divergence::kStateLength; }
