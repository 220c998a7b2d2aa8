// One of the caller's arrays, checked and with its strides filled in.
#pragma once

#include <softly/softmax.hpp>

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "core/error.hpp"

namespace softly::core {

/// Which element types an argument may have.
enum class Holds : uint8_t { reals, counts, flags, logits, f32, flags_or_words, anything };

struct Layout {
  const char* name;  // the argument's, for messages
  void* data;
  Dtype dtype;
  bool temporary;  // as in Array
  int rank;
  int64_t count;
  std::array<int64_t, SOFTLY_MAX_RANK> extents;
  std::array<int64_t, SOFTLY_MAX_RANK> strides;  // 0 wherever no step is ever taken

  [[nodiscard]] std::span<const int64_t> shape() const { return {extents.data(), size_t(rank)}; }

  /// "x of shape [2, 3]", for messages.
  [[nodiscard]] std::string named_shape() const;
};

/// Checks all that an array must satisfy by itself, except that `data` may be null. Afterwards no offset
/// into it, even in bytes, comes near overflowing. The first form saves a copy.
void check_layout(Layout& layout, const char* name, const softly_array* array, Holds holds);
Layout check_layout(const char* name, const softly_array* array, Holds holds = Holds::reals);

void check_same_type(const Layout& array, const Layout& like);

/// "[2, 3]".
std::string list_text(std::span<const int64_t> values);

/// `allowed` says which shapes would do.
[[noreturn]] void refuse_shape(const Layout& array, const auto&... allowed) {
  fail(SOFTLY_BAD_VALUE, array.name, " has shape ", list_text(array.shape()), "; ", allowed...);
}

}  // namespace softly::core
