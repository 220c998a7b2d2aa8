// Special, extreme and awkward values give the contract's answers on every strategy.
#include <cmath>

#include "harness/conformance.hpp"

namespace softly::test {
namespace {

/// `background` with `value` at its first, middle and last place, then an ordinary neighbour.
Rows at_each_place(const Row& background, double value) {
  const int64_t length = std::ssize(background);
  return {with(background, 0, value), with(background, length / 2, value),
          with(background, length - 1, value), random_row(length, 9)};
}

/// A random row with every element passed through `change(value, position)`.
template <class Change>
Row changed_row(int64_t length, Change change) {
  Row row = random_row(length, 3);
  for (int64_t j = 0; j < length; ++j) row[j] = change(row[j], j);
  return row;
}

TEST_P(Conformance, ANanSpoilsItsRowAndNoOther) {
  check_everywhere([](int64_t n) { return at_each_place(random_row(n, 1), kNan); });
}

TEST_P(Conformance, PlusInfinityGivesNanAndAnInfiniteLogsumexp) {
  check_everywhere([](int64_t n) { return at_each_place(random_row(n, 1), kInf); });
}

TEST_P(Conformance, ANanOutranksInfinitiesOfEitherSign) {
  const auto rows = [](int64_t n) {
    return Rows{with(with(random_row(n, 1), 0, kInf), n - 1, kNan), with(Row(n, kInf), 0, kNan),
                with(Row(n, -kInf), n / 2, kNan), with(Row(n, -kInf), n - 1, kInf), Row(n, kNan)};
  };
  check_everywhere(rows, {.empty = Empty::zero});
}

TEST_P(Conformance, MinusInfinityHasNoWeightWhereverItSits) {
  check_everywhere([](int64_t n) {
    Rows rows = at_each_place(random_row(n, 1), -kInf);
    rows.back() = changed_row(n, [n](double value, int64_t j) { return j < n / 2 ? -kInf : value; });
    return rows;
  });
}

TEST_P(Conformance, OneFiniteValueAmongMinusInfinitiesTakesAllTheWeight) {
  check_everywhere([](int64_t n) { return at_each_place(Row(n, -kInf), -3); });
}

TEST_P(Conformance, ARowOfMinusInfinitiesFollowsTheEmptyOption) {
  const auto rows = [](int64_t n) { return Rows{Row(n, -kInf), random_row(n, 1)}; };
  for (const Empty empty : {Empty::automatic, Empty::zero}) check_everywhere(rows, {.empty = empty});
  for (const Empty empty : {Empty::automatic, Empty::nan, Empty::zero}) {
    for (const int64_t n : {1, 127, 128, 200000}) check({dtype(), {1, n}, {.empty = empty}}, {Row(n, -kInf)});
  }
}

TEST_P(Conformance, TheMaximumIsFoundWhereverItSits) {
  check_everywhere([](int64_t n) { return at_each_place(random_row(n, 1), 1000); });
}

TEST_P(Conformance, EqualValuesOfAnySizeShareTheWeightEqually) {
  const double most = largest(dtype());
  check_everywhere([&](int64_t n) {
    return Rows{Row(n, 0), Row(n, -20), Row(n, std::min(1e10, most)), Row(n, most), Row(n, -most)};
  });
}

TEST_P(Conformance, LargeValuesKeepTheirSmallDifferences) {
  const double base = std::ldexp(1, format_of(dtype()).fraction_bits);
  check_everywhere([&](int64_t n) {
    return Rows{changed_row(n, [&](double value, int64_t) { return value + base; }),
                changed_row(n, [&](double value, int64_t) { return value - base; })};
  });
}

TEST_P(Conformance, ResultsUnderflowAndOverflowAsTheirTypeDoes) {
  const double most = largest(dtype());
  const double reach = dtype() == Dtype::f64 ? 800 : 110;
  check_everywhere([&](int64_t n) {
    return Rows{changed_row(n, [&](double value, int64_t) { return value / 16 * most; }),
                with(Row(n, -most), n / 2, most),
                changed_row(n, [&](double, int64_t j) { return -reach * double(j) / double(n); })};
  });
}

TEST_P(Conformance, TheTopLogarithmKeepsItsRelativeAccuracy) {
  check_everywhere([](int64_t n) {
    const Row far_below = changed_row(n, [](double value, int64_t) { return value - 45; });
    return Rows{with(far_below, 0, 0), with(far_below, n - 1, 7),
                with(with(Row(n, -kInf), 0, -20), n / 2, 0)};
  });
}

/// Each weight is below the smallest normal number, but their sum is well above it.
TEST_P(ConformanceOnce, SubnormalWeightsStillAddUpInTheTopLogarithm) {
  check({Dtype::f32, {1000}}, {with(Row(1000, -88), 0, 0)});
  if (takes(Dtype::f64)) check({Dtype::f64, {1000}}, {with(Row(1000, -709), 0, 0)});
}

TEST_P(Conformance, LongSumsLoseNoSmallTerms) {
  const auto rows = [](int64_t n) { return Rows{with(Row(n, -16.64), 0, 0), with(Row(n, -0.1), n - 1, 0)}; };
  check_everywhere(rows);
  check(Geometry{131072}.call(dtype(), 2), rows(131072));
  check(Geometry{131072, 2}.call(dtype(), 2), rows(131072));
}

TEST_P(Conformance, AMaximumThatKeepsRisingLosesNoAccuracy) {
  check_everywhere([](int64_t n) {
    return Rows{changed_row(n, [n](double, int64_t j) { return double(j) / double(n); }),
                changed_row(n, [n](double, int64_t j) { return 30 * double(j) / double(n) - 30; })};
  });
}

/// A row far from 0, where rounding scale * x would show, and one whose infinity must pass through.
Rows rows_to_scale(int64_t n) {
  return {changed_row(n, [](double value, int64_t) { return value + 200; }),
          with(random_row(n, 1), n / 2, -kInf)};
}

TEST_P(Conformance, AScaleMultipliesTheLogits) {
  for (const double scale : {0.3, 7.1}) check_everywhere(rows_to_scale, {.scale = scale});
}

TEST_P(Conformance, ANegativeOrZeroScaleLeavesInfinitiesAlone) {
  const auto rows = [](int64_t n) {
    Rows all = rows_to_scale(n);
    all.insert(all.end(), {with(all[0], n - 1, kInf), with(all[0], 0, kNan), Row(n, -kInf)});
    return all;
  };
  for (const double scale : {-1.7, 0.0}) check_everywhere(rows, {.scale = scale});
}

TEST_P(Conformance, AnyFiniteScaleWorks) {
  const double most = largest(dtype());
  for (const double scale : {1e-40, -1e-40, 1e-300, 5e-324, 3e38, -3e38, 1e300, 1.7e308, 0.125, -0.0}) {
    for (const Geometry geometry : {Geometry{2}, {40}, {1031}, {37, 3}}) {
      const int64_t n = geometry.length;
      // Logits of ordinary size once they are scaled, as far as the type has such inputs.
      const double unit = std::min(1 / std::abs(scale), most / 16);
      Rows rows = rows_to_scale(n);
      rows.insert(rows.end(), {changed_row(n, [&](double value, int64_t) { return value * unit; }),
                               with(Row(n, -0.88 * most), 0, 0.88 * most), Row(n, 0), Row(n, most),
                               with(Row(n, 1), n - 1, kInf)});
      Call call = geometry.call(dtype(), std::ssize(rows));
      call.options.scale = scale;
      check(call, rows);
    }
  }
}

TEST_P(Conformance, ExtremeScalesWorkOnEveryStrategy) {
  const double most = largest(dtype());
  const auto rows = [&](int64_t n) { return Rows{with(random_row(n, 1), n / 2, -most)}; };
  check_everywhere(rows, {.scale = 1e-40});
  check_everywhere(rows, {.scale = 3e38});
  check_everywhere([&](int64_t n) { return Rows{with(Row(n, -most), 0, most)}; }, {.scale = 0.125});
}

}  // namespace
}  // namespace softly::test
