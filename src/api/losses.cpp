// The C entry points of cross-entropy and token statistics: check, describe, and hand over to a back end.
#include "api/boundary.hpp"
#include "api/target.hpp"
#include "core/losses/describe.hpp"
#include "cpu/losses/backend.hpp"
#include "cpu/runtime/float_mode.hpp"
#include "cuda/losses/backend.hpp"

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
using core::Purpose;

loss::LossProblem describe(const softly_loss_arrays* arrays, const softly_loss_options* options,
                           Purpose purpose) {
  return loss::describe(kLossArrays.require(arrays), kLossOptions.read(options), purpose);
}

loss::LossProblem describe(const softly_stats_arrays* arrays, const softly_stats_options* options,
                           Purpose purpose) {
  return loss::describe(kStatsArrays.require(arrays), kStatsOptions.read(options), purpose);
}

/// Calls `body(problem, target)` with the problem that `describe_call` gives.
softly_status with_problem(const softly_target* target, auto describe_call, auto body) {
  return guarded([&] {
    refuse_vulkan(target, "a loss");
    // The checks need it as much as the kernels do, since they round the temperature.
    const cpu::FloatMode mode(cpu::Subnormals::keep);
    const loss::LossProblem problem = describe_call();
    body(problem, check_target(target).settings);
  });
}

softly_status run(const softly_target* target, auto describe_call) {
  return with_problem(
      target, describe_call, [](const loss::LossProblem& problem, const softly_target& where) {
        where.backend == SOFTLY_CUDA ? cuda::run_loss(problem, where) : cpu::run_loss(problem);
      });
}

softly_status scratch_size(const auto* arrays, const auto* options, const softly_target* target,
                           size_t* bytes) {
  return with_problem(
      target, [&] { return describe(arrays, options, Purpose::plan); },
      [&](const loss::LossProblem& problem, const softly_target& where) {
        give_size(bytes, where.backend == SOFTLY_CUDA ? cuda::loss_scratch_size(problem, where) : 0);
      });
}

}  // namespace
}  // namespace softly::api

using namespace softly::api;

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
  return run(target, [&] { return describe(arrays, options, Purpose::run); });
}

softly_status softly_token_stats(const softly_stats_arrays* arrays, const softly_stats_options* options,
                                 const softly_target* target) {
  return run(target, [&] { return describe(arrays, options, Purpose::run); });
}

softly_status softly_cross_entropy_scratch_size(const softly_loss_arrays* arrays,
                                                const softly_loss_options* options,
                                                const softly_target* target, size_t* bytes) {
  return scratch_size(arrays, options, target, bytes);
}

softly_status softly_token_stats_scratch_size(const softly_stats_arrays* arrays,
                                              const softly_stats_options* options,
                                              const softly_target* target, size_t* bytes) {
  return scratch_size(arrays, options, target, bytes);
}

int64_t softly_loss_state_length(int64_t ids) {
  constexpr int64_t kFields = loss::kStatePicked;
  return ids >= 0 && ids <= INT64_MAX - kFields ? kFields + ids : -1;
}

softly_status softly_merge_loss_states(const softly_array* states, const softly_array* merged,
                                       const softly_target* target) {
  return run(target, [&] { return loss::describe_merge(states, merged); });
}

softly_status softly_rescale_loss_gradient(const softly_array* logits_gradient, int32_t axis,
                                           const softly_real_per_row* assumed,
                                           const softly_real_per_row* actual, const softly_target* target) {
  return run(target, [&] { return loss::describe_rescale(logits_gradient, axis, assumed, actual); });
}
