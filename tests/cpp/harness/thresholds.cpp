#include "thresholds.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>

namespace softly::test {
namespace {

constexpr int64_t kLongest = (1 << 20) + 64;
constexpr int64_t kMostStrided = (1 << 21) + (1 << 16);  // of length * inner

/// A layout may depend on whether a row is a whole number of vectors, so each kind of length has its scan.
struct Scan {
  int64_t step;
  int64_t shift;

  [[nodiscard]] int64_t length(int64_t k) const { return step * k + shift; }
};
constexpr Scan kOdd{2, -1};
constexpr Scan kWholeVectors{8, 0};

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
std::vector<int64_t> scan_lengths(Backend backend, Dtype dtype, int64_t inner, Scan scan) {
  const auto family = [&](int64_t k) { return Geometry{scan.length(k), inner}.call(dtype); };
  std::vector<int64_t> lengths =
      find_changes(backend, family, std::min(kLongest, kMostStrided / inner) / scan.step);
  for (int64_t& k : lengths) k = scan.length(k);
  return lengths;
}

/// Adds each geometry where a plan begins if `keep` wants it, after one for the plan of the shortest rows.
template <class Keep>
void add_samples(std::vector<Geometry>& samples, Backend backend, Dtype dtype, int64_t inner, Keep keep) {
  for (const Scan scan : {kOdd, kWholeVectors}) {
    std::vector<int64_t> lengths = scan_lengths(backend, dtype, inner, scan);
    const int64_t first_ends = lengths.empty() ? kLongest : lengths.front() - scan.step;
    lengths.insert(lengths.begin(), std::min(first_ends, scan.length(19)));
    for (const int64_t length : lengths) {
      if (keep(Geometry{length, inner}, scan)) samples.push_back({length, inner});
    }
  }
}

}  // namespace

Call Geometry::call(Dtype dtype, int64_t rows) const {
  if (inner == 1) return {.dtype = dtype, .shape = {rows, length}};
  return {.dtype = dtype, .shape = {(rows + inner - 1) / inner, length, inner}, .options = {.axis = 1}};
}

Call Geometry::call(Dtype dtype) const {
  return call(dtype, inner * std::clamp<int64_t>(16384 / size(), inner == 1 ? 2 : 1, inner == 1 ? 67 : 3));
}

std::vector<int64_t> find_changes(Backend backend, const std::function<Call(int64_t)>& family, int64_t most) {
  std::vector<int64_t> changes;
  int64_t low = 1;
  std::string plan = layouts_of(backend, family(low));
  while (low < most) {
    // Small steps, since a plan may come back: a layout that wastes few lanes, say.
    int64_t high = std::min(most, low + low / 8 + 1);
    if (layouts_of(backend, family(high)) != plan) {
      while (high - low > 1) {
        const int64_t middle = (low + high) / 2;
        (layouts_of(backend, family(middle)) == plan ? low : high) = middle;
      }
      changes.push_back(high);
      plan = layouts_of(backend, family(high));
    }
    low = high;
  }
  return changes;
}

std::vector<Geometry> around_thresholds(Backend backend, Dtype dtype, int64_t inner) {
  std::set<int64_t> lengths{1, 2, 3, 8, 197};
  for (const int64_t length : scan_lengths(backend, dtype, inner, kOdd)) {
    lengths.insert({length - 2, length - 1, length});
  }
  for (const int64_t length : scan_lengths(backend, dtype, inner, kWholeVectors)) {
    lengths.insert({length - 9, length - 8, length - 7, length});
  }
  std::vector<Geometry> geometries;
  for (const int64_t length : lengths) {
    if (length > 0) geometries.push_back({length, inner});
  }
  return geometries;
}

std::vector<Geometry> every_layout(Backend backend, Dtype dtype) {
  std::vector<Geometry> samples;
  std::set<std::pair<std::string, int64_t>> seen;
  const auto is_new = [&](Geometry geometry, Scan scan) {
    return seen.emplace(layouts_of(backend, geometry.call(dtype)), geometry.inner == 1 ? scan.step : 0)
        .second;
  };
  add_samples(samples, backend, dtype, 1, is_new);
  for (const int64_t inner : kInnerExtents) add_samples(samples, backend, dtype, inner, is_new);
  return samples;
}

std::vector<Geometry> every_strategy(Backend backend, Dtype dtype) {
  std::vector<Geometry> samples;
  std::map<std::pair<std::string, int64_t>, int64_t> latest;
  const auto is_far_on = [&](Geometry geometry, Scan scan) {
    const int64_t group = geometry.inner == 1 ? scan.step : -geometry.inner;
    int64_t& length = latest[{strategies_of(backend, geometry.call(dtype)), group}];
    if (geometry.length < 6 * length) return false;
    length = geometry.length;
    return true;
  };
  for (const int64_t inner : {1, 3, 40}) add_samples(samples, backend, dtype, inner, is_far_on);
  return samples;
}

}  // namespace softly::test
