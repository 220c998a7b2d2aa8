// Checks one array's type, shape, strides and alignment.
#include "core/layout.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/problem.hpp"

namespace softly::core {
namespace {

// More than any address space holds, and small enough that sums of byte offsets cannot overflow.
constexpr int64_t kMostElements = int64_t{1} << 56;

/// Returns the number of elements. The nonzero extents must have a sane product even in an empty array.
int64_t check_shape(const Layout& layout) {
  int64_t product = 1;
  bool empty = false;
  for (const int64_t extent : layout.shape()) {
    if (extent < 0) refuse_shape(layout, "extents must not be negative");
    empty |= extent == 0;
    if (__builtin_mul_overflow(product, std::max<int64_t>(extent, 1), &product) || product > kMostElements) {
      refuse_shape(layout, "at most 2^56 elements are allowed");
    }
  }
  return empty ? 0 : product;
}

void fill_strides(Layout& layout, const int64_t* strides) {
  int64_t dense = 1;
  int64_t span = 0;
  for (int d = layout.rank - 1; d >= 0; --d) {
    const int64_t extent = layout.extents[d];
    layout.strides[d] = 0;
    if (extent == 1 || layout.count == 0) continue;
    layout.strides[d] = strides ? strides[d] : dense;
    dense *= extent;
    int64_t reach = 0;
    if (__builtin_mul_overflow(layout.strides[d], extent - 1, &reach) || reach > kMostElements - span ||
        reach < span - kMostElements) {
      fail(SOFTLY_BAD_VALUE, layout.name, " has stride ", layout.strides[d], " on axis ", d, " of shape ",
           list_text(layout.shape()), "; an array may span at most 2^56 elements");
    }
    span += std::abs(reach);
  }
}

void check_type(const char* name, int32_t dtype, Holds holds) {
  struct Allowed {
    int32_t first, last;
    const char* words;
  };
  constexpr std::array<Allowed, 7> kAllowed{
      {{SOFTLY_F16, SOFTLY_F64, "f16, bf16, f32 or f64"},
       {SOFTLY_I32, SOFTLY_I64, "i32 or i64"},
       {SOFTLY_BOOL, SOFTLY_BOOL, "bool"},
       {SOFTLY_F16, SOFTLY_F32, "f16, bf16 or f32"},
       {SOFTLY_F32, SOFTLY_F32, "f32"},
       {SOFTLY_BOOL, SOFTLY_I32, "bool, or i32 words of 32 tokens each"},
       {SOFTLY_F16, SOFTLY_I64, "a softly_dtype"}}};
  const Allowed& allowed = kAllowed[size_t(holds)];
  if (dtype >= allowed.first && dtype <= allowed.last) return;
  const bool known = dtype >= SOFTLY_F16 && dtype <= SOFTLY_I64;
  fail(SOFTLY_BAD_TYPE, name, " has dtype ", known ? name_of(Dtype{dtype}) : text(dtype), "; it must be ",
       allowed.words);
}

}  // namespace

std::string Layout::named_shape() const { return text(name, " of shape ", list_text(shape())); }

void check_layout(Layout& layout, const char* name, const softly_array* array, Holds holds) {
  if (!array) fail(SOFTLY_BAD_VALUE, name, " is NULL; it must point to a softly_array");
  check_type(name, array->dtype, holds);
  if (array->rank < 0 || array->rank > SOFTLY_MAX_RANK) {
    fail(SOFTLY_BAD_VALUE, name, " has ", array->rank, " axes; 0 to 16 are allowed");
  }
  if (array->rank > 0 && !array->shape) {
    fail(SOFTLY_BAD_VALUE, name, " has ", array->rank, " axes but its shape is NULL");
  }
  layout.name = name;
  layout.data = array->data;
  layout.dtype = Dtype{array->dtype};
  layout.temporary = false;
  layout.rank = array->rank;
  std::copy_n(array->shape, array->rank, layout.extents.begin());
  layout.count = check_shape(layout);
  fill_strides(layout, array->strides);
  const int size = size_of(layout.dtype);
  if (layout.count > 0 && (reinterpret_cast<uintptr_t>(layout.data) & (size - 1)) != 0) {
    fail(SOFTLY_BAD_VALUE, name, " is at address ", layout.data, "; ", name_of(layout.dtype),
         " data must be aligned to ", size, " bytes");
  }
}

Layout check_layout(const char* name, const softly_array* array, Holds holds) {
  Layout layout;
  check_layout(layout, name, array, holds);
  return layout;
}

void check_same_type(const Layout& array, const Layout& like) {
  if (array.dtype == like.dtype) return;
  fail(SOFTLY_BAD_TYPE, array.name, " has type ", name_of(array.dtype), "; it must have ", like.name,
       "'s type ", name_of(like.dtype));
}

std::string list_text(std::span<const int64_t> values) {
  std::string list;
  for (const int64_t value : values) list += text(list.empty() ? "" : ", ", value);
  return "[" + list + "]";
}

}  // namespace softly::core
