// The module softly._core: its functions, and the Python exception for each status.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <softly/softly.h>

#include <algorithm>
#include <deque>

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

/// What the binding has read from an Op of softly/_ops.
struct KnownOp {
  nb::object op;
  Entry entry = nullptr;
  std::vector<Named> parameters;

  explicit KnownOp(const nb::tuple& given) : op(given) {
    for (const auto& family : kFamilies) {
      if (const Entry found = family()[view_of(given[0])]) entry = found;
    }
    if (!entry && op.attr("compute").is_none())
      fail(SOFTLY_BAD_VALUE, "op is ", view_of(given[0]), "; the binding has none of that name");
    for (const nb::handle name : op.attr("required")) parameters.push_back(Named::of(name, {}));
    for (const auto& [name, value] : nb::dict(op.attr("defaults")))
      parameters.push_back(Named::of(name, value));
  }

  nb::object operator()(NamedArguments& arguments, Mode mode, nb::handle blanks = Py_None) const {
    if (!entry) {
      return op.attr("compute")(arguments.as_dict(), mode == Mode::run     ? "run"
                                                     : mode == Mode::check ? "check"
                                                                           : "explain");
    }
    Call call(op, arguments, blanks, mode);
    return entry(call);
  }
};

/// The GIL guards the list, which is never freed.
const KnownOp& known(const nb::tuple& op) {
  static auto& ops = *new std::deque<KnownOp>;
  const auto found = std::ranges::find_if(ops, [&](const KnownOp& each) { return each.op.is(op); });
  return found != ops.end() ? *found : ops.emplace_back(KnownOp(op));
}

nb::object enter(const nb::tuple& op, const nb::dict& call, Mode mode, nb::handle blanks = Py_None) {
  const InsideCall inside;
  NamedArguments arguments(call);
  return known(op)(arguments, mode, blanks);
}

/// Runs a call on tensors at once, unless PyTorch may have to see it.
nb::object run_or_route(const KnownOp& op, NamedArguments& arguments, Origin origin) {
  if (nb::object results = hand_to_torch(op.op, arguments, origin, false)) return results;
  try {
    return op(arguments, Mode::run);
  } catch (const Error&) {
    if (nb::object results = hand_to_torch(op.op, arguments, origin, true)) return results;
    throw;
  }
}

nb::object route(const nb::tuple& op, const nb::dict& call) {
  const InsideCall inside;
  NamedArguments arguments(call);
  return run_or_route(known(op), arguments, Origin::derived);
}

nb::object call(const nb::tuple& given, const nb::tuple& values, const nb::dict& more) {
  const InsideCall inside;
  const KnownOp& op = known(given);
  NamedArguments arguments(op.parameters, values, more);
  static nb::handle probe;  // set under the GIL, since the import may let another thread in
  if (!probe) probe = nb::object(nb::module_::import_("softly._ops.op").attr("Probe")).release();
  const nb::handle first = values[0];
  if (first.type().is(probe)) return first.attr("receive")(given, arguments.as_dict());
  const Framework& framework = framework_of(first);
  if (framework.is_torch()) return run_or_route(op, arguments, Origin::user);
  const nb::handle router = framework.router();
  return router.is_valid() && op.entry ? router(given, arguments.as_dict()) : op(arguments, Mode::run);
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
  module.def("call", call);
  module.def("route", route);
  module.def("run_into", [](const nb::tuple& op, const nb::dict& call, const nb::dict& blanks) {
    return enter(op, call, Mode::run, blanks);
  });
  for (const auto& [name, mode] : {std::pair{"run", Mode::run},
                                   {"explain", Mode::explain},
                                   {"check", Mode::check},
                                   {"transcribe", Mode::transcribe}}) {
    module.def(name,
               [mode = mode](const nb::tuple& op, const nb::dict& call) { return enter(op, call, mode); });
  }
  module.def("tensors_of", [](const nb::dict& call) { return tensors_of(NamedArguments(call)); });
  module.def("is_intercepted", [](const nb::dict& call) { return is_intercepted(NamedArguments(call)); });
  module.def("loss_state_length", softly_loss_state_length);
  module.def("divergence_state_length", softly_divergence_state_length);
  module.def("backend_info", backend_info);
  module.def("set_num_threads", set_num_threads, nb::arg("count").none());
  module.def("get_num_threads", softly_get_num_threads);
  module.def("time_on_device", [](nb::handle x, int repeats) {
    return time_on_device(framework_of(x).borrow("x", x, Access::read), repeats);
  });
}
