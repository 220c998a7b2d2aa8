// An array of any framework as the binding sees it: where its elements are, and what keeps them alive.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include <softly/softmax.hpp>

#include "core/error.hpp"

namespace softly::python {

namespace nb = nanobind;
using core::fail;

constexpr int kCurrentDevice = -1;

struct Device {
  Backend backend = Backend::cpu;
  int32_t ordinal = 0;

  bool operator==(const Device&) const = default;
  [[nodiscard]] std::string name() const;
};

softly_target target_on(Device device, void* stream);

/// The type and arrangement of an array's elements. Strides count elements. Only the first `rank` axes are
/// set, since clearing them all would slow a small call.
struct Format {
  Dtype dtype = Dtype::f64;
  int32_t rank = 0;
  std::array<int64_t, SOFTLY_MAX_RANK> shape;
  std::array<int64_t, SOFTLY_MAX_RANK> strides;

  /// Refuses more axes than there is room for. `name` is the argument's, here and throughout the binding.
  void set_rank(const char* name, int64_t axes);

  /// Takes a sequence of extents, with strides of 0, which say nothing about their order.
  void set_shape(const char* name, nb::handle extents);

  /// Turns strides that count bytes into strides that count elements. False if one is not a whole number.
  [[nodiscard]] bool divide_strides();

  [[nodiscard]] int64_t count() const;
  [[nodiscard]] size_t dense_bytes() const;

  /// How far the last element in memory lies past element (0, ..., 0), in an array that has any.
  [[nodiscard]] int64_t reach() const;

  /// The same shape without gaps, with the axes in the same order in memory.
  [[nodiscard]] Format dense() const;

  [[nodiscard]] nb::object shape_tuple() const;
  [[nodiscard]] nb::object stride_tuple(int64_t unit) const;
};

struct Array : Format {
  nb::object object;  // the framework's own array
  nb::object hold;    // keeps the memory, where `object` could give it away
  void* data = nullptr;
  Device device;

  /// Valid while this array lives.
  [[nodiscard]] softly_array c_array() const;
};

/// The pointer that a Python integer stands for.
void* address_in(const nb::object& integer);

struct Renaming {
  std::string_view in_c, here;
};

/// Throws the library's failure. If its message starts with one of the `names`, the caller's is put in.
void check(softly_status status, std::span<const Renaming> names = {});

/// The characters of a Python string, for as long as that lives.
std::string_view view_of(nb::handle string);

/// For messages: `str(object)`, `repr(object)` cut to a line, and the full name of a type or an object's.
std::string str_of(nb::handle object);
std::string repr_of(nb::handle object);
std::string name_of(nb::handle type);
std::string type_of(nb::handle object);

}  // namespace softly::python
