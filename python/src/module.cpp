// The module softly._core: its functions, and the Python exception for each status.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <softly/loss.h>

#include "call.hpp"
#include "cuda/backend.hpp"
#include "frameworks/torch_modes.hpp"
#include "gradient.hpp"
#include "loss.hpp"
#include "sample.hpp"
#include "segment.hpp"
#include "staging.hpp"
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

auto any(const char* argument) { return nb::arg(argument).none(); }

/// Takes a Call's arguments in order.
template <auto method>
auto apply(nb::handle operation, nb::handle x, nb::handle axis, nb::handle out, nb::handle dtype,
           nb::handle empty, nb::handle backend, nb::handle keepdims, const nb::tuple& options) {
  return (Call(operation, x, axis, out, dtype, empty, backend, keepdims, options).*method)();
}

/// Runs at once, unless PyTorch has to see the call.
nb::object run_or_route(nb::handle operation, nb::handle x, nb::handle axis, nb::handle out, nb::handle dtype,
                        nb::handle empty, nb::handle backend, nb::handle keepdims, const nb::tuple& options) {
  if (!framework_of(x).must_see(x, out, options)) {
    return apply<&Call::run>(operation, x, axis, out, dtype, empty, backend, keepdims, options);
  }
  return nb::module_::import_("softly._torch_route")
      .attr("route")(operation, x, axis, out, dtype, empty, backend, keepdims, options);
}

void define_call(nb::module_& module, const char* name, auto function) {
  module.def(name, function, any("operation"), any("x"), any("axis"), any("out"), any("dtype"), any("empty"),
             any("backend"), any("keepdims"), nb::arg("options"));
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
  nb::register_exception_translator(translate);
  module.attr("version") = softly_version();
  define_call(module, "call", run_or_route);
  define_call(module, "run", apply<&Call::run>);
  define_call(module, "explain", apply<&Call::explain>);
  module.def("gradient", run_gradient, any("operation"), any("axis"), any("empty"), nb::arg("options"),
             any("x"), any("out"), any("out_gradient"), any("x_gradient"), any("bias_gradient"),
             any("sink_gradient"));
  module.def("sample", sample, any("logits"), any("out"), nb::arg("settings"));
  module.def("sample_details", sample_details, any("logits"), any("out"), any("top_n"), any("probs"),
             any("logprobs"), nb::arg("settings"));
  module.def("cross_entropy", cross_entropy, any("logits"), nb::arg("call"), nb::arg("step"));
  module.def("token_stats", token_stats, any("logits"), nb::arg("call"), nb::arg("step"));
  module.def("loss_state_length", softly_loss_state_length);
  module.def("merge_loss_states", merge_loss_states);
  module.def("rescale_loss_gradient", rescale_loss_gradient);
  module.def("segment", segment, any("operation"), any("x"), any("offsets"), any("order"), any("upstream"));
  module.def("group_segments", group_segments, any("index"), any("num_segments"));
  module.def("is_traced", is_traced);
  module.def("is_intercepted", is_intercepted, any("x"), any("out"), nb::arg("options"));
  module.def("backend_info", backend_info);
  module.def("set_num_threads", set_num_threads, nb::arg("count").none());
  module.def("get_num_threads", softly_get_num_threads);
  module.def("time_on_device", [](nb::handle x, int repeats) {
    return time_on_device(framework_of(x).borrow("x", x, Access::read), repeats);
  });
}
