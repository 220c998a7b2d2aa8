// An array in a back end's memory, for tests that make their own calls.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <utility>

#include "core/problem.hpp"
#include "harness/numbers.hpp"
#include "harness/rows.hpp"
#include "harness/staged_array.hpp"

namespace softly::test {

/// Its elements are set and collected as doubles, in row-major order.
class Operand {
 public:
  Operand(Backend backend, Dtype dtype, const Shape& shape, const Arrangement& arrangement = {},
          std::byte filler = kPoisonByte)
      : staged_(backend), dtype_(dtype), shape_(shape), strides_(arrangement.strides(shape)) {
    staged_.lay_out(dtype, shape, arrangement, filler);
    staged_.upload();
  }

  Operand(Backend backend, Dtype dtype, const Shape& shape, const Row& values)
      : Operand(backend, dtype, shape) {
    set(values);
  }

  [[nodiscard]] View view() const { return {staged_.data(), dtype_, shape_, strides_}; }

  void set(const Row& values) {
    const bool counts = dtype_ == Dtype::i32 || dtype_ == Dtype::i64;
    for_each([&](int64_t index, std::byte* element, size_t size) {
      const Bits bits = counts ? Bits(int64_t(values[index])) : encode(dtype_, values[index]);
      std::memcpy(element, &bits, size);
    });
    staged_.upload();
  }

  Row collect() {
    staged_.download();
    Row values(count_of(shape_));
    for_each([&](int64_t index, std::byte* element, size_t size) {
      Bits bits = 0;
      std::memcpy(&bits, element, size);
      values[index] = dtype_ == Dtype::i64   ? double(int64_t(bits))
                      : dtype_ == Dtype::i32 ? int32_t(bits)
                                             : decode(dtype_, bits);
      std::fill_n(element, size, staged_.filler());
    });
    EXPECT_EQ(staged_.first_stray(), std::nullopt) << "a byte beside an output's elements was written";
    return values;
  }

  void expect_unchanged() { EXPECT_EQ(staged_.first_change(), std::nullopt) << "an input was written"; }

 private:
  void for_each(auto visit) {
    const int64_t size = core::size_of(dtype_);
    Shape index(shape_.size());
    for (int64_t i = 0, offset = 0, count = count_of(shape_); i < count; ++i) {
      visit(i, static_cast<std::byte*>(staged_.image()) + offset * size, size);
      for (size_t d = shape_.size(); d-- > 0;) {
        offset += strides_[d];
        if (++index[d] < shape_[d]) break;
        offset -= strides_[d] * std::exchange(index[d], 0);
      }
    }
  }

  StagedArray staged_;
  Dtype dtype_;
  Shape shape_;
  Shape strides_;
};

}  // namespace softly::test
