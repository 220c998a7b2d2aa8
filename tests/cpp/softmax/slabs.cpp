// A bias's gradient is summed slab by slab, through a temporary that is a small share of x.
#include "core/softmax/slabs.hpp"

#include "core/softmax/describe.hpp"
#include "harness/attention.hpp"

namespace softly::test {
namespace {

/// Small arrays are cut as large ones are.
class Slabs : public Attention {
 protected:
  Slabs() { core::pose_as_large(true); }
  ~Slabs() override { core::pose_as_large(false); }

  struct Biased {
    Shape shape;
    std::vector<int> shared;  // the axes along which the bias broadcasts
  };

  /// Between them, the cut is along the queries and along another axis, which the bias has or lacks, with a
  /// thinner last slab, and with several runs to a slab and a short one at the end.
  static std::vector<Biased> cuts() {
    return {{{2, 35, 9}, {0}},       {{35, 3, 9}, {1}},         {{2, 35, 9}, {0, 1}}, {{35, 2, 9}, {0}},
            {{3, 19, 9}, {0, 1, 2}}, {{5, 1, 3300, 2}, {0, 2}}, {{2, 35, 9}, {}}};
  }

  static Scenario sliced(const Biased& biased, const Recipe& recipe) {
    Scenario scenario = scenario_of(Call{dtype(), biased.shape}, recipe);
    scenario[kBias] = {Dtype::f32, normal(2, 2), biased.shared};
    return scenario;
  }

  static int passes_of(const Scenario& scenario) {
    const std::string plan = scenario.explain({Operation::softmax, dtype()}, backend());
    return std::stoi(plan.substr(plan.rfind("one of ") + 7));
  }
};

TEST_P(Slabs, EveryOptionFollowsTheCutAlongEachKindOfAxis) {
  for (const Biased& biased : cuts()) {
    const Scenario scenario = sliced(biased, with_everything);
    EXPECT_GT(passes_of(scenario), 10);
    check(scenario);
  }
}

TEST_P(Slabs, TheDiagonalAndOneBiasScaleHoldAcrossSlabsAndInPlace) {
  for (const Biased& biased : cuts()) {
    if (count_of(biased.shape) > kSmall) continue;
    const Scenario scenario = sliced(biased, [](Scenario& s) {
      s.call.options.causal = true;
      s.call.options.query_start = 0;
      s.call.options.bias_scale = -0.5;
      s.call.options.scale = 0.7;
    });
    check_same_bits(variants(
        scenario, [](Scenario& s) { s.backward.over = kOutGradient; },
        [](Scenario& s) { s.backward.over = kX; }));
  }
}

/// In the working type and with no scale, a dense x_gradient serves as the terms, and a padded one does not.
TEST_P(Slabs, TheLayoutOfTheGradientsChangesNoBits) {
  for (const Biased& biased : cuts()) {
    check_same_bits(variants(
        sliced(biased, {}), [](Scenario& s) { s.backward.x_gradient.padding = 3; },
        [](Scenario& s) { s.backward.over = kOutGradient; }));
  }
}

TEST_P(Slabs, RowsMayBeStridedOrSpanAxesAndTheRankMayBeFull) {
  Scenario columns = sliced({{9, 3, 35}, {1}}, [](Scenario& s) { s.call.options.axis = 0; });
  Scenario planes = sliced({{4, 35, 5}, {1}}, [](Scenario& s) { s.call.options.axes = Shape{0, 2}; });
  Scenario reversed = sliced({{2, 35, 9}, {0}}, [](Scenario& s) {
    s.call.x.steps = s.call.out.steps = s.backward.x_gradient.steps = {1, -1, 1};
    s.call.options.scale = 0.7;
  });
  Shape full(SOFTLY_MAX_RANK - 2, 1);
  full.insert(full.end(), {8200, 2});
  for (const Scenario& scenario : {columns, planes, reversed, sliced({full, {SOFTLY_MAX_RANK - 2}}, {})}) {
    EXPECT_GT(passes_of(scenario), 10);
    check(scenario);
  }
}

SOFTLY_INSTANTIATE(bf16, Slabs, for_gradients(settings(Dtype::bf16)));
SOFTLY_INSTANTIATE(f32, Slabs, for_gradients(settings(Dtype::f32)));
SOFTLY_INSTANTIATE(f64, Slabs, for_gradients(settings(Dtype::f64)));

/// The passes that every back end runs for a causal call on dense arrays.
core::GradientPasses passes_for(Operation operation, Dtype dtype, const Shape& shape,
                                const Shape& bias_shape) {
  const auto array = [&](const Shape& extents) {
    return softly_array{nullptr, int32_t(dtype), int32_t(extents.size()), extents.data(), nullptr};
  };
  const Shape rows(shape.begin(), shape.end() - 1);
  const softly_array x = array(shape);
  const softly_array upstream = array(operation == Operation::logsumexp ? rows : shape);
  const softly_array bias = array(bias_shape);
  softly_options options;
  softly_default_options(&options, sizeof options);
  options.bias = &bias;
  options.causal = 1;
  softly_gradient gradient;
  softly_default_gradient(&gradient, sizeof gradient);
  gradient.x = gradient.out = gradient.x_gradient = &x;
  if (operation == Operation::logsumexp) gradient.out = nullptr;
  gradient.out_gradient = &upstream;
  gradient.bias_gradient = &bias;
  return core::describe_gradient(operation, gradient, options, *std::make_unique<core::Arrays>());
}

TEST(SlabSizes, ABroadcastBiasTakesASmallShareOfXAndHasShortSums) {
  const Shape scores{32, 12, 512, 512};
  const std::vector<std::pair<Shape, Shape>> cases{{scores, {12, 512, 512}}, {scores, {512, 512}},
                                                   {scores, {12, 1, 512}},   {scores, {32, 1, 1, 512}},
                                                   {scores, {512}},          {{5000011, 10}, {10}}};
  for (const Operation operation : {Operation::softmax, Operation::log_softmax, Operation::logsumexp}) {
    for (const auto& [shape, bias] : cases) {
      SCOPED_TRACE(core::list_text(bias));
      core::GradientPasses made = passes_for(operation, Dtype::bf16, shape, bias);
      EXPECT_LE(made.temporary_bytes, count_of(shape) * sizeof(float) / 14);
      EXPECT_LE(made.count, 36);
      // The last sum is of partial ones, and the last pass is x's.
      for (const core::RowProblem& pass : made.passes().first(made.count - 2)) EXPECT_LE(pass.length, 512);
    }
  }
}

TEST(SlabSizes, ThereIsNoTemporaryWhereAResultIsTheLogitsGradient) {
  const Shape scores{32, 12, 512, 512};
  EXPECT_EQ(passes_for(Operation::softmax, Dtype::f32, scores, {12, 512, 512}).temporary_bytes, 0);
  EXPECT_EQ(passes_for(Operation::softmax, Dtype::bf16, scores, scores).temporary_bytes, 0);
}

TEST(SlabSizes, ASmallCallIsNotCut) {
  EXPECT_EQ(passes_for(Operation::softmax, Dtype::bf16, {8, 12, 128, 128}, {12, 128, 128}).count, 3);
}

}  // namespace
}  // namespace softly::test
