// Checks and describes a call of cross_entropy, token_stats, a merge of states or a rescaling.
#include "core/losses/describe.hpp"

#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "core/scoring_operands.hpp"

namespace softly::core::loss {
namespace {

using LossOperands = ScoringOperands<kOperandCount>;

LossProblem blank(Task task) {
  LossProblem problem{};  // NOLINT(bugprone-invalid-enum-default-initialization): 0 marks an absent array
  problem.task = task;
  problem.reduction = Reduction::none;
  problem.scale = problem.temperature = 1;
  return problem;
}

void take_gradient(LossOperands& operands, const softly_array* array) {
  if (array) check_same_type(operands.take_output(kGradient, "logits_gradient", array), operands.input());
}

void take_vocabulary(LossProblem& problem, int64_t length, int64_t start, int64_t size) {
  if (start < 0) fail(SOFTLY_BAD_VALUE, "vocab_start is ", start, "; it must not be negative");
  if (size < 0)
    fail(SOFTLY_BAD_VALUE, "vocab_size is ", size, "; it must be positive, or 0 for the logits' own");
  if (size == 0 && start > 0) fail(SOFTLY_BAD_VALUE, "vocab_start is given without vocab_size; give both");
  problem.vocab_start = start;
  problem.vocab_size = size > 0 ? size : length;
  problem.classes = std::clamp<int64_t>(problem.vocab_size - start, 0, length);
}

/// Takes what cross_entropy and token_stats share, once their ids are known. `has_results` says whether any
/// result is to be written.
void take_common(LossProblem& problem, LossOperands& operands, const auto& arrays, const auto& options,
                 bool has_results) {
  problem.ignore_index = options.ignore_index;
  take_vocabulary(problem, operands.row_length(), options.vocab_start, options.vocab_size);
  take_gradient(operands, arrays.logits_gradient);
  const bool ends = has_results || arrays.logits_gradient;
  if (!ends && !arrays.to_state) {
    fail(SOFTLY_BAD_VALUE, "arrays has nothing to write; give a result, logits_gradient or to_state");
  }
  if (arrays.from_state && arrays.to_state) {
    fail(SOFTLY_BAD_VALUE, "to_state is given with from_state; give one or neither");
  }
  if (ends && !arrays.from_state && problem.classes < problem.vocab_size) {
    fail(SOFTLY_BAD_VALUE, "logits holds ", problem.classes, " of the ", problem.vocab_size,
         " classes; a shard's results and gradient need the merged state as from_state");
  }
  const int64_t length = kStatePicked + problem.ids;
  if (arrays.to_state) operands.give_lists(kToState, operands.written("to_state", arrays.to_state), length);
  if (arrays.from_state) {
    const Layout state = operands.read("from_state", arrays.from_state);
    check_working_type(state, operands.input());
    operands.give_lists(kFromState, state, length);
  }
}

void take_weight(LossProblem& problem, const Layout& weight) {
  if (weight.rank != 1 || weight.count != problem.vocab_size) {
    refuse_shape(weight, "it must have shape [", problem.vocab_size, "], one for each class");
  }
  problem.weight = {weight.data, weight.dtype};
  problem.weight_stride = weight.strides[0];
}

void take_temperature(LossProblem& problem, LossOperands& operands, const softly_real_per_row& temperature) {
  if (temperature.array) {
    const Layout array = operands.read("temperature", temperature.array);
    return operands.give(kTemperature, operands.rows().check_per_row(array));
  }
  problem.temperature = operands.rows().x.dtype == Dtype::f64 ? checked_temperature<double>(temperature.value)
                                                              : checked_temperature<float>(temperature.value);
  if (std::isnan(problem.temperature)) {
    fail(SOFTLY_BAD_VALUE, "temperature is ", temperature.value, "; it must be from 0 to 1e30");
  }
}

/// How many tokens each row has, if they come in lists.
std::optional<int64_t> check_tokens(const Layout& tokens, const Rows& rows) {
  const Layout each = rows.dropped();
  const bool listed = tokens.rank == each.rank + 1;
  if (!std::ranges::equal(tokens.shape().first(tokens.rank - int{listed}), each.shape())) {
    refuse_shape(tokens, "for ", rows.x.named_shape(), " it must have shape ", list_text(each.shape()),
                 ", or that and then an axis for each row's tokens");
  }
  return listed ? std::optional(tokens.extents[each.rank]) : std::nullopt;
}

}  // namespace

LossProblem describe(const softly_loss_arrays& arrays, const softly_loss_options& options, Arrays& list) {
  LossProblem problem = blank(Task::cross_entropy);
  LossOperands operands(problem, list.read("logits", arrays.logits), options.axis, list);
  operands.give(kIds, operands.rows().check_one_each(operands.read("target", arrays.target, Holds::counts)));
  problem.ids = 1;
  problem.reduction = check_reduction(options.reduction);
  take_common(problem, operands, arrays, options, arrays.loss != nullptr);
  if (arrays.loss) operands.take_values(kResult, operands.written("loss", arrays.loss));
  problem.upstream = operands.take_upstream(kUpstream, "loss_gradient", arrays.loss_gradient);
  if (options.weight) take_weight(problem, operands.read("weight", options.weight));
  if (options.divisor) operands.take_divisor(*options.divisor);
  problem.label_smoothing = check_range("label_smoothing", options.label_smoothing, 0, 1, "from 0 to 1");
  problem.z_loss = check_not_negative("z_loss", options.z_loss);
  problem.scale = check_range("scale", options.scale, -kLargestScale, kLargestScale, "from -1e30 to 1e30");
  problem.softcap = check_not_negative("softcap", options.softcap);
  operands.finish();
  return problem;
}

LossProblem describe(const softly_stats_arrays& arrays, const softly_stats_options& options, Arrays& list) {
  LossProblem problem = blank(Task::token_stats);
  LossOperands operands(problem, list.read("logits", arrays.logits), -1, list);
  const Layout tokens = operands.read("tokens", arrays.tokens, Holds::counts);
  const std::optional<int64_t> listed = check_tokens(tokens, operands.rows());
  const auto give_per_row = [&](Operand operand, const Layout& array) {
    operands.give(operand, operands.rows().check_one_each(array));
  };
  const auto give_per_token = [&](Operand operand, const Layout& array) {
    const Layout like_tokens = Rows{tokens, {}}.check_same_shape(array);
    listed ? operands.give_lists(operand, like_tokens, *listed) : give_per_row(operand, like_tokens);
  };
  const auto upstream = [&](const char* name, const softly_array* array) {
    if (arrays.logits_gradient) return operands.read(name, array);
    fail(SOFTLY_BAD_VALUE, name, " is given without logits_gradient; give both or neither");
  };

  give_per_token(kIds, tokens);
  problem.ids = listed.value_or(1);
  take_common(problem, operands, arrays, options, arrays.logprob || arrays.entropy || arrays.logsumexp);
  if (arrays.logprob) give_per_token(kResult, operands.written("logprob", arrays.logprob));
  if (arrays.entropy) give_per_row(kEntropy, operands.written("entropy", arrays.entropy));
  if (arrays.logsumexp) give_per_row(kLogsumexp, operands.written("logsumexp", arrays.logsumexp));
  if (arrays.logprob_gradient) {
    give_per_token(kUpstream, upstream("logprob_gradient", arrays.logprob_gradient));
  }
  if (arrays.entropy_gradient) {
    give_per_row(kEntropyUpstream, upstream("entropy_gradient", arrays.entropy_gradient));
  }
  if (arrays.logsumexp_gradient) {
    give_per_row(kLogsumexpUpstream, upstream("logsumexp_gradient", arrays.logsumexp_gradient));
  }
  take_temperature(problem, operands, options.temperature);
  problem.softcap = check_not_negative("softcap", options.softcap);
  operands.finish();
  return problem;
}

LossProblem describe_merge(const softly_array* states, const softly_array* merged, Arrays& list) {
  const Layout all = list.read("states", states);
  if (size_of(all.dtype) == 2) {
    fail(SOFTLY_BAD_TYPE, "states has type ", name_of(all.dtype), "; it must be f32 or f64");
  }
  if (all.rank < 2 || all.extents[0] == 0 || all.extents[all.rank - 1] < kStatePicked) {
    refuse_shape(all, "it must be [shards, rows..., state length], with at least one shard");
  }
  // Without its last axis, each of its elements starts a state.
  Layout starts = all;
  const int last = --starts.rank;
  LossProblem problem = blank(Task::merge);
  LossOperands operands(problem, starts, 0, list);
  const Layout result = operands.written("merged", merged);
  if (!std::ranges::equal(result.shape(), all.shape().subspan(1))) {
    refuse_shape(result, "for ", all.named_shape(), " it must have shape ",
                 list_text(all.shape().subspan(1)));
  }
  operands.give_lists(kToState, result, all.extents[last]);

  problem.ids = all.extents[last] - kStatePicked;
  operands.finish();
  problem.step[kLogits] = all.strides[last];
  return problem;
}

LossProblem describe_rescale(const softly_array* gradient, int32_t axis, const softly_real_per_row* assumed,
                             const softly_real_per_row* actual, Arrays& list) {
  LossProblem problem = blank(Task::rescale);
  LossOperands operands(problem, list.read("logits_gradient", gradient), axis, list);
  take_gradient(operands, gradient);
  if (!assumed || !actual) {
    fail(SOFTLY_BAD_VALUE, assumed ? "actual" : "assumed",
         " is NULL; it must point to a softly_real_per_row");
  }
  if (!assumed->array && assumed->value == 0) {
    fail(SOFTLY_BAD_VALUE, "assumed is 0; it must be another number, since a gradient of 0 holds nothing");
  }
  problem.classes = operands.row_length();
  problem.assumed = operands.take_upstream(kAssumed, "assumed", *assumed);
  problem.upstream = operands.take_upstream(kUpstream, "actual", *actual);
  operands.finish();
  return problem;
}

LossProblem describe_rounding(const softly_array* sums, const softly_real_per_row* factor,
                              const softly_array* gradient, Arrays& list) {
  const Layout& input = list.read("sums", sums);
  LossProblem problem = blank(Task::rescale);
  LossOperands operands(problem, input, -1, list);
  check_working_type(input, operands.take_output(kGradient, "gradient", gradient));
  if (!factor) fail(SOFTLY_BAD_VALUE, "factor is NULL; it must point to a softly_real_per_row");
  problem.classes = operands.row_length();
  problem.assumed = 1;
  problem.upstream = operands.take_upstream(kUpstream, "factor", *factor);
  operands.finish();
  return problem;
}

}  // namespace softly::core::loss
