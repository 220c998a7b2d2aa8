#include "harness/attention.hpp"

#include <set>

#include "harness/scenario_checker.hpp"

namespace softly::test {
namespace {

auto* const checkers = Checkers<ScenarioChecker>::add();

}  // namespace

std::vector<Setting> for_gradients(std::vector<Setting> all) {
  for (Setting& setting : all) setting.gradient = true;
  return all;
}

std::vector<Setting> gradient_settings(Dtype dtype) { return for_gradients(softmax_settings(dtype)); }

Field like_x(const Scenario& scenario, Dtype dtype, Values values, std::vector<int> shared) {
  return {dtype, std::move(values), std::move(shared), {.order = scenario.call.x.order}};
}

Values diagonals(const Scenario& scenario, Values wanted) {
  return [wanted = std::move(wanted), queries = scenario.call.shape[scenario.call.rank() - 2]](
             int64_t row, int64_t j) { return wanted(row, j) - double(row % queries); };
}

void with_everything(Scenario& s) {
  const int64_t n = s.call.row_length();
  s[kScale] = like_x(s, Dtype::f32, by_row({0.7, -1.3, 0.125}));
  s.call.options.softcap = 8;
  s[kBias] = like_x(s, s.call.dtype, normal(2, 2));
  s[kBiasScale] = like_x(s, Dtype::f32, normal(3, 0.5, 1));
  s[kWhere] = like_x(s, Dtype::boolean, between(4, 0, 15));
  s[kLengths] = like_x(s, Dtype::i32, between(5, n - n / 4, n + 1));
  s[kSink] = like_x(s, Dtype::f32, normal(6, 2, 3));
  if (s.call.rank() < 2 || !s.call.in_row(s.call.rank() - 1)) return;
  s.call.options.window = n - n / 8 + 1;
  s[kQueryStart] = like_x(s, Dtype::i64, diagonals(s, between(7, n - n / 4 - 1, n)));
}

std::vector<Recipe> option_sets(Backend backend) {
  if (backend == Backend::cpu) return {with_everything};
  const auto with_one_scale = [](double softcap, const std::vector<Slot>& dropped) {
    return [=](Scenario& s) {
      with_everything(s);
      s[kScale] = s[kBiasScale] = std::nullopt;
      s.call.options.scale = 0.7;
      s.call.options.softcap = softcap;
      for (const Slot slot : dropped) s[slot].reset();
    };
  };
  const auto with_slopes = [=](Scenario& s) {
    with_one_scale(0, {kWhere})(s);
    s[kBias]->dtype = Dtype::f16;
    s[kBiasScale] = like_x(s, Dtype::f32, normal(3, 0.5, 1));
  };
  if (backend == Backend::vulkan) return {with_everything, with_slopes, with_one_scale(0, {kBias, kSink})};
  const auto without_spans = [=](Scenario& s) {
    with_one_scale(8, {kLengths, kQueryStart})(s);
    s.call.options.window = 0;
  };
  return {with_everything, with_one_scale(8, {}), with_one_scale(0, {kSink}),
          with_one_scale(0, {kBias, kWhere}), without_spans};
}

Scenario Attention::scenario_of(const Call& call, const Recipe& recipe) {
  Scenario scenario{.call = call, .gradient = GetParam().gradient};
  scenario.backward.out_gradient.order = scenario.backward.x_gradient.order = call.x.order;
  if (recipe) recipe(scenario);
  if (backend() == Backend::vulkan) scenario.backward.to_options = false;  // it has only x's gradient
  return scenario;
}

Scenario Attention::scenario_of(Geometry geometry, const Recipe& recipe) {
  const int64_t size = geometry.size();
  Call call{dtype(), {size <= 1200 ? 2 : 1, geometry.inner, geometry.length}};
  if (geometry.inner == 1) {
    call.shape[1] = size <= 130 ? 19 : size <= kSmall ? 3 : size <= 20000 ? 2 : 1;
  } else {
    call.x.order = call.out.order = {0, 2, 1};
  }
  return scenario_of(call, recipe);
}

std::string Attention::plans(Geometry geometry, const Recipe& recipe, const char* ends) {
  const Scenario scenario = scenario_of(geometry, recipe);
  std::string all;
  for (const Result result : results_of(dtype())) {
    const std::string text = scenario.explain(result, backend());
    all += text.substr(0, text.find_first_of(ends)) + "\n";
  }
  return all;
}

std::vector<int64_t> Attention::thresholds(const Recipe& recipe, int64_t inner, Scan scan, int64_t most) {
  std::vector<int64_t> lengths =
      find_changes([&](int64_t k) { return plans({scan.length(k), inner}, recipe, ";"); },
                   std::min(longest(inner), most / inner) / scan.step);
  for (int64_t& k : lengths) k = scan.length(k);
  return lengths;
}

std::vector<Geometry> Attention::around_thresholds(const Recipe& recipe, int64_t inner) {
  std::set<int64_t> lengths{1, 2, 3, 8, 197};
  std::set<std::string> seen;
  for (const Scan scan : scans(inner)) {
    for (const int64_t length : thresholds(recipe, inner, scan, kLongest)) {
      const int64_t before = length - scan.step;
      std::string layout = plans({length, inner}, recipe, ";");
      std::erase_if(layout, [](char c) { return c >= '0' && c <= '9'; });
      const bool new_layout = seen.insert(layout).second;
      const bool new_strategy = seen.insert(plans({length, inner}, recipe, "(;")).second;
      if (length * inner <= 20000) {
        lengths.insert({before, before + 1, length});
      } else if (new_strategy) {
        lengths.insert({inner == 1 ? length - 1 : before, length});
      } else if (new_layout) {
        lengths.insert(length);
      }
    }
  }
  std::vector<Geometry> geometries;
  geometries.reserve(lengths.size());
  for (const int64_t length : lengths) geometries.push_back({length, inner});
  return geometries;
}

std::vector<Geometry> Attention::strategies(const Recipe& recipe, int64_t most) {
  std::vector<Geometry> geometries{{7}, {64}, {197}, {1032}, {4099}, {21, 3}, {67, 40}};
  std::set<std::string> seen;
  for (const Geometry geometry : geometries) seen.insert(plans(geometry, recipe, "(;"));
  if (most <= kSmall) return geometries;
  if (backend() == Backend::vulkan)
    geometries.insert(geometries.end(), {{8195}, {16392}});  // split, odd or not
  for (const int64_t inner : {1, 40, 3}) {
    for (const int64_t length : thresholds(recipe, inner, scans(inner).front(), most)) {
      if (seen.insert(plans({length, inner}, recipe, "(;")).second) geometries.push_back({length, inner});
    }
  }
  return geometries;
}

void Attention::check_same_bits(const std::vector<Scenario>& scenarios) {
  report([&] { return checkers->of(backend()).faults(scenarios); });
}

void Attention::check_everywhere(const Recipe& recipe, int64_t most) {
  for (const Geometry geometry : strategies(recipe, most)) check(scenario_of(geometry, recipe));
}

SOFTLY_INSTANTIATE(Options_f16, Attention, softmax_settings(Dtype::f16));
SOFTLY_INSTANTIATE(Options_bf16, Attention, softmax_settings(Dtype::bf16));
SOFTLY_INSTANTIATE(Options_f32, Attention, softmax_settings(Dtype::f32));
SOFTLY_INSTANTIATE(Options_f64, Attention, softmax_settings(Dtype::f64));
SOFTLY_INSTANTIATE(Gradient_f16, Attention, gradient_settings(Dtype::f16));
SOFTLY_INSTANTIATE(Gradient_bf16, Attention, gradient_settings(Dtype::bf16));
SOFTLY_INSTANTIATE(Gradient_f32, Attention, gradient_settings(Dtype::f32));
SOFTLY_INSTANTIATE(Gradient_f64, Attention, gradient_settings(Dtype::f64));
SOFTLY_INSTANTIATE_FOR_EACH_TYPE(GradientConformance, gradient_settings);

}  // namespace softly::test
