// cross_entropy and token_stats give the values and the gradients of their definitions.
#include <cfloat>

#include "losses/fixture.hpp"

namespace softly::test {
namespace {

LossCall as_stats(LossCall call) {
  call.stats = true;
  call.upstream = random_factors(call.count(), 1);
  call.entropy_upstream = random_factors(call.count(), 2);
  return call;
}

TEST_P(Losses, AreWithinTheBoundsAtEveryLength) {
  for (const int64_t length : lengths()) {
    const int64_t rows = length < 100 ? 19 : 3;
    for (const LossCall& call : {loss_of(rows, length), stats_of(rows, length)}) {
      check(call);
      check(with_options(call));
    }
  }
}

TEST_P(Losses, AreWithinTheBoundsOnAVocabulary) {
  LossCall smoothed = loss_of(1, 50257);
  smoothed.label_smoothing = 0.1;
  check(smoothed);
  check(stats_of(1, 50257));
  check(as_stats(loss_of({with(Row(131072, -16.64), 0, 0)}, {0})));
}

TEST_P(Losses, AreWithinTheBoundsOnAStridedClassAxis) {
  for (const auto& [length, inner] :
       {std::pair{1, 5}, {3, 2}, {21, 4}, {21, 131}, {128, 17}, {129, 16}, {700, 7}}) {
    LossCall call = loss_of(2 * inner, length);
    call.inner = inner;
    check(call);
    check(with_options(call));
  }
}

TEST_P(Losses, TakeEachOptionAloneWithEachReduction) {
  for (const Reduction reduction : {Reduction::none, Reduction::sum, Reduction::mean}) {
    LossCall plain = loss_of(150, 13);
    plain.reduction = reduction;
    if (reduction != Reduction::none) plain.upstream = {-3};
    for (const LossCall& call : variants(
             plain, [](LossCall& c) { c.weight = random_factors(13, 0); },
             [](LossCall& c) { c.label_smoothing = 0.3; }, [](LossCall& c) { c.label_smoothing = 1; },
             [](LossCall& c) { c.z_loss = 0.5; }, [](LossCall& c) { c.scale = 0.3; },
             [](LossCall& c) { c.scale = -40; }, [](LossCall& c) { c.scale = 0; },
             [](LossCall& c) { c.scale = 1e-35; }, [](LossCall& c) { c.softcap = 2; },
             [](LossCall& c) { c.softcap = 1e30; }, [](LossCall& c) { c.upstream = {}; },
             [](LossCall& c) { c.id_type = Dtype::i32; },
             [](LossCall& c) {
               c.divisor = c.reduction == Reduction::mean ? std::optional(7.0) : std::nullopt;
             })) {
      check(call);
    }
  }
}

TEST_P(Losses, TokenStatsTakeAnyNumberOfTokensAndEachGradientAlone) {
  for (const int64_t ids : {0, 1, 2, 9}) {
    for (const int64_t length : {4, 2100}) {  // at the first, tokens repeat
      for (const LossCall& call : variants(
               with_options(stats_of(3, length, ids)),
               [](LossCall& c) { c.upstream = c.entropy_upstream = {}; },
               [](LossCall& c) { c.upstream = c.logsumexp_upstream = {}; },
               [](LossCall& c) { c.entropy_upstream = c.logsumexp_upstream = {}; })) {
        check(call);
      }
    }
  }
}

TEST_P(Losses, FollowTheRulesForSpecialValues) {
  for (const int64_t length : {3, 200, 4200}) {
    const Row row = random_row(length, 0);
    const Row masked(length, -kInf);
    const int64_t last = length - 1;
    const double lowest = -largest(dtype());
    LossCall call = loss_of(
        {with(row, 1, kNan), with(row, last, kInf), masked, with(masked, last, 2), with(row, 0, -kInf),
         with(row, 0, -kInf), Row(length, kNan), Row(length, lowest), Row(length, 30000), row},
        {0, 0, 0, last, 0, 1, kIgnored, 1, 1, 1});
    check(variants(as_stats(call), [](LossCall& c) { c.from_state = true; }));
    for (const int64_t inner : {0, 5}) {
      call.inner = inner;
      for (const LossCall& variant : variants(
               call, [](LossCall& c) { c.label_smoothing = 0.1; }, [](LossCall& c) { c.softcap = 30; },
               [](LossCall& c) { c.scale = -1; })) {
        check(variants(variant, [](LossCall& c) { c.from_state = true; }));
      }
    }
  }
}

TEST_P(Losses, CountEveryCopyOfTheMaximum) {
  for (const int64_t length : {100, 9001}) {
    const Row row = random_row(length, 0);
    LossCall call = loss_of(
        {with(with(with(row, 0, 20), 1, 20), length - 1, 20), Row(length, 2), with(Row(length, -kInf), 7, 1)},
        {0, 5, 7});
    for (const LossCall& each : {call, as_stats(call)})
      check(variants(each, [](LossCall& c) { c.from_state = true; }));
  }
}

TEST_P(Losses, LoseNothingToALargeOffset) {
  const double offset = dtype() == Dtype::f16 ? 6e4 : 1e10;
  LossCall call = loss_of({Row(2, offset), Row(2, -offset)}, {0, 1});
  call.label_smoothing = 0.5;
  call.scale = 0.3;
  check(call);
  EXPECT_NEAR(values(call).result[0], 0.693147, 1e-6);
}

TEST_P(Losses, ARowThatIsIgnoredIsNotCounted) {
  LossCall call = loss_of({{0, 0}, {0, 0}}, {kIgnored, 1});
  call.label_smoothing = 0.2;
  call.reduction = Reduction::mean;
  EXPECT_NEAR(values(call).result[0], 0.693147, 1e-6);

  call.ids = {kIgnored, kIgnored};
  EXPECT_TRUE(same_values(values(call).result, {kNan}));
  EXPECT_EQ(values(call).gradient, Row(4, 0));
  call.reduction = Reduction::sum;
  EXPECT_EQ(values(call).result, Row{0});
}

TEST_P(Losses, ASureAnswerKeepsItsRelativeAccuracy) {
  constexpr double kTiny = 2.0611536e-9;
  const double precision = dtype() == Dtype::f16 ? 0x1p-10 : dtype() == Dtype::bf16 ? 0x1p-7 : 1e-5;
  LossCall call = loss_of({{0, -20}}, {0});
  call.upstream = {0x1p20};  // without it, nothing would be left in f16
  for (const bool stats : {false, true}) {
    call.stats = stats;
    const double sign = stats ? -1 : 1;
    const LossValues got = values(call);
    EXPECT_NEAR(got.result[0] / kTiny, sign, 1e-5);
    EXPECT_NEAR(got.gradient[0] / kTiny / 0x1p20, -sign, precision);
    EXPECT_NEAR(got.gradient[1] / kTiny / 0x1p20, sign, precision);
  }
  EXPECT_NEAR(values(call).entropy[0] / kTiny, 21, 1e-4);
}

/// The other classes' probabilities are among the least normal numbers of f32, or just under them.
TEST_P(Losses, TinyProbabilitiesKeepTheirDigitsAndTheirBits) {
  for (const auto& [length, gap, inner] : {std::tuple{100, 90, 0}, {100, 85, 0}, {3000, 85, 4}}) {
    Row row(length, 0);
    row[1] = gap;
    LossCall call = loss_of(Rows(4, row), {0, 1, 0, 1});
    call.inner = inner;
    call.upstream = Row(4, 1024);
    check(variants(call, [&](LossCall& c) { c.gradient.steps = inner ? Shape{1, 1, 2} : Shape{1, 2}; }));
  }
}

TEST_P(Losses, ABadTemperatureSpoilsOnlyItsOwnRow) {
  for (const int64_t length : {1, 50}) {
    for (const double bad : {-1.0, -0x1p-140, kNan, kInf, 0x1p110}) {
      LossCall call = stats_of(2, length);
      call.temperature = {1, 1};
      LossValues wanted = values(call);
      wanted.result[0] = wanted.entropy[0] = wanted.logsumexp[0] = kNan;
      std::fill_n(wanted.gradient.begin(), length, kNan);
      call.temperature[0] = bad;
      const LossValues got = values(call);
      for (const auto field :
           {&LossValues::result, &LossValues::entropy, &LossValues::logsumexp, &LossValues::gradient}) {
        EXPECT_TRUE(same_values(got.*field, wanted.*field)) << "temperature " << bad;
      }
    }
  }
}

TEST_P(Losses, ShardsOfAnyWidthsGiveTheWholeVocabularysValues) {
  // Uneven and empty, padded and wholly padding, and with several pieces each.
  for (const auto& [length, widths] : {std::pair<int64_t, Shape>{10, {3, 0, 6, 1}},
                                       {100, {40, 40, 40, 40}},
                                       {100, {128}},
                                       {4500, {2200, 100, 4400}}}) {
    for (LossCall call : {loss_of(6, length), stats_of(6, length), stats_of(2, length, 4)}) {
      call.shards = widths;
      std::fill_n(call.rows[1].begin(), std::min(widths[0], length - 1), -kInf);  // a wholly masked shard
      check(call);
      call = with_options(call);
      call.in_place = true;
      if (!call.stats) call.inner = 6;
      check(call);
    }
  }
}

TEST_P(Losses, ANanInOneShardSpoilsTheRowInAll) {
  LossCall call = stats_of(2, 9);
  call.shards = {3, 3, 3};
  call.rows[0][4] = kNan;
  call.rows[1][0] = kInf;
  check(call);
}

}  // namespace
}  // namespace softly::test
