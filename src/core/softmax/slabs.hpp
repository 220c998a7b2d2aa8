// Cuts x along one batch axis into slabs, so that a bias's gradient is summed through a small temporary. The
// cut follows from the shapes alone, and so does the order of additions.
#pragma once

#include <optional>

#include "core/rows.hpp"

namespace softly::core {

constexpr int64_t kMostSlabs = 16;

/// A range of indices along one axis.
struct Slab {
  int axis;
  int64_t first;
  int64_t count;

  /// The slab's part of an array that broadcasts against x.
  [[nodiscard]] Layout of(const Layout& array) const;
};

/// Where the bias has `axis`, each slab gives its own part of the gradient. Where it broadcasts, each `run`
/// indices give one partial sum, and a last pass adds those.
struct Cut {
  int axis;
  int64_t extent;
  int64_t thickness;  // of a whole slab; a multiple of `run`
  int64_t run;        // 0 if there are no partial sums

  /// The slab that starts at `first`. It has whole runs, or else it is the one short run at the end.
  [[nodiscard]] Slab slab(int64_t first) const;
};

/// The cut that needs the least memory while it keeps the sums short, or none if x is best left whole.
std::optional<Cut> choose_cut(const Rows& rows, const Layout& bias);

/// `array` with each `run` indices along `axis` moved to a new last axis.
Layout in_runs(const Layout& array, int axis, int64_t run);

/// Makes later calls cut arrays of any size, or undoes that. It is for the tests.
void pose_as_large(bool pose);

}  // namespace softly::core
