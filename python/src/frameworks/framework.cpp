// Finds the framework that an object belongs to.
#include "frameworks/framework.hpp"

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

Array outline_of(const char* name, nb::handle object, std::optional<Dtype> known, Access access) {
  Array array;
  array.object = nb::borrow(object);
  array.dtype = check_dtype(name, object, known, access);
  array.set_shape(name, object.attr("shape"));
  array.strides = array.dense().strides;
  return array;
}

nb::object result_dtype(const Array& like, const Format& format, nb::handle float32) {
  static const nb::handle dtype = interned("dtype").release();
  static const nb::handle int64 = interned("int64").release();
  if (format.dtype == like.dtype) return like.object.attr(dtype);
  return nb::borrow(format.dtype == Dtype::i64 ? int64 : float32);
}

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

nb::object imported(const char* name) {
  PyObject* module = PyDict_GetItemString(PyImport_GetModuleDict(), name);
  return module ? nb::borrow(module) : nb::borrow(Py_None);
}

}  // namespace softly::python
