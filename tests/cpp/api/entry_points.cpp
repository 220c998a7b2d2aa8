#include "api/entry_points.hpp"

#include <softly/vulkan.h>

#include <cfloat>
#include <cmath>
#include <tuple>

namespace softly::test {
namespace {

using enum Spoiler::Use;
using Shape = Spoiler::Shape;

constexpr softly_dtype kReal = SOFTLY_F32;
constexpr softly_dtype kCount = SOFTLY_I32;
const Shape kLogits{3, 5};
const Shape kRows{3};
const std::vector<double> kNotFinite{NAN, HUGE_VAL, -HUGE_VAL};
const std::vector<double> kOddReals{0, -1, DBL_TRUE_MIN, DBL_MAX, -DBL_MAX, NAN, HUGE_VAL};
const std::vector<int64_t> kOddCounts{0, 1, -1, 4, INT64_MIN, INT64_MIN + 1, INT64_MAX - 1, INT64_MAX};

// Each of these gives a tuple of references to some arguments, which may be spoilt until the call.

auto target(Spoiler& s) {
  softly_target*& where = s.sized(softly_default_target, false);
  s.refuses(where->backend, {-1, 3, INT32_MAX, SOFTLY_VULKAN});  // the last lacks a recording
  s.refuses(where->threads, {-1, INT64_MIN}, {1, 3, INT64_MAX});
  return std::tie(where);
}

auto operation(Spoiler& s, int32_t value) {
  return std::tie(s.refuses(s.keep(value), {-1, 3, INT32_MIN}, {0, 1, 2}));
}
auto text(Spoiler& s) { return std::tie(s.answer<const char*>()); }
auto bytes(Spoiler& s) { return std::tie(s.answer<size_t>()); }
auto arrays(Spoiler& s, const Shape& x, const Shape& out, softly_dtype out_type = kReal) {
  auto& input = s.array(fixed, kReal, x);
  return std::tie(input, s.array(result, out_type, out));
}
auto each(Spoiler& s) { return arrays(s, kLogits, kLogits); }
auto reduced(Spoiler& s) { return arrays(s, kLogits, kRows); }

auto options(Spoiler& s) {
  softly_options*& o = s.sized(softly_default_options, false);
  s.refuses(o->axis, {2, -3, INT32_MIN, INT32_MAX}, {0});
  s.refuses(o->empty, {-1, 3, INT64_MAX, int64_t{1} << 32}, {1, 2});
  s.refuses(o->scale.value, kNotFinite, kOddReals);
  s.refuses(o->softcap, {-1, NAN}, kOddReals);
  s.refuses(o->causal, {-1, 2}, {1});
  s.refuses(o->window, {-1, INT64_MIN}, kOddCounts);
  s.refuses(o->query_start.value = 1, {}, kOddCounts);
  s.array(o->bias, given, kReal, {5});
  s.array(o->bias_scale.array, given, kReal, kRows);
  s.array(o->where, given, SOFTLY_BOOL, kLogits);
  s.array(o->lengths.array, given, kCount, kRows, {5, 2, 0});
  s.array(o->sink.array, given, kReal, kRows);
  o->causal = 1;
  return std::tie(o);
}

auto gradient(Spoiler& s, const Shape& x, const Shape& out, bool with_options) {
  softly_gradient*& g = s.sized(softly_default_gradient, true);
  s.array(x == out ? g->out : g->x, fixed, kReal, x);
  s.array(g->out_gradient, fixed, kReal, out);
  s.array(g->x_gradient, result, kReal, x);
  if (with_options) s.array(g->bias_gradient, extra, kReal, {5});
  return std::tie(g);
}
auto from_result(Spoiler& s) { return gradient(s, kLogits, kLogits, true); }
auto from_x(Spoiler& s) { return gradient(s, kLogits, kRows, true); }

auto tokens(Spoiler& s) { return arrays(s, kLogits, kRows, kCount); }

auto drafts(Spoiler& s) {
  auto& logits = s.array(fixed, kReal, {3, 3, 5});
  auto& draft_tokens = s.array(fixed, kCount, {3, 2}, {1, 4, -1, 9});
  auto& draft_logits = s.array(given, kReal, {3, 2, 5});
  auto& tokens = s.array(result, kCount, {3, 3});
  return std::tie(logits, draft_tokens, draft_logits, tokens, s.array(result, kCount, kRows));
}

auto sampling(Spoiler& s) {
  softly_sampling*& o = s.sized(softly_default_sampling, false);
  s.refuses(o->temperature.value, {-1, NAN, DBL_MAX}, kOddReals);
  s.refuses(o->top_k.value, {}, kOddCounts);
  s.refuses(o->min_p.value, {-1, 2, NAN}, kOddReals);
  s.refuses(o->repetition_penalty.value, {0, -1, HUGE_VAL}, kOddReals);
  s.refuses(o->frequency_penalty.value = 0.5, kNotFinite, kOddReals);
  s.refuses(o->invalid_token, {INT64_MAX, INT64_MIN}, kOddCounts);
  s.array(o->top_p.array, given, kReal, kRows);
  s.array(o->bias, given, kReal, {5});
  s.array(o->allowed, given, SOFTLY_BOOL, {5});
  s.array(o->history, given, kCount, {3, 4}, {1, 1, 9, -1});
  s.array(o->row, given, kCount, kRows);
  o->seed = o->step = &s.keep(softly_count_per_row{nullptr, 7});
  return std::tie(o);
}

template <bool Needed>
auto details(Spoiler& s) {
  softly_details*& d = s.sized(softly_default_details, Needed);
  s.refuses(d->logprobs, {-1, 3, int64_t{1} << 32}, {1, 2});
  s.array(d->logprob, extra, kReal, kRows);
  s.array(d->rank, extra, kCount, kRows);
  s.array(d->top_tokens, extra, kCount, {3, 2});
  s.array(d->top_logprobs, extra, kReal, {3, 2});
  s.array(d->probs, extra, kReal, kLogits);
  return std::tie(d);
}

template <class Options>
void spoil_vocabulary(Spoiler& s, Options& o) {
  s.refuses(o.softcap, {-1, NAN}, kOddReals);
  s.refuses(o.ignore_index, {}, kOddCounts);
  s.refuses(o.vocab_start, {-1, INT64_MIN}, kOddCounts);
  s.refuses(o.vocab_size, {-1, INT64_MIN}, kOddCounts);
}

auto loss(Spoiler& s) {
  softly_loss_arrays*& a = s.sized(softly_default_loss_arrays, true);
  s.array(a->logits, fixed, kReal, kLogits);
  s.array(a->target, fixed, kCount, kRows, {4, -100});
  s.array(a->loss, extra, kReal, {});
  s.array(a->logits_gradient, extra, kReal, kLogits);
  s.array(a->to_state, extra, kReal, {3, softly_loss_state_length(1)});
  s.refuses(a->loss_gradient.value, {}, kOddReals);
  softly_loss_options*& o = s.sized(softly_default_loss_options, false);
  s.refuses(o->axis, {2, -3, INT32_MIN}, {0});
  s.refuses(o->reduction, {-1, 3}, {1, 2});
  s.refuses(o->label_smoothing = 0.1, {-1, 2, NAN}, kOddReals);
  s.refuses(o->z_loss, {-1, NAN}, kOddReals);
  s.refuses(o->scale, kNotFinite, kOddReals);
  s.array(o->weight, given, kReal, {5});
  spoil_vocabulary(s, *o);
  return std::tie(a, o);
}

auto stats(Spoiler& s) {
  softly_stats_arrays*& a = s.sized(softly_default_stats_arrays, true);
  s.array(a->logits, fixed, kReal, kLogits);
  s.array(a->tokens, fixed, kCount, {3, 2}, {4, -100});
  s.array(a->logprob, extra, kReal, {3, 2});
  s.array(a->entropy, extra, kReal, kRows);
  s.array(a->logits_gradient, extra, kReal, kLogits);
  s.array(a->entropy_gradient, given, kReal, kRows);
  softly_stats_options*& o = s.sized(softly_default_stats_options, false);
  s.refuses(o->temperature.value, {-1, NAN, DBL_MAX}, kOddReals);
  spoil_vocabulary(s, *o);
  return std::tie(a, o);
}

auto states(Spoiler& s) {
  return arrays(s, {2, 3, softly_loss_state_length(1)}, {3, softly_loss_state_length(1)});
}

softly_real_per_row*& factor(Spoiler& s) {
  auto*& per_row = s.keep(&s.keep(softly_real_per_row{}));
  s.array(per_row->array, given, kReal, kRows);
  return per_row;
}

auto rescaling(Spoiler& s) {
  auto& gradient = s.array(result, kReal, kLogits);
  auto*& assumed = factor(s);
  return std::tie(gradient, s.refuses(s.keep(-1), {2, -3, INT32_MIN}, {0}), assumed, factor(s));
}

auto rounding(Spoiler& s) {
  auto& sums = s.array(fixed, kReal, kLogits);
  auto& gradient = s.array(result, kReal, kLogits);
  return std::tie(sums, factor(s), gradient);
}

auto divergence(Spoiler& s) {
  softly_divergence_arrays*& a = s.sized(softly_default_divergence_arrays, true);
  s.array(a->p, fixed, kReal, kLogits);
  s.array(a->q, fixed, kReal, kLogits);
  s.array(a->counted, given, SOFTLY_BOOL, kRows);
  s.array(a->value, extra, kReal, {});
  s.array(a->p_gradient, extra, kReal, kLogits);
  s.array(a->q_gradient, extra, kReal, kLogits);
  s.array(a->to_state, extra, kReal, {3, softly_divergence_state_length()});
  s.refuses(a->value_gradient.value, kNotFinite, kOddReals);
  softly_divergence_options*& o = s.sized(softly_default_divergence_options, false);
  s.refuses(o->axis, {2, -3, INT32_MIN}, {0});
  s.refuses(o->reduction, {-1, 3}, {1, 2});
  s.refuses(o->beta, {0, 1, NAN}, kOddReals);
  s.refuses(o->temperature.value, {0, NAN, DBL_MAX}, kOddReals);
  s.refuses(o->p_scale, {0, -1, HUGE_VAL}, kOddReals);
  s.refuses(o->q_softcap, {-1, NAN}, kOddReals);
  return std::tie(a, o);
}

auto kind(Spoiler& s) { return std::tie(s.refuses(s.keep<int32_t>(SOFTLY_JS), {-1, 2}, {SOFTLY_KL})); }

const Shape kItems{5, 2};
const Shape kSegments{3, 2};

auto segments(Spoiler& s) {
  softly_segments*& groups = s.sized(softly_default_segments, true);
  s.array(groups->offsets, fixed, kCount, {4}, {0, 2, 2, 5});
  s.array(groups->order, given, kCount, {5}, {3, 1, 0, 2, 4});
  s.array(groups->index, given, kCount, {5}, {2, 0, 2, 0, 2});
  s.refuses(groups->num_segments, {-2, INT64_MIN, INT64_MAX}, {0, 3});
  s.refuses(groups->empty, {-1, 3, INT64_MAX}, {1, 2});
  return std::tie(groups);
}
auto items(Spoiler& s) { return std::tie(s.array(fixed, kReal, kItems)); }
auto each_item(Spoiler& s) { return arrays(s, kItems, kItems); }
auto each_segment(Spoiler& s) { return arrays(s, kItems, kSegments); }
auto from_items_result(Spoiler& s) { return gradient(s, kItems, kItems, false); }
auto from_items(Spoiler& s) { return gradient(s, kItems, kSegments, false); }

template <Spoiler::Use Lists>
auto grouping(Spoiler& s) {
  auto& index = s.array(fixed, kCount, {5}, {2, 0, 2});
  auto& offsets = s.array(Lists, kCount, {4});
  return std::tie(index, offsets, s.array(Lists, kCount, {5}));
}

template <class Struct>
auto unfilled(Spoiler& s) {
  return std::tie(s.answer<Struct>(),
                  s.refuses(s.keep(sizeof(Struct)), {0, 4, sizeof(Struct) + 8, SIZE_MAX}, {8, 16}));
}

/// The function takes what each of `parts` makes, in order.
EntryPoint entry(const char* name, auto function, auto... parts) {
  const std::string_view text = name;
  return {name, text.ends_with("scratch_size") || text.starts_with("softly_explain"), [=](Spoiler& s) {
            const auto arguments = std::apply([](auto... made) { return std::tuple_cat(made...); },
                                              std::tuple<decltype(parts(s))...>{parts(s)...});
            return [=] { return std::apply(function, arguments); };
          }};
}

}  // namespace

const std::vector<EntryPoint>& entry_points() {
  const auto softmax = [](Spoiler& s) { return operation(s, SOFTLY_SOFTMAX); };
  const auto backend = [](Spoiler& s) {
    return std::tie(s.refuses(s.keep<int32_t>(SOFTLY_CPU), {-1, 3, INT32_MAX}));
  };
  const auto threads = [](Spoiler& s) { return std::tie(s.refuses(s.keep<int32_t>(), {-2, INT32_MIN})); };
#define ENTRY(name, ...) entry("softly_" #name, softly_##name, __VA_ARGS__)
#define DEFAULT(name) ENTRY(default_##name, unfilled<softly_##name>)
  static const std::vector<EntryPoint> entries{
      ENTRY(softmax, each, options, target),
      ENTRY(log_softmax, each, options, target),
      ENTRY(logsumexp, reduced, options, target),
      ENTRY(softmax_gradient, from_result, options, target),
      ENTRY(log_softmax_gradient, from_result, options, target),
      ENTRY(logsumexp_gradient, from_x, options, target),
      ENTRY(explain, softmax, each, options, target, text),
      ENTRY(scratch_size, softmax, each, options, target, bytes),
      ENTRY(explain_gradient, softmax, from_result, options, target, text),
      ENTRY(gradient_scratch_size, softmax, from_result, options, target, bytes),
      ENTRY(sample, tokens, sampling, target),
      ENTRY(sample_details, tokens, details<true>, sampling, target),
      ENTRY(sample_scratch_size, tokens, details<false>, sampling, target, bytes),
      ENTRY(verify_draft, drafts, sampling, target),
      ENTRY(verify_draft_scratch_size, drafts, sampling, target, bytes),
      ENTRY(explain_verify_draft, drafts, sampling, target, text),
      ENTRY(cross_entropy, loss, target),
      ENTRY(cross_entropy_scratch_size, loss, target, bytes),
      ENTRY(token_stats, stats, target),
      ENTRY(token_stats_scratch_size, stats, target, bytes),
      ENTRY(merge_loss_states, states, target),
      ENTRY(rescale_loss_gradient, rescaling, target),
      ENTRY(round_gradient, rounding, target),
      ENTRY(kl_divergence, divergence, target),
      ENTRY(js_divergence, divergence, target),
      ENTRY(divergence_scratch_size, kind, divergence, target, bytes),
      ENTRY(explain_divergence, kind, divergence, target, text),
      ENTRY(segment_softmax, each_item, segments, target),
      ENTRY(segment_log_softmax, each_item, segments, target),
      ENTRY(segment_logsumexp, each_segment, segments, target),
      ENTRY(segment_softmax_gradient, from_items_result, segments, target),
      ENTRY(segment_log_softmax_gradient, from_items_result, segments, target),
      ENTRY(segment_logsumexp_gradient, from_items, segments, target),
      ENTRY(segment_scratch_size, items, segments, target, bytes),
      ENTRY(group_segments, grouping<result>, target),
      ENTRY(group_segments_scratch_size, grouping<fixed>, target, bytes),
      ENTRY(explain_cross_entropy, loss, target, text),
      ENTRY(explain_token_stats, stats, target, text),
      ENTRY(explain_sample, tokens, details<false>, sampling, target, text),
      ENTRY(explain_segments, items, segments, target, text),
      ENTRY(explain_group_segments, grouping<fixed>, target, text),
      ENTRY(backend_info, backend, text),
      ENTRY(set_num_threads, threads),
      DEFAULT(target),
      DEFAULT(options),
      DEFAULT(gradient),
      DEFAULT(sampling),
      DEFAULT(details),
      DEFAULT(loss_options),
      DEFAULT(loss_arrays),
      DEFAULT(stats_options),
      DEFAULT(stats_arrays),
      DEFAULT(divergence_options),
      DEFAULT(divergence_arrays),
      DEFAULT(segments),
      DEFAULT(vulkan_device)};
#undef DEFAULT
#undef ENTRY
  return entries;
}

}  // namespace softly::test
