// How the C++ interface describes the caller's arrays.
#pragma once

#include <softly/error.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <string>
#include <type_traits>

struct __half;         // NOLINT(bugprone-reserved-identifier): CUDA's name
struct __nv_bfloat16;  // NOLINT(bugprone-reserved-identifier): CUDA's name

namespace softly {

enum class Dtype : int32_t {
  f16 = SOFTLY_F16,
  bf16 = SOFTLY_BF16,
  f32 = SOFTLY_F32,
  f64 = SOFTLY_F64,
  boolean = SOFTLY_BOOL,
  i32 = SOFTLY_I32,
  i64 = SOFTLY_I64
};

namespace detail {

template <class T>
inline constexpr bool kIsF16 = std::is_same_v<T, __half>;

// Before version 13, GCC has _Float16 in C++ only on x86, although it defines the macros on Arm too.
#if defined(__FLT16_MANT_DIG__) && (defined(__clang__) || __GNUC__ >= 13 || defined(__x86_64__))
__extension__ typedef _Float16 Float16;  // NOLINT(modernize-use-using): -pedantic takes only this form
template <>
inline constexpr bool kIsF16<Float16> = true;
#endif

#ifdef __ARM_FP16_FORMAT_IEEE
template <>
inline constexpr bool kIsF16<__fp16> = true;
#endif

template <class T>
constexpr Dtype dtype_of() {
  constexpr bool kIsInteger = std::is_integral_v<T> || std::is_same_v<T, std::byte>;
  if constexpr (kIsF16<T>) {
    return Dtype::f16;
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return Dtype::bf16;
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    return sizeof(T) == 4 ? Dtype::f32 : Dtype::f64;
  } else {
    static_assert(
        kIsInteger && (sizeof(T) == 1 || sizeof(T) == 4 || sizeof(T) == 8),
        "softly has no element type for this C++ type. A view takes float, double, _Float16, __half, "
        "__nv_bfloat16, bytes as masks, and integers of 32 or 64 bits. For floats that are stored as "
        "uint16_t, write softly::View(data, softly::Dtype::f16, shape), or specialise softly::DtypeOf");
    return sizeof(T) == 1 ? Dtype::boolean : sizeof(T) == 4 ? Dtype::i32 : Dtype::i64;
  }
}

}  // namespace detail

/// The element type that a C++ type stores. Any byte is a flag, and an unsigned integer has the bits of a
/// signed one. Specialise it for your own 16-bit types.
template <class T>
struct DtypeOf : std::integral_constant<Dtype, detail::dtype_of<T>()> {};

/// A shape, its strides or a set of axes: a braced list of integers of any types, or a container of them.
class Extents {
 public:
  Extents() = default;
  template <class... Ints, std::enable_if_t<(std::is_integral_v<Ints> && ...), int> = 0>
  Extents(Ints... values) : values_{static_cast<int64_t>(values)...}, size_(sizeof...(Ints)) {}
  template <class Range, class = decltype(std::begin(std::declval<const Range&>()))>
  Extents(const Range& values) : size_(static_cast<int32_t>(std::size(values))) {
    if (std::size(values) > values_.size()) {
      detail::raise(SOFTLY_BAD_VALUE,
                    "a view has " + std::to_string(std::size(values)) + " axes; at most 16 are allowed");
    }
    std::copy(std::begin(values), std::end(values), values_.begin());
  }

  [[nodiscard]] const int64_t* data() const noexcept { return values_.data(); }
  [[nodiscard]] int32_t size() const noexcept { return size_; }
  [[nodiscard]] const int64_t* begin() const noexcept { return data(); }
  [[nodiscard]] const int64_t* end() const noexcept { return data() + size_; }

 private:
  std::array<int64_t, SOFTLY_MAX_RANK> values_{};
  int32_t size_ = 0;
};

/// An array that a call reads. It owns its shape and strides, but not its elements.
class ConstView {
 public:
  /// Strides count elements. Without them the array is dense and row-major.
  ConstView(const void* data, Dtype dtype, const Extents& shape, const Extents& strides = {})
      : data_(data), dtype_(dtype), shape_(shape), strides_(strides) {
    if (strides.size() != 0 && strides.size() != shape.size()) {
      detail::raise(SOFTLY_BAD_VALUE, "a view has " + std::to_string(shape.size()) + " axes but " +
                                          std::to_string(strides.size()) + " strides");
    }
  }

  /// The same array for the C interface, valid while this view lives.
  [[nodiscard]] softly_array c_array() const noexcept {
    return {const_cast<void*>(data_), static_cast<int32_t>(dtype_), shape_.size(), shape_.data(),
            strides_.size() != 0 ? strides_.data() : nullptr};
  }

 private:
  const void* data_;
  Dtype dtype_;
  Extents shape_, strides_;
};

/// An array that a call may write.
class View : public ConstView {
 public:
  View(void* data, Dtype dtype, const Extents& shape, const Extents& strides = {})
      : ConstView(data, dtype, shape, strides) {}
};

/// A View of typed memory, or a ConstView if it is const.
template <class T>
auto view(T* data, const Extents& shape, const Extents& strides = {}) {
  using Result = std::conditional_t<std::is_const_v<T>, ConstView, View>;
  return Result(data, DtypeOf<std::remove_const_t<T>>::value, shape, strides);
}

/// The same of a std::span, or anything else with data() and size(). The shape must stay within it.
template <class Span, class = decltype(std::declval<Span&>().data() + std::declval<Span&>().size())>
auto view(Span&& span, const Extents& shape, const Extents& strides = {}) {
  auto result = view(span.data(), shape, strides);
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return result;
  double reach = 0;  // a double cannot overflow, and is exact for any size that memory has
  double dense = 1;
  bool runs_backwards = false;
  for (int32_t d = shape.size(); d-- > 0; dense *= static_cast<double>(shape.data()[d])) {
    const double stride = strides.size() != 0 ? static_cast<double>(strides.data()[d]) : dense;
    reach += stride * (static_cast<double>(shape.data()[d]) - 1);
    runs_backwards = runs_backwards || (stride < 0 && shape.data()[d] > 1);
  }
  if (runs_backwards || reach >= static_cast<double>(span.size())) {
    detail::raise(SOFTLY_BAD_VALUE, "a view's shape and strides reach outside its span of " +
                                        std::to_string(span.size()) + " elements");
  }
  return result;
}

/// A span as an array of one axis.
template <class Span, class = decltype(std::declval<Span&>().data() + std::declval<Span&>().size())>
auto view(Span&& span) {
  return view(span.data(), {span.size()});
}

/// One number for all rows, or an array with one for each; softly_real_per_row says how it broadcasts.
template <class Number>
struct PerRow {
  PerRow(Number all) : value(all) {}
  PerRow(const ConstView& each) : array(each) {}

  std::optional<ConstView> array;
  Number value{};
};

namespace detail {

/// Turns up to kMost views into their C forms, which live as long as it does.
template <size_t kMost>
class CArrays {
 public:
  const softly_array* array(const ConstView& view) { return &(arrays_[used_++] = view.c_array()); }

  template <class AnyView>
  const softly_array* array(const std::optional<AnyView>& view) {
    return view ? array(*view) : nullptr;
  }

  softly_real_per_row per_row(const PerRow<double>& given) { return {array(given.array), given.value}; }
  softly_count_per_row per_row(const PerRow<int64_t>& given) { return {array(given.array), given.value}; }

 private:
  std::array<softly_array, kMost> arrays_;
  size_t used_ = 0;
};

}  // namespace detail

}  // namespace softly
