// What a call does with an array, and which element types the array may therefore have.
#pragma once

#include <optional>

#include "array.hpp"

namespace softly::python {

struct Elements {
  uint32_t dtypes;    // a bit for each Dtype
  const char* names;  // for messages
};

constexpr uint32_t bits_of(auto... dtypes) { return ((1U << static_cast<int32_t>(dtypes)) | ...); }

constexpr Elements kReals{bits_of(Dtype::f16, Dtype::bf16, Dtype::f32, Dtype::f64),
                          "float16, bfloat16, float32 or float64"};
constexpr Elements kFlags{bits_of(Dtype::boolean), "bool"};
constexpr Elements kCounts{bits_of(Dtype::i32, Dtype::i64), "int32 or int64"};
constexpr Elements kResults{kReals.dtypes | kCounts.dtypes, "a float type, int32 or int64"};

struct Access {
  /// `read` is for x, whose integers NumPy may convert.
  enum Use : uint8_t { read, read_as_typed, write };

  constexpr Access(Use use, Elements elements) : use(use), elements(elements) {}

  /// A use alone reads reals, or writes whatever a result may hold.
  constexpr Access(Use use) : Access(use, use == write ? kResults : kReals) {}

  constexpr bool operator==(Use other) const { return use == other; }

  static const Access read_reals, read_flags, read_counts, read_numbers, write_reals;

  Use use;
  Elements elements;
};

inline constexpr Access Access::read_reals{read_as_typed, kReals};
inline constexpr Access Access::read_flags{read_as_typed, kFlags};
inline constexpr Access Access::read_counts{read_as_typed, kCounts};
inline constexpr Access Access::read_numbers{read_as_typed, kResults};
inline constexpr Access Access::write_reals{write, kReals};

/// Whether `access` takes such elements.
inline bool accepts(Access access, std::optional<Dtype> dtype) {
  return dtype && (access.elements.dtypes & bits_of(*dtype)) != 0;
}

/// `object`'s element type, which is `known` if softly has it. One that `access` does not take is refused.
inline Dtype check_dtype(const char* name, nb::handle object, std::optional<Dtype> known, Access access) {
  if (known && accepts(access, known)) return *known;
  fail(SOFTLY_BAD_TYPE, name, " has dtype ", str_of(object.attr("dtype")), "; it must be ",
       access.elements.names);
}

}  // namespace softly::python
