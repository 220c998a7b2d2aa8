// A call's arguments by name. They come as a dict, or as a tuple in the op's order, which is quicker to make.
#pragma once

#include "array.hpp"

namespace softly::python {

struct Named {
  PyObject* key;
  const char* characters;
  size_t size;
  PyObject* value;
  bool was_read;

  static Named of(nb::handle key, nb::handle value) {
    const std::string_view name = view_of(key);
    return {key.ptr(), name.data(), name.size(), value.ptr(), false};
  }
  [[nodiscard]] std::string_view name() const { return {characters, size}; }
};

/// It borrows every name and value.
class NamedArguments {
 public:
  explicit NamedArguments(const nb::dict& arguments) : dict_(arguments) { add(arguments); }

  /// A parameter's value is its default, or null. An argument that equals its default is left out. `more`
  /// has further arguments.
  NamedArguments(std::span<const Named> parameters, const nb::tuple& values, const nb::dict& more);

  /// It is invalid if the argument was left out.
  [[nodiscard]] nb::handle find(std::string_view name) {
    if ((hashes_ & hash(name)) == 0) return {};
    for (Named& argument : std::span(list_).first(count_)) {
      if (argument.name() != name) continue;
      argument.was_read = true;
      return argument.value;
    }
    return {};
  }

  [[nodiscard]] std::span<const Named> all() const { return std::span(list_).first(count_); }
  [[nodiscard]] nb::handle as_dict();

 private:
  /// One bit, which the compiler works out for a literal.
  static constexpr uint64_t hash(std::string_view name) {
    return name.empty() ? 1 : uint64_t{1} << (name.size() * 11 + name.front() + name.back()) % 64;
  }

  void add(const Named& argument);
  void add(nb::handle dict);

  std::array<Named, 48> list_;
  size_t count_ = 0;
  uint64_t hashes_ = 0;
  nb::object dict_;
};

}  // namespace softly::python
