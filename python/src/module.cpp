// The module softly._core: its functions, and the Python exception for each status.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <softly/loss.h>

#include "cuda/backend.hpp"
#include "exit.hpp"
#include "families/families.hpp"
#include "frameworks/torch_modes.hpp"
#include "timing.hpp"

namespace softly::python {
namespace {

PyObject* exception_for(softly_status status) {
  switch (status) {
    case SOFTLY_BAD_TYPE: return PyExc_TypeError;
    case SOFTLY_BAD_VALUE: return PyExc_ValueError;
    case SOFTLY_OUT_OF_MEMORY: return PyExc_MemoryError;
    default: return PyExc_RuntimeError;
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_SetString(exception_for(error.status()), error.what());
  }
}

nb::object find_and_call(const nb::tuple& op, const nb::dict& arguments, nb::handle blanks, Mode mode) {
  const std::string_view name = view_of(op[0]);
  for (const auto& family : kFamilies) {
    for (const Entry& entry : family()) {
      if (entry.name != name) continue;
      Call call(op, arguments, blanks, mode);
      return entry.function(call);
    }
  }
  fail(SOFTLY_BAD_VALUE, "op is ", name, "; the binding has none of that name");
}

template <Mode kMode>
nb::object enter_in(const nb::tuple& op, const nb::dict& arguments) {
  const InsideCall inside;
  return find_and_call(op, arguments, Py_None, kMode);
}

/// Runs at once, unless the call is only being explained, or PyTorch may have to see it.
template <Origin kOrigin>
nb::object run_or_route(const nb::tuple& op, const nb::dict& arguments) {
  const InsideCall inside;
  static nb::handle probe;  // set under the GIL, since the import may let another thread in
  if (!probe) probe = nb::object(nb::module_::import_("softly._ops.op").attr("Probe")).release();
  const nb::handle first = arguments.empty() ? Py_None : (*arguments.begin()).second;
  if (first.type().is(probe)) return first.attr("receive")(op, arguments);
  // Only PyTorch's rules derive calls, whose first argument may be None.
  if (kOrigin == Origin::user && !framework_of(first).is_torch())
    return find_and_call(op, arguments, Py_None, Mode::run);
  if (nb::object results = hand_to_torch(op, arguments, kOrigin, false)) return results;
  try {
    return find_and_call(op, arguments, Py_None, Mode::run);
  } catch (const Error&) {
    if (nb::object results = hand_to_torch(op, arguments, kOrigin, true)) return results;
    throw;
  }
}

/// Adds those of the `options` that differ from the op's defaults to the arguments, and runs the call.
nb::object call_with_options(const nb::tuple& op, const nb::dict& arguments, const nb::tuple& options) {
  constexpr size_t kOpDefaults = 3;
  const auto defaults = nb::cast<nb::dict>(op[kOpDefaults]);
  PyObject* name = nullptr;
  PyObject* usual = nullptr;
  Py_ssize_t place = 0;
  for (const nb::handle value : options) {
    if (PyDict_Next(defaults.ptr(), &place, &name, &usual) == 0)
      fail(SOFTLY_FAILURE, "the op has fewer options");
    const bool is_usual =
        value.ptr() == usual || (PyFloat_CheckExact(value.ptr()) && PyFloat_CheckExact(usual) &&
                                 PyFloat_AS_DOUBLE(value.ptr()) == PyFloat_AS_DOUBLE(usual));
    if (!is_usual) arguments[nb::handle(name)] = value;
  }
  return run_or_route<Origin::user>(op, arguments);
}

std::string backend_info(nb::handle backend) {
  const char* text = nullptr;
  check(softly_backend_info(static_cast<int32_t>(parse_backend(backend)), &text));
  return text;
}

void set_num_threads(nb::handle count) {
  check(softly_set_num_threads(parse_integer("count", count, "an integer")));
}

}  // namespace
}  // namespace softly::python

NB_MODULE(_core, module) {
  using namespace softly::python;
  softly::cuda::skip_memory_checks();
  await_calls_at_exit();
  nb::register_exception_translator(translate);
  module.attr("version") = softly_version();
  module.def("call", call_with_options);
  module.def("route", run_or_route<Origin::derived>);
  module.def("run", enter_in<Mode::run>);
  module.def("run_into", [](const nb::tuple& op, const nb::dict& arguments, const nb::dict& blanks) {
    const InsideCall inside;
    return find_and_call(op, arguments, blanks, Mode::run);
  });
  module.def("explain", enter_in<Mode::explain>);
  module.def("check", enter_in<Mode::check>);
  module.def("tensors_of", tensors_of);
  module.def("is_intercepted", is_intercepted);
  module.def("loss_state_length", softly_loss_state_length);
  module.def("backend_info", backend_info);
  module.def("set_num_threads", set_num_threads, nb::arg("count").none());
  module.def("get_num_threads", softly_get_num_threads);
  module.def("time_on_device", [](nb::handle x, int repeats) {
    return time_on_device(framework_of(x).borrow("x", x, Access::read), repeats);
  });
}
