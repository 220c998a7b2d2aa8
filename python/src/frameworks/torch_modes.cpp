// Asks PyTorch about its modes, and about each tensor of a call.
#include "frameworks/torch_modes.hpp"

#include <algorithm>
#include <memory>

#include "frameworks/framework.hpp"

namespace softly::python {
namespace {

struct Questions {
  nb::object names = private_names();
  bool can_ask = nb::cast<bool>(names.attr("CAN_ASK"));
  nb::tuple interceptors = names.attr("INTERCEPTORS");
  nb::object has_storage = names.attr("HAS_STORAGE");
  nb::object dual_level = interned(nb::str(nb::object(names.attr("DUAL_LEVEL"))).c_str());

  nb::object route = nb::module_::import_("softly._torch.route").attr("enter");
  nb::object torch = imported("torch");
  nb::object tensor = torch.attr("Tensor");
  nb::object forward_ad = torch.attr("autograd").attr("forward_ad");
  nb::object is_grad_enabled = torch.attr("is_grad_enabled");
  nb::object is_autocast_enabled = torch.attr("is_autocast_enabled");  // by default, CUDA's
  nb::object requires_grad = interned("requires_grad");
  nb::object is_meta = interned("is_meta");

  [[nodiscard]] bool is_tensor(nb::handle object) const {
    return !object.is_none() &&
           PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor.ptr()));
  }
};

/// Never freed. Making it runs Python, which may let a second thread make one too.
const Questions& questions() {
  static const Questions* kept = nullptr;
  if (kept) return *kept;
  auto made = std::make_unique<Questions>();
  if (!kept) kept = made.release();
  return *kept;
}

bool yes(const nb::object& answer) { return PyObject_IsTrue(answer.ptr()) == 1; }

bool any_tensor(const nb::dict& arguments, auto has_property) {
  const Questions& ask = questions();
  for (const auto& [name, value] : arguments) {
    if (ask.is_tensor(value) && has_property(value)) return true;
  }
  return false;
}

bool is_mode_intercepting(const Questions& ask) {
  if (!ask.can_ask) return true;
  for (const nb::handle interceptor : ask.interceptors) {
    if (yes(interceptor())) return true;
  }
  return nb::cast<int>(ask.forward_ad.attr(ask.dual_level)) >= 0;
}

bool lacks_values(const Questions& ask, nb::handle tensor) {
  return takes_over_dispatch(tensor, ask.tensor) || yes(tensor.attr(ask.is_meta)) ||
         !yes(ask.has_storage(tensor));
}

}  // namespace

nb::object private_names() { return nb::module_::import_("softly._torch.private"); }

bool takes_over_dispatch(nb::handle tensor, nb::handle tensor_type) {
  return !tensor.type().is(tensor_type) &&
         !tensor.type().attr("__torch_dispatch__").is(tensor_type.attr("__torch_dispatch__"));
}

bool is_intercepted(const nb::dict& arguments) {
  const Questions& ask = questions();
  return is_mode_intercepting(ask) ||
         any_tensor(arguments, [&](nb::handle tensor) { return lacks_values(ask, tensor); });
}

nb::handle torch_route_for(const nb::dict& arguments) {
  const Questions& ask = questions();
  const bool is_watched =
      is_mode_intercepting(ask) ||
      any_tensor(arguments,
                 [&](nb::handle tensor) {
                   return (yes(tensor.attr(ask.requires_grad)) && yes(ask.is_grad_enabled())) ||
                          lacks_values(ask, tensor);
                 }) ||
      yes(ask.is_autocast_enabled());
  return is_watched ? nb::handle(ask.route) : nb::handle();
}

}  // namespace softly::python
