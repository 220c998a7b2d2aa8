// Makes the result, picks the device and stream, and hands the call to the C interface.
#include "call.hpp"

#include <algorithm>
#include <tuple>

#include "core/describe.hpp"
#include "staging.hpp"

namespace softly::python {
namespace {

// A shorter CPU call is over in about 10 us, and taking the GIL back from a busy thread can take 5 ms.
constexpr int64_t kLeastElementsToUnlock = 1 << 15;

}  // namespace

Call::Call(nb::handle operation, nb::handle x, nb::handle axis, nb::handle out, nb::handle dtype,
           nb::handle scale, nb::handle empty, nb::handle backend, nb::handle keepdims)
    : operation_(parse_operation(operation)),
      framework_(framework_of(x)),
      x_(framework_.borrow("x", x, Access::read)),
      out_(out.is_none() ? std::nullopt
                         : std::optional(borrow_beside(framework_, x_, "out", out, Access::write))),
      out_argument_(out),
      axes_(parse_axes(axis, x_.rank)),
      keepdims_(parse_flag("keepdims", keepdims)),
      result_dtype_(dtype.is_none() ? x_.dtype : parse_result_dtype(dtype)),
      backend_(backend.is_none() ? x_.device.backend : parse_backend(backend)) {
  if (is_staged() && x_.device.backend != Backend::cpu) {
    fail(SOFTLY_BAD_VALUE, "backend is ", repr_of(backend), "; x is on ", x_.device.name(),
         ", so it must be 'cuda' or None");
  }
  if (out_ && operation_ == Operation::logsumexp) check_out();
  check(softly_default_options(&options_, sizeof options_));
  options_.axes = axes_.listed.data();
  options_.axis_count = axes_.count;
  options_.empty = parse_empty(empty);
  options_.scale = parse_real("scale", scale);
}

/// The library takes logsumexp's `out` with or without the row's axes; here `keepdims` has chosen.
void Call::check_out() const {
  const Format wanted = result_format();
  if (!out_ || out_->rank == wanted.rank || !axes_.among(x_.rank)) return;
  fail(SOFTLY_BAD_VALUE, "out has shape ", str_of(out_->shape_tuple()),
       "; with keepdims=", keepdims_ ? "True" : "False", " it must have shape ",
       str_of(wanted.shape_tuple()));
}

Dtype Call::parse_result_dtype(nb::handle dtype) const {
  const auto parsed = framework_.parse_dtype(dtype);
  const bool narrow = core::size_of(x_.dtype) == 2;
  if (!parsed || (*parsed != x_.dtype && !(narrow && *parsed == Dtype::f32))) {
    fail(SOFTLY_BAD_TYPE, "dtype is ", repr_of(dtype), "; it must be x's type, ",
         str_of(x_.object.attr("dtype")), narrow ? ", or float32" : "");
  }
  if (out_ && out_->dtype != *parsed) {
    fail(SOFTLY_BAD_TYPE, "dtype is ", repr_of(dtype), "; it must be out's type, ",
         str_of(out_->object.attr("dtype")), ", or None");
  }
  return *parsed;
}

Format Call::result_format() const {
  Format format = x_;
  format.dtype = result_dtype_;
  if (operation_ == Operation::logsumexp) {
    // With axes that the library will refuse, the smallest result serves to reach its message.
    const auto in_row = axes_.among(x_.rank).value_or(~0ULL);
    format.rank = 0;
    for (int d = 0; d < x_.rank; ++d) {
      if (in_row[d] && !keepdims_) continue;
      format.shape[format.rank] = in_row[d] ? 1 : x_.shape[d];
      format.strides[format.rank++] = x_.strides[d];
    }
  }
  return format.dense();
}

nb::object Call::run() const {
  const Array out = out_ ? *out_ : framework_.allocate(x_, result_format());
  is_staged() ? run_staged(out) : run_directly(out);
  if (!out_) return framework_.deliver(out);
  framework_.mark_written(out);
  return nb::borrow(out_argument_);
}

void Call::run_directly(const Array& out) const {
  const bool on_host = backend_ == Backend::cpu;
  const softly_target target = target_on(x_.device, on_host ? nullptr : framework_.current_stream(x_.device));
  // A launch blocks when the stream's queue is full, perhaps behind a callback that wants the GIL.
  std::optional<nb::gil_scoped_release> unlocked;
  if (!on_host || std::max(x_.count(), out.count()) >= kLeastElementsToUnlock) unlocked.emplace();
  launch(x_, out, target);
}

void Call::run_staged(const Array& out) const {
  const nb::gil_scoped_release unlocked;
  // The copies on the device would hide an overlap of the caller's arrays.
  const softly_array host_x = x_.c_array();
  const softly_array host_out = out.c_array();
  std::ignore = core::describe(operation_, &host_x, &host_out, options_, core::Purpose::run);

  const Staged device_x(x_);
  const Staged device_out(out);
  device_x.upload();
  launch(device_x.array(), device_out.array(), target_on(device_x.array().device, nullptr));
  device_out.download();
}

void Call::launch(const Array& x, const Array& out, const softly_target& target) const {
  constexpr std::array kEntryPoints{softly_softmax, softly_log_softmax, softly_logsumexp};
  const softly_array c_x = x.c_array();
  const softly_array c_out = out.c_array();
  check(kEntryPoints[static_cast<size_t>(operation_)](&c_x, &c_out, &options_, &target));
}

std::string Call::explain() const {
  const Array host_out = out_ ? *out_ : Array{result_format(), {}, {}, nullptr, x_.device};
  const Array x = is_staged() ? staged_format(x_) : x_;
  const Array out = is_staged() ? staged_format(host_out) : host_out;
  const softly_array c_x = x.c_array();
  const softly_array c_out = out.c_array();
  const softly_target target = target_on(x.device, nullptr);
  const char* text = nullptr;
  check(softly_explain(static_cast<int32_t>(operation_), &c_x, &c_out, &options_, &target, &text));
  return text;
}

}  // namespace softly::python
