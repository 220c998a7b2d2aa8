// Finds where a back end changes its plan by asking it, so that the tests follow any retuning.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "harness/call.hpp"

namespace softly::test {

constexpr std::array<int64_t, 7> kInnerExtents{2, 3, 10, 49, 64, 257, 1024};

constexpr int64_t kLongest = (1 << 20) + 64;

/// Wide tiles meet each of their layouts at fewer elements than rows and narrow strips do.
inline int64_t longest(int64_t inner) { return (inner <= 10 ? kLongest : 600000) / inner; }

struct Scan {
  int64_t step;
  int64_t shift;

  [[nodiscard]] int64_t length(int64_t k) const { return step * k + shift; }
};

/// The layout of contiguous rows may depend on whether they are whole vectors, so odd lengths and multiples
/// of 8 each have a scan.
inline std::vector<Scan> scans(int64_t inner) {
  return inner == 1 ? std::vector<Scan>{{2, -1}, {8, 0}} : std::vector<Scan>{{1, 0}};
}

/// Rows of `length`, with `inner` of them side by side. 1 makes them contiguous.
struct Geometry {
  int64_t length;
  int64_t inner = 1;
  double scale = 1;

  /// A dense call on at least `rows` rows: [rows, length], or [outer, length, inner] along axis 1.
  [[nodiscard]] Call call(Dtype dtype, int64_t rows) const;

  /// Enough rows to fill several vectors or blocks if they are short, and two otherwise.
  [[nodiscard]] Call call(Dtype dtype) const;

  [[nodiscard]] int64_t size() const { return length * inner; }
};

/// Each k in (1, most] at which any operation's plan for family(k) differs from that for family(k - 1).
std::vector<int64_t> find_changes(Backend backend, const std::function<Call(int64_t)>& family, int64_t most);

/// The same for any text that depends on k.
std::vector<int64_t> find_changes(const std::function<std::string(int64_t)>& plan_of, int64_t most);

/// The lengths on both sides of each threshold.
std::vector<Geometry> around_thresholds(Backend backend, Dtype dtype, int64_t inner, double scale = 1);

/// One of the shortest rows for each strategy and layout. Layouts of long rows that differ only in their
/// numbers count as one.
std::vector<Geometry> every_layout(Backend backend, Dtype dtype);

/// Some of every_layout(): each strategy, with odd and whole-vector lengths that span its range.
std::vector<Geometry> every_strategy(Backend backend, Dtype dtype);

}  // namespace softly::test
