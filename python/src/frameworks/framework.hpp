// What the binding needs from NumPy, PyTorch, CuPy and JAX: to borrow an array, and to make a new one.
#pragma once

#include <optional>

#include "access.hpp"
#include "array.hpp"

namespace softly::python {

class Framework {
 public:
  virtual ~Framework() = default;

  /// As messages call its arrays: "a NumPy array".
  [[nodiscard]] virtual const char* kind() const = 0;

  /// Describes `object` without a copy. What cannot be read as it lies is converted if that loses nothing,
  /// and is otherwise refused by `name`. An array to be written is never converted.
  [[nodiscard]] virtual Array borrow(const char* name, nb::handle object, Access access) const = 0;

  /// As borrow(), for a call that is only checked: the array need not have any elements in memory.
  [[nodiscard]] virtual Array outline(const char* name, nb::handle object, Access access) const {
    return borrow(name, object, access);
  }

  /// A new array on `like`'s device, with `format`'s type and shape, and its strides if the framework has
  /// any.
  [[nodiscard]] virtual Array allocate(const Array& like, const Format& format) const = 0;

  /// What a `dtype=` argument means, or nothing if softly has no such type.
  [[nodiscard]] virtual std::optional<Dtype> parse_dtype(nb::handle dtype) const;

  /// The stream that the framework would use now on a CUDA device.
  [[nodiscard]] virtual void* current_stream(Device /*device*/) const { return nullptr; }

  [[nodiscard]] virtual bool is_torch() const { return false; }

  /// The Python function that takes an op and a user's call, if the framework runs every call itself.
  [[nodiscard]] virtual nb::handle router() const { return {}; }

  /// A seed from the framework's global generator, if fresh draws should follow it.
  [[nodiscard]] virtual std::optional<int64_t> draw_seed() const { return std::nullopt; }

  /// Follows the write to the caller's `out`.
  virtual void mark_written(const Array& /*out*/) const {}

  /// Follows the write to an array from allocate(), and gives what the caller gets.
  [[nodiscard]] virtual nb::object deliver(const Array& result) const { return result.object; }
};

/// Whatever is no other framework's array is NumPy's to convert. No framework is imported to find out.
const Framework& framework_of(nb::handle object);

/// A dense array of `object`'s shape, at no address. Its type is `known`, if softly has it.
Array outline_of(const char* name, nb::handle object, std::optional<Dtype> known, Access access);

/// NumPy's dtypes, which CuPy and JAX use too. The byte order is not looked at.
std::optional<Dtype> from_numpy_dtype(nb::handle dtype);

/// The type of a result made from `like`, as NumPy, CuPy and JAX take it: `like`'s own, int64 or `float32`.
nb::object result_dtype(const Array& like, const Format& format, nb::handle float32);

/// Each takes the framework's module, and lives as long as the process.
const Framework* make_numpy(nb::handle numpy);
const Framework* make_torch(nb::handle torch);
const Framework* make_cupy(nb::handle cupy);
const Framework* make_jax(nb::handle jax);

/// An attribute name that is hashed once, for the paths where 50 ns count.
nb::object interned(const char* name);

/// `function(arguments...)` for the same paths, without nanobind's conversions and checks.
nb::object quick_call(nb::handle function, const auto&... arguments) {
  const std::array<PyObject*, sizeof...(arguments)> list{arguments.ptr()...};
  PyObject* const result = PyObject_Vectorcall(function.ptr(), list.data(), list.size(), nullptr);
  if (!result) nb::raise_python_error();
  return nb::steal(result);
}

/// A module if the program has imported it, and None otherwise.
nb::object imported(const char* name);

}  // namespace softly::python
