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

  nb::object route = nb::module_::import_("softly._torch.route");
  nb::object enter = route.attr("enter");
  nb::object dispatch = route.attr("dispatch");
  nb::object record = route.attr("record");

  nb::object torch = imported("torch");
  nb::object tensor = torch.attr("Tensor");
  nb::object forward_ad = torch.attr("autograd").attr("forward_ad");
  nb::object is_grad_enabled = torch.attr("is_grad_enabled");
  nb::object is_autocast_enabled = torch.attr("is_autocast_enabled");  // by default, CUDA's
  nb::object requires_grad = interned("requires_grad");
  nb::object is_meta = interned("is_meta");

  [[nodiscard]] bool is_tensor(nb::handle object) const {
    PyTypeObject* const type = Py_TYPE(object.ptr());
    if (type == reinterpret_cast<PyTypeObject*>(tensor.ptr())) return true;
    // A subclass is made at run time, and None, numbers and strings are not.
    return PyType_HasFeature(type, Py_TPFLAGS_HEAPTYPE) != 0 &&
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

bool yes(const nb::object& answer) { return !answer.is(Py_False) && PyObject_IsTrue(answer.ptr()) == 1; }

void for_each_tensor(const Questions& ask, const NamedArguments& arguments, auto visit) {
  for (const Named& argument : arguments.all()) {
    if (ask.is_tensor(argument.value)) visit(nb::handle(argument.key), nb::handle(argument.value));
  }
}

bool is_mode_intercepting(const Questions& ask) {
  if (!ask.can_ask) return true;
  for (const nb::handle interceptor : ask.interceptors) {
    if (yes(quick_call(interceptor))) return true;
  }
  return nb::cast<int>(ask.forward_ad.attr(ask.dual_level)) >= 0;
}

bool any_lacks_values(const Questions& ask, const NamedArguments& arguments) {
  return std::ranges::any_of(arguments.all(), [&](const Named& argument) {
    const nb::handle tensor = argument.value;
    return ask.is_tensor(tensor) &&
           (takes_over_dispatch(tensor, ask.tensor) || yes(tensor.attr(ask.is_meta)) ||
            !yes(quick_call(ask.has_storage, tensor)));
  });
}

}  // namespace

nb::object private_names() { return nb::module_::import_("softly._torch.private"); }

bool takes_over_dispatch(nb::handle tensor, nb::handle tensor_type) {
  return !tensor.type().is(tensor_type) &&
         !tensor.type().attr("__torch_dispatch__").is(tensor_type.attr("__torch_dispatch__"));
}

bool is_intercepted(const NamedArguments& arguments) {
  return is_mode_intercepting(questions()) || any_lacks_values(questions(), arguments);
}

nb::dict tensors_of(const NamedArguments& arguments) {
  nb::dict tensors;
  for_each_tensor(questions(), arguments,
                  [&](nb::handle name, nb::handle tensor) { tensors[name] = tensor; });
  return tensors;
}

nb::object hand_to_torch(nb::handle op, NamedArguments& arguments, Origin origin, bool has_failed) {
  const Questions& ask = questions();
  bool is_watched = has_failed;
  bool requires_grad = false;
  for_each_tensor(ask, arguments, [&](auto /*name*/, nb::handle tensor) {
    is_watched = is_watched || takes_over_dispatch(tensor, ask.tensor);
    requires_grad = requires_grad || yes(tensor.attr(ask.requires_grad));
  });
  const bool is_recorded = requires_grad && yes(quick_call(ask.is_grad_enabled));
  const bool intercepted =
      is_mode_intercepting(ask) || ((is_watched || is_recorded) && any_lacks_values(ask, arguments));
  if (has_failed && !intercepted) return {};
  if (origin == Origin::user && (intercepted || yes(quick_call(ask.is_autocast_enabled))))
    return ask.enter(op, arguments.as_dict());
  if (intercepted) return ask.dispatch(op, arguments.as_dict(), tensors_of(arguments));
  return is_recorded ? ask.record(op, arguments.as_dict(), tensors_of(arguments)) : nb::object();
}

}  // namespace softly::python
