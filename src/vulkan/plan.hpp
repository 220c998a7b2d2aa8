// How a problem reaches the lanes of a device. It is a pure function of the two, and needs no Vulkan.
#pragma once

#include <compare>
#include <cstddef>
#include <string>
#include <vector>

#include "vulkan/box.hpp"
#include "vulkan/limits.hpp"

namespace softly::vulkan {

/// What a pipeline is specialised for. All else is decided at run time.
struct Kernel {
  Dtype input;
  Dtype output;
  int packs;       // of four elements, in each lane
  bool general;    // takes the options, and any scale
  bool scattered;  // a row spans dims that do not merge

  auto operator<=>(const Kernel&) const = default;
};

/// Every kernel that a plan for these types can name.
std::vector<Kernel> kernels_for(Dtype input, Dtype output);

/// How the lanes of a workgroup share rows. It follows from the row's length, the extent inside it and
/// whether there are options, and it alone decides the order of additions.
struct Teams {
  int lanes;
  bool across;       // adjacent threads take adjacent rows; otherwise adjacent parts of one row
  bool interleaved;  // adjacent lanes take adjacent elements; otherwise adjacent packs
};

/// A row that is not one piece is split: a first reading leaves each piece's state in scratch memory, and a
/// second merges them and writes. A dispatch binds a box: some rows of the batch, and a segment of each.
struct Plan {
  static constexpr int64_t kStateBytes = 8;

  Kernel kernel;
  Teams teams;
  Indices read;     // the extents of a box in the first reading
  Indices written;  // and in the second, or the only one; the batch's are the same
  int64_t pieces;   // in a row
  bool split;
  int merging_lanes;  // of a dispatch between the readings that leaves one state a row, or 0 for none
  size_t scratch_bytes;

  [[nodiscard]] int64_t piece_length() const { return int64_t{4} * kernel.packs * teams.lanes; }
  [[nodiscard]] int64_t states_per_row() const { return pieces + (merging_lanes > 0 ? 1 : 0); }

  /// In a segment of `length`. An empty one has a piece too, for the sink.
  [[nodiscard]] int64_t pieces_in(int64_t length) const {
    return std::max<int64_t>(core::ceil_div(length, piece_length()), 1);
  }
};

/// The problem is a forward pass, and its input is not f64.
Plan make_plan(const core::Problem& problem, const Limits& limits);

/// See core::BackendFunctions::explain.
std::string explain(const Plan& plan, const core::Problem& problem);

}  // namespace softly::vulkan
