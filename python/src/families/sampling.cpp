// sample and sample_details. The library checks ranges, shapes and combinations.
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
const softly_array* token_table(Call& call, const char* name) {
  const bool is_empty_list = nb::isinstance<nb::list>(call[name]) && nb::len(call[name]) == 0;
  return is_empty_list ? nullptr : call.array(name, Access::read_counts);
}

/// A softly_sampling, and what it points to.
struct Settings : softly_sampling {
  explicit Settings(Call& call) : softly_sampling(defaults(softly_default_sampling)) {
    call.per_row("temperature", temperature);
    call.per_row("top_k", top_k, parse_top_k);
    call.per_row("top_p", top_p);
    call.per_row("min_p", min_p);
    bias = call.array("bias", Access::read_reals);
    allowed = call.array("allowed", kReadMask);
    prompt = token_table(call, "prompt");
    history = token_table(call, "history");
    call.per_row("repetition_penalty", repetition_penalty);
    call.per_row("frequency_penalty", frequency_penalty);
    call.per_row("presence_penalty", presence_penalty);
    call.number("invalid_token", invalid_token);
    if (!call["uniform"].is_none()) uniform = &own_uniform;
    if (!call["seed"].is_none()) seed = &own_seed;
    if (!call["step"].is_none()) step = &own_step;
    if (uniform) call.per_row("uniform", own_uniform);
    if (seed) call.per_row("seed", own_seed, parse_bits);
    if (step) call.per_row("step", own_step, parse_bits);
  }
  Settings(const Settings&) = delete;
  Settings& operator=(const Settings&) = delete;

  /// Fresh draws follow the framework's generator, if it has one.
  void follow(const Framework& framework) {
    if (uniform || seed || step) return;
    if (const auto drawn = framework.draw_seed()) {
      own_seed.value = *drawn;
      seed = &own_seed;
      step = &own_step;
    }
  }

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
  return call.finish(softly_sample_details, softly_explain_sample, logits, tokens, &details, &settings);
}

}  // namespace

Entries sampling_entries() { return {{"sample", sample<false>}, {"sample_details", sample<true>}}; }

}  // namespace softly::python
