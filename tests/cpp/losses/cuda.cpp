// What is the CUDA losses' own: rows over several blocks or launches, bad ids, and scratch memory.
#include "harness/operand.hpp"
#include "losses/fixture.hpp"

namespace softly::test {
namespace {

class LossesOnCuda : public Losses {};

SOFTLY_INSTANTIATE_FOR_EACH_TYPE(LossesOnCuda, cuda_settings);

TEST_P(LossesOnCuda, RowsOfSeveralBlocksOrLaunchesAreRightByEachRoute) {
  for (const int64_t length : {70001, 1100003}) {
    const int64_t rows = length < 100000 ? 3 : 1;
    LossCall mean = with_options(loss_of(rows, length));
    mean.reduction = Reduction::mean;
    mean.upstream = {};
    for (const LossCall& call : {mean, stats_of(rows, length, 2)}) {
      check(variants(call, [](LossCall& c) { c.in_place = true; }, [](LossCall& c) { c.from_state = true; }));
    }
  }
}

/// From one warp to a cluster, and then columns that are read twice.
TEST_P(LossesOnCuda, ColumnsInWholePacksAreRightByEachRoute) {
  for (const auto& [length, inner] :
       {std::pair{1, 32}, {4, 288}, {19, 160}, {150, 64}, {1100, 32}, {17000, 32}}) {
    LossCall plain = loss_of(length < 200 ? 3 * inner : inner, length);
    plain.inner = inner;
    plain.rows[2][0] = plain.rows[4][length / 2] = kNan;  // the first is ignored
    LossCall smoothed = plain;
    smoothed.label_smoothing = 0.1;
    LossCall capped = smoothed;
    capped.softcap = 5;
    for (const LossCall& call : {smoothed, with_options(plain), capped, plain}) {
      check(variants(
          call, [](LossCall& c) { c.in_place = true; }, [](LossCall& c) { c.from_state = true; },
          [](LossCall& c) { c.shards = {0, c.length() + 9}; },
          [](LossCall& c) { c.logits = c.gradient = {.offset = 1}; },
          [](LossCall& c) { c.gradient = {.order = {0, 2, 1}}; }));
      if (length > 2000) break;
    }
  }
}

/// A warp copies a tile of such rows from the first that counts to the last.
TEST_P(LossesOnCuda, RunsOfIgnoredRowsOfAnyLengthAreSkipped) {
  for (const int64_t run : {1, 15, 40, 300}) {
    LossCall call = loss_of(1000, 5);
    for (int64_t row = 0; row < call.count(); ++row) {
      if (row / run % 3 != 1) call.ids[row] = kIgnored;
      if (call.ids[row] == kIgnored) call.rows[row][0] = kNan;
    }
    check(call);
  }
}

TEST_P(LossesOnCuda, ATotalOfManyRowsTakesSeveralLevels) {
  LossCall call = loss_of(20000, 3);
  call.reduction = Reduction::mean;
  call.upstream = {};
  call.weight = random_factors(3, 0);
  check(call);
}

TEST_P(LossesOnCuda, AnIdThatIsNoClassSpoilsOnlyItsOwnRow) {
  for (const int64_t length : {5, 3000}) {
    for (const int64_t bad : {length, int64_t{-1}, int64_t{1} << 40}) {
      LossCall greedy = stats_of(2, length);
      greedy.temperature = {0, 0};
      for (LossCall call : {with_options(loss_of(2, length)), stats_of(2, length), greedy}) {
        for (const Shape& shards : {Shape{}, Shape{2, length}}) {
          call.shards = shards;
          call.ids[0] = 0;
          LossValues wanted = values(call);
          wanted.result[0] = kNan;
          std::fill_n(wanted.gradient.begin(), length, kNan);
          call.ids[0] = bad;
          const LossValues got = values(call);
          EXPECT_TRUE(same_values(got.result, wanted.result)) << bad << " of " << length;
          EXPECT_TRUE(same_values(got.gradient, wanted.gradient)) << bad << " of " << length;
        }
      }
    }
  }
}

TEST_P(LossesOnCuda, AnEmptyBatchOfAnyClassesHasASumOfZero) {
  for (const int64_t classes : {1, 3, 64, 5000}) {
    Operand loss(backend(), dtype() == Dtype::f64 ? dtype() : Dtype::f32, {}, Row{1});
    cross_entropy({{nullptr, dtype(), {0, classes}}, {nullptr, Dtype::i32, {0}}, loss.view()},
                  {.reduction = Reduction::sum}, Cuda{});
    EXPECT_EQ(loss.collect(), Row{0});
  }
}

TEST_P(LossesOnCuda, ATotalTakesTheCallersScratchAndRowsAloneNeedNone) {
  const Dtype working = dtype() == Dtype::f64 ? dtype() : Dtype::f32;
  const Operand logits(backend(), dtype(), {100, 2}, Row(200, 0));
  const Operand target(backend(), Dtype::i32, {100}, Row(100, 1));
  Operand loss(backend(), working, {});
  const LossArrays arrays{logits.view(), target.view(), loss.view()};
  const StatsArrays planned{
      {nullptr, dtype(), {100, 2}}, {nullptr, Dtype::i32, {100}}, View(nullptr, working, {100})};
  EXPECT_EQ(token_stats_scratch_size(planned, {}, Cuda{}), 0);

  const size_t bytes = cross_entropy_scratch_size(arrays, {}, Cuda{});
  EXPECT_EQ(bytes, 100 * format_of(working).bytes);
  const Allocation scratch(backend(), bytes);
  const auto run = [&](size_t size) {
    cross_entropy(arrays, {}, Cuda{.scratch = scratch.bytes().data(), .scratch_size = size});
  };
  EXPECT_THROW(run(bytes - 1), Error);
  run(bytes);
  EXPECT_NEAR(loss.collect()[0], std::log(2), 1e-6);
}

TEST_P(LossesOnCuda, ASmallCallOfEachKindIsCleanUnderTheSanitizer) {
  for (const int64_t length : {37, 1031, 70001}) {
    LossCall stats = with_options(stats_of(3, length, 2));
    stats.temperature[1] = 0;
    for (LossCall call : {loss_of(3, length), stats}) {
      call.logits = call.gradient = {.placement = Placement::flush_end};
      check(variants(
          call, [](LossCall& c) { c.in_place = true; }, [](LossCall& c) { c.shards = {c.length()}; }));
    }
  }
  for (const int64_t length : {19, 1100}) {
    LossCall call = loss_of(32, length);
    call.inner = 32;
    call.logits = call.gradient = {.placement = Placement::flush_end};
    check(variants(call, [](LossCall& c) { c.from_state = true; }));
  }
}

}  // namespace
}  // namespace softly::test
