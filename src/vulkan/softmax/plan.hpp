// How a problem reaches the lanes of a device. It is a pure function of the two, and needs no Vulkan.
#pragma once

#include <cstddef>
#include <string>

#include "vulkan/softmax/box.hpp"
#include "vulkan/softmax/kernels.hpp"

namespace softly::vulkan {

/// A row that is not one piece is split: a first reading leaves each piece's state in scratch memory, a
/// dispatch merges them, and a second reading writes. A dispatch binds a box: some rows of the batch, and a
/// range of each.
struct SoftmaxPlan {
  static constexpr int64_t kStateBytes = 8;

  Kernel kernel;
  Teams teams;
  Indices read;     // the extents of a box in the first reading
  Indices written;  // and in the second, or the only one; the batch's are the same
  int64_t piece_length;
  int64_t pieces;     // in a row
  bool sums_exactly;  // so that it does not matter which lane holds which element
  bool split;
  int merging_lanes;
  size_t scratch_bytes;

  [[nodiscard]] int64_t states_per_row() const { return pieces + 1; }

  /// In a range of `length`. An empty one has a piece too, for the sink.
  [[nodiscard]] int64_t pieces_in(int64_t length) const {
    return std::max<int64_t>(core::ceil_div(length, piece_length), 1);
  }
};

/// Where the arrays lie in their buffers, which chooses only a kernel's access.
struct Placement {
  uint64_t x_offset = 0;
  uint64_t out_offset = 0;
  uint64_t bias_offset = 0;
  uint64_t where_offset = 0;
  bool x_has_whole_packs = true;  // its buffer does not end inside the 16 bytes of its last element
};

/// A pass of softmax's family with its arrays where the shader has room for them: see shaders/gradient.glsl.
core::RowProblem for_the_shader(const core::RowProblem& pass);

/// The problem has been through for_the_shader(), and its input is not f64.
SoftmaxPlan make_plan(const core::RowProblem& problem, const Limits& limits, const Placement& placement);

/// See core::Cell::explain.
std::string explain(const SoftmaxPlan& plan, const core::RowProblem& problem);

}  // namespace softly::vulkan
