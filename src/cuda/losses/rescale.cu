// Rescales a gradient in place, by actual / assumed, when the upstream gradient is not the one that the loss
// assumed. A row for which they are equal is not touched, which is the usual case.
#include "cuda/losses/launch.hpp"
#include "cuda/rows/dispatch.cuh"
#include "cuda/rows/range.cuh"

namespace softly::cuda {
namespace {

using namespace core::loss;

template <class T>
__global__ void rescale(const __grid_constant__ LossProblem problem, const RescalePlan plan) {
  using W = Work<T>;
  const Movers movers{plan.lanes};
  const int64_t task = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> log2_of(movers.size);
  const int64_t index = task / problem.rows;
  const int64_t row = task - index * problem.rows;
  const W assumed = W(core::row_real(problem, kAssumed, row, problem.assumed));
  const W actual = W(core::row_real(problem, kUpstream, row, problem.upstream));
  if (index >= plan.ranges || actual == assumed) return;

  // A gradient that was written for an upstream of 0 is all zeros and cannot be recovered, so it becomes NaN.
  const W of_zero = assumed == 0 ? kNan<W> : 0;
  const W ratio = actual / assumed + of_zero;
  const int64_t first = index * plan.range_length;
  const auto range = row_range<T>(problem, kGradient, row, first,
                                  int(min(problem.length - first, int64_t{plan.range_length})));
  const auto multiply = [&](T* address, auto width) {
    const auto values = widen(load<decltype(width)::value>(address));
    store(address, narrow<T>(generate<decltype(width)::value>(
                       [&](int i) { return values[i] == 0 ? of_zero : values[i] * ratio; })));
  };
  const auto packing = Packing<kPack<T>>::exact(range);
  packing.template each_pack<1>(movers, [&](int j) { multiply(range.begin + j, Int<kPack<T>>{}); });
  packing.each_loose(movers, [&](int j) { multiply(range.at(j), Int<1>{}); });
}

}  // namespace

void launch_rescale(const LossProblem& problem, const Limits& limits, cudaStream_t stream) {
  const RescalePlan plan = plan_rescale(problem);
  const Grid grid{core::ceil_div<int64_t>(problem.rows * plan.ranges, LossPlan::kThreads / plan.lanes),
                  LossPlan::kThreads};
  with_element_type(problem.array[kGradient].dtype, [&](auto type) {
    enqueue(rescale<decltype(type)>, grid, {problem, limits, stream}, problem, plan);
  });
}

}  // namespace softly::cuda
