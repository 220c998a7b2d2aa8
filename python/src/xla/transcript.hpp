// The arguments of a C function as a list of words, which a compiled program of XLA can hold. Numbers stand
// as they are, an array as its place among the call's arrays, and a struct as its fields in order.
#pragma once

#include <softly/base.h>

#include <algorithm>
#include <bit>
#include <memory_resource>
#include <span>
#include <utility>
#include <vector>

#include "core/error.hpp"
#include "core/problem.hpp"

namespace softly::python::xla {

/// Converts to the type of any field, and so learns that type from an aggregate's initialisation.
template <class Visit>
struct FieldFinder {
  template <class Field>
  operator Field() const {  // NOLINT(google-explicit-constructor)
    offset = core::round_up(offset, alignof(Field));
    auto& field = *reinterpret_cast<Field*>(start + std::exchange(offset, offset + sizeof(Field)));
    visit(field);
    return field;
  }

  std::byte* start;
  size_t& offset;
  Visit& visit;
};

/// Gathers as many finders as the C struct has fields. Braces then evaluate them in order.
template <class Struct>
void find_fields(const auto& finder, const auto&... gathered) {
  if constexpr (requires { Struct{gathered..., finder}; }) {
    find_fields<Struct>(finder, gathered..., finder);
  } else {
    static_cast<void>(Struct{gathered...});
  }
}

template <class Struct>
void for_each_field(Struct& value, auto visit) {
  size_t offset = 0;
  find_fields<Struct>(FieldFinder<decltype(visit)>{reinterpret_cast<std::byte*>(&value), offset, visit});
}

/// How many values a pointer leads to. The only list is that of a row's axes, which has room for all.
template <class Value>
constexpr size_t kPointedTo = std::is_same_v<Value, int32_t> ? SOFTLY_MAX_RANK : 1;

constexpr int64_t kNull = -1;

class Writer {
 public:
  explicit Writer(std::vector<const softly_array*> arrays) : arrays_(std::move(arrays)) {}

  void write(std::integral auto value) { words.push_back(int64_t(value)); }
  void write(double value) { write(std::bit_cast<int64_t>(value)); }
  void write(const softly_array* array) {
    write(array ? std::ranges::find(arrays_, array) - arrays_.begin() : kNull);
  }

  template <class Value>
  void write(const Value* values) {
    write(values ? 0 : kNull);
    for (size_t i = 0; values && i < kPointedTo<Value>; ++i) write(values[i]);
  }

  template <class Struct>
    requires std::is_class_v<Struct>
  void write(Struct value) {
    for_each_field(value, [&](const auto& field) { write(field); });
  }

  std::vector<int64_t> words;

 private:
  std::vector<const softly_array*> arrays_;
};

/// What it reads points into the reader and into `arrays`.
class Reader {
 public:
  Reader(std::span<const int64_t> words, std::span<const softly_array> arrays)
      : words_(words), arrays_(arrays) {}

  template <class Value>
  Value read() {
    Value value{};
    if constexpr (std::is_integral_v<Value>) {
      value = Value(next());
    } else if constexpr (std::is_same_v<Value, double>) {
      value = std::bit_cast<double>(next());
    } else if constexpr (std::is_same_v<Value, const softly_array*>) {
      if (const int64_t place = next(); place != kNull) value = &at(arrays_, size_t(place));
    } else if constexpr (std::is_pointer_v<Value>) {
      if (next() != kNull) value = read_pointed_to<std::remove_cvref_t<decltype(*value)>>();
    } else {
      for_each_field(value, [&]<class Field>(Field& field) { field = read<Field>(); });
    }
    return value;
  }

 private:
  template <class Value>
  const Value* read_pointed_to() {
    auto* const values = std::pmr::polymorphic_allocator<Value>(&arena_).allocate(kPointedTo<Value>);
    std::generate_n(values, kPointedTo<Value>, [&] { return read<Value>(); });
    return values;
  }

  template <class Value>
  static const Value& at(std::span<const Value> list, size_t place) {
    if (place >= list.size()) core::fail(SOFTLY_FAILURE, "the program was traced by another build of softly");
    return list[place];
  }

  int64_t next() { return at(words_, position_++); }

  std::span<const int64_t> words_;
  std::span<const softly_array> arrays_;
  size_t position_ = 0;
  std::pmr::monotonic_buffer_resource arena_;
};

}  // namespace softly::python::xla
