// The C entry points of cross-entropy and token statistics.
#include "api/call.hpp"
#include "core/losses/describe.hpp"

namespace softly::api {
namespace {

constexpr int64_t kIgnoreIndex = -100;

constexpr Growing<softly_loss_options> kLossOptions{.name = "loss_options",
                                                    .defaults = {.size = sizeof(softly_loss_options),
                                                                 .axis = -1,
                                                                 .reduction = SOFTLY_REDUCTION_MEAN,
                                                                 .weight = nullptr,
                                                                 .ignore_index = kIgnoreIndex,
                                                                 .label_smoothing = 0,
                                                                 .z_loss = 0,
                                                                 .scale = 1,
                                                                 .softcap = 0,
                                                                 .divisor = nullptr,
                                                                 .vocab_start = 0,
                                                                 .vocab_size = 0}};

constexpr Growing<softly_loss_arrays> kLossArrays{
    .name = "loss_arrays",
    .defaults = {
        sizeof(softly_loss_arrays), nullptr, nullptr, nullptr, nullptr, {nullptr, 1}, nullptr, nullptr}};

constexpr Growing<softly_stats_options> kStatsOptions{.name = "stats_options",
                                                      .defaults = {.size = sizeof(softly_stats_options),
                                                                   .softcap = 0,
                                                                   .temperature = {nullptr, 1},
                                                                   .ignore_index = kIgnoreIndex,
                                                                   .vocab_start = 0,
                                                                   .vocab_size = 0}};

constexpr Growing<softly_stats_arrays> kStatsArrays{
    .name = "stats_arrays",
    .defaults = {sizeof(softly_stats_arrays), nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr,
                 nullptr, nullptr, nullptr, nullptr}};

namespace loss = core::loss;

auto described(const softly_loss_arrays* arrays, const softly_loss_options* options) {
  return [=](core::Arrays& list) {
    return loss::describe(kLossArrays.require(arrays), kLossOptions.read(options), list);
  };
}

auto described(const softly_stats_arrays* arrays, const softly_stats_options* options) {
  return [=](core::Arrays& list) {
    return loss::describe(kStatsArrays.require(arrays), kStatsOptions.read(options), list);
  };
}

}  // namespace
}  // namespace softly::api

using namespace softly::api;
using softly::core::Arrays;
using softly::table::kLosses;

softly_status softly_default_loss_options(softly_loss_options* options, size_t size) {
  return guarded([&] { kLossOptions.fill(options, size); });
}

softly_status softly_default_loss_arrays(softly_loss_arrays* arrays, size_t size) {
  return guarded([&] { kLossArrays.fill(arrays, size); });
}

softly_status softly_default_stats_options(softly_stats_options* options, size_t size) {
  return guarded([&] { kStatsOptions.fill(options, size); });
}

softly_status softly_default_stats_arrays(softly_stats_arrays* arrays, size_t size) {
  return guarded([&] { kStatsArrays.fill(arrays, size); });
}

softly_status softly_cross_entropy(const softly_loss_arrays* arrays, const softly_loss_options* options,
                                   const softly_target* target) {
  return run(kLosses, target, described(arrays, options));
}

softly_status softly_token_stats(const softly_stats_arrays* arrays, const softly_stats_options* options,
                                 const softly_target* target) {
  return run(kLosses, target, described(arrays, options));
}

softly_status softly_cross_entropy_scratch_size(const softly_loss_arrays* arrays,
                                                const softly_loss_options* options,
                                                const softly_target* target, size_t* bytes) {
  return scratch_size(kLosses, target, bytes, described(arrays, options));
}

softly_status softly_token_stats_scratch_size(const softly_stats_arrays* arrays,
                                              const softly_stats_options* options,
                                              const softly_target* target, size_t* bytes) {
  return scratch_size(kLosses, target, bytes, described(arrays, options));
}

softly_status softly_explain_cross_entropy(const softly_loss_arrays* arrays,
                                           const softly_loss_options* options, const softly_target* target,
                                           const char** text) {
  return explain(kLosses, target, text, described(arrays, options));
}

softly_status softly_explain_token_stats(const softly_stats_arrays* arrays,
                                         const softly_stats_options* options, const softly_target* target,
                                         const char** text) {
  return explain(kLosses, target, text, described(arrays, options));
}

int64_t softly_loss_state_length(int64_t ids) {
  constexpr int64_t kFields = loss::kStatePicked;
  return ids >= 0 && ids <= INT64_MAX - kFields ? kFields + ids : -1;
}

softly_status softly_merge_loss_states(const softly_array* states, const softly_array* merged,
                                       const softly_target* target) {
  return run(kLosses, target, [&](Arrays& list) { return loss::describe_merge(states, merged, list); });
}

softly_status softly_rescale_loss_gradient(const softly_array* logits_gradient, int32_t axis,
                                           const softly_real_per_row* assumed,
                                           const softly_real_per_row* actual, const softly_target* target) {
  return run(kLosses, target, [&](Arrays& list) {
    return loss::describe_rescale(logits_gradient, axis, assumed, actual, list);
  });
}

softly_status softly_round_gradient(const softly_array* sums, const softly_real_per_row* factor,
                                    const softly_array* gradient, const softly_target* target) {
  return run(kLosses, target,
             [&](Arrays& list) { return loss::describe_rounding(sums, factor, gradient, list); });
}
