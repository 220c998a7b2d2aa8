// The kernel for a few short columns, which are too little work to fill the chip. Each gets a whole block and
// goes straight into registers, so a thread runs as few instructions as can be. The bits are those of the
// tiled columns.
#include "cuda/rows/held.cuh"
#include "cuda/rows/range.cuh"
#include "cuda/rows/tuning.hpp"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {
namespace {

constexpr int kThreads = tuning::kMostThreads;

/// A block that shares one row. Like RowLanes it sums pairwise by position: first a thread's items, then
/// across the warps, and then across the lanes.
template <class W>
struct BlockLanes {
  Values<W, kThreads>* scratch;  // one for each reduction, so that none waits for another's readers

  template <int N>
  [[nodiscard]] SOFTLY_DEVICE Values<W, 1> max(const Values<W, N>& values) {
    return reduce(values, Larger{});
  }

  template <int N>
  [[nodiscard]] SOFTLY_DEVICE Values<W, 1> sum(const Values<W, N>& terms) {
    return reduce(terms, Plus{});
  }

 private:
  template <int N, class Combine>
  SOFTLY_DEVICE Values<W, 1> reduce(const Values<W, N>& values, Combine combine) {
    auto& shared = *scratch++;
    shared[int(threadIdx.x)] = fold<1>(values, combine)[0];
    __syncthreads();  // no warp may read another's values before they are written
    const auto warps =
        generate<kThreads / kWarp>([&](int warp) { return shared[warp * kWarp + ThisWarp::rank()]; });
    return {Team{kWarp}.reduce(fold<1>(warps, combine)[0], combine)};
  }
};

template <class Op>
__global__ void __launch_bounds__(kThreads) spread_columns(const __grid_constant__ Op op) {
  using T = typename Op::Element;
  using W = typename Op::W;
  __shared__ Values<W, kThreads> scratch[3];  // the maximum, the sum and the ties
  const auto& problem = op.problem;
  const int64_t row = blockIdx.x;
  const auto position = [](int slot) { return slot * kThreads + int(threadIdx.x); };
  const auto offset = [&](Operand operand, int slot) {
    return position(slot) * problem.dims[0].stride[operand];
  };

  HeldColumn<Op, BlockLanes<W>, tuning::kSpreadSlots> held({scratch}, tuning::kSpreadSlots);
  unrolled<Op::kStreams>([&](int s) {
    const T* const input = row_start<const T>(problem, Op::input(s), row);
    held.each([&](int i) {
      held.values[s][i] =
          widen(position(i) < problem.length ? input[offset(Op::input(s), i)] : T(Op::padding()));
    });
  });
  op.with_form([&](auto form) { held.transform(typename Op::Row(op, row), form, threadIdx.x == 0); });
  if (op.reduces) return;
  op.with_output_type([&](auto type) {
    using Out = decltype(type);
    Out* const output = row_start<Out>(problem, core::kOutput, row);
    held.each([&](int i) {
      if (position(i) < problem.length) output[offset(core::kOutput, i)] = Out(held.values[0][i]);
    });
  });
}

}  // namespace

void launch(const SpreadColumns& /*shape*/, const Launch& call) {
  with_operation<Reader::plain>(call.problem, [&](const auto& op) {
    enqueue(spread_columns<std::decay_t<decltype(op)>>, grid_of(call), call, op);
  });
}

}  // namespace softly::cuda
