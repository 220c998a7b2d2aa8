// Chooses the slabs for a bias's gradient, and finds each array's part of one.
#include "core/softmax/slabs.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <functional>
#include <numeric>

#include "core/problem.hpp"

namespace softly::core {
namespace {

/// A slab costs two launches on a GPU, which take about as long as moving this many elements does.
constexpr int64_t kLeastSlabElements = 1 << 21;

/// Partial sums of this many terms are a small share of the memory, and are enough of them to fill a GPU.
constexpr int64_t kTermsPerPartialSum = 256;

/// A GPU's block takes whole sums, so long ones are too few to keep it busy. Past this length, partial sums
/// are worth a further pass even in a small call.
constexpr int64_t kLongestQuickSum = 4096;

std::atomic<bool> poses_as_large = false;

/// The temporaries' elements, times a factor that grows slowly with the length of the sums.
int64_t cost_of(int64_t elements, int64_t terms) {
  return elements * int64_t(std::bit_width(uint64_t(std::max(terms, kTermsPerPartialSum))));
}

}  // namespace

Layout Slab::of(const Layout& array) const {
  if (array.extents[axis] == 1) return array;
  const int64_t size = array.dtype == kAbsent ? 1 : size_of(array.dtype);  // kQuery counts queries
  Layout part = array;
  part.data =
      reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(array.data) + first * array.strides[axis] * size);
  part.extents[axis] = count;
  if (count == 1) part.strides[axis] = 0;
  part.count = std::reduce(part.shape().begin(), part.shape().end(), int64_t{1}, std::multiplies());
  return part;
}

Slab Cut::slab(int64_t first) const {
  const int64_t count = std::min(thickness, extent - first);
  return {axis, first, run > 0 && count > run ? count - count % run : count};
}

std::optional<Cut> choose_cut(const Rows& rows, const Layout& bias) {
  const Layout& x = rows.x;
  if (x.count == 0) return std::nullopt;
  const int64_t terms = x.count / bias.count;
  const int64_t most_slabs =
      poses_as_large ? kMostSlabs : std::clamp<int64_t>(x.count / kLeastSlabElements, 1, kMostSlabs);
  if (most_slabs == 1 && terms <= kLongestQuickSum) return std::nullopt;

  std::optional<Cut> best;
  int64_t least = cost_of(x.count, terms);
  for (int axis = 0; axis < x.rank; ++axis) {
    if (rows.axes[axis]) continue;
    const int64_t extent = x.extents[axis];
    for (int64_t slabs = 1; slabs <= std::min(most_slabs, extent); ++slabs) {
      Cut cut{axis, extent, ceil_div(extent, slabs), 0};
      int64_t partial_sums = 0;
      int64_t terms_each = terms;
      if (bias.extents[axis] != extent) {
        const int64_t terms_per_index = terms / extent;
        const int64_t runs =
            x.rank == SOFTLY_MAX_RANK  // in_runs() takes a further axis
                ? 1
                : std::max<int64_t>(cut.thickness / ceil_div(kTermsPerPartialSum, terms_per_index), 1);
        cut.run = ceil_div(cut.thickness, runs);
        cut.thickness = round_up(cut.thickness, cut.run);
        partial_sums = ceil_div(extent, cut.run) * bias.count;
        terms_each = cut.run * terms_per_index;
      }
      const int64_t cost = cost_of(x.count / extent * cut.slab(0).count + partial_sums, terms_each);
      if (cost >= least) continue;
      least = cost;
      best = cut;
    }
  }
  return best;
}

Layout in_runs(const Layout& array, int axis, int64_t run) {
  Layout result = array;
  const bool broadcasts = array.extents[axis] == 1;
  result.extents[result.rank] = broadcasts ? 1 : run;
  result.strides[result.rank++] = run == 1 ? 0 : array.strides[axis];
  result.extents[axis] = broadcasts ? 1 : array.extents[axis] / run;
  result.strides[axis] *= run;
  return result;
}

void pose_as_large(bool pose) { poses_as_large = pose; }

}  // namespace softly::core
