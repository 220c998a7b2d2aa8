#include "core/divergences/describe.hpp"

#include <cmath>

#include "core/scoring_operands.hpp"

namespace softly::core::divergence {
namespace {

using Operands = ScoringOperands<kOperandCount>;

void take_options(DivergenceProblem& problem, Operands& operands, const softly_divergence_options& options) {
  problem.beta = options.beta;
  if (problem.is_js ? !(options.beta > 0 && options.beta < 1) : options.beta != kDefaultBeta) {
    fail(SOFTLY_BAD_VALUE, "beta is ", options.beta,
         problem.is_js ? "; it must be above 0 and below 1" : "; only the JS divergence takes one");
  }
  problem.temperature = options.temperature.value;
  if (options.temperature.array) {
    const Layout array = operands.read("temperature", options.temperature.array);
    operands.give(kTemperature, operands.rows().check_per_row(array));
  } else if (std::isnan(inverse_of(problem.temperature))) {
    fail(SOFTLY_BAD_VALUE, "temperature is ", problem.temperature, "; it must be from 1e-30 to 1e30");
  }
  if (options.divisor) operands.take_divisor(*options.divisor);
  problem.scale[0] = check_range("p_scale", options.p_scale, 1e-30, 1e30, "from 1e-30 to 1e30");
  problem.scale[1] = check_range("q_scale", options.q_scale, 1e-30, 1e30, "from 1e-30 to 1e30");
  problem.softcap[0] = check_not_negative("p_softcap", options.p_softcap);
  problem.softcap[1] = check_not_negative("q_softcap", options.q_softcap);
}

/// Each gradient needs both sides' logits, so one that replaces its own is written last.
void take_gradients(DivergenceProblem& problem, Operands& operands, const softly_divergence_arrays& arrays) {
  const std::array gradients{arrays.p_gradient, arrays.q_gradient};
  const auto replaces = [&](int side) {
    const void* const logits = (side == 0 ? arrays.p : arrays.q)->data;
    return gradients[side] && logits && gradients[side]->data == logits && operands.input().count > 0;
  };
  if (replaces(0) && replaces(1)) {
    fail(SOFTLY_BAD_VALUE, "p_gradient and q_gradient both replace their logits; only one of them may");
  }
  problem.side = gradients[1] && (!gradients[0] || replaces(0)) ? 1 : 0;
  for (int side = 0; side < 2; ++side) {
    if (!gradients[side]) continue;
    const Operand operand = side == problem.side ? Operand{kGradient} : Operand{kSecondGradient};
    const char* const name = side == 0 ? "p_gradient" : "q_gradient";
    check_same_type(operands.take_output(operand, name, gradients[side], side), operands.input());
  }
  problem.upstream = operands.take_upstream(kValueGradient, "value_gradient", arrays.value_gradient);
}

void take_states(DivergenceProblem& problem, Operands& operands, const softly_divergence_arrays& arrays,
                 Arrays& list) {
  const bool ends = arrays.value || arrays.p_gradient || arrays.q_gradient;
  const bool is_second_round = arrays.from_state && arrays.to_state;
  if (!ends && !arrays.to_state)
    fail(SOFTLY_BAD_VALUE, "arrays has nothing to write; give value, a gradient or to_state");
  if (is_second_round && (ends || !problem.is_js)) {
    fail(SOFTLY_BAD_VALUE,
         "to_state is given with from_state; only JS takes both, and then writes nothing else");
  }
  if (arrays.earlier_state && ends)
    fail(SOFTLY_BAD_VALUE, "earlier_state is given with a result; a slice may write only to_state");
  problem.known = is_second_round     ? Known::normalisers
                  : arrays.from_state ? Known::everything
                                      : Known::nothing;
  problem.scores = !problem.is_js || !arrays.earlier_state || arrays.from_state;

  const auto read = [&](Operand operand, const char* name,
                        const softly_array* array) -> const Arrays::Entry& {
    const Arrays::Entry& state = operands.read(name, array);
    check_working_type(state, operands.input());
    operands.give_lists(operand, state, kStateLength);
    return state;
  };
  if (arrays.from_state) read(kFromState, "from_state", arrays.from_state);
  if (!arrays.to_state) return;
  Arrays::Entry& written = operands.written("to_state", arrays.to_state);
  operands.give_lists(kToState, written, kStateLength);
  if (arrays.earlier_state)
    list.allow_in_place(written, read(kEarlierState, "earlier_state", arrays.earlier_state));
}

}  // namespace

DivergenceProblem describe(int32_t kind, const softly_divergence_arrays& arrays,
                           const softly_divergence_options& options, Arrays& list) {
  if (kind != SOFTLY_KL && kind != SOFTLY_JS)
    fail(SOFTLY_BAD_VALUE, "kind is ", kind, "; it must be a softly_divergence_kind: KL or JS");
  DivergenceProblem
      problem{};  // NOLINT(bugprone-invalid-enum-default-initialization): 0 marks an absent array
  problem.is_js = kind == SOFTLY_JS;
  Operands operands(problem, list.read("p", arrays.p), options.axis, list);
  const Layout& q = operands.read("q", arrays.q);
  check_same_type(q, operands.input());
  operands.give(kQ, operands.rows().check_same_shape(q));
  if (arrays.counted)
    operands.give(kCounted,
                  operands.rows().check_per_row(operands.read("counted", arrays.counted, Holds::flags)));
  problem.reduction = check_reduction(options.reduction);
  take_options(problem, operands, options);
  take_states(problem, operands, arrays, list);
  if (arrays.value) operands.take_values(kValue, operands.written("value", arrays.value));
  take_gradients(problem, operands, arrays);
  operands.finish();
  if (problem.reduction == Reduction::mean && !problem.has_divisor && !arrays.counted) {
    problem.has_divisor = true;
    problem.divisor = double(problem.rows);
  }
  return problem;
}

DivergenceProblem DivergenceProblem::without_results() const {
  DivergenceProblem other = *this;
  for (const Operand operand : {kGradient, kSecondGradient, kEarlierState, kToState, kValue})
    other.array[operand] = {};
  other.total = {};
  return other;
}

std::optional<DivergenceProblem> DivergenceProblem::second() const {
  if (!has(kSecondGradient)) return std::nullopt;
  DivergenceProblem other = without_results();
  other.side = 1 - side;
  other.array[kGradient] = array[kSecondGradient];
  for (int d = 0; d < rank; ++d) other.dims[d].stride[kGradient] = dims[d].stride[kSecondGradient];
  other.evenly_spaced = (evenly_spaced & ~(1U << kGradient)) | (evenly_spaced >> kSecondGradient & 1)
                                                                   << kGradient;
  return other;
}

}  // namespace softly::core::divergence
