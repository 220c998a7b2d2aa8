// How a problem reaches the lanes of a device. It is a pure function of the two, and needs no Vulkan.
#pragma once

#include <compare>
#include <cstddef>
#include <string>
#include <vector>

#include "vulkan/runtime/limits.hpp"
#include "vulkan/softmax/box.hpp"

namespace softly::vulkan {

/// A kernel's arithmetic. The plain forms take one ordinary scale, and the general one all that there is.
enum class Form : uint8_t { plain_softmax, plain_logarithm, general };

/// How a kernel reaches x and out. It never changes a result.
enum class Access : uint8_t {
  wide,      // 16 bytes at a time
  strided,   // by element; in the general form also by pack, where that is aligned
  scattered  // by element, in a row that spans dims that do not merge
};

/// What a pipeline is specialised for. All else is decided at run time.
struct Kernel {
  Dtype input;
  Dtype output;
  int threads;
  int packs;  // of four elements, in each lane
  Form form;
  Access access;

  auto operator<=>(const Kernel&) const = default;
};

/// Every kernel that a plan for these types can name.
std::vector<Kernel> kernels_for(Dtype input, Dtype output, const Limits& limits);

/// How the lanes of a workgroup share rows. It follows from the row's length, the extent inside it and
/// whether there are options, and it alone decides the order of additions.
struct Teams {
  int lanes;
  bool across;       // adjacent threads take adjacent rows; otherwise they share one row
  bool interleaved;  // adjacent lanes take adjacent elements; otherwise adjacent packs
};

/// A row that is not one piece is split: a first reading leaves each piece's state in scratch memory, a
/// dispatch merges them, and a second reading writes. A dispatch binds a box: some rows of the batch, and a
/// range of each.
struct SoftmaxPlan {
  static constexpr int64_t kStateBytes = 8;

  Kernel kernel;
  Teams teams;
  Indices read;     // the extents of a box in the first reading
  Indices written;  // and in the second, or the only one; the batch's are the same
  int64_t pieces;   // in a row
  bool split;
  int merging_lanes;
  size_t scratch_bytes;

  [[nodiscard]] int64_t piece_length() const { return int64_t{4} * kernel.packs * teams.lanes; }
  [[nodiscard]] int64_t states_per_row() const { return pieces + 1; }

  /// In a range of `length`. An empty one has a piece too, for the sink.
  [[nodiscard]] int64_t pieces_in(int64_t length) const {
    return std::max<int64_t>(core::ceil_div(length, piece_length()), 1);
  }
};

/// The problem is a forward pass, and its input is not f64. `offsets` is the OR of the bytes at which x and
/// out start in their buffers, which chooses only the kernel's access.
SoftmaxPlan make_plan(const core::RowProblem& problem, const Limits& limits, uint64_t offsets);

/// See core::Cell::explain.
std::string explain(const SoftmaxPlan& plan, const core::RowProblem& problem);

}  // namespace softly::vulkan
