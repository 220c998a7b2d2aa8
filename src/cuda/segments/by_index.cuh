// Writes the results in the items' own order, from a table of each row's ending. Results that are written
// segment by segment lie scattered, and fill only a part of each line of memory that they touch.
#pragma once

#include "cuda/segments/item_range.cuh"

namespace softly::cuda::segments {

/// The items that a thread has under way at once.
constexpr int kItemsInFlight = 8;

/// Each thread keeps to one head. Inputs and results pass once, which leaves the L2 cache to the table.
template <class Op>
__global__ void __launch_bounds__(SegmentPlan::kThreads)
    write_by_index(const __grid_constant__ Op op, const __grid_constant__ SegmentPlan plan, void* table) {
  using T = typename Op::Element;
  using W = typename Op::W;
  const core::Segments& segments = plan.segments;
  const auto* const endings = static_cast<const typename Op::Ending*>(table);
  const int head = int(threadIdx.x) & (plan.across - 1);
  if (head >= plan.heads) return;
  const typename Op::Row row(op, head);
  const int along = SegmentPlan::kThreads >> log2_of(plan.across);
  const int64_t tile = int64_t{along} * kItemsInFlight;

#pragma unroll 1
  for (int64_t first = blockIdx.x * tile + (threadIdx.x >> log2_of(plan.across)); first < segments.items;
       first += gridDim.x * tile) {
    const int left = int(min(segments.items - first, tile));
    // Calls `body(slot, address)` for each of this thread's items.
    const auto each = [&](auto* start, int64_t stride, auto body) {
      const int64_t step = opaque(stride * along);
      auto* address = start + first * stride;
      unrolled<kItemsInFlight>([&](int i) {
        if (i * along < left) body(i, address);
        address += step;
      });
    };
    const auto each_element = [&](core::Operand operand, auto body) {
      each(row_start<T>(op.problem, operand, head), op.problem.dims[0].stride[operand], body);
    };

    Values<Values<T, kItemsInFlight>, Op::kStreams> inputs{};
    unrolled<Op::kStreams>([&](int s) {
      each_element(input(s), [&](int i, const T* address) { inputs[s][i] = __ldcs(address); });
    });
    Values<uint32_t, kItemsInFlight> own;  // segments, with their number for none
    with_flag(segments.index.array.dtype == Dtype::i32, [&](auto narrow) {
      // NOLINTNEXTLINE(google-runtime-int): __ldcs's type
      using Id = std::conditional_t<narrow, uint32_t, unsigned long long>;
      Values<Id, kItemsInFlight> ids{};
      each(static_cast<const Id*>(segments.index.array.data), segments.index.stride,
           [&](int i, const Id* address) { ids[i] = __ldcs(address); });
      own = generate<kItemsInFlight>([&](int i) { return uint32_t(min(ids[i], Id(segments.count))); });
    });
    const auto last = uint32_t(segments.count - 1);
    const auto ending = generate<kItemsInFlight>(
        [&](int i) { return endings[uint64_t{min(own[i], last)} * uint32_t(plan.heads) + head]; });
    op.with_form([&](auto form) {
      const auto results = generate<kItemsInFlight>([&](int i) {
        const auto element = generate<Op::kStreams>([&](int s) -> W { return widen(inputs[s][i]); });
        const W result = row.result(element, form, ending[i]);
        return T(own[i] <= last ? result : kNan<W>);
      });
      each_element(core::kOutput, [&](int i, T* address) { __stcs(address, results[i]); });
    });
  }
}

}  // namespace softly::cuda::segments
