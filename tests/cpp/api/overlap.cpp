// The overlap checks agree with listing every byte.
#include "core/overlap.hpp"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "core/error.hpp"
#include "harness/call.hpp"
#include "harness/numbers.hpp"

namespace softly::test {
namespace {

constexpr int kTrials = 20000;

/// An array at a made-up address: the checks never touch its elements.
struct Placed {
  int64_t address;
  Dtype dtype;
  Shape shape;
  Shape strides;

  [[nodiscard]] core::Layout layout(const char* name) const {
    const ConstView view(std::bit_cast<const void*>(address), dtype, shape, strides);
    const softly_array array = view.c_array();
    return core::check_layout(name, &array);
  }

  /// The address of each byte of each element, in row-major order.
  [[nodiscard]] std::vector<int64_t> bytes() const {
    const int size = format_of(dtype).bytes;
    std::vector<int64_t> all;
    for (int64_t index = 0; index < count_of(shape); ++index) {
      int64_t offset = 0;
      for (int64_t axis = std::ssize(shape) - 1, rest = index; axis >= 0; rest /= shape[axis--]) {
        offset += rest % shape[axis] * strides[axis];
      }
      for (int byte = 0; byte < size; ++byte) all.push_back(address + offset * size + byte);
    }
    return all;
  }

  [[nodiscard]] std::string text() const {
    return core::text(format_of(dtype).name, core::list_text(shape), " with strides ",
                      core::list_text(strides), " at ", address);
  }
};

Placed random_array(std::mt19937& engine) {
  const auto between = [&](int low, int high) { return low + int64_t(engine() % (high - low + 1)); };
  const auto dtype = Dtype(between(SOFTLY_F16, SOFTLY_F64));
  Placed array{(1 << 20) + between(0, 12) * format_of(dtype).bytes, dtype, {}, {}};
  for (int64_t rank = between(0, 4); rank > 0; --rank) {
    array.shape.push_back(between(1, 4));
    array.strides.push_back(between(-14, 14));
  }
  return array;
}

template <class Check>
bool refuses(Check check) {
  try {
    check();
    return false;
  } catch (const Error&) {
    return true;
  }
}

bool overlap(const Placed& x, const Placed& out) {
  return refuses([&] { core::check_apart(x.layout("x"), out.layout("out"), true); });
}

TEST(Overlap, AnOutputIsRefusedExactlyWhenTwoOfItsElementsMeet) {
  std::mt19937 engine(1);
  int refusals = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Placed out = random_array(engine);
    const std::vector<int64_t> bytes = out.bytes();
    const bool repeats = std::set(bytes.begin(), bytes.end()).size() < bytes.size();
    ASSERT_EQ(refuses([&] { core::check_distinct_elements(out.layout("out")); }), repeats) << out.text();
    refusals += repeats;
  }
  EXPECT_NEAR(refusals, kTrials * 0.5, kTrials * 0.4) << "both answers must be common";
}

TEST(Overlap, TwoArraysAreRefusedExactlyWhenTheyShareAByteAndDiffer) {
  std::mt19937 engine(2);
  int refusals = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Placed x = random_array(engine);
    const Placed out = random_array(engine);
    const std::vector<int64_t> x_bytes = x.bytes();
    const std::vector<int64_t> out_bytes = out.bytes();
    const bool same = x.dtype == out.dtype && x.shape == out.shape && x_bytes == out_bytes;
    const bool clash = !same && std::ranges::find_first_of(x_bytes, out_bytes) != x_bytes.end();
    ASSERT_EQ(overlap(x, out), clash) << x.text() << " and " << out.text();
    ASSERT_FALSE(overlap(x, x)) << x.text();
    refusals += clash;
  }
  EXPECT_NEAR(refusals, kTrials * 0.5, kTrials * 0.4) << "both answers must be common";
}

TEST(Overlap, LargeViewsThatInterleaveAreToldFromThoseThatTouch) {
  constexpr int64_t kBase = int64_t{1} << 44;
  const auto columns = [](int64_t first, int64_t count, int64_t step) {
    return Placed{kBase + 4 * first, Dtype::f32, {4096, 8191, count}, {int64_t{8192} * 50304, 50304, step}};
  };
  EXPECT_FALSE(overlap(columns(0, 25152, 1), columns(25152, 25152, 1)));
  EXPECT_TRUE(overlap(columns(0, 25152, 1), columns(25151, 25152, 1)));
  EXPECT_FALSE(overlap(columns(0, 25152, 2), columns(1, 25152, 2)));
  EXPECT_TRUE(overlap(columns(0, 25151, 2), columns(2, 25151, 2)));
}

}  // namespace
}  // namespace softly::test
