// cross_entropy and token_stats, their gradients, and the steps of a split vocabulary.
#include <softly/loss.h>

#include "families/families.hpp"

namespace softly::python {
namespace {

/// For the steps that have no plan, and that are never checked or staged.
constexpr auto kNoPlan = [](auto... /*arguments*/) { return SOFTLY_FAILURE; };

const softly_array* borrow_ids(Call& call, const char* name) {
  if (call[name].is_none()) fail(SOFTLY_BAD_TYPE, name, " is None; it must be an array of int32 or int64");
  return call.array(name, Access::read_counts);
}

/// The options that both calls end with.
void parse_common(Call& call, auto& options) {
  options.softcap = parse_softcap(call["softcap"]);
  call.number("ignore_index", options.ignore_index);
  call.number("vocab_start", options.vocab_start);
  if (const nb::handle size = call["vocab_size"]; !size.is_none()) {
    options.vocab_size = parse_count("vocab_size", size, "an integer");
    if (options.vocab_size == 0) fail(SOFTLY_BAD_VALUE, "vocab_size is 0; it must be positive");
  }
}

/// A state of no numbers stands for none, which PyTorch's operators cannot pass.
const softly_array* unless_empty(const softly_array* state) {
  return state && state->rank > 0 && state->shape[state->rank - 1] == 0 ? nullptr : state;
}

const softly_array* logits_gradient(Call& call) {
  const softly_array* out = call.result_in("out", Access::write_reals);
  return out ? out : call.result_like_input("logits_gradient", call.input().dtype);
}

template <bool kIsGradient>
nb::object cross_entropy(Call& call) {
  const bool in_place = call.find("gradient_scale").is_valid();
  softly_loss_arrays arrays = defaults(softly_default_loss_arrays);
  arrays.logits = call.input("logits", in_place ? Access::read_reals : Access::read);
  arrays.target = borrow_ids(call, "target");
  arrays.from_state = unless_empty(call.array("state", Access::read_reals));

  softly_loss_options options = defaults(softly_default_loss_options);
  softly_scalar divisor{};
  options.weight = call.array("weight", Access::read);
  if (!call["divisor"].is_none()) {
    call.per_row("divisor", divisor, Access::read_numbers);
    options.divisor = &divisor;
  }
  options.axis = parse_integer("axis", call["axis"], "an integer");
  options.reduction = parse_reduction(call["reduction"]);
  call.number("label_smoothing", options.label_smoothing);
  call.number("z_loss", options.z_loss);
  call.number("scale", options.scale);
  parse_common(call, options);

  if constexpr (kIsGradient) {
    call.per_row("loss_gradient", arrays.loss_gradient);
    arrays.logits_gradient = logits_gradient(call);
  } else {
    arrays.loss = call.result("loss");
    arrays.to_state = unless_empty(call.result("state"));
  }
  if (in_place) {
    arrays.logits_gradient = call.borrow("logits", call["logits"], Access::write_reals);
    call.per_row("gradient_scale", arrays.loss_gradient);
    if (!arrays.loss_gradient.array && arrays.loss_gradient.value == 0) {
      fail(SOFTLY_BAD_VALUE, "gradient_scale is 0; it must be another number, or the gradient would be lost");
    }
  }
  call.renamings = {
      {{"logits_gradient", "logits"}, {"loss_gradient", in_place ? "gradient_scale" : "loss_gradient"}}};
  return call.finish<softly_cross_entropy, softly_explain_cross_entropy>(&arrays, &options);
}

template <bool kIsGradient>
nb::object token_stats(Call& call) {
  softly_stats_arrays arrays = defaults(softly_default_stats_arrays);
  arrays.logits = call.input("logits", Access::read);
  arrays.tokens = borrow_ids(call, "tokens");
  arrays.from_state = unless_empty(call.array("state", Access::read_reals));

  softly_stats_options options = defaults(softly_default_stats_options);
  call.per_row("temperature", options.temperature);
  parse_common(call, options);

  if constexpr (kIsGradient) {
    arrays.logprob_gradient = call.array("logprob_gradient", Access::read_reals);
    arrays.entropy_gradient = call.array("entropy_gradient", Access::read_reals);
    arrays.logsumexp_gradient = call.array("logsumexp_gradient", Access::read_reals);
    arrays.logits_gradient = logits_gradient(call);
  } else {
    arrays.logprob = call.result("logprob");
    arrays.entropy = call.result("entropy");
    arrays.logsumexp = call.result("logsumexp");
    arrays.to_state = unless_empty(call.result("state"));
  }
  return call.finish<softly_token_stats, softly_explain_token_stats>(&arrays, &options);
}

nb::object merge_states(Call& call) {
  const softly_array* states = call.input("states", Access::read_reals);
  const softly_array* merged = call.result("merged");
  return call.finish<softly_merge_loss_states, kNoPlan>(states, merged);
}

nb::object rescale_gradient(Call& call) {
  const softly_array* gradient = call.input("logits", Access::write_reals);
  const int32_t axis = parse_integer("axis", call["axis"], "an integer");
  softly_real_per_row assumed{};
  softly_real_per_row actual{};
  call.per_row("gradient_scale", assumed);
  call.per_row("loss_gradient", actual);
  return call.finish<softly_rescale_loss_gradient, kNoPlan>(gradient, axis, &assumed, &actual);
}

nb::object round_gradient(Call& call) {
  const softly_array* sums = call.input("sums", Access::read_reals);
  softly_real_per_row factor{};
  call.per_row("factor", factor);
  return call.finish<softly_round_gradient, kNoPlan>(sums, &factor,
                                                     call.result_in("out", Access::write_reals));
}

}  // namespace

Entries loss_entries() {
  return {{"cross_entropy", cross_entropy<false>}, {"cross_entropy_gradient", cross_entropy<true>},
          {"token_stats", token_stats<false>},     {"token_stats_gradient", token_stats<true>},
          {"merge_states", merge_states},          {"rescale_gradient", rescale_gradient},
          {"round_gradient", round_gradient}};
}

}  // namespace softly::python
