// Asks PyTorch about its modes, and about each tensor of a call.
#include "frameworks/torch_modes.hpp"

#include "frameworks/framework.hpp"

namespace softly::python {
namespace {

struct Questions {
  nb::object torch = imported("torch");
  nb::object tensor = torch.attr("Tensor");
  nb::object forward_ad = torch.attr("autograd").attr("forward_ad");
  nb::object is_grad_enabled = torch.attr("is_grad_enabled");
  nb::object is_autocast_enabled = torch.attr("_C").attr("_is_any_autocast_enabled");
  nb::object is_tracing = torch.attr("_C").attr("_is_tracing");
  nb::object is_transforming = torch.attr("_C").attr("_are_functorch_transforms_active");
  nb::object dispatch_mode_count = torch.attr("_C").attr("_len_torch_dispatch_stack");
  nb::object dispatch_mode = torch.attr("_C").attr("_get_dispatch_mode");
  nb::object proxy_key = torch.attr("_C").attr("_TorchDispatchModeKey").attr("PROXY");
  nb::object current_level = interned("_current_level");
  nb::object requires_grad = interned("requires_grad");
  nb::object is_meta = interned("is_meta");
};

/// Made under the GIL with no Python code run meanwhile, and never freed.
const Questions& questions() {
  static const Questions* const made = new Questions;
  return *made;
}

bool yes(const nb::object& answer) { return PyObject_IsTrue(answer.ptr()) == 1; }

bool any_tensor(nb::handle x, nb::handle out, const nb::tuple& logit_options, auto has_property) {
  const auto counts = [&](nb::handle object) {
    auto* const tensor = reinterpret_cast<PyTypeObject*>(questions().tensor.ptr());
    return !object.is_none() && PyObject_TypeCheck(object.ptr(), tensor) && has_property(object);
  };
  bool found = counts(x) || counts(out);
  for (const nb::handle option : logit_options) found = found || counts(option);
  return found;
}

}  // namespace

bool takes_over_dispatch(nb::handle tensor, nb::handle tensor_type) {
  return !tensor.type().is(tensor_type) &&
         !tensor.type().attr("__torch_dispatch__").is(tensor_type.attr("__torch_dispatch__"));
}

bool is_intercepted(nb::handle x, nb::handle out, const nb::tuple& logit_options) {
  const Questions& ask = questions();
  return yes(ask.is_transforming()) || yes(ask.is_tracing()) || yes(ask.dispatch_mode_count()) ||
         nb::cast<int>(ask.forward_ad.attr(ask.current_level)) >= 0 ||
         any_tensor(x, out, logit_options, [&](nb::handle tensor) {
           return takes_over_dispatch(tensor, ask.tensor) || yes(tensor.attr(ask.is_meta));
         });
}

bool is_traced() {
  const Questions& ask = questions();
  return yes(ask.is_tracing()) ||
         (yes(ask.dispatch_mode_count()) && !ask.dispatch_mode(ask.proxy_key).is_none());
}

bool is_watched(nb::handle x, nb::handle out, const nb::tuple& logit_options) {
  const Questions& ask = questions();
  const auto requires_grad = [&](nb::handle tensor) { return yes(tensor.attr(ask.requires_grad)); };
  return (any_tensor(x, out, logit_options, requires_grad) && yes(ask.is_grad_enabled())) ||
         yes(ask.is_autocast_enabled()) || is_intercepted(x, out, logit_options);
}

}  // namespace softly::python
