#include "harness/scenario.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "harness/memory.hpp"
#include "harness/rows.hpp"

namespace softly::test {
namespace {

uint64_t scramble(uint64_t seed, int64_t row, int64_t position) {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  const uint64_t mixed = ((seed << 56) + (uint64_t(row) << 28) + position + 1) * kOdd;
  return (mixed ^ mixed >> 31) * kOdd >> 32;
}

ArrayForm form_of(const Field& field, const Call& call, bool per_row) {
  ArrayForm form{field.dtype, per_row ? call.out_shape(Operation::logsumexp) : call.shape, field.arrangement,
                 std::vector<bool>(call.rank())};
  for (const int axis : field.shared) form.shape[axis] = 1;
  if (!field.least_rank) return form;
  for (int axis = 0; axis < call.rank(); ++axis) {
    form.hidden[axis] = per_row ? call.in_row(axis) || count_of(form.shape) == 1
                                : form.shape[axis] == 1 && (axis == 0 || form.hidden[axis - 1]);
  }
  return form;
}

/// The gradient of an option has its shape, and a layout of its own.
ArrayForm gradient_form(ArrayForm option, const Backward& backward) {
  option.dtype = backward.free_type.value_or(option.dtype);
  option.arrangement = backward.x_gradient;
  return option;
}

/// What the library is given.
struct Arguments {
  Arguments(const Scenario& scenario, Result result, const Addresses& addresses)
      : options(scenario.call.options) {
    const auto set = [&](auto& argument, Slot slot) {
      if (const auto form = scenario.form(slot, result)) argument = ConstView(form->view(addresses[slot]));
    };
    const auto set_output = [&](std::optional<View>& argument, Slot slot) {
      if (const auto form = scenario.form(slot, result))
        argument = form->view(addresses[scenario.home(slot, result)]);
    };
    set(options.scale, kScale);
    set(options.bias, kBias);
    set(options.bias_scale, kBiasScale);
    set(options.where, kWhere);
    set(options.lengths, kLengths);
    set(options.query_start, kQueryStart);
    set(options.sink, kSink);
    set(arrays.x, kX);
    set(arrays.out, kOut);
    set(arrays.out_gradient, kOutGradient);
    set_output(out, kOut);
    set_output(arrays.x_gradient, kXGradient);
    set_output(arrays.bias_gradient, kBiasGradient);
    set_output(arrays.sink_gradient, kSinkGradient);
    const bool needs_x =
        result.operation == Operation::logsumexp || options.softcap > 0 || arrays.sink_gradient;
    if (scenario.gradient && !needs_x) arrays.x.reset();
  }

  Options options;
  Gradient arrays;
  std::optional<View> out;
};

}  // namespace

Values normal(uint64_t seed, double spread, double mean) {
  static const Row pool = random_row(1 << 13, 0);
  return [=, factor = spread / 3](int64_t row, int64_t position) {
    return mean + factor * pool[scramble(seed, row, position) >> 19];
  };
}

Values between(uint64_t seed, int64_t least, int64_t most) {
  return [=](int64_t row, int64_t position) {
    return double(least + int64_t(scramble(seed, row, position) * (most - least + 1) >> 32));
  };
}

Values by_row(std::vector<double> choices) {
  return [choices = std::move(choices)](int64_t row, int64_t /*position*/) {
    return choices[row % choices.size()];
  };
}

const char* name_of(Slot slot) {
  constexpr std::array kNames{"x",     "out",  "out_gradient", "x_gradient", "bias_gradient", "sink_gradient",
                              "scale", "bias", "bias_scale",   "where",      "lengths",       "query_start",
                              "sink"};
  return kNames[slot];
}

View ArrayForm::view(void* data) const {
  const Shape all_strides = arrangement.strides(shape);
  Shape extents;
  Shape strides;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (hidden[axis]) continue;
    extents.push_back(shape[axis]);
    strides.push_back(all_strides[axis]);
  }
  return {data, dtype, extents, strides};
}

std::optional<ArrayForm> Scenario::form(Slot slot, Result result) const {
  if (slot >= kScale) {
    if (!fields[slot]) return std::nullopt;
    return form_of(*fields[slot], call, slot != kBias && slot != kWhere);
  }
  if (const Slot other = home(slot, result); other != slot && slot == kXGradient) return form(other, result);
  const bool reduces = result.operation == Operation::logsumexp;
  const auto like_x = [&](const Arrangement& arrangement) {
    return form_of({call.dtype, {}, {}, arrangement}, call, false);
  };
  const auto like_out = [&](Dtype dtype, const Arrangement& arrangement) {
    ArrayForm form = form_of({dtype, {}, {}, arrangement}, call, reduces);
    for (int axis = 0; axis < call.rank(); ++axis)
      form.hidden[axis] = reduces && !call.keep_axes && call.in_row(axis);
    return form;
  };
  if (slot == kX) return like_x(call.x);
  if (!gradient)
    return slot == kOut ? std::optional(like_out(result.dtype, call.out_arrangement(result))) : std::nullopt;
  if (slot == kOut && !reduces) return like_out(result.dtype, call.out);
  if (slot == kOutGradient)
    return like_out(reduces ? backward.free_type.value_or(result.dtype) : result.dtype,
                    backward.out_gradient);
  if (slot == kXGradient) return like_x(backward.x_gradient);
  if (slot == kBiasGradient && backward.to_options && fields[kBias])
    return gradient_form(*form(kBias, result), backward);
  if (slot == kSinkGradient && backward.to_options && has_sink()) {
    const ArrayForm number{call.dtype, Shape(call.rank(), 1), {}, std::vector(call.rank(), true)};
    return gradient_form(form(kSink, result).value_or(number), backward);
  }
  return std::nullopt;
}

Slot Scenario::home(Slot slot, Result result) const {
  if (slot == kOut && !gradient && call.runs_in_place(result)) return kX;
  const bool fits =
      backward.over == kX || (result.operation != Operation::logsumexp && result.dtype == call.dtype);
  return slot == kXGradient && gradient && fits ? backward.over : slot;
}

void Scenario::run(Result result, const Addresses& addresses, Backend backend) const {
  const Arguments given(*this, result, addresses);
  if (call.threads > 0) set_num_threads(call.threads);
  if (gradient) {
    invoke_gradient(result.operation, given.arrays, given.options, target_of(backend));
  } else {
    invoke(result.operation, *given.arrays.x, *given.out, given.options, target_of(backend));
  }
  if (call.threads > 0) set_num_threads(0);
}

std::string Scenario::explain(Result result, Backend backend) const try {
  const Arguments given(*this, result, {});
  return gradient ? explain_gradient(result.operation, given.arrays, given.options, target_of(backend))
                  : softly::explain(result.operation, *given.arrays.x, *given.out, given.options,
                                    target_of(backend));
} catch (const Error& error) {
  return error.what();
}

std::string Scenario::describe(Result result) const {
  const Options& options = call.options;
  std::string text = (gradient ? "the gradient of " : "") + call.summary(result.operation);
  if (options.softcap > 0) text += core::text(", softcap ", options.softcap);
  if (options.bias_scale.value != 1) text += core::text(", bias_scale ", options.bias_scale.value);
  if (options.lengths) text += core::text(", lengths ", options.lengths->value);
  if (options.causal) text += ", causal";
  if (options.window > 0) text += core::text(", window ", options.window);
  if (options.query_start) text += core::text(", query_start ", options.query_start->value);
  if (options.sink) text += core::text(", sink ", options.sink->value);
  for (int index = 0; index < kSlotCount; ++index) {
    const auto slot = Slot(index);
    const std::optional<ArrayForm> array = form(slot, result);
    if (!array) continue;
    text += core::text("\n  ", name_of(slot), ": ",
                       describe_array(array->dtype, array->shape, array->arrangement));
    if (const auto rank = std::ranges::count(array->hidden, false); rank < call.rank())
      text += core::text(", at rank ", rank);
    if (home(slot, result) != slot) text += core::text(", in place over ", name_of(home(slot, result)));
  }
  return text;
}

}  // namespace softly::test
