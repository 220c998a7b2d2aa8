// The C entry points of sampling.
#include "api/call.hpp"
#include "core/sampling/describe.hpp"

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
                                                          .invalid_token = -1,
                                                          .bias_ids = nullptr,
                                                          .bias_values = nullptr,
                                                          .filter_temperature = nullptr,
                                                          .row = nullptr}};

constexpr Growing<softly_details> kDetails{
    .name = "details",
    .defaults = {sizeof(softly_details), SOFTLY_LOGPROBS_RAW, nullptr, nullptr, nullptr, nullptr, nullptr}};

auto described(const softly_array* logits, const softly_array* tokens, const softly_details* details,
               const softly_sampling* sampling) {
  return [=](core::Arrays& arrays) {
    return core::describe_sampling(logits, tokens, kDetails.read(details), kSampling.read(sampling), arrays);
  };
}

auto described(const core::DraftArguments& given, const softly_sampling* sampling) {
  return [=](core::Arrays& arrays) { return core::describe_drafts(given, kSampling.read(sampling), arrays); };
}

}  // namespace
}  // namespace softly::api

using namespace softly::api;
namespace table = softly::table;

softly_status softly_default_sampling(softly_sampling* sampling, size_t size) {
  return guarded([&] { kSampling.fill(sampling, size); });
}

softly_status softly_default_details(softly_details* details, size_t size) {
  return guarded([&] { kDetails.fill(details, size); });
}

softly_status softly_sample(const softly_array* logits, const softly_array* tokens,
                            const softly_sampling* sampling, const softly_target* target) {
  return run(table::kSampling, target, described(logits, tokens, nullptr, sampling));
}

softly_status softly_sample_details(const softly_array* logits, const softly_array* tokens,
                                    const softly_details* details, const softly_sampling* sampling,
                                    const softly_target* target) {
  return run(table::kSampling, target, [&](softly::core::Arrays& arrays) {
    kDetails.require(details);
    return described(logits, tokens, details, sampling)(arrays);
  });
}

softly_status softly_sample_scratch_size(const softly_array* logits, const softly_array* tokens,
                                         const softly_details* details, const softly_sampling* sampling,
                                         const softly_target* target, size_t* bytes) {
  return scratch_size(table::kSampling, target, bytes, described(logits, tokens, details, sampling));
}

softly_status softly_explain_sample(const softly_array* logits, const softly_array* tokens,
                                    const softly_details* details, const softly_sampling* sampling,
                                    const softly_target* target, const char** text) {
  return explain(table::kSampling, target, text, described(logits, tokens, details, sampling));
}

softly_status softly_verify_draft(const softly_array* logits, const softly_array* draft_tokens,
                                  const softly_array* draft_logits, const softly_array* tokens,
                                  const softly_array* count, const softly_sampling* sampling,
                                  const softly_target* target) {
  return run(table::kDrafts, target,
             described({logits, draft_tokens, draft_logits, tokens, count}, sampling));
}

softly_status softly_verify_draft_scratch_size(const softly_array* logits, const softly_array* draft_tokens,
                                               const softly_array* draft_logits, const softly_array* tokens,
                                               const softly_array* count, const softly_sampling* sampling,
                                               const softly_target* target, size_t* bytes) {
  return scratch_size(table::kDrafts, target, bytes,
                      described({logits, draft_tokens, draft_logits, tokens, count}, sampling));
}

softly_status softly_explain_verify_draft(const softly_array* logits, const softly_array* draft_tokens,
                                          const softly_array* draft_logits, const softly_array* tokens,
                                          const softly_array* count, const softly_sampling* sampling,
                                          const softly_target* target, const char** text) {
  return explain(table::kDrafts, target, text,
                 described({logits, draft_tokens, draft_logits, tokens, count}, sampling));
}
