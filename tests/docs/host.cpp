// Runs the manual's C++, with the variables that it takes for granted.
#include <gtest/gtest.h>

#include <cmath>
#include <softly/softly.hpp>
#include <vector>

namespace {

using softly::view;
using Floats = std::vector<float>;

void expect_all(const Floats& values, float expected) {
  for (const float value : values) EXPECT_NEAR(value, expected, 1e-6);
}

class Manual : public testing::Test {
 protected:
  const int64_t rows = 2;
  const int64_t columns = 2;
  Floats zeros = Floats(4);
  Floats results = Floats(4, NAN);
  Floats gradients = Floats(4, NAN);
  Floats peaked{0, 99, 99, 0};
  Floats ones{1, 1, 1, 1};
  Floats each_row = Floats(2, NAN);
  std::vector<int64_t> ids{0, 0};
};

TEST_F(Manual, ReadmeCalls) {
  const float* x = zeros.data();
  float* y = results.data();
#include "README_1.inc"
  expect_all(results, 0.5F);
}

TEST_F(Manual, CppCalls) {
  const float* x = zeros.data();
  float* y = results.data();
  Floats weights(4);
  const auto scores = view(zeros.data(), {2, 2});
  const auto probabilities = view(weights.data(), {2, 2});
  const auto upstream = view(ones.data(), {2, 2});
  const auto downstream = view(gradients.data(), {2, 2});
  const auto logits = view(peaked.data(), {2, 2});
  const float* temperatures = ones.data();
  int64_t* tokens = ids.data();
  float* logprobs = each_row.data();
  const int64_t step = 0;
  const softly::Cpu target;
#include "c_1.inc"
  expect_all(results, -std::log(2.F));
  EXPECT_EQ(weights, (Floats{1, 0, 0.5, 0.5}));
  expect_all(gradients, 0);
  EXPECT_EQ(ids, (std::vector<int64_t>{1, 0}));
  expect_all(each_row, 0);
}

TEST_F(Manual, AWorkersRows) {
  float* scores = ones.data();
  const int64_t first = 1, count = 1, keys = 2;
#include "engines_1.inc"
  EXPECT_EQ(ones, (Floats{1, 1, 0.5, 0.5}));
}

TEST_F(Manual, FromGgml) {
  const int64_t heads = 4, mask_heads = 2, queries = 3, padded_queries = 4, keys = 5;
  const float scale = 0.5, slopes[] = {1, 0.5, 0.25, 0.125}, sinks[] = {-1, 0, 1, 2};
  Floats logits(heads * queries * keys), biases(mask_heads * padded_queries * keys);
  for (size_t i = 0; i < logits.size(); ++i) logits[i] = std::sin(float(i));
  for (size_t i = 0; i < biases.size(); ++i) biases[i] = i % 7 == 0 ? -INFINITY : std::cos(float(i));
  Floats weights = logits;
  float* scores = weights.data();
  const float* mask = biases.data();
#include "engines_2.inc"
  for (int64_t row = 0; row < heads * queries; ++row) {
    const int64_t head = row / queries;
    const float* own = mask + (head % mask_heads * padded_queries + row % queries) * keys;
    const auto weight = [&](int64_t key) {
      return std::exp(scale * logits[row * keys + key] + slopes[head] * own[key]);
    };
    float total = std::exp(sinks[head]);
    for (int64_t key = 0; key < keys; ++key) total += weight(key);
    for (int64_t key = 0; key < keys; ++key) EXPECT_NEAR(scores[row * keys + key], weight(key) / total, 1e-6);
  }
}

TEST_F(Manual, Losses) {
  float mean = NAN;
  const auto logits = view(zeros.data(), {2, 2});
  const auto target = view(ids.data(), {2});
  const auto tokens = target;
  const auto loss = view(&mean, {});
  const auto logprob = view(each_row.data(), {2});
#include "losses_1.inc"
  EXPECT_FLOAT_EQ(mean, std::log(2.F));
  EXPECT_EQ(zeros, (Floats{-0.25, 0.25, -0.25, 0.25}));
  expect_all(each_row, -std::log1p(std::exp(0.5F / 0.8F)));
}

TEST_F(Manual, ASplitVocabulary) {
  float mean = NAN;
  Floats own(2 * softly::loss_state_length()), all(own.size());
  const auto logits = view(zeros.data(), {2, 2});
  const auto target = view(ids.data(), {2});
  const auto loss = view(&mean, {});
  const auto gradient = view(gradients.data(), {2, 2});
  const auto state = view(own.data(), {2, softly::loss_state_length()});
  const auto states = view(own.data(), {1, 2, softly::loss_state_length()});
  const auto merged = view(all.data(), {2, softly::loss_state_length()});
  const int64_t start = 0, size = 2;
#include "losses_2.inc"
  EXPECT_FLOAT_EQ(mean, std::log(2.F));
  EXPECT_EQ(gradients, (Floats{-0.25, 0.25, -0.25, 0.25}));
}

TEST_F(Manual, Divergences) {
  Floats learner{0, 0, 0, 2 * std::log(3.F)};
  float mean = 0;
  const auto teacher = view(zeros.data(), {2, 2});
  const auto student = view(learner.data(), {2, 2});
  const auto value = view(&mean, {});
#include "divergences_1.inc"
  EXPECT_NEAR(mean, std::log(4.F / 3) / 4, 1e-6);
  EXPECT_NEAR(learner[3], 1.F / 16, 1e-6);
}

TEST_F(Manual, Segments) {
  std::vector<int32_t> segments{1, 0, 1, 2}, starts(4), items(4);
  const auto index = view(segments.data(), {4});
  const auto offsets = view(starts.data(), {4});
  const auto order = view(items.data(), {4});
  const auto x = view(zeros.data(), {4});
  const auto y = view(results.data(), {4});
  const auto dy = view(ones.data(), {4});
  const auto dx = view(gradients.data(), {4});
  const softly::Cpu target;
#include "segments_1.inc"
  EXPECT_EQ(results, (Floats{0.5, 1, 0.5, 1}));
  expect_all(gradients, 0);
}

}  // namespace
