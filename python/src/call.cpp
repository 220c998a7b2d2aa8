// Makes the result, picks the device and stream, and hands the call to the C interface.
#include "call.hpp"

#include <algorithm>
#include <tuple>

#include "core/describe.hpp"
#include "staging.hpp"

namespace softly::python {

Call::Call(nb::handle operation, nb::handle x, nb::handle axis, nb::handle out, nb::handle dtype,
           nb::handle empty, nb::handle backend, nb::handle keepdims, const nb::tuple& logit_options)
    : operation_(parse_operation(operation)),
      framework_(framework_of(x)),
      x_(framework_.borrow("x", x, Access::read)),
      out_(out.is_none() ? std::nullopt
                         : std::optional(borrow_beside(framework_, x_, "out", out, Access::write))),
      out_argument_(out),
      options_(framework_, x_, axis, empty, logit_options),
      keepdims_(parse_flag("keepdims", keepdims)),
      result_dtype_(dtype.is_none() ? x_.dtype : parse_result_dtype(dtype)),
      backend_(backend.is_none() ? x_.device.backend : parse_backend(backend)) {
  if (is_staged() && x_.device.backend != Backend::cpu) {
    fail(SOFTLY_BAD_VALUE, "backend is ", repr_of(backend), "; x is on ", x_.device.name(),
         ", so it must be 'cuda' or None");
  }
  if (out_ && operation_ == Operation::logsumexp) check_out();
}

/// The library takes logsumexp's `out` with or without the row's axes; here `keepdims` has chosen.
void Call::check_out() const {
  const Format wanted = result_format();
  if (out_->rank == wanted.rank || !options_.axes().among(x_.rank)) return;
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
    const auto in_row = options_.axes().among(x_.rank).value_or(~0ULL);
    format.rank = 0;
    for (int d = 0; d < x_.rank; ++d) {
      if (in_row[d] && !keepdims_) continue;
      format.shape[format.rank] = in_row[d] ? 1 : x_.shape[d];
      format.strides[format.rank++] = x_.strides[d];
    }
  }
  return format.dense();
}

nb::object Call::run() {
  const Array out = out_ ? *out_ : framework_.allocate(x_, result_format());
  is_staged() ? run_staged(out) : run_directly(out);
  if (!out_) return framework_.deliver(out);
  framework_.mark_written(out);
  return nb::borrow(out_argument_);
}

void Call::run_directly(const Array& out) const {
  launch_on(framework_, x_.device, std::max(x_.count(), out.count()),
            [&](const softly_target& target) { launch(x_, out, target); });
}

void Call::run_staged(const Array& out) {
  std::ignore = explain();  // what the back end refuses is refused before anything is copied
  const nb::gil_scoped_release unlocked;
  // The copies on the device would hide an overlap of the caller's arrays.
  const softly_array host_x = x_.c_array();
  const softly_array host_out = out.c_array();
  std::ignore = core::describe(operation_, &host_x, &host_out, options_.c_options(), core::Purpose::run);

  const Staged device_x(x_, backend_);
  const Staged device_out(out, backend_);
  device_x.upload();
  std::list<Staged> device_options;
  for (auto& [array, view] : options_.arrays()) {
    const Staged& staged = device_options.emplace_back(without_repeats(array), backend_);
    staged.upload();
    view = staged.array().c_array();
  }
  launch_staged(backend_,
                [&](const softly_target& target) { launch(device_x.array(), device_out.array(), target); });
  device_out.download();
}

void Call::launch(const Array& x, const Array& out, const softly_target& target) const {
  constexpr std::array kEntryPoints{softly_softmax, softly_log_softmax, softly_logsumexp};
  const softly_array c_x = x.c_array();
  const softly_array c_out = out.c_array();
  check(kEntryPoints[static_cast<size_t>(operation_)](&c_x, &c_out, &options_.c_options(), &target));
}

std::string Call::explain() const {
  const Array host_out = out_ ? *out_ : Array{result_format(), {}, {}, nullptr, x_.device};
  const Array x = is_staged() ? staged_format(x_, backend_) : x_;
  const Array out = is_staged() ? staged_format(host_out, backend_) : host_out;
  const softly_array c_x = x.c_array();
  const softly_array c_out = out.c_array();
  const softly_target target = is_staged() ? staging_target(backend_) : target_on(x.device, nullptr);
  const char* text = nullptr;
  check(
      softly_explain(static_cast<int32_t>(operation_), &c_x, &c_out, &options_.c_options(), &target, &text));
  return text;
}

}  // namespace softly::python
