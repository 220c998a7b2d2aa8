#include "harness/thresholds.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <utility>

namespace softly::test {
namespace {

/// The plans of every result, each cut at the first of `ends`.
std::string plans(Backend backend, const Call& call, const char* ends) {
  std::string all;
  for (const Result result : results_of(call.dtype)) {
    const std::string text = call.explain(result, backend);
    all += text.substr(0, text.find_first_of(ends)) + "\n";
  }
  return all;
}

std::string layouts_of(Backend backend, const Call& call) { return plans(backend, call, ";"); }
std::string strategies_of(Backend backend, const Call& call) { return plans(backend, call, "(;"); }

/// The first length of each plan but the first.
std::vector<int64_t> scan_lengths(Backend backend, Dtype dtype, int64_t inner, double scale, Scan scan) {
  const auto family = [&](int64_t k) { return Geometry{scan.length(k), inner, scale}.call(dtype); };
  std::vector<int64_t> lengths = find_changes(backend, family, longest(inner) / scan.step);
  for (int64_t& k : lengths) k = scan.length(k);
  return lengths;
}

/// Adds each geometry where a plan begins if `keep` wants it, after one for the plan of the shortest rows.
template <class Keep>
void add_samples(std::vector<Geometry>& samples, Backend backend, Dtype dtype, int64_t inner, Keep keep) {
  for (const Scan scan : scans(inner)) {
    std::vector<int64_t> lengths = scan_lengths(backend, dtype, inner, 1, scan);
    const int64_t first_ends = lengths.empty() ? kLongest : lengths.front() - scan.step;
    lengths.insert(lengths.begin(), std::min(first_ends, scan.length(19)));
    for (const int64_t length : lengths) {
      if (keep(Geometry{length, inner}, scan)) samples.push_back({length, inner});
    }
  }
}

}  // namespace

Call Geometry::call(Dtype dtype, int64_t rows) const {
  if (inner == 1) return {.dtype = dtype, .shape = {rows, length}, .options = {.scale = scale}};
  return {.dtype = dtype,
          .shape = {(rows + inner - 1) / inner, length, inner},
          .options = {.axis = 1, .scale = scale}};
}

Call Geometry::call(Dtype dtype) const {
  return call(dtype, inner * std::clamp<int64_t>(16384 / size(), inner == 1 ? 2 : 1, inner == 1 ? 67 : 3));
}

std::vector<int64_t> find_changes(Backend backend, const std::function<Call(int64_t)>& family, int64_t most) {
  return find_changes([&](int64_t k) { return layouts_of(backend, family(k)); }, most);
}

std::vector<int64_t> find_changes(const std::function<std::string(int64_t)>& plan_of, int64_t most) {
  std::vector<int64_t> changes;
  int64_t low = 1;
  std::string plan = plan_of(low);
  while (low < most) {
    // Small steps, since a plan may come back: a layout that wastes few lanes, say.
    int64_t high = std::min(most, low + low / 8 + 1);
    if (plan_of(high) != plan) {
      while (high - low > 1) {
        const int64_t middle = (low + high) / 2;
        (plan_of(middle) == plan ? low : high) = middle;
      }
      changes.push_back(high);
      plan = plan_of(high);
    }
    low = high;
  }
  return changes;
}

std::vector<Geometry> around_thresholds(Backend backend, Dtype dtype, int64_t inner, double scale) {
  std::set<int64_t> lengths{1, 2, 3, 8, 197};
  for (const Scan scan : scans(inner)) {
    for (const int64_t length : scan_lengths(backend, dtype, inner, scale, scan)) {
      const int64_t before = length - scan.step;
      // Long rows are costly, so there a threshold that an earlier scan found is left at that.
      if (length > 4096 && lengths.contains(before) && lengths.contains(before + 1)) continue;
      lengths.insert({before, before + 1, length});
      if (length * inner <= 1 << 16 && before > 1) lengths.insert(before - 1);
    }
  }
  std::vector<Geometry> geometries;
  geometries.reserve(lengths.size());
  for (const int64_t length : lengths) geometries.push_back({length, inner, scale});
  return geometries;
}

std::vector<Geometry> every_layout(Backend backend, Dtype dtype) {
  std::vector<Geometry> samples;
  std::set<std::pair<std::string, int64_t>> seen;
  const auto is_new = [&](Geometry geometry, Scan scan) {
    std::string layout = layouts_of(backend, geometry.call(dtype));
    if (geometry.size() > 4096) std::erase_if(layout, [](char c) { return c >= '0' && c <= '9'; });
    return seen.emplace(layout, scan.step).second;
  };
  add_samples(samples, backend, dtype, 1, is_new);
  for (const int64_t inner : kInnerExtents) add_samples(samples, backend, dtype, inner, is_new);
  return samples;
}

std::vector<Geometry> every_strategy(Backend backend, Dtype dtype) {
  std::vector<Geometry> samples;
  std::set<std::string> seen;
  std::map<std::tuple<std::string, int64_t, int64_t>, int64_t> latest;
  const auto is_wanted = [&](Geometry geometry, Scan scan) {
    const std::string strategy = strategies_of(backend, geometry.call(dtype));
    int64_t& length = latest[{strategy, geometry.inner, scan.step}];
    const bool cheap_and_unlike = geometry.size() < 70000 && geometry.length >= 6 * length;
    if (!seen.insert(strategy).second && !cheap_and_unlike) return false;
    length = geometry.length;
    return true;
  };
  for (const int64_t inner : {1, 3, 40}) add_samples(samples, backend, dtype, inner, is_wanted);
  return samples;
}

}  // namespace softly::test
