// Turns a family's arrays into a RowLayout: sorts their axes by the input's strides, and merges those that
// every array steps through evenly into outer x axis x inner.
#pragma once

#include <algorithm>
#include <functional>
#include <tuple>

#include "core/problem.hpp"
#include "core/rows.hpp"

namespace softly::core {

/// A pass's arrays, each at the input's rank, and null where absent.
template <size_t N>
using Layouts = std::array<const Layout*, N>;
using Operands = Layouts<kOperandCount>;

/// Keeps the arrays that a call gives, each at the input's rank.
template <size_t N>
class LinedUp {
 public:
  LinedUp() {}  // NOLINT(modernize-use-equals-default): clearing the layouts would slow a small call
  LinedUp(const LinedUp&) = delete;
  LinedUp& operator=(const LinedUp&) = delete;

  /// The place of an operand that the caller now sets.
  Layout& give(size_t operand) {
    given_[operand] = &layouts_[operand];
    return layouts_[operand];
  }

  [[nodiscard]] const Layouts<N>& given() const { return given_; }

 private:
  Layouts<N> given_{};
  std::array<Layout, N> layouts_;
};

/// Whether two dims merge into one: in every operand, a step of `slower` is a whole extent of `faster`.
template <int N>
bool continues(const BasicDim<N>& faster, const BasicDim<N>& slower) {
  return std::ranges::equal(faster.stride, slower.stride,
                            [&](int64_t step, int64_t next) { return step * faster.extent == next; });
}

/// The row's axes, or the others, without those of extent 1 and in the order of the input's memory.
template <int N>
class SortedDims {
 public:
  SortedDims(const Layouts<N>& operands, const Axes& picked) {
    const Layout& x = *operands[kInput];
    std::array<int, SOFTLY_MAX_RANK> order;
    for (int d = 0; d < x.rank; ++d) {
      if (picked[d] && x.extents[d] != 1) order[count_++] = d;
    }
    if (count_ > 1) {
      std::ranges::sort(order.begin(), order.begin() + count_, {},
                        [&](int d) { return std::tuple(x.strides[d] == 0, std::abs(x.strides[d]), -d); });
    }
    for (int i = 0; i < count_; ++i) {
      dims_[i].extent = x.extents[order[i]];
      for (int o = 0; o < N; ++o) dims_[i].stride[o] = operands[o] ? operands[o]->strides[order[i]] : 0;
    }
  }

  /// Appends those that `belongs` picks as one group, merging neighbours. Returns their joint extent.
  template <class Predicate>
  int64_t append_to(RowLayout<N>& layout, Predicate belongs) const {
    const int first = layout.rank;
    int64_t size = 1;
    for (const BasicDim<N>& dim : std::span(dims_.data(), count_)) {
      if (!belongs(dim)) continue;
      size *= dim.extent;
      if (layout.rank > first && continues(layout.dims[layout.rank - 1], dim)) {
        layout.dims[layout.rank - 1].extent *= dim.extent;
      } else {
        layout.dims[layout.rank++] = dim;
      }
    }
    return size;
  }

 private:
  std::array<BasicDim<N>, SOFTLY_MAX_RANK> dims_;
  int count_ = 0;
};

/// Fills in all of `layout`, for rows along `axes`.
template <int N>
void arrange(RowLayout<N>& layout, const Layouts<size_t{N}>& operands, const Axes& axes) {
  std::ranges::fill(layout.array, Array{});
  for (int o = 0; o < N; ++o) {
    if (operands[o]) layout.array[o] = {operands[o]->data, operands[o]->dtype, operands[o]->temporary};
  }

  layout.rank = 0;
  layout.length = SortedDims<N>(operands, axes).append_to(layout, [](const auto&) { return true; });
  if (layout.length <= 1) {
    // No step is taken along such a row, so any stride is true; 1 leads to the plainest kernels.
    layout.dims[0] = {layout.length, {1, 1}};
    layout.rank = 1;
  }
  layout.axis_rank = layout.rank;

  const SortedDims<N> batch(operands, ~axes);
  const auto inside = [row_step = std::abs(layout.dims[0].stride[kInput])](const BasicDim<N>& dim) {
    return dim.stride[kInput] != 0 && std::abs(dim.stride[kInput]) < row_step;
  };
  layout.inner = batch.append_to(layout, inside);
  layout.rows = layout.inner * batch.append_to(layout, std::not_fn(inside));
  if (layout.rank == layout.axis_rank) layout.dims[layout.rank++] = {1, {}};

  layout.evenly_spaced = ~0U;
  for (int d = layout.axis_rank + 1; d < layout.rank; ++d) {
    const BasicDim<N>& faster = layout.dims[d - 1];
    for (int o = 0; o < N; ++o) {
      if (faster.stride[o] * faster.extent != layout.dims[d].stride[o]) layout.evenly_spaced &= ~(1U << o);
    }
  }
}

/// Fills in all of a pass of softmax.
inline void arrange(RowProblem& problem, const Settings& settings, const Operands& operands,
                    const Axes& axes) {
  static_cast<Settings&>(problem) = settings;
  arrange(problem, operands, axes);
  if (problem.length > 1) return;
  problem.dims[0].stride[kOutput] = problem.reduces() ? 0 : 1;
  problem.dims[0].stride[kUpstream] = problem.from_result() ? 1 : 0;
}

}  // namespace softly::core
