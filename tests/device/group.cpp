// The device API keeps the contract: for groups of every size, side by side, with and without fast math.
#include <cfloat>
#include <cstring>
#include <random>

#include "harness/memory.hpp"
#include "harness/reference.hpp"
#include "kernels.hpp"
#include "sampling/fixture.hpp"
#include "sampling/reference.hpp"

namespace softly::test {

std::ostream& operator<<(std::ostream& stream,
                         const GroupKernel& kernel) {  // NOLINT(misc-use-internal-linkage): for gtest
  return stream << "cuda_" << format_of(kernel.dtype).name << "_" << kernel.threads << "_" << kernel.build;
}

namespace {

constexpr int kInvalid = -7;
constexpr std::byte kUnwritten{0x7b};

/// An array in device memory, one element past an aligned address if `shifted`.
class DeviceArray {
 public:
  DeviceArray(Dtype dtype, int64_t count, bool shifted = false)
      : dtype_(dtype),
        size_(dtype == Dtype::i32 ? 4 : format_of(dtype).bytes),
        image_(count * size_, kUnwritten),
        memory_(Backend::cuda, image_.size() + (shifted ? size_ : 0)) {
    upload();
  }

  template <class T = void>
  [[nodiscard]] T* data() const {
    return reinterpret_cast<T*>(memory_.bytes().last(image_.size()).data());
  }

  void set(int64_t index, double value) {
    const Bits bits = encode(dtype_, value);
    std::memcpy(&image_[index * size_], &bits, size_);
  }
  void upload() const { copy(Backend::cuda, data(), image_.data(), image_.size()); }
  void download() { copy(Backend::cuda, image_.data(), data(), image_.size()); }

  [[nodiscard]] double operator[](int64_t index) const {
    Bits bits = 0;
    std::memcpy(&bits, &image_[index * size_], size_);
    return dtype_ == Dtype::i32 ? int32_t(bits) : decode(dtype_, bits);
  }
  [[nodiscard]] bool is_unwritten(int64_t index) const {
    return std::ranges::count(std::span(image_).subspan(index * size_, size_), kUnwritten) == size_;
  }

 private:
  Dtype dtype_;
  int size_;
  std::vector<std::byte> image_;
  Allocation memory_;
};

/// What a kernel gives for some rows. A gap of 1 leaves them misaligned, with an element between each two.
struct Results {
  Results(const GroupKernel& kernel, const Rows& rows, const Row& uniforms, int gap)
      : count(int(rows.size())),
        stride(int(rows[0].size()) + gap),
        softmax(kernel.dtype, count * stride, gap > 0),
        log_softmax(kernel.dtype, count * stride),
        by_state(kernel.dtype, count * stride),
        probs(Dtype::f32, count * stride),
        logsumexp(Dtype::f64, count),
        tokens(Dtype::i32, count * 2 * kernel.threads) {
    DeviceArray logits(kernel.dtype, count * stride - gap, gap > 0);
    DeviceArray numbers(Dtype::f32, count);
    for (int row = 0; row < count; ++row) {
      numbers.set(row, uniforms[row]);
      for (int j = 0; j < stride - gap; ++j) logits.set(row * stride + j, rows[row][j]);
    }
    logits.upload();
    numbers.upload();
    kernel.launch({logits.data(), softmax.data(), log_softmax.data(), by_state.data(), probs.data<float>(),
                   logsumexp.data<double>(), numbers.data<float>(), tokens.data<int>(), stride - gap, stride,
                   count, kInvalid});
    for (DeviceArray* result : {&softmax, &log_softmax, &by_state, &probs, &logsumexp, &tokens})
      result->download();
  }

  int count;
  int stride;
  DeviceArray softmax, log_softmax, by_state, probs, logsumexp, tokens;
};

class DeviceGroup : public testing::TestWithParam<GroupKernel> {
 protected:
  void SetUp() override { require(Backend::cuda); }

  static int capacity() { return GetParam().threads * GetParam().items; }

  static void check(const Rows& rows, const Row& uniforms, int gap) {
    SCOPED_TRACE(testing::Message() << "rows of " << rows[0].size() << ", gap " << gap);
    const Results got(GetParam(), rows, uniforms, gap);
    for (int row = 0; row < got.count && !HasFailure(); ++row) {
      SCOPED_TRACE(testing::Message() << "row " << row);
      check_softmax(got, row, rows[row]);
      if (GetParam().dtype != Dtype::f64) check_select(got, row, rows[row], uniforms[row]);
      const int past = (row + 1) * got.stride - 1;
      EXPECT_TRUE(gap == 0 || (got.softmax.is_unwritten(past) && got.log_softmax.is_unwritten(past) &&
                               got.probs.is_unwritten(past)));
    }
  }

  /// Whole rows, and rows that end within a thread and within a warp.
  static void check_at_each_length(const std::function<Rows(int)>& make_rows) {
    std::mt19937 random(1);
    for (const int length : {capacity(), capacity() - 1, capacity() / 3 + 4, 4}) {
      const Rows rows = make_rows(length);
      Row uniforms(rows.size());
      std::ranges::generate(uniforms, [&] { return std::generate_canonical<float, 24>(random); });
      for (const int gap : {0, 1}) check(rows, uniforms, gap);
    }
  }

  static void check_softmax(const Results& got, int row, const Row& logits) {
    const Dtype dtype = GetParam().dtype;
    const Reference<> reference(logits, dtype, {});
    ASSERT_TRUE(reference.expected(Operation::logsumexp, 0)
                    .accepts(dtype == Dtype::f64 ? dtype : Dtype::f32, got.logsumexp[row]))
        << got.logsumexp[row];
    for (int j = 0, at = row * got.stride; j < std::ssize(logits); ++j, ++at) {
      ASSERT_TRUE(reference.expected(Operation::softmax, j).accepts(dtype, got.softmax[at]))
          << j << ": " << got.softmax[at];
      for (const DeviceArray* result : {&got.log_softmax, &got.by_state})
        ASSERT_TRUE(reference.expected(Operation::log_softmax, j).accepts(dtype, (*result)[at]))
            << j << ": " << (*result)[at];
    }
  }

  static void check_select(const Results& got, int row, const Row& logits, double uniform) {
    const Samples expected = reference_samples({.logits = reals(logits, GetParam().dtype),
                                                .uniform = reals({uniform}, Dtype::f32, Shape{}),
                                                .invalid_token = kInvalid});
    const int copies = 2 * GetParam().threads;
    for (int i = 0; i < copies; ++i)
      ASSERT_EQ(got.tokens[row * copies + i], expected.tokens[0]) << "copy " << i;
    for (int j = 0; j < std::ssize(logits); ++j) {
      const double chance = got.probs[row * got.stride + j];
      ASSERT_TRUE(std::isnan(expected.probs[j])
                      ? std::isnan(chance)
                      : std::abs(chance - expected.probs[j]) <= 1.01 * FLT_EPSILON * expected.probs[j])
          << j << ": " << chance;
    }
  }
};

std::vector<GroupKernel> all_kernels() {
  std::vector<GroupKernel> all = plain_kernels();
  std::ranges::copy(fast_math_kernels(), std::back_inserter(all));
  return all;
}

SOFTLY_INSTANTIATE(any, DeviceGroup, all_kernels());

TEST_P(DeviceGroup, EveryKindOfRowIsRightAndCleanUnderTheSanitizer) {
  check_at_each_length([](int length) {
    Rows rows;
    for (size_t i = 0; i < 23; ++i) rows.push_back(spread_row(kSpreads[i % std::size(kSpreads)], length, i));
    return rows;
  });
}

TEST_P(DeviceGroup, SpecialValuesFollowTheContractAndSpareTheOtherRows) {
  check_at_each_length([](int length) {
    const Row usual = random_row(length, 1);
    const Row nothing(length, -kInf);
    const double most = largest(GetParam().dtype);
    return Rows{with(usual, length - 1, kNan),
                usual,
                with(nothing, 1, kNan),
                nothing,
                with(nothing, length - 1, -most),
                with(with(usual, 2, kInf), length - 1, kInf),
                with(with(usual, 0, kInf), 3, kNan),
                with(Row(length, -most), 3, most),
                Row(length, most),
                with(nothing, 0, 0),
                with(with(nothing, 0, -20), 3, 0),
                with(Row(length, -90), 1, 0),
                with(Row(length, -1e-40), 2, 1e-39)};
  });
}

TEST_P(DeviceGroup, AUniformAtEitherEndDrawsATokenWithWeightAndABadOneNone) {
  const Row uniforms{0, -0.0, FLT_TRUE_MIN, 0x1p-45, 0.5, 1 - 0x1p-24, 1, 1 + 0x1p-23, -FLT_TRUE_MIN, kNan};
  const Row row = with(with(with(Row(capacity(), 0), 0, -kInf), 1, -27), capacity() - 1, -30);
  check(Rows(uniforms.size(), row), uniforms, 0);
}

/// For the types that select takes.
class DeviceGroupDraws : public DeviceGroup {};

SOFTLY_INSTANTIATE(any, DeviceGroupDraws, [] {
  std::vector<GroupKernel> kernels = all_kernels();
  std::erase_if(kernels, [](const GroupKernel& kernel) { return kernel.dtype == Dtype::f64; });
  return kernels;
}());

TEST_P(DeviceGroupDraws, APointAtAnyDistanceFromATokensEndDrawsTheSamplersToken) {
  for (const Spread spread : kSpreads) {
    const Row row = spread_row(spread, capacity(), 1);
    const Row probs = reference_samples({.logits = reals(row, GetParam().dtype), .uniform = number(0)}).probs;
    Row uniforms;
    for (const double share : {0.01, 0.5, 0.99}) {
      double end = 0;
      for (size_t j = 0; j < probs.size() && end < share; ++j) end += probs[j];
      for (int power = -25; power < -8; power += 2) {
        for (const double side : {-1, 1}) uniforms.push_back(float(end + std::ldexp(side, power)));
      }
    }
    const Results got(GetParam(), Rows(uniforms.size(), row), uniforms, 0);
    for (int i = 0; i < got.count && !HasFailure(); ++i) check_select(got, i, row, uniforms[i]);
  }
}

TEST_P(DeviceGroup, ARowThatIsTooLongGivesNanRatherThanAPartOfIt) {
  const Results got(GetParam(), {Row(capacity() + 1, 0)}, {0.5}, 0);
  EXPECT_TRUE(std::isnan(got.logsumexp[0]) && std::isnan(got.softmax[0]));
  EXPECT_TRUE(GetParam().dtype == Dtype::f64 || got.tokens[0] == kInvalid);
}

}  // namespace
}  // namespace softly::test
