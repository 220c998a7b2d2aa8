// softmax, log_softmax and logsumexp, and their gradients. The library checks shapes and combinations.
#include <algorithm>
#include <limits>

#include "core/problem.hpp"
#include "core/rows.hpp"
#include "families/families.hpp"

namespace softly::python {
namespace {

// Both list the functions in the order of softly_operation.
constexpr auto kRun = [](int32_t operation, auto... arguments) {
  return std::array{softly_softmax, softly_log_softmax, softly_logsumexp}[operation](arguments...);
};

constexpr auto kRunGradient = [](int32_t operation, auto... arguments) {
  return std::array{softly_softmax_gradient, softly_log_softmax_gradient,
                    softly_logsumexp_gradient}[operation](arguments...);
};

/// In C, the ends of the range stand for none.
int64_t parse_position(const char* name, nb::handle value) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max() - 1;
  return std::clamp(parse_count(name, value, "an integer, an array of them, or None"), -kMost, kMost);
}

bool is_set(Call& call, const char* name) {
  const nb::handle flag = call.find(name);
  return flag.is_valid() && parse_flag(name, flag);
}

/// The result points into `axes`.
softly_options parse_options(Call& call, const Axes& axes) {
  softly_options options = defaults(softly_default_options);
  options.axes = axes.listed.data();
  options.axis_count = axes.count;
  options.empty = parse_empty(call["empty"]);
  call.per_row("scale", options.scale);
  options.softcap = parse_softcap(call["softcap"]);
  options.bias = call.array("bias", Access::read_reals);
  call.per_row("bias_scale", options.bias_scale);
  options.where = call.array("where", Access::read_flags);
  if (!call["lengths"].is_none()) call.per_row("lengths", options.lengths, parse_position);
  options.causal = is_set(call, "causal") ? 1 : 0;
  if (const nb::handle window = call["window"]; !window.is_none()) {
    options.window = positive("window", parse_count("window", window, "an integer or None"));
  }
  if (!call["query_start"].is_none()) call.per_row("query_start", options.query_start, parse_position);
  if (!call["sink"].is_none()) call.per_row("sink", options.sink);
  return options;
}

Dtype parse_result_dtype(Call& call, const softly_array* out) {
  const Array& x = call.input();
  const nb::handle dtype = call["dtype"];
  if (dtype.is_none()) return x.dtype;
  const auto parsed = call.framework().parse_dtype(dtype);
  const bool narrow = core::size_of(x.dtype) == 2;
  if (!parsed || (*parsed != x.dtype && !(narrow && *parsed == Dtype::f32))) {
    fail(SOFTLY_BAD_TYPE, "dtype is ", repr_of(dtype), "; it must be x's type, ",
         str_of(x.object.attr("dtype")), narrow ? ", or float32" : "");
  }
  if (out && Dtype{out->dtype} != *parsed) {
    fail(SOFTLY_BAD_TYPE, "dtype is ", repr_of(dtype), "; it must be out's type, ",
         str_of(call["out"].attr("dtype")), ", or None");
  }
  return *parsed;
}

/// The library takes logsumexp's `out` with or without the row's axes; here `keepdims` has chosen.
void check_kept_axes(Call& call, const softly_array& out, bool keepdims) {
  const Format wanted = call.declared_format("out");
  if (out.rank == wanted.rank) return;
  fail(SOFTLY_BAD_VALUE, "out has shape ", str_of(nb::tuple(call["out"].attr("shape"))),
       "; with keepdims=", keepdims ? "True" : "False", " it must have shape ", str_of(wanted.shape_tuple()));
}

nb::object softmax(Call& call) {
  const Operation operation = parse_operation(call["operation"]);
  const softly_array* x = call.input("x", Access::read);
  const softly_array* out = call.result_in("out", Access::write_reals);
  const Axes axes = parse_axes(call["axis"], x->rank);
  const softly_options options = parse_options(call, axes);
  const bool keepdims = is_set(call, "keepdims");
  const Dtype dtype = parse_result_dtype(call, out);
  if (operation != Operation::logsumexp) {
    if (!out) out = call.result_like_input("out", dtype);
  } else {
    core::check_axes(options, x->rank);  // the result's shape follows from them
    if (out) check_kept_axes(call, *out, keepdims);
    if (!out) out = call.result("out");
  }
  return call.finish<kRun, softly_explain>(int32_t(operation), x, out, &options);
}

nb::object gradient(Call& call) {
  const Operation operation = parse_operation(call["operation"]);
  softly_gradient arrays = defaults(softly_default_gradient);
  if (call["out"].is_none()) {
    arrays.x = call.input("x", Access::read_reals);
  } else {
    arrays.out = call.input("out", Access::read_reals);
    arrays.x = call.array("x", Access::read_reals);
  }
  arrays.out_gradient = call.array("upstream", Access::read_reals);
  const Axes axes = parse_axes(call["axis"], call.input().rank);
  const softly_options options = parse_options(call, axes);
  const nb::handle x_dtype = call["x_dtype"];
  const Dtype dtype = x_dtype.is_none() ? call.input().dtype : call.framework().parse_dtype(x_dtype).value();
  arrays.x_gradient = call.result_like_input("x_gradient", dtype);
  arrays.bias_gradient = call.result("bias_gradient", is_set(call, "wants_bias"));
  arrays.sink_gradient = call.result("sink_gradient", is_set(call, "wants_sink"));
  return call.finish<kRunGradient, softly_explain_gradient>(int32_t(operation), &arrays, &options);
}

}  // namespace

Entries softmax_entries() { return {{"softmax", softmax}, {"softmax_gradient", gradient}}; }

}  // namespace softly::python
