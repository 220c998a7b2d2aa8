#include "vulkan/softmax/box.hpp"

#include <bit>
#include <cstdlib>
#include <functional>
#include <numeric>

namespace softly::vulkan {
namespace {

void shorten(int64_t& extent) { extent = int64_t(std::bit_floor(uint64_t(extent - 1))); }

}  // namespace

int64_t Box::count(Dims dims) const {
  return std::accumulate(extent.begin() + dims.first, extent.begin() + dims.end, int64_t{1},
                         std::multiplies());
}

Box whole_box(const core::RowProblem& problem) {
  Box box{};
  for (int d = 0; d < problem.rank; ++d) box.extent[d] = problem.dims[d].extent;
  return box;
}

Reach reach_of(const core::RowProblem& problem, core::Operand operand, const Box& box) {
  Reach reach{};
  for (int d = 0; d < problem.rank; ++d) {
    const int64_t stride = problem.dims[d].stride[operand];
    reach.origin += box.first[d] * stride;
    (stride < 0 ? reach.lowest : reach.highest) += std::max<int64_t>(box.extent[d] - 1, 0) * stride;
  }
  return {reach.origin, reach.origin + reach.lowest, reach.origin + reach.highest};
}

void fit_bytes(Box& box, Dims dims, const core::RowProblem& problem, std::span<const core::Operand> operands,
               int64_t bytes) {
  for (const core::Operand operand : operands) {
    if (!problem.has(operand)) continue;
    const auto fits = [&] {
      const Reach reach = reach_of(problem, operand, box);
      return (reach.highest - reach.lowest + 1) * core::size_of(problem.array[operand].dtype) <= bytes;
    };
    const auto reach_along = [&](int d) {
      return (box.extent[d] - 1) * std::abs(problem.dims[d].stride[operand]);
    };
    while (!fits()) {
      int widest = dims.first;
      for (int d = dims.first; d < dims.end; ++d) widest = reach_along(d) > reach_along(widest) ? d : widest;
      shorten(box.extent[widest]);
    }
  }
}

void fit_count(Box& box, Dims dims, int64_t most) {
  for (int d = dims.end - 1; d >= dims.first; --d) {
    while (box.count(dims) > most && box.extent[d] > 1) shorten(box.extent[d]);
  }
}

}  // namespace softly::vulkan
