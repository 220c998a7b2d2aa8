// Every shape is computed within the bound: each planner threshold, large batches, several axes, no elements.
#include "harness/conformance.hpp"

namespace softly::test {
namespace {

TEST_P(Conformance, ContiguousRowsAreRightAroundEachThreshold) {
  for (const Geometry geometry : around_thresholds(backend(), dtype(), 1)) check(geometry.call(dtype()));
}

TEST_P(Conformance, NarrowColumnsAreRightAroundEachThreshold) {
  for (const int64_t inner : std::span(kInnerExtents).first(3)) {
    for (const Geometry geometry : around_thresholds(backend(), dtype(), inner))
      check(geometry.call(dtype()));
  }
}

TEST_P(Conformance, WideColumnsAreRightAroundEachThreshold) {
  for (const int64_t inner : std::span(kInnerExtents).subspan(3)) {
    for (const Geometry geometry : around_thresholds(backend(), dtype(), inner))
      check(geometry.call(dtype()));
  }
}

/// A negative scale takes the general reader, whose layouts may change at other lengths.
TEST_P(Conformance, NegatedRowsAreRightAroundEachThreshold) {
  for (const int64_t inner : {1, 10}) {
    for (const Geometry geometry : around_thresholds(backend(), dtype(), inner, -1)) {
      check(geometry.call(dtype(), geometry.length > 4096 ? 1 : 5));
    }
  }
}

TEST_P(Conformance, EveryShortLengthAndInnerExtentIsRight) {
  for (int64_t n = 1; n <= 130; ++n) {
    check(Geometry{n}.call(dtype(), 19));
    check(Geometry{n, 5}.call(dtype(), 10));
    check(Geometry{5, n}.call(dtype(), 2 * n));
  }
}

/// The batch's axes merge in the output, but not in the input.
TEST_P(Conformance, ASlicedInputMayHaveADenseOutputAtAnyAlignment) {
  for (const int64_t length : {1, 2, 3, 5, 7, 19, 70}) {
    for (const int64_t offset : {1, 3, 7}) {
      Call call{dtype(), {2, 3, length}};
      call.x.steps = {2, 1, 1};
      call.out.offset = offset;
      check(call);
    }
  }
}

TEST_P(Conformance, TheLengthsOfRealModelsAreRight) {
  for (const int64_t length : {384, 1000, 1025, 4096, 30522, 50257, 128256}) {
    check(Geometry{length}.call(dtype(), 3));
  }
}

TEST_P(Conformance, MoreRowsThanAGridAxisHoldsAreAllComputed) {
  check({dtype(), {65536, 3}});
  check({dtype(), {68921, 8}});
  check({dtype(), {2, 1, 68921}, {.axis = 1}});
  check({dtype(), {2, 3, 68921}, {.axis = 1}});
  check({dtype(), {68921, 2, 2}, {.axis = 1}});
}

TEST_P(Conformance, AnyAxisCanBeTheRow) {
  for (int32_t axis = -4; axis < 4; ++axis) {
    check({.dtype = dtype(), .shape = {3, 21, 5, 18}, .options = {.axis = axis}, .keep_axes = axis < 0});
  }
}

TEST_P(Conformance, ARowCanSpanAnySetOfAxes) {
  for (int set = 0; set < 16; ++set) {
    std::vector<int32_t> axes;
    for (int32_t axis = 3; axis >= 0; --axis) {
      if (set >> axis & 1) axes.push_back(axis % 2 ? axis : axis - 4);
    }
    check({dtype(), {3, 21, 5, 18}, {.axes = axes}});
    check({dtype(), {3, 21, 5, 18}, {.axes = axes}, {.order = {2, 0, 3, 1}, .padding = 1}});
  }
}

TEST_P(Conformance, LongRowsCanSpanAxesThatDoNotMerge) {
  for (const Geometry geometry : strategies()) {
    if (geometry.inner > 1 || geometry.length % 2 == 0) continue;
    check({dtype(), {3, 2, geometry.length / 3 + 1}, {.axes = {{0, 2}}}});
  }
}

TEST_P(Conformance, SixteenAxesThatDoNotMergeWork) {
  const Shape shape(SOFTLY_MAX_RANK, 2);
  const Arrangement shuffled{.order = {1, 3, 5, 7, 9, 11, 13, 15, 0, 2, 4, 6, 8, 10, 12, 14}};
  check({dtype(), shape, {.axis = 7}, shuffled});
  check({dtype(), shape, {.axes = {{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}}}, {}, shuffled});
}

TEST_P(Conformance, AZeroDimensionalArrayIsARowOfOne) {
  for (const double value : {2.5, 0.0, -kInf, kInf, kNan}) {
    check({.dtype = dtype(), .shape = {}}, {{value}});
    check({.dtype = dtype(), .shape = {}, .options = {.axis = 0}, .in_place = true}, {{value}});
  }
}

TEST_P(Conformance, AnEmptyBatchWritesNothing) {
  check({dtype(), {0, 10}});
  check({dtype(), {0, 0}});
  check({dtype(), {3, 10, 0}, {.axis = 1}});
}

TEST_P(Conformance, AnEmptyAxisGivesAnEmptyResultAndLogsumexpMinusInfinity) {
  check({dtype(), {0}});
  check({dtype(), {10, 0}});
  check({dtype(), {3, 0, 700}, {.axis = 1}, {}, {.steps = {-1, 1, 2}}});
  check({dtype(), {4, 3, 0}, {.axes = {{0, 2}}}});
}

}  // namespace
}  // namespace softly::test
