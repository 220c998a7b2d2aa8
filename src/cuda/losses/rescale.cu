// Multiplies a gradient by actual / assumed: in place, when the upstream gradient is not the one that the
// loss assumed, or as it rounds sums. In place, a row for which they are equal is not touched, which is the
// usual case.
#include "cuda/losses/launch.hpp"
#include "cuda/rows/dispatch.cuh"
#include "cuda/rows/range.cuh"

namespace softly::cuda {
namespace {

using namespace core::loss;

template <class From, class T>
__global__ void rescale(const __grid_constant__ LossProblem problem, const RescalePlan plan) {
  using W = Work<T>;
  const Movers movers{plan.lanes};
  const int64_t task = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> log2_of(movers.size);
  const int64_t index = task / problem.rows;
  const int64_t row = task - index * problem.rows;
  const W assumed = W(core::row_real(problem, kAssumed, row, problem.assumed));
  const W actual = W(core::row_real(problem, kUpstream, row, problem.upstream));
  const bool in_place = problem.array[kLogits].data == problem.array[kGradient].data;
  if (index >= plan.ranges || (in_place && actual == assumed)) return;

  // A gradient that was written for an upstream of 0 is all zeros and cannot be recovered, so it becomes NaN.
  const W of_zero = assumed == 0 ? kNan<W> : 0;
  const W ratio = actual / assumed + of_zero;
  const int64_t first = index * plan.range_length;
  const int count = int(min(problem.length - first, int64_t{plan.range_length}));
  const auto from = row_range<const From>(problem, kLogits, row, first, count);
  const auto to = row_range<T>(problem, kGradient, row, first, count);
  const auto multiply = [&](const From* source, T* target, auto width) {
    const auto values = widen(load<decltype(width)::value>(source));
    store(target, narrow<T>(generate<decltype(width)::value>(
                      [&](int i) { return values[i] == 0 ? of_zero : values[i] * ratio; })));
  };
  auto packing = Packing<kPack<T>>::exact(to);
  if (!from.contiguous || misalignment(from.begin + packing.head) != 0) packing = {count, 0, count};
  packing.template each_pack<1>(movers,
                                [&](int j) { multiply(from.begin + j, to.begin + j, Int<kPack<T>>{}); });
  packing.each_loose(movers, [&](int j) { multiply(from.at(j), to.at(j), Int<1>{}); });
}

}  // namespace

void launch_rescale(const LossProblem& problem, const Limits& limits, cudaStream_t stream) {
  const RescalePlan plan = plan_rescale(problem);
  const Grid grid{core::ceil_div<int64_t>(problem.rows * plan.ranges, LossPlan::kThreads / plan.lanes),
                  LossPlan::kThreads};
  with_element_type(problem.array[kGradient].dtype, [&](auto type) {
    using T = decltype(type);
    const bool rounds = problem.array[kLogits].dtype != problem.array[kGradient].dtype;
    enqueue(rounds ? rescale<Work<T>, T> : rescale<T, T>, grid, {problem, limits, stream}, problem, plan);
  });
}

}  // namespace softly::cuda
