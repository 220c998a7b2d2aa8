// The C entry points of softmax, log_softmax and logsumexp: check, describe, and hand over to a back end.
#include "api/boundary.hpp"
#include "api/target.hpp"
#include "core/describe.hpp"

namespace softly::api {
namespace {

constexpr Growing<softly_options> kOptions{.name = "options",
                                           .first_size = offsetof(softly_options, scale) + sizeof(double),
                                           .defaults = {.size = sizeof(softly_options),
                                                        .axis = -1,
                                                        .axis_count = 0,
                                                        .axes = nullptr,
                                                        .empty = SOFTLY_EMPTY_DEFAULT,
                                                        .scale = 1}};

struct Call {
  int32_t operation;
  const softly_array* x;
  const softly_array* out;
  const softly_options* options;

  [[nodiscard]] std::optional<core::Problem> describe(core::Purpose purpose) const {
    if (operation < SOFTLY_SOFTMAX || operation > SOFTLY_LOGSUMEXP) {
      core::fail(SOFTLY_BAD_VALUE, "operation is ", operation, "; it must be a softly_operation");
    }
    return core::describe(Operation{operation}, x, out, kOptions.read(options), purpose);
  }
};

softly_status run(const Call& call, const softly_target* target) {
  return guarded([&] {
    const auto problem = call.describe(core::Purpose::run);
    const auto [backend, settings] = check_target(target);
    if (problem) backend.run(*problem, settings);
  });
}

}  // namespace
}  // namespace softly::api

using softly::api::Call;
using softly::api::check_target;
using softly::api::guarded;
using softly::core::Purpose;

softly_status softly_default_options(softly_options* options, size_t size) {
  return guarded([&] { softly::api::kOptions.fill(options, size); });
}

softly_status softly_softmax(const softly_array* x, const softly_array* out, const softly_options* options,
                             const softly_target* target) {
  return run(Call{SOFTLY_SOFTMAX, x, out, options}, target);
}

softly_status softly_log_softmax(const softly_array* x, const softly_array* out,
                                 const softly_options* options, const softly_target* target) {
  return run(Call{SOFTLY_LOG_SOFTMAX, x, out, options}, target);
}

softly_status softly_logsumexp(const softly_array* x, const softly_array* out, const softly_options* options,
                               const softly_target* target) {
  return run(Call{SOFTLY_LOGSUMEXP, x, out, options}, target);
}

softly_status softly_explain(int32_t operation, const softly_array* x, const softly_array* out,
                             const softly_options* options, const softly_target* target, const char** text) {
  return guarded([&] {
    const auto problem = Call{operation, x, out, options}.describe(Purpose::plan);
    const auto [backend, settings] = check_target(target);
    softly::api::give_text(text,
                           problem ? backend.explain(*problem, settings) : "nothing; the result is empty");
  });
}

softly_status softly_scratch_size(int32_t operation, const softly_array* x, const softly_array* out,
                                  const softly_options* options, const softly_target* target, size_t* bytes) {
  return guarded([&] {
    if (!bytes) softly::core::fail(SOFTLY_BAD_VALUE, "bytes is NULL; it must point to the size to set");
    const auto problem = Call{operation, x, out, options}.describe(Purpose::plan);
    const auto [backend, settings] = check_target(target);
    *bytes = problem ? backend.scratch_size(*problem, settings) : 0;
  });
}
