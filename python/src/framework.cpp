// Finds the framework that an object belongs to.
#include "framework.hpp"

namespace softly::python {
namespace {

struct Candidate {
  const char* module;
  const char* array_type;
  const Framework* (*make)(nb::handle);

  // Set once the program has imported the module, and never freed. The GIL guards them.
  PyObject* type = nullptr;
  const Framework* framework = nullptr;

  bool owns(nb::handle object) {
    if (!type) {
      nb::object found = nb::getattr(imported(module), array_type, nb::none());
      if (found.is_none()) return false;
      type = found.release().ptr();
    }
    return nb::isinstance(object, type);
  }

  /// Making a framework runs Python, which may let a second thread make one too. The first to finish is kept.
  const Framework& get() {
    if (!framework) {
      const Framework* made = make(nb::module_::import_(module));
      if (framework) delete made;
      if (!framework) framework = made;
    }
    return *framework;
  }
};

constinit std::array<Candidate, 4> candidates{{{"numpy", "ndarray", make_numpy},
                                               {"torch", "Tensor", make_torch},
                                               {"cupy", "ndarray", make_cupy},
                                               {"jax", "Array", make_jax}}};

}  // namespace

const Framework& framework_of(nb::handle object) {
  for (Candidate& candidate : candidates) {
    if (object.type().is(candidate.type)) return candidate.get();
  }
  for (Candidate& candidate : candidates) {
    if (candidate.owns(object)) return candidate.get();
  }
  return candidates.front().get();
}

Array borrow_beside(const Framework& framework, const Array& x, const char* name, nb::handle object,
                    Access access) {
  if (&framework_of(object) != &framework) {
    fail(SOFTLY_BAD_TYPE, name, " is of type ", type_of(object), "; like x, it must be ", framework.kind());
  }
  Array array = framework.borrow(name, object, access);
  if (array.device != x.device) {
    fail(SOFTLY_BAD_VALUE, name, " is on ", array.device.name(), "; it must be on x's device, ",
         x.device.name());
  }
  return array;
}

bool accepts(Access access, std::optional<Dtype> dtype) {
  const bool flags = dtype == Dtype::boolean;
  const bool counts = dtype == Dtype::i32 || dtype == Dtype::i64;
  return dtype && flags == (access == Access::read_flags) && counts == (access == Access::read_counts);
}

Dtype check_dtype(const char* name, nb::handle object, std::optional<Dtype> known, Access access) {
  if (known && accepts(access, known)) return *known;
  fail(SOFTLY_BAD_TYPE, name, " has dtype ", str_of(object.attr("dtype")), "; it must be ",
       access == Access::read_flags    ? "bool"
       : access == Access::read_counts ? "int32 or int64"
                                       : "float16, bfloat16, float32 or float64");
}

nb::object result_dtype(const Array& like, const Format& format, nb::handle float32) {
  static const nb::handle dtype = interned("dtype").release();
  return format.dtype == like.dtype ? like.object.attr(dtype) : nb::borrow(float32);
}

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

nb::object imported(const char* name) {
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), name);
  return module ? nb::borrow(module) : nb::borrow(Py_None);
}

}  // namespace softly::python
