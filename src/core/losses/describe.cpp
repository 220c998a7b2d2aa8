// Checks and describes a call of cross_entropy, token_stats, a merge of states or a rescaling.
#include "core/losses/describe.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/error.hpp"
#include "core/losses/operands.hpp"

namespace softly::core::loss {
namespace {

double check_range(const char* name, double value, double least, double most, const char* allowed) {
  if (value >= least && value <= most) return value;
  fail(SOFTLY_BAD_VALUE, name, " is ", value, "; it must be ", allowed);
}

double check_not_negative(const char* name, double value) {
  return check_range(name, value, 0, DBL_MAX, "finite and not negative");
}

/// The one element of an array, as an array without axes.
Layout check_scalar(Layout array, const char* when = "") {
  if (array.count != 1) refuse_shape(array, "it must have one element", when);
  array.rank = 0;
  return array;
}

LossProblem blank(Task task) {
  LossProblem problem{};  // NOLINT(bugprone-invalid-enum-default-initialization): 0 marks an absent array
  problem.task = task;
  problem.reduction = Reduction::none;
  problem.scale = problem.temperature = 1;
  return problem;
}

/// Returns the number that stands for a per-row gradient when it has no array.
double take_upstream(LossOperands& operands, Operand operand, const char* name,
                     const softly_real_per_row& given, Reduction reduction) {
  if (!given.array) return check_range(name, given.value, -DBL_MAX, DBL_MAX, "finite");
  const Layout array = operands.read(name, given.array);
  const bool reduced = reduction != Reduction::none;
  operands.give(operand,
                operands.rows().check_per_row(reduced ? check_scalar(array, " for a mean or a sum") : array));
  return 0;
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
  operands.take_gradient(arrays.logits_gradient);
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

void take_divisor(LossProblem& problem, LossOperands& operands, const softly_scalar& divisor) {
  if (problem.reduction != Reduction::mean) {
    fail(SOFTLY_BAD_VALUE, "divisor is given, but the reduction is not the mean; only the mean divides");
  }
  problem.has_divisor = true;
  if (!divisor.array) {
    problem.divisor = check_not_negative("divisor", divisor.value);
    return;
  }
  const bool counts = divisor.array->dtype == SOFTLY_I32 || divisor.array->dtype == SOFTLY_I64;
  const Layout array =
      check_scalar(operands.read("divisor", divisor.array, counts ? Holds::counts : Holds::reals));
  problem.divisor_array = {array.data, array.dtype};
}

void take_loss(LossProblem& problem, LossOperands& operands, const Layout& loss) {
  if (problem.reduction == Reduction::none)
    return operands.give(kResult, operands.rows().check_one_each(loss));
  problem.total = {check_scalar(loss, " for a mean or a sum").data, loss.dtype};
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
  LossOperands operands(list.read("logits", arrays.logits), options.axis, list);
  operands.give(kIds, operands.rows().check_one_each(operands.read("target", arrays.target, Holds::counts)));
  problem.ids = 1;
  if (options.reduction < SOFTLY_REDUCTION_MEAN || options.reduction > SOFTLY_REDUCTION_NONE) {
    fail(SOFTLY_BAD_VALUE, "reduction is ", options.reduction,
         "; it must be a softly_reduction: mean, sum or none");
  }
  problem.reduction = Reduction{options.reduction};
  take_common(problem, operands, arrays, options, arrays.loss != nullptr);
  if (arrays.loss) take_loss(problem, operands, operands.written("loss", arrays.loss));
  problem.upstream =
      take_upstream(operands, kUpstream, "loss_gradient", arrays.loss_gradient, problem.reduction);
  if (options.weight) take_weight(problem, operands.read("weight", options.weight));
  if (options.divisor) take_divisor(problem, operands, *options.divisor);
  problem.label_smoothing = check_range("label_smoothing", options.label_smoothing, 0, 1, "from 0 to 1");
  problem.z_loss = check_not_negative("z_loss", options.z_loss);
  problem.scale = check_range("scale", options.scale, -kLargestScale, kLargestScale, "from -1e30 to 1e30");
  problem.softcap = check_not_negative("softcap", options.softcap);
  operands.finish(problem);
  return problem;
}

LossProblem describe(const softly_stats_arrays& arrays, const softly_stats_options& options, Arrays& list) {
  LossProblem problem = blank(Task::token_stats);
  LossOperands operands(list.read("logits", arrays.logits), -1, list);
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
  operands.finish(problem);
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
  LossOperands operands(starts, 0, list);
  const Layout result = operands.written("merged", merged);
  if (!std::ranges::equal(result.shape(), all.shape().subspan(1))) {
    refuse_shape(result, "for ", all.named_shape(), " it must have shape ",
                 list_text(all.shape().subspan(1)));
  }
  operands.give_lists(kToState, result, all.extents[last]);

  LossProblem problem = blank(Task::merge);
  problem.ids = all.extents[last] - kStatePicked;
  operands.finish(problem);
  problem.step[kLogits] = all.strides[last];
  return problem;
}

LossProblem describe_rescale(const softly_array* gradient, int32_t axis, const softly_real_per_row* assumed,
                             const softly_real_per_row* actual, Arrays& list) {
  LossOperands operands(list.read("logits_gradient", gradient), axis, list);
  operands.take_gradient(gradient);
  if (!assumed || !actual) {
    fail(SOFTLY_BAD_VALUE, assumed ? "actual" : "assumed",
         " is NULL; it must point to a softly_real_per_row");
  }
  if (!assumed->array && assumed->value == 0) {
    fail(SOFTLY_BAD_VALUE, "assumed is 0; it must be another number, since a gradient of 0 holds nothing");
  }
  LossProblem problem = blank(Task::rescale);
  problem.classes = operands.row_length();
  problem.assumed = take_upstream(operands, kAssumed, "assumed", *assumed, Reduction::none);
  problem.upstream = take_upstream(operands, kUpstream, "actual", *actual, Reduction::none);
  operands.finish(problem);
  return problem;
}

LossProblem describe_rounding(const softly_array* sums, const softly_real_per_row* factor,
                              const softly_array* gradient, Arrays& list) {
  const Layout& input = list.read("sums", sums);
  LossOperands operands(input, -1, list);
  check_working_type(input, operands.take_output("gradient", gradient));
  if (!factor) fail(SOFTLY_BAD_VALUE, "factor is NULL; it must point to a softly_real_per_row");
  LossProblem problem = blank(Task::rescale);
  problem.classes = operands.row_length();
  problem.assumed = 1;
  problem.upstream = take_upstream(operands, kUpstream, "factor", *factor, Reduction::none);
  operands.finish(problem);
  return problem;
}

}  // namespace softly::core::loss
