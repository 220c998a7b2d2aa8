// Special and extreme values under the options: for the operations and for their gradients.
#include "harness/attention.hpp"

namespace softly::test {
namespace {

/// `values`, but with each row's turn of `specials` in its middle.
Values with_specials(const Scenario& s, Values values, std::vector<double> specials) {
  return
      [values = std::move(values), special = by_row(std::move(specials)), middle = s.call.row_length() / 2](
          int64_t row, int64_t j) { return j == middle ? special(row, j) : values(row, j); };
}

TEST_P(Attention, ARowWithNothingLeftGivesZeroByDefaultOnlyUnderAMask) {
  const std::vector<Recipe> masks{[](Scenario& s) { s[kWhere] = {Dtype::boolean, by_row({0, 1})}; },
                                  [](Scenario& s) { s[kBias] = {s.call.dtype, by_row({-kInf, 0})}; },
                                  [](Scenario& s) { s[kLengths] = {Dtype::i32, by_row({0, 5})}; },
                                  [](Scenario& s) {
                                    s.call.options.causal = true;
                                    s.call.options.query_start = -1;
                                  },
                                  [](Scenario& s) {
                                    s.call.options.window = 2;
                                    s.x = by_row({-kInf, 1});
                                  },
                                  [](Scenario& s) {
                                    s.call.options.softcap = 3;
                                    s[kScale] = {Dtype::f32, by_row({-1})};
                                    s[kSink] = {Dtype::f32, by_row({-kInf})};
                                    s.x = by_row({-kInf, 1});
                                    s.backward.to_options = false;
                                  }};
  for (const Recipe& mask : masks) {
    for (const Empty empty : {Empty::automatic, Empty::nan, Empty::zero}) {
      for (const Geometry geometry : {Geometry{2}, {200}, {2051}, {9, 5}}) {
        Scenario scenario = scenario_of(geometry, mask);
        scenario.call.options.empty = empty;
        check(scenario);
      }
    }
  }
  check_everywhere(masks[0], long_for_f32());
}

TEST_P(Attention, ASinkTakesAllOfARowWithNothingLeft) {
  check_everywhere(
      [](Scenario& s) {
        s[kLengths] = {Dtype::i64, by_row({0, 1})};
        s[kSink] = {Dtype::f32, by_row({-30000, 2, 5})};
        s.call.options.empty = Empty::nan;
      },
      long_for_f32());
}

TEST_P(Attention, CountsOutOfRangeAreClamped) {
  const std::vector<double> extremes{-1e30, 1e30, -1, 0x1p32 + 2, -0x1p32 + 2, 0x1p31, 3};
  for (const Dtype type : {Dtype::i32, Dtype::i64}) {
    check_everywhere([&](Scenario& s) { s[kLengths] = {type, by_row(extremes)}; });
    for (const int64_t window : {int64_t{0}, int64_t{1} << 32}) {
      check_everywhere([&](Scenario& s) {
        s[kQueryStart] = {type, by_row(extremes)};
        s.call.options.causal = true;
        s.call.options.window = window;
      });
    }
  }
  for (const int64_t count : {INT64_MIN + 1, int64_t{-1}, INT64_MAX - 1}) {
    check(scenario_of({dtype(), {5, 9}, {.lengths = count}}));
    for (const int64_t window : {int64_t{0}, int64_t{3}, int64_t{1} << 60, INT64_MAX - 4, INT64_MAX}) {
      check(scenario_of({dtype(), {5, 9}, {.causal = true, .window = window, .query_start = count}}));
    }
  }
}

TEST_P(Attention, ValuesThatAreNotFiniteActOnTheirRowAlone) {
  for (const double softcap : {0.0, 5.0}) {
    check_everywhere(
        [&](Scenario& s) {
          s.x = with_specials(s, s.x, {kInf, -kInf, kNan, 1});
          s[kScale] = {Dtype::f32, by_row({-0.5, 0, 2})};
          s.call.options.softcap = softcap;
          s.call.options.lengths = s.call.row_length() - 2;
        },
        long_for_f32());
    check_everywhere(
        [&](Scenario& s) {
          s.x = with_specials(s, s.x, {1, kInf, -kInf, kNan, 2});
          s[kBias] = like_x(s, Dtype::f32,
                            with_specials(s, normal(2, 1), {-kInf, -kInf, kInf, 0, kInf, kNan, -kInf}));
          s[kBiasScale] = {Dtype::f32, by_row({-2, 0, 1})};
          s.call.options.softcap = softcap;
          s.call.options.causal = true;
        },
        long_for_f32());
  }
  check_everywhere([](Scenario& s) { s[kSink] = {Dtype::f32, by_row({kNan, 1, kInf})}; }, long_for_f32());
}

TEST_P(Attention, AScaleInAnArrayThatIsNotFiniteGivesNanForItsRow) {
  for (const Slot slot : {kScale, kBiasScale}) {
    check_everywhere(
        [&](Scenario& s) {
          if (slot == kBiasScale) s[kBias] = like_x(s, s.call.dtype, normal(2, 1));
          s[slot] = {Dtype::f32, by_row({kInf, 1, kNan, -kInf})};
          s[kLengths] = {Dtype::i32, by_row({5, 5, 5, 5, 0})};
          s.backward.to_options = false;
        },
        long_for_f32());
  }
}

TEST_P(Attention, FiniteLogitsSaturateAndAreNeverTakenForMasked) {
  const double most = largest(dtype());
  check_everywhere(
      [&](Scenario& s) {
        s.x = by_row({-most, most, 0});
        s[kBias] = like_x(s, dtype(), by_row({-most, most, -most}));
        s.exact_logits = true;
      },
      long_for_f32());
  // The usual additive mask, which leaves the other elements their accuracy.
  check_everywhere(
      [&](Scenario& s) {
        s[kBias] = {dtype(), [=](int64_t, int64_t j) { return j % 3 == 1 ? -most : 0; }, {0, 1}};
      },
      long_for_f32());
}

TEST_P(Attention, TheTopLogarithmKeepsItsRelativeAccuracy) {
  check_everywhere([](Scenario& s) {
    s.x = [](int64_t, int64_t j) { return j == 3 ? 0 : -20; };
    s[kBias] = {Dtype::f32, by_row({0})};
    s.call.options.lengths = s.call.row_length() - 1;
    s.call.options.sink = -21;
    s.exact_logits = true;
  });
}

TEST_P(Attention, EmptyArraysAreAllowed) {
  for (const Shape& shape : {Shape{0, 3, 5}, {2, 3, 0}, {0, 3, 0}}) {
    Scenario scenario = scenario_of({dtype(), shape});
    check(scenario);
    with_everything(scenario);
    check(scenario);
    scenario[kBias]->shared = {0, 2};
    scenario[kSink]->shared = {0};
    check(scenario);
  }
  check(scenario_of(Call{dtype(), {}}, with_everything));
}

TEST_P(Attention, TheKnownTrapsOfMasksAreAvoided) {
  for (const int64_t kept : {2, 0}) {
    check(scenario_of({dtype(), {3}}, [&](Scenario& s) {
      s.x = by_row({1});
      s[kWhere] = {Dtype::boolean, [=](int64_t, int64_t j) { return j < kept; }};
    }));
  }
}

}  // namespace
}  // namespace softly::test
