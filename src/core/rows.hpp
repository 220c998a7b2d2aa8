// How a call's arrays line up with the rows of its input.
#pragma once

#include <bitset>

#include "core/layout.hpp"

namespace softly::core {

using Axes = std::bitset<SOFTLY_MAX_RANK>;

/// An axis of the array called `name`, counted from the front. A 0-d array is a row of one, along axis 0 or
/// -1.
int check_axis(int32_t axis, const char* name, int rank);

/// The axes that a row spans.
Axes check_axes(const softly_options& options, int rank);

/// Whether a softly_empty asks for zeros.
bool check_empty_is_zero(int64_t empty, bool by_default);

/// `array` at rank `rank`, with a new axis of extent 1 at each of `axes`.
Layout with_axes(const Layout& array, const Axes& axes, int rank);

/// Each check returns the array at x's rank, with extent 1 and stride 0 wherever it broadcasts.
struct Rows {
  const Layout& x;
  Axes axes;

  /// An element for each of x's.
  void require_same_shape(const Layout& array) const;
  [[nodiscard]] Layout check_same_shape(const Layout& array) const {
    return require_same_shape(array), array;
  }

  /// A value for each row.
  [[nodiscard]] Layout check_one_each(const Layout& array) const;

  /// Values that broadcast against the rows.
  [[nodiscard]] Layout check_per_row(const Layout& array) const;

  /// Values that broadcast against x.
  [[nodiscard]] Layout check_broadcast(const Layout& array) const;

  /// A list of any length for each row, along the last axis, which must be the row's.
  [[nodiscard]] Layout check_table(const Layout& array) const;

  /// x's shape with extent 1 on the row's axes, and without them.
  [[nodiscard]] Layout kept() const;
  [[nodiscard]] Layout dropped() const;
};

}  // namespace softly::core
