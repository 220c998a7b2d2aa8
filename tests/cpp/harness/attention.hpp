// The fixtures that run scenarios, and the shapes and options that their tests share.
#pragma once

#include "harness/conformance.hpp"
#include "harness/scenario.hpp"

namespace softly::test {

/// Gives a scenario its options and values, to suit its shape and type.
using Recipe = std::function<void(Scenario&)>;

/// Every option that the shape allows, as an array with no broadcast wherever it can be one.
void with_everything(Scenario& scenario);

/// with_everything(), and on a GPU also sets of fewer options, each of which has kernels of its own there.
std::vector<Recipe> option_sets(Backend backend);

/// The `query_start` that puts each row's diagonal where it is wanted.
Values diagonals(const Scenario& scenario, Values wanted);

/// A field that lies in x's order.
Field like_x(const Scenario& scenario, Dtype dtype, Values values, std::vector<int> shared = {});

/// The same settings, for a suite of gradients.
std::vector<Setting> for_gradients(std::vector<Setting> all);
std::vector<Setting> gradient_settings(Dtype dtype);

/// Its tests run twice: for the operations, as Options_type/Attention, and as Gradient_type/Attention.
class Attention : public OnBackend {
 protected:
  /// The size of the geometries that are cheap enough to try with every recipe.
  static constexpr int64_t kSmall = 5000;

  /// Every array of a gradient lies as the call's x does.
  static Scenario scenario_of(const Call& call, const Recipe& recipe = {});

  /// [batch, queries, keys], with fewer rows the longer they are. If the geometry has an inner extent, that
  /// is the queries, and the last two axes are transposed in memory.
  static Scenario scenario_of(Geometry geometry, const Recipe& recipe = {});

  /// The lengths on both sides of each threshold. Long rows are costly, so among them only a new strategy has
  /// both sides, and layouts that differ only in their numbers count as one.
  static std::vector<Geometry> around_thresholds(const Recipe& recipe, int64_t inner);

  /// Some small geometries, odd and whole-vector, contiguous and strided; then each other strategy up to a
  /// size of `most`.
  static std::vector<Geometry> strategies(const Recipe& recipe, int64_t most);

  /// Long rows differ little by type, so most tests leave them to f32.
  static int64_t long_for_f32() { return dtype() == Dtype::f32 ? kLongest : kSmall; }

  /// See ScenarioChecker::faults().
  static void check_same_bits(const std::vector<Scenario>& scenarios);
  static void check(const Scenario& scenario) { check_same_bits({scenario}); }
  static void check_everywhere(const Recipe& recipe, int64_t most = kSmall);

 private:
  /// The plan of every result, each cut at the first of `ends`.
  static std::string plans(Geometry geometry, const Recipe& recipe, const char* ends);
  static std::vector<int64_t> thresholds(const Recipe& recipe, int64_t inner, Scan scan, int64_t most);
};

/// For what only gradients have.
class GradientConformance : public Attention {};

}  // namespace softly::test
