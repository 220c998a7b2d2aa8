// Checks axes and broadcasts against an input's rows, and words the refusals.
#include "core/rows.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "core/error.hpp"

namespace softly::core {
namespace {

constexpr const char* kLinedUp = "Axes are lined up from the first, and none is added in front";

bool broadcasts(const Layout& array, const Layout& to) {
  return std::ranges::equal(array.shape(), to.shape(),
                            [](int64_t own, int64_t full) { return own == 1 || own == full; });
}

/// Ends a refusal with the first few shapes that broadcast to `rows` and differ from `given` only in where
/// they have extents of 1. Each is followed by `list`. There are several only if extents of `rows` are equal.
std::string suggest_shapes(std::span<const int64_t> given, std::span<const int64_t> rows,
                           std::span<const int64_t> list = {}) {
  constexpr int kMost = 3;
  std::vector<int64_t> extents(given.begin(), given.end());
  std::erase(extents, 1);
  std::string advice;
  int found = 0;
  for (uint32_t places = 0; places < 1U << rows.size() && found < kMost; ++places) {
    std::vector<int64_t> shape;
    std::vector<int64_t> placed;
    for (size_t d = 0; d < rows.size(); ++d) {
      shape.push_back(Axes(places)[d] ? rows[d] : 1);
      if (Axes(places)[d]) placed.push_back(rows[d]);
    }
    if (placed != extents) continue;
    shape.insert(shape.end(), list.begin(), list.end());
    advice += (found++ == 0 ? "; it would fit as " : " or ") + list_text(shape);
  }
  return advice;
}

}  // namespace

bool check_empty_is_zero(int64_t empty, bool by_default) {
  if (empty < SOFTLY_EMPTY_DEFAULT || empty > SOFTLY_EMPTY_ZERO) {
    fail(SOFTLY_BAD_VALUE, "empty is ", empty, "; it must be a softly_empty: default, nan or zero");
  }
  return empty == SOFTLY_EMPTY_DEFAULT ? by_default : empty == SOFTLY_EMPTY_ZERO;
}

Layout with_axes(const Layout& array, const Axes& axes, int rank) {
  Layout result = array;
  result.rank = rank;
  for (int d = 0, from = 0; d < rank; ++d) {
    result.extents[d] = axes[d] ? 1 : array.extents[from];
    result.strides[d] = axes[d] ? 0 : array.strides[from++];
  }
  return result;
}

int check_axis(int32_t axis, const char* name, int rank) {
  const int limit = std::max(rank, 1);
  if (axis < -limit || axis >= limit) {
    fail(SOFTLY_BAD_VALUE, "axis is ", axis, "; ", name, " has ", rank, rank == 1 ? " axis" : " axes",
         ", so it must be from ", -limit, " to ", limit - 1);
  }
  return axis < 0 ? axis + limit : axis;
}

Axes check_axes(const softly_options& options, int rank) {
  if (options.axes && (options.axis_count < 0 || options.axis_count > SOFTLY_MAX_RANK)) {
    fail(SOFTLY_BAD_VALUE, "axis_count is ", options.axis_count, "; 0 to 16 axes are allowed");
  }
  Axes axes;
  for (const int32_t axis :
       options.axes ? std::span(options.axes, options.axis_count) : std::span(&options.axis, 1)) {
    const int index = check_axis(axis, "x", rank);
    if (axes[index]) fail(SOFTLY_BAD_VALUE, "axis names axis ", index, " twice; each may appear once");
    axes[index] = true;
  }
  return rank == 0 ? Axes{} : axes;
}

Layout Rows::kept() const {
  Layout result = x;
  for (int d = 0; d < x.rank; ++d) result.extents[d] = axes[d] ? 1 : x.extents[d];
  return result;
}

Layout Rows::dropped() const {
  Layout result = x;
  result.rank = 0;
  for (int d = 0; d < x.rank; ++d) {
    if (!axes[d]) result.extents[result.rank++] = x.extents[d];
  }
  return result;
}

void Rows::require_same_shape(const Layout& array) const {
  if (std::ranges::equal(x.shape(), array.shape())) return;
  refuse_shape(array, "it must have ", x.name, "'s shape ", list_text(x.shape()));
}

Layout Rows::check_one_each(const Layout& array) const {
  if (std::ranges::equal(array.shape(), kept().shape())) return array;
  if (std::ranges::equal(array.shape(), dropped().shape())) return with_axes(array, axes, x.rank);
  refuse_shape(array, "for ", x.named_shape(), " it must have shape ", list_text(dropped().shape()), " or ",
               list_text(kept().shape()));
}

Layout Rows::check_per_row(const Layout& array) const {
  if (array.rank == 0) return check_broadcast(array);
  if (broadcasts(array, kept())) return array;
  if (broadcasts(array, dropped())) return with_axes(array, axes, x.rank);
  refuse_shape(array, "for ", x.named_shape(), " it must be one number, or have the shape ",
               list_text(dropped().shape()), " or ", list_text(kept().shape()),
               ", in which any extent may be 1. ", kLinedUp,
               suggest_shapes(array.shape(), dropped().shape()));
}

Layout Rows::check_broadcast(const Layout& array) const {
  if (array.rank <= x.rank) {
    const Layout lifted = with_axes(array, Axes((1U << (x.rank - array.rank)) - 1), x.rank);
    if (broadcasts(lifted, x)) return lifted;
  }
  refuse_shape(array, "it must broadcast to ", x.name, "'s shape ", list_text(x.shape()));
}

Layout Rows::check_table(const Layout& array) const {
  if (array.rank == 1 || array.rank == x.rank) {
    const Layout lifted = with_axes(array, Axes((1U << (x.rank - array.rank)) - 1), x.rank);
    if (broadcasts(Rows{lifted, axes}.dropped(), dropped())) return lifted;
  }
  const std::span<const int64_t> shape = array.shape();
  refuse_shape(
      array, "for ", x.named_shape(), " it must be one list for all rows, or have the shape ",
      list_text(dropped().shape()), ", in which any extent may be 1, and then an axis for each row's list. ",
      kLinedUp,
      shape.empty() ? "" : suggest_shapes(shape.first(shape.size() - 1), dropped().shape(), shape.last(1)));
}

}  // namespace softly::core
