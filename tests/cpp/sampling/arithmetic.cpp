// The arithmetic that decides a token: the weight, the rank key, the exact shares, and Philox.
#include <softly/detail/shares.hpp>
#include <softly/detail/weight.hpp>
#include "core/sampling/philox.hpp"

#include <array>
#include <cfloat>
#include <numeric>
#include <random>

#include "sampling/fixture.hpp"

namespace softly::test {
namespace {

using namespace detail;

TEST(SampleArithmetic, AWeightIsWithinItsBoundOfTheExponential) {
  std::mt19937 random(1);
  std::uniform_real_distribution<double> depths(0, 29);
  for (const float temperature : {1e-30F, 0.01F, 0.7F, 1.0F, 3.0F, 0x1p64F, 1e30F, 2e37F, FLT_MAX}) {
    for (const float max : {0.0F, 1e-29F, 13.37F, -1000.0F, FLT_MAX}) {
      const Weigher weigher(max, temperature);
      EXPECT_EQ(weigher.weight(max), kFullWeight);
      EXPECT_EQ(weigher.weight(-INFINITY), 0U);
      for (int i = 0; i < 4000; ++i) {
        const auto z =
            float(std::max<double>(max - depths(random) * temperature / (1 + i % 2 * 20), -FLT_MAX));
        const double depth = (double{max} - z) / temperature;
        const double exact = 0x1p40 * std::exp(-depth);
        const double error = (2 + 2 * depth) * FLT_EPSILON * exact;
        ASSERT_GE(weigher.weight(z), std::floor(exact - error))
            << z << " under " << max << " at " << temperature;
        ASSERT_LE(weigher.weight(z), exact + error) << z << " under " << max << " at " << temperature;
        ASSERT_EQ(weigher.is_weightless(z), weigher.weight(z) == 0);
      }
    }
  }
}

TEST(SampleArithmetic, ALargerLogitNeverWeighsLess) {
  const Weigher weigher(0, 1.44269504F);  // z is then the exponent in base 2
  const auto expect_rise = [&](uint32_t first, uint32_t last) {
    for (uint32_t level = first; level < last; ++level) {
      if (weigher.weight(logit_at(level)) > weigher.weight(logit_at(level + 1)))
        FAIL() << "at " << logit_at(level);
    }
  };
  // Around the seams between powers of two, and where the floats lie closest for their weights' steps.
  for (int whole = 1; whole <= 41; ++whole)
    expect_rise(level_of(float(-whole)) - 500, level_of(float(-whole)) + 500);
  for (int exponent = -30; exponent < 0; ++exponent) {
    expect_rise(level_of(-std::ldexp(1.0F, exponent)) - 5000, level_of(-std::ldexp(1.0F, exponent)) + 5000);
  }
  expect_rise(kZeroLevel - 100, kZeroLevel);
}

TEST(SampleArithmetic, TheLeastLogitOfAWeightIsExact) {
  const Weigher weigher(2.5, 0.7);
  for (const uint64_t least : {uint64_t{1}, uint64_t{12345}, kFullWeight / 3, kFullWeight}) {
    const float z = weigher.least_logit(least, 2.5);
    EXPECT_GE(weigher.weight(z), least);
    EXPECT_LT(weigher.weight(std::nextafter(z, -INFINITY)), least);
  }
}

TEST(SampleArithmetic, KeysOrderTokensByLogitAndThenByLowerId) {
  const float rising[] = {-INFINITY, -FLT_MAX, -1, -FLT_TRUE_MIN, 0, FLT_TRUE_MIN, 1, FLT_MAX, INFINITY};
  for (size_t i = 0; i < std::size(rising); ++i) {
    const RankKey key = rank_key(rising[i], 77);
    EXPECT_EQ(logit_in(key), rising[i]);
    EXPECT_EQ(id_in(key), 77);
    EXPECT_GT(key, rank_key(rising[i], 78));
    EXPECT_TRUE(i == 0 || rank_key(rising[i], kLastId) > rank_key(rising[i - 1], 0));
  }
  EXPECT_EQ(rank_key(-0.0F, 5), rank_key(0.0F, 5));
  EXPECT_EQ(rank_key(-FLT_MAX, kLastId), kLeastKey);
}

TEST(SampleArithmetic, SharesOfTheLargestTotalAreExact) {
  constexpr uint64_t kMost = uint64_t{1} << 63;
  EXPECT_EQ(least_weight(1, kMost), kMost);
  EXPECT_EQ(least_weight(0.5, kMost - 1), kMost / 2);
  EXPECT_EQ(least_weight(0.5, kMost - 2), kMost / 2 - 1);
  EXPECT_EQ(least_weight(0x1.8p-63F, kMost), 2U);
  EXPECT_EQ(least_weight(FLT_TRUE_MIN, kMost), 1U);
  EXPECT_EQ(least_weight(-0.0F, kMost), 1U);
  EXPECT_EQ(point_from_uniform(1 - 0x1p-24F, kMost - 1), kMost - (kMost >> 24) - 1);
  EXPECT_EQ(point_from_uniform(0x1.8p-63F, kMost), 1U);
  EXPECT_EQ(point_from_uniform(1, kMost), kMost - 1);
  EXPECT_EQ(point_from_bits(UINT64_MAX, kMost), kMost - 1);
  EXPECT_EQ(point_from_bits(kMost, 7), 3U);
}

// These are the known answers of Random123, the library of Philox's authors.
TEST(SampleArithmetic, PhiloxGivesItsPublishedAnswers) {
  using Words = std::array<uint32_t, 4>;
  EXPECT_EQ(std::to_array(philox({}, 0).word), (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(std::to_array(philox({{~0U, ~0U, ~0U, ~0U}}, UINT64_MAX).word),
            (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(
      std::to_array(philox({{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}}, 0x299f31d0a4093822).word),
      (Words{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
  EXPECT_EQ(random_bits(0x299f31d0a4093822, 0x85a308d3243f6a88, 0x0370734413198a2e), 0xd16cfe0994fdccebU);
}

TEST_P(Sampler, EveryLaneWeighsWithTheBitsOfTheSharedRoutine) {
  for (const float temperature : {1.0F, 0.37F, 1e30F}) {
    std::mt19937 random(2);
    Row z(100000);
    for (double& each : z) each = float(-29 * std::pow(double(random()) * 0x1p-32, 2) * temperature);
    z[0] = 0;
    const Weigher weigher(0, temperature);
    std::vector<uint64_t> weights(z.size());
    std::ranges::transform(z, weights.begin(), [&](double each) { return weigher.weight(float(each)); });
    // A probability is one product with its weight, so it shows most changes of the weight's last bit.
    const auto unit = float(1 / double(std::reduce(weights.begin(), weights.end())));
    const Row probs = details({.logits = reals(z), .temperature = number(temperature)}).probs;
    for (size_t i = 0; i < z.size(); ++i) {
      if (probs[i] != float(weights[i]) * unit) FAIL() << z[i] << " at " << temperature;
    }
  }
}

TEST_P(Sampler, TheFrequencyPenaltyIsRoundedOnce) {
  // 641 * 6700417 is 2^32 + 1. So the gain is just over half a step of z, and is lost by any earlier
  // rounding.
  EXPECT_EQ(tokens({.logits = reals({0x1p30, 0x1p30}),
                    .temperature = number(0),
                    .history = integers(std::vector<int64_t>(641, 1)),
                    .frequency_penalty = number(-6700417 * 0x1p-26)}),
            std::vector<int64_t>{1});
}

}  // namespace
}  // namespace softly::test
