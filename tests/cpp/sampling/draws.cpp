// Which token is drawn: known answers, the generator's use, the distribution, and rows that have no token.
#include <numeric>
#include <set>

#include "harness/memory.hpp"
#include "sampling/fixture.hpp"

namespace softly::test {
namespace {

using enum Dtype;
using Tokens = std::vector<int64_t>;

/// How many standard deviations Pearson's statistic lies from its mean, by Wilson and Hilferty's cube root.
double chi_squared_score(const std::vector<double>& counts, const std::vector<double>& weights) {
  const double per_weight =
      std::reduce(counts.begin(), counts.end()) / std::reduce(weights.begin(), weights.end());
  double statistic = 0;
  for (size_t i = 0; i < counts.size(); ++i) {
    statistic += std::pow(counts[i] - weights[i] * per_weight, 2) / (weights[i] * per_weight);
  }
  const auto freedom = double(counts.size() - 1);
  return (std::cbrt(statistic / freedom) - 1 + 2 / (9 * freedom)) / std::sqrt(2 / (9 * freedom));
}

constexpr double kMostScore = 3.5;  // passed by all but 1 in 2,000 fair samples, on either side

TEST_P(Sampler, ATokenOfWeightZeroIsNeverDrawn) {
  EXPECT_EQ(tokens({.logits = reals({-kInf, 0, 0}), .uniform = number(0)}), Tokens{1});
  EXPECT_EQ(tokens({.logits = repeated({-28, 0, -28}, 2), .uniform = reals({0, 1})}), (Tokens{1, 1}));
  EXPECT_EQ(tokens({.logits = repeated({-27, 0, -27}, 2), .uniform = reals({0, 1})}), (Tokens{0, 2}));
}

TEST_P(Sampler, TheScanNeverRunsOffTheEnd) {
  for (const int64_t n : {3, 256, 257, 5000}) {
    Row row(n, -kInf);
    row[0] = row[1] = 0;
    EXPECT_EQ(tokens({.logits = repeated(row, 2), .uniform = reals({1 - 0x1p-24, 1})}), (Tokens{1, 1}));
  }
}

TEST_P(Sampler, TiesAtTheCutOffGoToTheLowerId) {
  EXPECT_EQ(tokens({.logits = repeated({std::log(0.4), std::log(0.3), std::log(0.3)}, 5),
                    .top_k = whole_number(2),
                    .uniform = reals({0, 0.57, 0.58, 1 - 0x1p-24, 1})}),
            (Tokens{0, 0, 1, 1, 1}));
}

TEST_P(Sampler, SharesThatLandExactlyOnAWeightFollowTheContract) {
  const Values logits = repeated({0, 0, 0, 0}, 3);
  const Values around_half = reals({0.5 - 0x1p-25, 0.5, 0.5 + 0x1p-24});
  EXPECT_EQ(tokens({.logits = logits, .uniform = around_half}), (Tokens{1, 2, 2}));
  EXPECT_EQ(tokens({.logits = logits, .top_p = around_half, .uniform = number(1)}), (Tokens{1, 1, 2}));
  EXPECT_EQ(tokens({.logits = repeated({0, -std::log(2)}, 3), .min_p = around_half, .uniform = number(1)}),
            (Tokens{1, 1, 0}));
}

TEST_P(Sampler, ARowWithoutATokenGivesInvalidTokenAndSparesItsNeighbours) {
  for (const int64_t n : {4, 3000}) {
    SampleCall call{.logits = spread_logits({5, n}, {Spread::normal}), .invalid_token = 1 << 20};
    call.logits.elements[2 * n - 1] = call.logits.elements[2 * n] = encode(f32, NAN);
    call.logits.elements[n] = encode(f32, kInf);
    call.allowed = integers(Tokens(5 * n, 1), boolean, {{5, n}});
    std::fill_n(call.allowed->elements.begin() + 3 * n, n, 0);
    call.allowed->elements[2 * n] = 0;  // which hides that NaN
    for (const Logprobs logprobs : {Logprobs::raw, Logprobs::tempered}) {
      call.logprobs = logprobs;
      check(call);
    }
    const Tokens drawn = tokens(call);
    for (int row = 0; row < 5; ++row)
      EXPECT_EQ(drawn[row] == call.invalid_token, row == 1 || row == 3) << row;
  }
}

TEST_P(Sampler, ABadValueInAnArrayGivesInvalidTokenForItsRow) {
  const auto refuse = [](Values SampleCall::* parameter, Row values) {
    values.insert(values.end(), {NAN, kInf, -kInf, 1e39, 1});
    SampleCall call{.logits = repeated({-kInf, 0}, std::ssize(values))};
    (parameter ? call.*parameter : call.uniform.emplace()) = reals(values, f64);
    Tokens expected(values.size(), -1);
    expected.back() = 1;
    EXPECT_EQ(tokens(call), expected);
    check(call);
  };
  refuse(&SampleCall::temperature, {-1e-9});
  refuse(&SampleCall::top_p, {-0.1, 1.001});
  refuse(&SampleCall::min_p, {-0.1, 1.001});
  refuse(nullptr, {-0.1, 1.001});
  refuse(&SampleCall::repetition_penalty, {0, 1e-50, -1});
  refuse(&SampleCall::frequency_penalty, {});
  refuse(&SampleCall::presence_penalty, {});
}

TEST_P(Sampler, ALogitWithoutAxesIsARowOfOne) {
  const Allocation memory(backend(), 12);
  std::byte* const base = memory.bytes().data();
  float words[] = {-3, 7, 7};
  copy(backend(), base, words, sizeof words);
  sample_details(ConstView(base, f32, {}), View(base + 4, i32, {}), {.probs = View(base + 8, f32, {})}, {},
                 target_of(backend()));
  copy(backend(), words, base, sizeof words);
  EXPECT_EQ(std::bit_cast<int32_t>(words[1]), 0);
  EXPECT_EQ(words[2], 1);
}

TEST_P(Sampler, EmptyRowsGiveInvalidTokenAndAnEmptyBatchNothing) {
  EXPECT_EQ(tokens({.logits = reals({}, f32, {{3, 0}}), .invalid_token = 9}), Tokens(3, 9));
  check({.logits = reals({}, f16, {{3, 0}})});
  check({.logits = reals({}, f32, {{2, 0, 7}})});
}

TEST_P(Sampler, RowsThatShareASeedAreNumberedByItsShape) {
  SampleCall call{.logits = spread_logits({2, 3, 200}, {Spread::equal})};
  for (const Values& seed :
       {integers({5}, i64, Shape{}), integers({5, 6}, i64, {{2, 1}}), integers({5, -6, 7}, i32, {{1, 3, 1}}),
        integers({INT64_MIN, -1, 0, 1, 2, INT64_MAX}, i64, {{2, 3}})}) {
    call.seed = seed;
    call.step = integers({-1, 0, 1}, seed.dtype, {{1, 3}});
    check(call);
  }
  call.seed = integers(Tokens(6, 5), i64, {{2, 3}});
  call.seed->arrangement.steps = {0, 0};
  call.step = whole_number(3);
  const Tokens drawn = tokens(call);
  EXPECT_EQ(drawn, Tokens(6, drawn[0]));
}

TEST_P(Sampler, APartOfABatchDrawsWhatTheWholeWouldIfItsRowsAreNumbered) {
  const Tokens whole = tokens({.logits = repeated(Row(3000, 0), 6)});
  for (const Dtype dtype : {i32, i64}) {
    EXPECT_EQ(tokens({.logits = repeated(Row(3000, 0), 3), .row = integers({5, 2, 3}, dtype)}),
              (Tokens{whole[5], whole[2], whole[3]}));
  }
  EXPECT_EQ(tokens({.logits = repeated(Row(3000, 0), 2), .row = integers({(1LL << 32) + 4}, i64, Shape{})}),
            Tokens(2, whole[4]));
}

TEST_P(Sampler, DrawsWithoutASeedDifferFromCallToCallAndRowToRow) {
  const SampleCall call{.logits = repeated(Row(256, 0), 64), .seed = {}, .step = {}};
  const Tokens first = tokens(call);
  EXPECT_NE(first, tokens(call));
  EXPECT_GT(std::set(first.begin(), first.end()).size(), 16U);
}

TEST_P(Sampler, AFixedListOfRequestsGivesTheSameTokensInAnyBatchSlotAndThreadCount) {
  constexpr int64_t kLength = 70001;
  struct Request {
    Spread spread;
    double temperature;
    int64_t top_k;
    double top_p, min_p;
    int64_t token;
  };
  const std::vector<Request> requests{
      {Spread::normal, 1, 0, 1, 0, 44159},     {Spread::normal, 0.8, 50, 0.9, 0, 25561},
      {Spread::flat, 1, 0, 0.9, 0, 17941},     {Spread::tied, 1.5, 9000, 0.5, 0, 25222},
      {Spread::peaked, 1.2, 0, 1, 0.01, 6216}, {Spread::masked, 0, 0, 1, 0, 47673}};
  const auto run = [&](const std::vector<int64_t>& slots, int threads) {
    Row logits, temperature, top_p, min_p;
    Tokens top_k, expected;
    for (const int64_t index : slots) {
      const Request& request = requests[index];
      const Row row = spread_row(request.spread, kLength, index);
      logits.insert(logits.end(), row.begin(), row.end());
      temperature.push_back(request.temperature);
      top_k.push_back(request.top_k);
      top_p.push_back(request.top_p);
      min_p.push_back(request.min_p);
      expected.push_back(request.token);
    }
    const SampleCall call{.logits = reals(logits, f32, {{std::ssize(slots), kLength}}),
                          .temperature = reals(temperature),
                          .top_k = integers(top_k),
                          .top_p = reals(top_p),
                          .min_p = reals(min_p),
                          .seed = integers(slots),
                          .step = whole_number(12),
                          .threads = threads};
    EXPECT_EQ(tokens(call), expected) << threads << " threads";
    if (threads == 1) check(call);
  };
  run({0, 1, 2, 3, 4, 5}, 1);
  run({5, 3, 3, 0, 4, 2, 1, 0}, 3);
  for (int64_t index = 0; index < std::ssize(requests); ++index) run({index}, 2);
}

TEST_P(Sampler, DrawsFollowTheFilteredDistribution) {
  constexpr int64_t kDraws = 20000;
  const Row row = spread_row(Spread::normal, 40);
  Row sorted = row;
  std::ranges::sort(sorted, std::greater{});
  std::vector<double> weights(20);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = std::exp(sorted[i] / 2);
  Tokens counting(kDraws);
  std::iota(counting.begin(), counting.end(), 0);

  // The draws differ by their row, by their step, and by their seed.
  SampleCall call{.logits = repeated(row, kDraws), .temperature = number(2), .top_k = whole_number(20)};
  for (const auto& [seed, step] : {std::pair{whole_number(3), whole_number(0)},
                                   {integers(Tokens(kDraws, 4)), integers(counting)},
                                   {integers(counting), whole_number(0)}}) {
    call.seed = seed;
    call.step = step;
    std::vector<double> counts(weights.size());
    for (const int64_t token : tokens(call))
      ++counts.at(std::ranges::find(sorted, row.at(token)) - sorted.begin());
    EXPECT_LT(std::abs(chi_squared_score(counts, weights)), kMostScore);
  }
}

TEST_P(Sampler, TheTailOfALargeVocabularyGetsItsShareEvenly) {
  // Each token of the tail weighs under 2^-15 of the first, and together they weigh more than it does.
  constexpr int64_t kLength = 50257;
  constexpr int64_t kDraws = 1500;
  constexpr int64_t kBins = 16;
  std::vector<float> row(kLength);
  std::vector<double> weights(kBins + 1);
  const auto bin_of = [](int64_t id) { return id == 0 ? kBins : id * kBins / kLength; };
  for (int64_t id = 0; id < kLength; ++id) {
    row[id] = id == 0 ? 0 : -10.4F - float(id) / kLength;
    weights[bin_of(id)] += std::exp(row[id]);
  }
  const Allocation logits(backend(), sizeof(float) * kLength);
  const Allocation drawn(backend(), sizeof(int64_t) * kDraws);
  copy(backend(), logits.bytes().data(), row.data(), sizeof(float) * kLength);
  sample(ConstView(logits.bytes().data(), f32, {kDraws, kLength}, {0, 1}),
         View(drawn.bytes().data(), i64, {kDraws}), {.seed = 8, .step = 0}, target_of(backend()));
  Tokens ids(kDraws);
  copy(backend(), ids.data(), drawn.bytes().data(), sizeof(int64_t) * kDraws);
  std::vector<double> counts(weights.size());
  for (const int64_t id : ids) ++counts.at(bin_of(id));
  EXPECT_LT(std::abs(chi_squared_score(counts, weights)), kMostScore);
}

TEST_P(Sampler, TheLongestRowOfEqualLogitsOverflowsNothing) {
  constexpr int64_t kLength = SOFTLY_MAX_TOKENS;
  const Allocation memory(backend(), 256);
  std::byte* const base = memory.bytes().data();
  const auto last_kept = [&](Sampling sampling, int64_t penalised = -1) {
    const int64_t values[] = {0, penalised};
    copy(backend(), base, values, sizeof values);
    sampling.uniform = 1;
    if (penalised >= 0) sampling.history = ConstView(base + 8, i64, {1});
    sample(ConstView(base, f32, {kLength}, {0}), View(base + 16, i64, {}), sampling, target_of(backend()));
    int64_t token = -1;
    copy(backend(), &token, base + 16, sizeof token);
    return token;
  };
  EXPECT_EQ(last_kept({.top_p = 0.75}), kLength / 4 * 3 - 1);
  EXPECT_EQ(last_kept({.top_k = kLength - 2, .presence_penalty = -1}, kLength - 1), kLength - 1);
}

}  // namespace
}  // namespace softly::test
