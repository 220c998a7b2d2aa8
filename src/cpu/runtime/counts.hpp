// Reads an array of i32 or i64 in a loop that is compiled for each.
#pragma once

#include "core/problem.hpp"

namespace softly::cpu {

/// Calls `function` with the array's data as a pointer to its type.
template <class Function>
SOFTLY_INLINE auto with_counts(const core::Array& array, Function function) {
  return array.dtype == Dtype::i32 ? function(static_cast<const int32_t*>(array.data))
                                   : function(static_cast<const int64_t*>(array.data));
}

}  // namespace softly::cpu
