// Each segment keeps the promises of a row, whatever lies beside it.
#include <random>

#include "losses/fixture.hpp"
#include "segments/fixture.hpp"

namespace softly::test {
namespace {

SegmentCall shuffled_by_index(SegmentCall call) {
  call.shuffled = true;
  call.by = By::index;
  return call;
}

TEST_P(Segmented, AreWithinTheBoundsAtEveryLengthAndNumberOfHeads) {
  Shape lengths{0, 0, 1, 2, 3, 5, 7};
  for (int64_t power = 8; power <= 512; power *= 2)
    lengths.insert(lengths.end(), {power, power + 1, 0, power / 3});
  for (const Shape& heads : {Shape{2}, {3}, {8}, {2, 9}}) check({lengths, heads});
  lengths.insert(lengths.end(), {1024, 1025, 2048, 2049, 4097, 0});
  check({lengths});
  check({{3, 1024, 1025}, {2}});
  check({{3, 40, 1}, {64}});
}

TEST_P(Segmented, KeepTheirBitsInAnyLayoutAndOrder) {
  for (const Shape& heads : {Shape{1, 1}, {1, 4}, {3, 6}, {4, 4}}) {
    check(variants(
        SegmentCall{{4, 0, 33, 1, count_of(heads) == 1 ? 2100 : 520, 16, 130}, heads},
        [](SegmentCall& c) { c.in_place = true; }, [](SegmentCall& c) { c.id_type = Dtype::i32; },
        [](SegmentCall& c) { c.shuffled = true; },
        [](SegmentCall& c) { c.input = {.steps = {-1, 2, 1}, .offset = 1}; },
        [](SegmentCall& c) { c.output = {.order = {2, 0, 1}}; },
        [](SegmentCall& c) {
          c.input = c.output = {.padding = 3};
          c.id_type = Dtype::i32;
          c.shuffled = c.in_place = true;
        }));
  }
}

/// Shuffling moves these items far enough that CUDA writes the results of few heads by the index.
TEST_P(Segmented, KeepTheirBitsByAnIndex) {
  for (const Shape& heads : {Shape{1, 1}, {1, 3}}) {
    check(variants(
        SegmentCall{{4, 0, 33, 1, 600, 16, 130, 6000, 2400, 0}, heads},
        [](SegmentCall& c) { c.by = By::index; }, [](SegmentCall& c) { c.by = By::both; },
        [](SegmentCall& c) {
          c.by = By::index;
          c.shuffled = true;
        },
        [](SegmentCall& c) {
          c.by = By::both;
          c.shuffled = true;
          c.output = {.order = {2, 0, 1}};
        },
        [](SegmentCall& c) {
          c.by = By::index;
          c.input = {.steps = {-2, 2, 1}, .offset = 1};
          c.id_type = Dtype::i32;
          c.shuffled = c.in_place = true;
        }));
  }
}

TEST_P(Segmented, KeepTheirBitsAloneAndInAnyCompany) {
  for (const int64_t length : {3, 13, 100, 2500}) {
    for (const Operation operation : {Operation::softmax, Operation::log_softmax, Operation::logsumexp}) {
      EXPECT_TRUE(
          same_values(results({{length}}, operation)[0], results({{16, 5000, 1, length, 7}}, operation)[3]))
          << length;
    }
  }
}

class SegmentedOnce : public Segmented {};

SOFTLY_INSTANTIATE(f32, SegmentedOnce, settings(Dtype::f32));

TEST_P(SegmentedOnce, VeryLongOnesAmongManyShortOnesKeepTheirBitsOnAnyNumberOfThreads) {
  Shape lengths(40000, 1);
  lengths[100] = 270000;
  lengths[101] = lengths[39999] = 700;
  check(variants(SegmentCall{lengths}, [](SegmentCall& c) { c.threads = 3; }));
  check(variants(SegmentCall{{1, 33000, 2}, {5}}, [](SegmentCall& c) { c.threads = 2; }));
}

TEST_P(SegmentedOnce, KeepTheirBitsByAnIndexOfFewItemsOrManyHeads) {
  for (const SegmentCall& call : {SegmentCall{{3, 0, 40}}, SegmentCall{{3, 0, 40}, {2}},
                                  SegmentCall{{9, 6000, 2100}, {2, 4}}, SegmentCall{{9, 4000, 300}, {9}}}) {
    check({call, shuffled_by_index(call)});
  }
}

TEST_P(Segmented, FollowTheRulesForSpecialValuesAndSpareEachOther) {
  for (const int64_t length : {3, 200, 2100}) {
    const Row row = random_row(length, 0);
    const Row masked(length, -kInf);
    const double most = largest(dtype());
    Row rising(length);
    for (int64_t j = 0; j < length; ++j) rising[j] = double(j) / 512;
    const Rows rows{with(row, 1, kNan),
                    row,
                    with(row, length - 1, kInf),
                    masked,
                    with(masked, length - 1, 2),
                    with(masked, 0, kNan),
                    with(Row(length, -most), 0, most),
                    Row(length, -most),
                    with(Row(length, -20), 1, 0),
                    with(Row(length, -90), 2, 0),
                    Row(length, 30000),
                    rising};
    const SegmentCall one_head{Shape(12, length), {}, rows};
    check({one_head, shuffled_by_index(one_head)});
    check({Shape(3, length), {4}, rows});
  }
}

TEST_P(Segmented, WithNothingAboveMinusInfinityGiveZerosIfAsked) {
  for (const int64_t length : {3, 200, 2100, 40000}) {
    const Rows rows{random_row(length, 0), Row(length, -kInf)};
    const SegmentCall one_head{{length, length}, {}, rows};
    for (const SegmentCall& plain :
         {one_head, shuffled_by_index(one_head), SegmentCall{{length}, {2}, rows}}) {
      SegmentCall call = plain;
      call.empty = Empty::zero;
      EXPECT_EQ(results(call, Operation::softmax)[1], Row(2 * length, 0));
      EXPECT_EQ(results(call, Operation::logsumexp)[1], with(Row(length + 1, 0), 0, -kInf));
      const Row logs = results(call, Operation::log_softmax)[1];
      EXPECT_EQ(Row(logs.begin(), logs.begin() + length), rows[1]);
      EXPECT_EQ(results(call, Operation::softmax)[0], results(plain, Operation::softmax)[0]);
    }
  }
}

TEST_P(Segmented, EachHasItsOwnMaximum) {
  const Rows got = results({{2, 2}, {}, {{1, -1}, {-kInf, 50}}}, Operation::softmax);
  EXPECT_NEAR(got[0][0], 0.880797, format_of(dtype()).bytes == 2 ? 2e-3 : 1e-6);
  EXPECT_EQ(Row(got[1].begin(), got[1].begin() + 2), (Row{0, 1}));
}

TEST_P(SegmentedOnce, AnIndexIsGroupedWhetherItIsSortedOrNearlySo) {
  struct Example {
    Row index, order, logsumexp;
  };
  for (const auto& [ids, positions, totals] : {Example{{0, 0, 2, 3}, {0, 1, 2, 3}, {0, -kInf, 2, 3}},
                                               Example{{0, 0, 3, 2}, {0, 1, 3, 2}, {0, -kInf, 3, 2}},
                                               Example{{2, 0, 0, 3}, {1, 2, 0, 3}, {2, -kInf, 0, 3}}}) {
    const Target target = target_of(backend());
    const Operand index(backend(), Dtype::i64, {4}, ids);
    const Operand x(backend(), dtype(), {4}, Row{0, -kInf, 2, 3});
    Operand offsets(backend(), Dtype::i64, {5});
    Operand order(backend(), Dtype::i32, {4});
    Operand out(backend(), dtype(), {4});
    group_segments(index.view(), offsets.view(), order.view(), target);
    segment_logsumexp(x.view(), out.view(), {offsets.view(), order.view()}, target);
    EXPECT_EQ(offsets.collect(), (Row{0, 2, 2, 3, 4}));
    EXPECT_EQ(order.collect(), positions);
    EXPECT_EQ(out.collect(), totals);
  }
}

TEST_P(Segmented, MayHaveNoItemsNoSegmentsOrNoHeads) {
  for (const SegmentCall& call : {SegmentCall{{0, 0}, {3}}, SegmentCall{{}}, SegmentCall{{2, 1}, {0}}}) {
    check(
        variants(call, [](SegmentCall& c) { c.shuffled = true; }, [](SegmentCall& c) { c.by = By::index; }));
  }
}

TEST_P(Segmented, ASmallCallOfEachKindIsCleanUnderTheSanitizer) {
  const Arrangement flush{.placement = Placement::flush_end};
  check(variants(SegmentCall{{2, 0, 70, 1100, 5}, {3}, {}, flush, flush},
                 [](SegmentCall& c) { c.shuffled = true; }));
  for (const Shape& heads : {Shape{}, {3}})
    check(shuffled_by_index({{2, 0, 70, 6000, 2100}, heads, {}, flush, flush}));
}

class SegmentedOnCuda : public Segmented {};

SOFTLY_INSTANTIATE(f32, SegmentedOnCuda, cuda_settings(Dtype::f32));

TEST_P(SegmentedOnCuda, ATreeOfThreeLevelsIsRight) { check({{512 * 64 + 1, 512 * 9}, {16}}); }

TEST_P(SegmentedOnCuda, LongerOnesAreFoundAmongHalfAMillion) {
  Shape lengths(524291, 0);
  for (const int first : {0, 131071, 300001, 524286})
    std::fill_n(lengths.begin() + first, 5, 17 + first % 3000);
  check({lengths});
}

TEST_P(SegmentedOnCuda, WildOffsetsAndOrdersStayInsideTheArraysUnderTheSanitizer) {
  constexpr int64_t kItems = 5000;
  std::mt19937 random(1);
  const Row wild{0, kItems, kItems + 1, -1, 1e15, -1e15, 17, 3000};
  const auto list = [&](int64_t count) {
    Row values(count);
    for (double& value : values) value = wild[random() % wild.size()];
    return values;
  };
  const Arrangement flush{.placement = Placement::flush_end};
  Operand x(backend(), dtype(), {kItems, 3}, flush);
  x.set(Row(kItems * 3, 0));
  const Operand offsets(backend(), Dtype::i64, {201}, list(201));
  const Operand order(backend(), Dtype::i64, {kItems}, list(kItems));
  for (const Segments& segments : {Segments{offsets.view()}, Segments{offsets.view(), order.view()}}) {
    Operand out(backend(), dtype(), {kItems, 3}, flush);
    Operand totals(backend(), dtype(), {200, 3}, flush);
    segment_softmax(x.view(), out.view(), segments, Cuda{});
    segment_logsumexp(x.view(), totals.view(), segments, Cuda{});
    out.collect();  // which fails if a byte beside them has changed
    totals.collect();
    x.expect_unchanged();
  }
}

TEST_P(SegmentedOnCuda, AnItemOfNoSegmentGetsNanAndTheScratchMayBeTheCallers) {
  constexpr int64_t kItems = 3002;
  const Operand index(backend(), Dtype::i64, {kItems}, with(with(Row(kItems, 1), 0, -1), 7, 0x1p32));
  const Operand offsets(backend(), Dtype::i32, {3});
  const Operand order(backend(), Dtype::i32, {kItems});
  Operand x(backend(), dtype(), {kItems}, Row(kItems, 0));
  const Segments segments{offsets.view(), order.view()};
  const auto with_scratch = [&](size_t bytes, auto call) {
    const Allocation scratch(backend(), bytes);
    EXPECT_THROW(call(Cuda{.scratch = scratch.bytes().data(), .scratch_size = bytes - 1}), Error);
    call(Cuda{.scratch = scratch.bytes().data(), .scratch_size = bytes});
  };
  with_scratch(
      group_segments_scratch_size(index.view(), offsets.view(), order.view(), Cuda{}),
      [&](const Target& target) { group_segments(index.view(), offsets.view(), order.view(), target); });
  with_scratch(segment_scratch_size(x.view(), segments, Cuda{}),
               [&](const Target& target) { segment_softmax(x.view(), x.view(), segments, target); });
  const Row got = x.collect();
  EXPECT_NEAR(got[1] * 3000, 1, 1e-5);
  EXPECT_TRUE(same_values(got, with(with(Row(kItems, got[1]), 0, kNan), 7, kNan)));
}

TEST_P(SegmentedOnCuda, AnIndexGivesAnItemOfNoSegmentNanInTheCallersScratch) {
  constexpr int64_t kItems = 20002;
  Row ids(kItems);
  for (int64_t item = 0; item < kItems; ++item) ids[item] = double(item % 2);
  const Operand index(backend(), Dtype::i64, {kItems}, with(with(ids, 0, -1), 7, 0x1p32));
  const Segments segments{.index = index.view(), .num_segments = 2};
  for (const int64_t heads : {1, 2, 9}) {
    Operand x(backend(), dtype(), {kItems, heads}, Row(kItems * heads, 0));
    const std::string plan = explain_segments(x.view(), segments, Cuda{});
    EXPECT_EQ(plan.find("sorted values") != std::string::npos, heads == 1) << plan;
    EXPECT_EQ(plan.find("written by index") != std::string::npos, heads < 9) << plan;

    const size_t bytes = segment_scratch_size(x.view(), segments, Cuda{});
    const Allocation scratch(backend(), bytes);
    const auto run = [&](size_t size) {
      segment_softmax(x.view(), x.view(), segments,
                      Cuda{.scratch = scratch.bytes().data(), .scratch_size = size});
    };
    EXPECT_THROW(run(bytes - 1), Error);
    run(bytes);
    const Row got = x.collect();
    Row wanted(got.size(), got.back());
    for (const int64_t item : {0, 7}) std::fill_n(wanted.begin() + item * heads, heads, kNan);
    EXPECT_NEAR(got.back() * 10000, 1, 1e-5);
    EXPECT_TRUE(same_values(got, wanted)) << heads;
  }
}

}  // namespace
}  // namespace softly::test
