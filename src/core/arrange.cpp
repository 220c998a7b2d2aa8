// Sorts a pass's axes by the input's strides, and merges those that every array steps through evenly.
#include "core/arrange.hpp"

#include <algorithm>
#include <functional>
#include <tuple>

namespace softly::core {
namespace {

/// Appends those of `dims` that `belongs` picks as one group, merging neighbours. Returns their joint extent.
template <class Predicate>
int64_t append_group(RowProblem& problem, std::span<const Dim> dims, Predicate belongs) {
  const int first = problem.rank;
  int64_t size = 1;
  for (const Dim& dim : dims) {
    if (!belongs(dim)) continue;
    size *= dim.extent;
    if (problem.rank > first && continues(problem.dims[problem.rank - 1], dim)) {
      problem.dims[problem.rank - 1].extent *= dim.extent;
    } else {
      problem.dims[problem.rank++] = dim;
    }
  }
  return size;
}

/// The row's axes, or the others, without those of extent 1 and in the order of the input's memory.
class SortedDims {
 public:
  SortedDims(const Operands& operands, const Axes& picked) {
    const Layout& x = *operands[kInput];
    std::array<int, SOFTLY_MAX_RANK> order;
    for (int d = 0; d < x.rank; ++d) {
      if (picked[d] && x.extents[d] != 1) order[count_++] = d;
    }
    std::ranges::sort(order.begin(), order.begin() + count_, {},
                      [&](int d) { return std::tuple(x.strides[d] == 0, std::abs(x.strides[d]), -d); });
    for (int i = 0; i < count_; ++i) {
      dims_[i].extent = x.extents[order[i]];
      for (int o = 0; o < kOperandCount; ++o)
        dims_[i].stride[o] = operands[o] ? operands[o]->strides[order[i]] : 0;
    }
  }

  operator std::span<const Dim>() const { return {dims_.data(), size_t(count_)}; }

 private:
  std::array<Dim, SOFTLY_MAX_RANK> dims_;
  int count_ = 0;
};

}  // namespace

void arrange(RowProblem& problem, const Settings& settings, const Operands& operands, const Axes& axes) {
  static_cast<Settings&>(problem) = settings;
  for (int o = 0; o < kOperandCount; ++o) {
    problem.array[o] =
        operands[o] ? Array{operands[o]->data, operands[o]->dtype, operands[o]->temporary} : Array{};
  }

  problem.rank = 0;
  problem.length = append_group(problem, SortedDims(operands, axes), [](const Dim&) { return true; });
  if (problem.length <= 1) {
    // No step is taken along such a row, so any stride is true; 1 leads to the plainest kernels.
    problem.dims[0] = {problem.length, {}};
    problem.dims[0].stride[kInput] = 1;
    problem.dims[0].stride[kOutput] = problem.reduces() ? 0 : 1;
    problem.dims[0].stride[kUpstream] = problem.from_result() ? 1 : 0;
    problem.rank = 1;
  }
  problem.axis_rank = problem.rank;

  const SortedDims batch(operands, ~axes);
  const auto inside = [row_step = std::abs(problem.dims[0].stride[kInput])](const Dim& dim) {
    return dim.stride[kInput] != 0 && std::abs(dim.stride[kInput]) < row_step;
  };
  problem.inner = append_group(problem, batch, inside);
  problem.rows = problem.inner * append_group(problem, batch, std::not_fn(inside));
  if (problem.rank == problem.axis_rank) problem.dims[problem.rank++] = {1, {}};

  problem.evenly_spaced = ~0U;
  for (int d = problem.axis_rank + 1; d < problem.rank; ++d) {
    const Dim& faster = problem.dims[d - 1];
    for (int o = 0; o < kOperandCount; ++o) {
      if (faster.stride[o] * faster.extent != problem.dims[d].stride[o]) problem.evenly_spaced &= ~(1U << o);
    }
  }
}

}  // namespace softly::core
