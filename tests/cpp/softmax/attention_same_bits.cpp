// With options too, a row's result and its gradient depend on its own values alone.
#include "harness/attention.hpp"

namespace softly::test {
namespace {

void with_nothing(Scenario& /*scenario*/) {}

/// The tests of the plain operations are elsewhere.
std::vector<Recipe> recipes(Backend backend, bool gradient) {
  std::vector<Recipe> all = option_sets(backend);
  if (gradient) all.emplace_back(with_nothing);
  return all;
}

/// `rows` of a batch from `first` on, in the shape [1, rows, keys], with the diagonals that they had.
Scenario part_of(Scenario s, int64_t first, int64_t rows) {
  if (s[kQueryStart]) {
    s[kQueryStart]->values = [starts = s[kQueryStart]->values, moved = first % s.call.shape[1]](
                                 int64_t row, int64_t j) { return starts(row, j) + double(moved); };
  }
  s.first_row = first;
  s.call.shape = {1, rows, s.call.shape[2]};
  return s;
}

TEST_P(Attention, BitsDoNotDependOnTheBatchOrTheSlot) {
  for (const Recipe& recipe : recipes(backend(), GetParam().gradient)) {
    for (const Geometry geometry : strategies(recipe, kSmall)) {
      Call call = scenario_of(geometry).call;
      call.shape[0] = 3;
      const Scenario batch = scenario_of(call, recipe);
      const int64_t queries = call.shape[1];
      std::vector scenarios{batch, part_of(batch, queries, queries)};
      if (geometry.inner == 1) scenarios.push_back(part_of(batch, 3 * queries - 1, 1));
      check_same_bits(scenarios);
    }
  }
}

void shift(Scenario& s, int64_t offset) {
  s.call.x.offset = offset;
  s.call.out.offset = 3 * offset;
  s.backward.out_gradient.offset = offset + 1;
  s.backward.x_gradient.offset = 2 * offset;
  for (std::optional<Field>& field : s.fields) {
    if (field) field->arrangement.offset = ++offset;
  }
}

TEST_P(Attention, BitsDoNotDependOnAlignmentOrOnBeingInPlace) {
  for (const Recipe& recipe : recipes(backend(), GetParam().gradient)) {
    for (const Geometry geometry : strategies(recipe, long_for_f32())) {
      std::vector scenarios{scenario_of(geometry, recipe)};
      for (const Slot over : {kOutGradient, kXGradient, kX, kOut}) {
        Scenario& s = scenarios.emplace_back(scenario_of(geometry, recipe));
        shift(s, (over + 5) % 8);
        s.call.in_place = over != kXGradient;
        s.backward.over = over;
        if (geometry.size() > kSmall) break;
      }
      check_same_bits(scenarios);
    }
  }
}

TEST_P(Attention, BitsDoNotDependOnTheLayoutOfTheOutputOrTheOptions) {
  const auto output = [](Scenario& s) -> Arrangement& {
    return s.gradient ? s.backward.x_gradient : s.call.out;
  };
  const auto scatter_options = [](Scenario& s) {
    s.backward.out_gradient = {.order = {2, 1, 0}};
    for (std::optional<Field>& field : s.fields) {
      if (field)
        field->arrangement = {.order = {1, 0, 2}, .steps = {-1, 1, field->dtype == Dtype::boolean ? -1 : 2}};
    }
  };
  for (const Recipe& recipe : recipes(backend(), GetParam().gradient)) {
    for (const Geometry geometry : strategies(recipe, kSmall)) {
      check_same_bits(variants(
          scenario_of(geometry, recipe), scatter_options, [&](Scenario& s) { output(s).padding = 3; },
          [&](Scenario& s) { output(s) = {.order = {2, 0, 1}, .steps = {1, -1, 1}}; }));
    }
  }
}

/// The bias and the sink are broadcast, so that their gradients are long sums.
TEST_P(Attention, BitsDoNotDependOnTheThreadCountOrTheRun) {
  std::vector<Call> calls{{dtype(), {8, 90, 100}}};
  if (dtype() == Dtype::f32) {
    calls.push_back({dtype(), {1, 1, 300007}});
    calls.push_back({dtype(), {1, 70001, 3}, {.axis = 1}});
    calls.push_back({dtype(), {70001, 1, 2}});
  }
  for (const Call& call : calls) {
    Scenario scenario = scenario_of(call, with_everything);
    scenario[kBias]->shared = scenario[kSink]->shared = {0, 1};
    scenario.call.threads = 1;
    check_same_bits(variants(scenario, [](Scenario& s) { s.call.threads = 7; }));
  }
}

}  // namespace
}  // namespace softly::test
