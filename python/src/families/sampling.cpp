// sample, sample_details and verify_draft. The library checks ranges, shapes and combinations.
#include <softly/sample.h>

#include <algorithm>

#include "families/families.hpp"

namespace softly::python {
namespace {

constexpr Access kReadLogits{Access::read_as_typed,
                             {bits_of(Dtype::f16, Dtype::bf16, Dtype::f32), "float16, bfloat16 or float32"}};
constexpr Access kReadMask{Access::read_as_typed,
                           {bits_of(Dtype::boolean, Dtype::i32), "bool, or int32 words of 32 tokens each"}};
constexpr Access kWriteTokens{Access::write, kCounts};

int64_t parse_top_k(const char* name, nb::handle value) {
  return parse_count(name, value, "an integer or an array of them");
}

/// A decoding loop starts with an empty list, which NumPy would take for floats.
const softly_array* table(Call& call, const char* name, Access access = Access::read_counts) {
  const bool is_empty_list = nb::isinstance<nb::list>(call[name]) && nb::len(call[name]) == 0;
  return is_empty_list ? nullptr : call.array(name, access);
}

/// A softly_sampling, and what it points to. None leaves a setting at its default.
struct Settings : softly_sampling {
  explicit Settings(Call& call) : softly_sampling(defaults(softly_default_sampling)) {
    const auto per_row = [&](const char* name, auto& field, auto... parse) -> decltype(&field) {
      if (call[name].is_none()) return nullptr;
      call.per_row(name, field, parse...);
      return &field;
    };
    per_row("temperature", temperature);
    per_row("top_k", top_k, parse_top_k);
    per_row("top_p", top_p);
    per_row("min_p", min_p);
    filter_temperature = per_row("filter_temperature", own_filter_temperature);
    bias = call.array("bias", Access::read_reals);
    bias_ids = table(call, "bias_ids");
    bias_values = table(call, "bias_values", Access::read_reals);
    allowed = call.array("allowed", kReadMask);
    prompt = table(call, "prompt");
    history = table(call, "history");
    per_row("repetition_penalty", repetition_penalty);
    per_row("frequency_penalty", frequency_penalty);
    per_row("presence_penalty", presence_penalty);
    if (!call["invalid_token"].is_none()) call.number("invalid_token", invalid_token);
    uniform = per_row("uniform", own_uniform);
    seed = per_row("seed", own_seed, parse_bits);
    step = per_row("step", own_step, parse_bits);
    row = call.array("row", Access::read_counts);
  }
  Settings(const Settings&) = delete;
  Settings& operator=(const Settings&) = delete;

  [[nodiscard]] const softly_sampling* in_c() const { return this; }

  /// Fresh draws follow the framework's generator, if it has one.
  void follow(const Framework& framework) {
    if (uniform || seed || step || row) return;
    if (const auto drawn = framework.draw_seed()) {
      own_seed.value = *drawn;
      seed = &own_seed;
      step = &own_step;
    }
  }

  softly_real_per_row own_filter_temperature{};
  softly_real_per_row own_uniform{};
  softly_count_per_row own_seed{};
  softly_count_per_row own_step{};
};

softly_logprobs check_details(Call& call, int64_t row_length) {
  const int64_t top_n = parse_count("top_n", call["top_n"], "an integer");
  const int64_t most = std::min<int64_t>(SOFTLY_MAX_TOP_N, row_length);
  if (top_n < 0 || top_n > most) {
    fail(SOFTLY_BAD_VALUE, "top_n is ", top_n, "; for rows of ", row_length, " it must be from 0 to ", most);
  }
  parse_flag("probs", call["probs"]);
  return parse_choice<softly_logprobs>("logprobs", call["logprobs"], "'raw', 'tempered' or 'filtered'",
                                       {{"raw", SOFTLY_LOGPROBS_RAW},
                                        {"tempered", SOFTLY_LOGPROBS_TEMPERED},
                                        {"filtered", SOFTLY_LOGPROBS_FILTERED}});
}

template <bool kDetailed>
nb::object sample(Call& call) {
  const softly_array* logits = call.input("logits", kReadLogits);
  const softly_array* tokens = call.result_in("out", kWriteTokens);
  Settings settings(call);
  softly_details details = defaults(softly_default_details);
  if constexpr (kDetailed)
    details.logprobs = check_details(call, logits->rank == 0 ? 1 : logits->shape[logits->rank - 1]);
  call.refuse_unknown_arguments("help(softly.sample) lists the settings");

  if (!tokens) tokens = call.result("tokens");
  if constexpr (kDetailed) {
    details.logprob = call.result("logprob");
    details.rank = call.result("rank");
    details.top_tokens = call.result("top_tokens");
    details.top_logprobs = call.result("top_logprobs");
    details.probs = call.result("probs");
    if (details.top_tokens->shape[details.top_tokens->rank - 1] == 0) {
      details.top_tokens = details.top_logprobs = nullptr;
    }
  }
  if (call.runs()) settings.follow(call.framework());
  call.renamings = {{{"tokens ", "out "}}};
  return call.finish<softly_sample_details, softly_explain_sample>(logits, tokens, &details, settings.in_c());
}

nb::object verify_draft(Call& call) {
  const softly_array* logits = call.input("logits", kReadLogits);
  const softly_array* draft_tokens = call.array("draft_tokens", Access::read_counts);
  const softly_array* draft_logits = call.array("draft_logits", kReadLogits);
  Settings settings(call);
  call.refuse_unknown_arguments("help(softly.sample) lists the settings");
  const softly_array* tokens = call.result("tokens");
  const softly_array* count = call.result("count");
  if (call.runs()) settings.follow(call.framework());
  return call.finish<softly_verify_draft, softly_explain_verify_draft>(logits, draft_tokens, draft_logits,
                                                                       tokens, count, settings.in_c());
}

}  // namespace

Entries sampling_entries() {
  return {{"sample", sample<false>}, {"sample_details", sample<true>}, {"verify_draft", verify_draft}};
}

}  // namespace softly::python
