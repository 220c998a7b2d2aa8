// Divides a problem into boxes of elements, each small enough for one dispatch to bind.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "core/problem.hpp"

namespace softly::vulkan {

/// A number for each of a problem's dims.
using Indices = std::array<int64_t, SOFTLY_MAX_RANK + 2>;

/// The dims [first, end): the row's, or the batch's.
struct Dims {
  int first;
  int end;
};

inline Dims row_dims(const core::RowProblem& problem) { return {0, problem.axis_rank}; }
inline Dims batch_dims(const core::RowProblem& problem) { return {problem.axis_rank, problem.rank}; }

struct Box {
  Indices first;
  Indices extent;

  [[nodiscard]] int64_t count(Dims dims) const;
};

Box whole_box(const core::RowProblem& problem);

/// Where a box lies in an operand, in elements from the operand's first.
struct Reach {
  int64_t origin;  // the box's first element
  int64_t lowest;
  int64_t highest;
};

Reach reach_of(const core::RowProblem& problem, core::Operand operand, const Box& box);

/// Shortens `dims` of `box`, to powers of two, until it spans at most `bytes` of each of `operands`. It must
/// do so when they all have extent 1.
void fit_bytes(Box& box, Dims dims, const core::RowProblem& problem, std::span<const core::Operand> operands,
               int64_t bytes);

/// Shortens the slowest of `dims` until they hold at most `most` elements.
void fit_count(Box& box, Dims dims, int64_t most);

/// Covers `dims` of `whole` with boxes no larger than `most`, and calls `visit` with each.
template <class Visit>
void each_box(const Box& whole, Dims dims, const Indices& most, Visit visit) {
  Box box = whole;
  for (int d = dims.first; d < dims.end;) {
    for (d = dims.first; d < dims.end; ++d) box.extent[d] = std::min(most[d], whole.extent[d] - box.first[d]);
    visit(box);
    for (d = dims.first; d < dims.end && (box.first[d] += most[d]) >= whole.extent[d]; ++d) box.first[d] = 0;
  }
}

}  // namespace softly::vulkan
