// The KL and JS divergences, and their gradients.
#include <softly/divergence.h>

#include "families/families.hpp"

namespace softly::python {
namespace {

constexpr auto kRun = [](int32_t kind, auto... arguments) {
  return (kind == SOFTLY_KL ? softly_kl_divergence : softly_js_divergence)(arguments...);
};

/// A side's gradient goes to the caller's array, or else to a new one if the call wants it.
const softly_array* gradient(Call& call, const char* out, const char* name) {
  const softly_array* const given = call.result_in(out, Access::write_reals);
  return given ? given : call.result(name);
}

template <bool kIsGradient>
nb::object divergence(Call& call) {
  const auto kind =
      parse_choice<int32_t>("kind", call["kind"], "'kl' or 'js'", {{"kl", SOFTLY_KL}, {"js", SOFTLY_JS}});
  softly_divergence_arrays arrays = defaults(softly_default_divergence_arrays);
  arrays.p = call.input("p", Access::read);
  if (call["q"].is_none()) fail(SOFTLY_BAD_TYPE, "q is None; it must be an array");
  arrays.q = call.array("q", Access::read);
  arrays.counted = call.array("counted", Access::read_flags);
  arrays.from_state = call.array("state", Access::read_reals);
  arrays.earlier_state = call.array("earlier_state", Access::read_reals);

  softly_divergence_options options = defaults(softly_default_divergence_options);
  softly_scalar divisor{};
  if (!call["divisor"].is_none()) {
    call.per_row("divisor", divisor, Access::read_numbers);
    options.divisor = &divisor;
  }
  options.axis = parse_integer("axis", call["axis"], "an integer");
  options.reduction = parse_reduction(call["reduction"]);
  call.number("beta", options.beta);
  call.per_row("temperature", options.temperature);
  call.number("p_scale", options.p_scale);
  call.number("q_scale", options.q_scale);
  options.p_softcap = parse_softcap(call["p_softcap"], "p_softcap");
  options.q_softcap = parse_softcap(call["q_softcap"], "q_softcap");

  if constexpr (!kIsGradient) {
    arrays.value = call.result("value");
    arrays.to_state = call.result("state");
  }
  call.per_row("value_gradient", arrays.value_gradient);
  arrays.p_gradient =
      kIsGradient ? gradient(call, "p_out", "p_gradient") : call.array("p_out", Access::write_reals);
  arrays.q_gradient =
      kIsGradient ? gradient(call, "q_out", "q_gradient") : call.array("q_out", Access::write_reals);
  return call.finish<kRun, softly_explain_divergence>(kind, &arrays, &options);
}

}  // namespace

Entries divergence_entries() {
  return {{"divergence", divergence<false>}, {"divergence_gradient", divergence<true>}};
}

}  // namespace softly::python
