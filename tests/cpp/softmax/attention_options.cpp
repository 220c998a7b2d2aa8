// Each option, alone and with the others, in any layout: for the operations and for their gradients.
#include "harness/attention.hpp"
#include "harness/random_calls.hpp"

namespace softly::test {
namespace {

constexpr std::array kFloats{Dtype::f16, Dtype::bf16, Dtype::f32, Dtype::f64};

TEST_P(Attention, AllOptionsAreRightAroundEachThresholdOfContiguousRows) {
  for (const Recipe& recipe : option_sets(backend())) {
    for (const Geometry geometry : around_thresholds(recipe, 1)) check(scenario_of(geometry, recipe));
  }
}

TEST_P(Attention, AllOptionsAreRightAroundEachThresholdOfATransposedInput) {
  for (const Recipe& recipe : option_sets(backend())) {
    for (const int64_t inner : {3, 49}) {
      for (const Geometry geometry : around_thresholds(recipe, inner)) {
        if (geometry.size() <= std::max<int64_t>(long_for_f32(), 70000)) check(scenario_of(geometry, recipe));
      }
    }
  }
}

TEST_P(Attention, AllOptionsAreRightAlongAnyAxis) {
  for (int32_t axis = 0; axis < 4; ++axis)
    check(scenario_of({dtype(), {3, 21, 5, 18}, {.axis = axis}}, with_everything));
  for (const Geometry geometry : {Geometry{1, 5}, {9, 257}, {1000, 10}, {130, 64}})
    check(scenario_of(geometry.call(dtype(), 1), with_everything));
}

TEST_P(Attention, AllOptionsAreRightAtEveryShortLength) {
  for (const Recipe& recipe : option_sets(backend())) {
    for (int64_t n = 1; n <= 40; ++n) check(scenario_of(Geometry{n}, recipe));
  }
}

TEST_P(Attention, AScaleMayBeOneNumberOrOneARow) {
  for (const double scale : {0.125, -1.7, 0.0})
    check_everywhere([&](Scenario& s) { s.call.options.scale = scale; });
  for (const Dtype type : kFloats) {
    check_everywhere([&](Scenario& s) { s[kScale] = {type, by_row({0.3, -2.1, 0, 1, 3e-5})}; });
  }
}

/// Far from 0, where rounding scale * x would show.
TEST_P(Attention, AScaleWithExclusionsRoundsNoLogit) {
  const Recipe recipe = [](Scenario& s) {
    s.x = normal(1, 3, 20000);
    s[kScale] = {Dtype::f64, by_row({0.3, -1.1})};
    s[kWhere] = like_x(s, Dtype::boolean, between(2, 0, 3));
    s.call.options.causal = true;
  };
  check_everywhere(recipe, long_for_f32());
}

TEST_P(Attention, ASoftcapBoundsTheLogits) {
  for (const double cap : {0.5, 30.0, 1e6}) {
    check_everywhere([&](Scenario& s) {
      s.call.options.softcap = cap;
      s.call.options.scale = cap == 30 ? -4 : 1;
    });
  }
}

TEST_P(Attention, ABiasMayHaveAnyFloatType) {
  for (const Dtype type : kFloats) {
    check_everywhere([&](Scenario& s) {
      s[kBias] = like_x(s, type, normal(2, 2));
      if (type != s.call.dtype) s.call.options.bias_scale = -0.3;
    });
  }
}

TEST_P(Attention, OneTableAndASlopeForEachHeadGiveAlibi) {
  check_everywhere(
      [](Scenario& s) {
        const int64_t queries = s.call.shape[1];
        s[kBias] = {
            Dtype::f32, [=](int64_t row, int64_t j) { return double(j - row % queries); }, {0}, {}, true};
        s[kBiasScale] = {Dtype::f32, normal(3, 0.01), {1}};
        s.call.options.scale = 0.125;
        s.call.options.causal = true;
      },
      long_for_f32());
}

TEST_P(Attention, WhereKeepsEveryByteButZero) {
  check_everywhere([](Scenario& s) {
    s[kWhere] = like_x(s, Dtype::boolean, [pick = between(2, 0, 5)](int64_t row, int64_t j) {
      return std::array{0, 0, 1, 2, 128, 255}[size_t(pick(row, j))];
    });
  });
}

TEST_P(Attention, LengthsMayBeOneNumberOrOneARow) {
  check_everywhere([](Scenario& s) { s.call.options.lengths = s.call.row_length() / 2; });
  for (const Dtype type : {Dtype::i32, Dtype::i64}) {
    check_everywhere([&](Scenario& s) { s[kLengths] = {type, between(2, 0, s.call.row_length())}; });
  }
}

TEST_P(Attention, TheDiagonalEndsAtTheLastKeyUnlessItIsMoved) {
  for (const int64_t window : {0, 1, 37}) {
    const auto mask = [&](Scenario& s) {
      s.call.options.causal = window < 2;
      s.call.options.window = window;
    };
    check_everywhere(mask);
    for (const Shape& shape : {Shape{2, 70, 70}, {45, 12}, {1, 1}, {150, 136}}) {
      Scenario scenario = scenario_of({dtype(), shape}, mask);
      check(scenario);
      scenario.call.options.query_start = shape.size() == 3 ? -3 : 0;
      check(scenario);
    }
  }
}

TEST_P(Attention, AWindowMayLieAnywhereInItsRow) {
  for (const int64_t part : {3, 200}) {
    const Recipe recipe = [&](Scenario& s) {
      const int64_t n = s.call.row_length();
      s.call.options.window = n / part + 2;
      s[kQueryStart] = {part == 3 ? Dtype::i32 : Dtype::i64, diagonals(s, between(part, -1, n + n / part))};
    };
    check_everywhere(recipe, part == 3 ? kSmall : long_for_f32());
  }
}

TEST_P(Attention, ASinkMayBeOneNumberOrOneARow) {
  check_everywhere(
      [](Scenario& s) {
        s.call.options.sink = 6.5;
        s.call.options.scale = 0.5;
      },
      long_for_f32());
  for (const Dtype type : kFloats) {
    check_everywhere([&](Scenario& s) { s[kSink] = {type, by_row({4, 200, -kInf, -200, 9})}; },
                     long_for_f32());
  }
}

/// Shares each option along the axes in `set`: by its shape, or else by strides of 0.
Scenario broadcast(Scenario s, int set, bool by_strides) {
  for (int slot = kScale; slot < kSlotCount; ++slot) {
    std::optional<Field>& field = s.fields[slot];
    if (!field) continue;
    if (!by_strides) field->least_rank = set != 1 + slot % 7;
    for (int axis = 0; axis < 3; ++axis) {
      const bool shared = set >> axis & 1;
      if (by_strides) field->arrangement.steps.push_back(shared ? 0 : 1);
      if (!by_strides && shared) field->shared.push_back(axis);
    }
  }
  return s;
}

TEST_P(Attention, EveryOptionBroadcastsAlongAnyAxes) {
  for (const Recipe& recipe : option_sets(backend())) {
    for (const Geometry geometry : {Geometry{24}, {49}, {1031}, {21, 5}}) {
      for (int set = 1; set < 8; ++set) {
        for (const bool by_strides : {false, true})
          check(broadcast(scenario_of(geometry, recipe), set, by_strides));
      }
    }
  }
}

/// A model's bias is shared by the batch, and its padding mask by the heads and queries. Few queries put
/// several of each in one tile of rows, and many put the ends of a tile anywhere among them.
TEST_P(Attention, ABiasAndAMaskMayRepeatAsAModelsDo) {
  for (const int64_t queries : {1, 3, 50}) {
    for (const int64_t keys : {7, 49, 64, 150}) {
      check(scenario_of({dtype(), {3, 2, queries, keys}}, [](Scenario& s) {
        s.call.options.scale = 0.125;
        s[kBias] = like_x(s, s.call.dtype, normal(2, 2), {0});
        s[kWhere] = like_x(s, Dtype::boolean, between(4, 0, 7), {1, 2});
      }));
    }
  }
}

TEST_P(Attention, ARowOfSeveralAxesTakesEveryOptionThatNeedsNoPosition) {
  for (const Shape& axes : {Shape{0, 2}, {1, 2}, {0, 1, 2}, {}}) {
    Scenario scenario = scenario_of({dtype(), {7, 3, 41}, {.axes = axes}}, with_everything);
    scenario[kLengths] = scenario[kQueryStart] = std::nullopt;
    scenario.call.options.window = 0;
    check(scenario);
    scenario[kBias]->shared = {0};
    scenario[kWhere]->shared = {2};
    check(scenario);
    scenario[kScale] = std::nullopt;
    scenario.call.options.softcap = 0;
    check(scenario);
  }
}

/// Keeps a random few of all the options, in random forms.
void choose_options(Scenario& s, RandomCalls& random) {
  const int rank = s.call.rank();
  with_everything(s);
  for (int slot = kScale; slot < kSlotCount; ++slot) {
    std::optional<Field>& field = s.fields[slot];
    if (random.below(2)) field.reset();
    if (!field) continue;
    if (field->dtype != Dtype::boolean) {
      field->dtype = slot == kLengths || slot == kQueryStart ? random.one_of({Dtype::i32, Dtype::i64})
                                                             : kFloats[random.below(4)];
    }
    for (int axis = 0; axis < rank; ++axis) {
      if (random.below(3) == 0) field->shared.push_back(axis);
    }
    field->arrangement = random.arrangement(rank, true);
    field->least_rank = random.below(2);
  }
  Options& options = s.call.options;
  if (random.below(2)) options.softcap = 0;
  if (!s[kBias]) s[kBiasScale].reset();
  if (options.axes) s[kLengths] = s[kQueryStart] = std::nullopt;
  if (!s[kQueryStart] && (options.axes || s[kLengths] || random.below(2))) options.window = 0;
  options.causal = options.window > 0;
  if (random.below(2)) options.window = 0;
  options.empty = random.one_of({Empty::automatic, Empty::nan, Empty::zero});

  s.backward.over =
      random.one_of({kXGradient, kXGradient, kOut, kOutGradient, s.call.in_place ? kX : kXGradient});
  s.backward.out_gradient = random.arrangement(rank, s.backward.over != kOutGradient);
  s.backward.x_gradient = random.arrangement(rank, false);
  s.backward.to_options = random.below(4) != 0;
  if (random.below(2)) s.backward.free_type = kFloats[random.below(4)];
}

TEST_P(Attention, RandomOptionsOnRandomViewsAreRight) {
  RandomCalls random(dtype(), 300 + int(dtype()));
  for (int i = 0; i < 100; ++i) {
    Call call = random.next(i % 20 == 0 ? 30000 : 1500);
    if (i % 2 == 0) call.options.axis = -1;
    check(scenario_of(call, [&](Scenario& s) { choose_options(s, random); }));
  }
}

/// Makes every array end or begin its allocation, and keeps all of each row.
Scenario flush(Scenario s, Placement placement) {
  const int64_t length = s.call.row_length();
  if (s[kLengths]) {
    s[kLengths]->values = by_row({1e9});
    s[kQueryStart]->values = diagonals(s, by_row({double(length - 1)}));
    s.call.options.window = length;
  }
  std::vector arrangements{&s.call.x, &s.call.out, &s.backward.out_gradient, &s.backward.x_gradient};
  for (int slot = kScale; slot < kSlotCount; ++slot) {
    if (s.fields[slot]) arrangements.push_back(&s.fields[slot]->arrangement);
  }
  for (size_t i = 0; i < arrangements.size(); ++i) {
    arrangements[i]->placement = placement;
    arrangements[i]->offset = int64_t(i % 4);
  }
  return s;
}

/// The inner extent is whole packs in every type, and a mask or a bias may vary along either side of the
/// table.
TEST_P(Attention, OptionsOfColumnsMayBroadcastInAnyWayAndHaveAnyType) {
  for (const Geometry geometry : {Geometry{35, 64}, {300, 32}}) {
    for (const std::vector<int>& shared : {std::vector<int>{}, {0}, {1}, {2}, {0, 1}}) {
      check(scenario_of(
          geometry, [&](Scenario& s) { s[kWhere] = like_x(s, Dtype::boolean, between(4, 0, 3), shared); }));
      for (const Dtype type : {dtype(), shared.size() == 1 ? Dtype::f32 : Dtype::f16})
        check(scenario_of(geometry, [&](Scenario& s) { s[kBias] = like_x(s, type, normal(2, 2), shared); }));
    }
  }
}

/// Fences watch the allocations' edges on the CPU, and compute-sanitizer on a GPU.
TEST_P(Attention, SanitizersSeeNoStrayAccessWithAllOptions) {
  for (const Recipe& recipe : option_sets(backend())) {
    for (const Geometry geometry : strategies(recipe, long_for_f32())) {
      check(flush(scenario_of(geometry, recipe), Placement::flush_end));
      if (geometry.size() <= 200) check(flush(scenario_of(geometry, recipe), Placement::flush_start));
    }
  }
}

}  // namespace
}  // namespace softly::test
