// What only gradients have. The tests of the Attention fixture take them through every option.
#include "harness/attention.hpp"
#include "harness/gradient_reference.hpp"
#include "harness/scenario_checker.hpp"

namespace softly::test {
namespace {

TEST_P(GradientConformance, ContiguousRowsAreRightAroundEachThreshold) {
  for (const Geometry geometry : around_thresholds({}, 1)) check(scenario_of(geometry));
}

TEST_P(GradientConformance, ColumnsAreRightAroundEachThreshold) {
  for (const int64_t inner : {10, 64}) {
    for (const Geometry geometry : around_thresholds({}, inner)) {
      if (geometry.size() <= std::max<int64_t>(long_for_f32(), 70000))
        check(scenario_of(geometry.call(dtype(), 1)));
    }
  }
}

TEST_P(GradientConformance, EveryShortLengthIsRight) {
  for (int64_t n = 1; n <= 70; ++n) check(scenario_of(Geometry{n}));
}

TEST_P(GradientConformance, TheUpstreamGradientMayBeBroadcast) {
  for (const Shape& steps : {Shape{0, 0, 0}, {1, 1, 0}, {0, 0, 1}}) {
    const Recipe recipe = [&](Scenario& s) {
      s.backward.out_gradient.steps = steps;
      if (steps[0] == steps[2]) s.backward.upstream = by_row({1});
    };
    check_everywhere(recipe, steps[0] == steps[2] ? long_for_f32() : kSmall);
  }
}

TEST_P(GradientConformance, BitsAreTheSameIfOnlyTheUpstreamGradientIsMisaligned) {
  for (const int64_t length : {64, 9000}) {
    check_same_bits(variants(
        scenario_of(Geometry{length}), [](Scenario& s) { s.backward.out_gradient.offset = 2; },
        [](Scenario& s) { s.backward.out_gradient.padding = 2; }));
  }
}

TEST_P(GradientConformance, ARowMayHaveSeveralAxes) {
  for (const Shape& axes : {Shape{0, 2}, {1, 2}, {0, 1, 2}})
    check(scenario_of({dtype(), {7, 3, 41}, {.axes = axes}}));
}

TEST_P(GradientConformance, AScaleMayMakeItOverflow) {
  check(scenario_of(Geometry{64}, [](Scenario& s) {
    s.x = by_row({0});
    s.call.options.scale = 0x1p50;
    s.backward.upstream = [most = largest(dtype()) / 1024](int64_t, int64_t j) {
      return j % 2 == 0 ? most : -most;
    };
  }));
}

TEST_P(GradientConformance, LogsumexpsIsNotTakenFromItsRoundedResult) {
  check_everywhere([](Scenario& s) { s.x = by_row({std::min(1e9, largest(dtype())), -30000}); });
}

TEST_P(GradientConformance, SpecialValuesActOnTheirRowAlone) {
  for (const Empty empty : {Empty::nan, Empty::zero}) {
    check_everywhere(
        [&](Scenario& s) {
          s.call.options.empty = empty;
          s.x = [x = s.x, special = by_row({-kInf, kNan, kInf, 0})](int64_t row, int64_t j) {
            return row % 5 == 1 ? -kInf : j == 5 ? special(row, j) : x(row, j);
          };
        },
        long_for_f32());
  }
}

TEST_P(GradientConformance, ThoseOfABiasAndASinkMayHaveAnyFloatTypeOrBeLeftOut) {
  for (const std::optional<Dtype> type :
       {std::optional<Dtype>{}, {Dtype::f16}, {Dtype::bf16}, {Dtype::f32}, {Dtype::f64}}) {
    check_everywhere([&](Scenario& s) {
      s[kBias] = {Dtype::f32, normal(2, 1), {0, type == Dtype::f32 ? 2 : 1}};
      s[kSink] = {Dtype::bf16, normal(3, 1, 4), {0}};
      s.backward.to_options = type.has_value();
      s.backward.free_type = type;
    });
  }
}

/// The reference's formulas against central differences of the forward reference.
TEST(GradientReference, AgreesWithFiniteDifferences) {
  constexpr double kStep = 0x1p-20;
  const RowInput row{.dtype = Dtype::f64,
                     .x = {0.5, -2, kNan, 3, 1.25},
                     .scale = -0.7,
                     .softcap = 2.5,
                     .bias = {1, -0.5, 0, 2, 0.25},
                     .bias_scale = 0.6,
                     .kept = {1, 1, 0, 1, 1},
                     .sink = 0.8};
  const Row dy{0.9, -1.1, kNan, 0.3, 2};
  for (const Operation operation : {Operation::softmax, Operation::log_softmax, Operation::logsumexp}) {
    const auto slope_along = [&](auto pick) {
      long double difference = 0;
      for (const double step : {kStep, -kStep}) {
        RowInput moved = row;
        pick(moved) += step;
        const Reference forward(moved);
        for (int64_t j = 0; j < (operation == Operation::logsumexp ? 1 : 5); ++j) {
          if (row.keeps(j)) difference += dy[j] * forward.expected(operation, j).value / (2 * step);
        }
      }
      return double(difference);
    };
    const Reference forward(row);
    Row y;
    for (int64_t j = 0; j < 5; ++j) y.push_back(double(forward.expected(operation, j).value));
    const GradientReference reference(operation, row, forward, y, dy);
    for (size_t j = 0; j < 5; ++j) {
      const Expected dz = reference.of_logit(j);
      EXPECT_NEAR(double(reference.of_x(j, dz).value),
                  slope_along([&](RowInput& r) -> double& { return r.x[j]; }), 1e-10);
      EXPECT_NEAR(double(dz.value * row.bias_scale),
                  slope_along([&](RowInput& r) -> double& { return r.bias[j]; }), 1e-10);
      EXPECT_LT(reference.of_x(j, dz).tolerance, 1e-13);
    }
    EXPECT_NEAR(double(reference.of_sink().value),
                slope_along([](RowInput& r) -> double& { return *r.sink; }), 1e-10);
  }
}

/// The library is right here. The checker is misled, so that it must object.
TEST(OptionsChecker, NoticesARoundedLogitAndOtherBits) {
  ScenarioChecker checker(Backend::cpu);
  for (const bool gradient : {false, true}) {
    Scenario scenario{.call = {Dtype::f32, {3, 40}}, .x = normal(1, 3, 2000), .gradient = gradient};
    scenario[kBias] = {Dtype::f32, normal(2, 1)};
    EXPECT_TRUE(checker.faults({&scenario, 1}).empty());
    EXPECT_EQ(checker.faults(variants(scenario, [](Scenario& s) { s.call.options.scale = 1.001; })).size(),
              3);
    scenario.exact_logits = true;
    EXPECT_FALSE(checker.faults({&scenario, 1}).empty());
  }
}

TEST(OptionsReference, GivesTheKnownAnswers) {
  const auto result = [](const RowInput& row, Operation operation, int64_t position) {
    return double(Reference(row).expected(operation, position).value);
  };
  // z = 2 tanh(1) + 3 * 0.5, and 0, with a sink of 1.
  const RowInput all{.dtype = Dtype::f32,
                     .x = {4, kNan, 0},
                     .scale = 0.5,
                     .softcap = 2,
                     .bias = {0.5, 0, 0},
                     .bias_scale = 3,
                     .kept = {1, 0, 1},
                     .sink = 1};
  EXPECT_NEAR(result(all, Operation::logsumexp, 0), 3.1894474, 1e-7);
  EXPECT_NEAR(result(all, Operation::softmax, 0), 0.8468268, 1e-7);
  EXPECT_EQ(result(all, Operation::softmax, 1), 0);
  EXPECT_EQ(result({.dtype = Dtype::f32, .x = {1, 1, kNan}, .kept = {1, 1, 0}}, Operation::softmax, 0), 0.5);
  EXPECT_EQ(result({.dtype = Dtype::f32, .x = {1, 2}, .kept = {0, 0}, .empty_is_zero = true},
                   Operation::softmax, 0),
            0);
}

}  // namespace
}  // namespace softly::test
