// The kernels of softmax over segments. whole_segments finishes each segment that a lane or a warp can take,
// and lists the pieces of the longer ones. listed_pieces then runs twice: to reduce and merge those, and to
// write their results. Given a table of endings, both leave the results to write_by_index.
#include "cuda/runtime/runtime.hpp"
#include "cuda/segments/by_index.cuh"
#include "cuda/segments/item_range.cuh"
#include "cuda/segments/launch.hpp"
#include "cuda/softmax/dispatch.cuh"

namespace softly::cuda {
namespace segments {
namespace {

constexpr int kWarpsInBlock = SegmentPlan::kThreads / kWarp;

/// The states that each lane merges at a node of the tree.
constexpr int kLaneFanIn = 4;

/// Loads in flight hide memory's latency, so registers are held to what a chunk's values and items need.
template <class Op, bool Ordered>
constexpr int kResidentBlocks = Ordered ? 3 : 8 / int(sizeof(typename Op::W) / 4 * Op::kStreams);

/// write_by_index's blocks take several tiles each, which spreads their fixed cost.
constexpr int64_t kMostBlocksByIndex = 1 << 14;

struct Lists {
  unsigned long long* count;  // NOLINT(google-runtime-int): atomicAdd's type
  SegmentPiece* pieces;
  void* states;
  void* endings;  // may be null
};

SOFTLY_DEVICE int lane() { return int(threadIdx.x % kWarp); }
SOFTLY_DEVICE int64_t warp_in_grid() { return int64_t{blockIdx.x} * kWarpsInBlock + threadIdx.x / kWarp; }

/// Where a segment starts. It is clamped to the items, so bad offsets cannot lead outside them.
SOFTLY_DEVICE int64_t offset_of(const core::Segments& segments, int64_t segment) {
  return min(max(segments.offsets[segment], int64_t{0}), segments.items);
}

struct SegmentBounds {
  int64_t first;
  int64_t count;

  SOFTLY_DEVICE SegmentBounds(const core::Segments& segments, int64_t segment)
      : first(offset_of(segments, min(segment, segments.count))),
        count(max(offset_of(segments, min(segment + 1, segments.count)) - first, int64_t{0})) {}
};

/// A whole warp appends a long segment's pieces to the list.
SOFTLY_DEVICE void list_pieces(const SegmentPlan& plan, const Lists& lists, int64_t segment, int head_group,
                               int64_t first, int64_t count) {
  const int pieces = int((count - 1) >> log2_of(plan.piece_length)) + 1;
  const auto base = int64_t(__shfl_sync(kWholeWarp, lane() == 0 ? atomicAdd(lists.count, pieces) : 0, 0));
  const int siblings = base + pieces <= plan.most_pieces ? pieces : 0;
  for (int i = lane(); i < pieces && base + i < plan.most_pieces; i += kWarp) {
    const int64_t before = int64_t{i} * plan.piece_length;
    lists.pieces[base + i] = {segment, first + before, head_group,
                              i,       siblings,       int(min(count - before, int64_t{plan.piece_length})),
                              0};
  }
}

/// Items after the last segment, such as those that grouping found no segment for, become NaN.
template <class Op>
SOFTLY_DEVICE void write_nan_past_segments(const Op& op, const SegmentPlan& plan, int64_t warp,
                                           int64_t head) {
  using T = typename Op::Element;
  const core::Segments& segments = plan.segments;
  const int along = kWarp >> log2_of(plan.across);
  if (op.reduces || head >= plan.heads) return;
#pragma unroll 1
  for (int64_t position =
           offset_of(segments, segments.count) + warp * along + (lane() >> log2_of(plan.across));
       position < segments.items; position += plan.short_warps * along) {
    const int64_t item = segments.order.given() ? segments.order[position] : position;
    if (uint64_t(item) >= uint64_t(segments.items)) continue;
    row_start<T>(op.problem, core::kOutput, head)[item * op.problem.dims[0].stride[core::kOutput]] =
        T(kNan<typename Op::W>);
  }
}

template <class Op, bool Ordered>
__global__ void __launch_bounds__(SegmentPlan::kThreads, kResidentBlocks<Op, Ordered>)
    whole_segments(const __grid_constant__ Op op, const __grid_constant__ SegmentPlan plan,
                   const Lists lists) {
  const core::Segments& segments = plan.segments;
  const int64_t warp = plan.head_groups == 1 ? warp_in_grid() : warp_in_grid() / plan.head_groups;
  const int head_group = int(warp_in_grid() - warp * plan.head_groups);
  const int64_t head = int64_t{head_group} * plan.across + (lane() & (plan.across - 1));
  if (warp >= plan.long_warps + plan.short_warps) return;

  // Each lane looks at one segment. Long ones are often neighbours, so a warp that takes long segments looks
  // at small batches that lie far apart, which spreads them over the warps.
  const bool takes_long = warp < plan.long_warps;
  const int64_t batch = warp + (lane() >> log2_of(plan.adjacent_segments)) * plan.long_warps;
  const int64_t own = takes_long ? batch * plan.adjacent_segments + (lane() & (plan.adjacent_segments - 1))
                                 : ((warp - plan.long_warps) * kWarp + lane()) >> log2_of(plan.across);
  const SegmentBounds bounds(segments, own);
  const bool is_short = bounds.count <= SegmentPlan::kSlots;
  auto* const endings = static_cast<typename Op::Ending*>(lists.endings);
  if (!takes_long && !endings) write_nan_past_segments(op, plan, warp - plan.long_warps, head);

  // The whole warp takes each long segment in turn. A warp of short ones has one turn, in which each lane
  // works on its own.
#pragma unroll 1
  for (uint32_t turns = takes_long ? __ballot_sync(kWholeWarp, !is_short) : segments.count > 0; turns != 0;
       turns &= turns - 1) {
    const int source = takes_long ? __ffs(int(turns)) - 1 : lane();
    const int64_t segment = __shfl_sync(kWholeWarp, min(own, segments.count - 1), source);
    const int64_t first = __shfl_sync(kWholeWarp, bounds.first, source);
    const int64_t count = __shfl_sync(kWholeWarp, takes_long || is_short ? bounds.count : 0, source);
    if (count > plan.piece_length) {
      list_pieces(plan, lists, segment, head_group, first, count);
      continue;
    }
    const ItemRange<Op, Ordered> range(op, plan, takes_long ? plan.across : kWarp, segment, head, first,
                                       int(count), int(warp_max(uint32_t(count))),
                                       takes_long || (is_short && own < segments.count));
    op.with_form([&](auto form) { range.transform(form, endings); });
  }
}

/// Reads a state that another multiprocessor has just written, so it bypasses the L1 cache.
template <class State>
SOFTLY_DEVICE State fetch(const State* state) {
  return bit_cast<State>(generate<sizeof(State) / 4>(
      [&](int i) { return __ldcg(reinterpret_cast<const uint32_t*>(state) + i); }));
}

/// Merges the pieces' states in a fixed tree. The last warp to reach a node merges it, in the place of its
/// first piece, and the root leaves the ending there and in any table of `endings`. `pieces` and `states` are
/// those of the segment.
template <class Op>
SOFTLY_DEVICE void merge_up_tree(const Op& op, const SegmentPlan& plan, const SegmentPiece& piece,
                                 SegmentPiece* pieces, typename Op::State* states,
                                 typename Op::Ending* endings) {
  const Team team{kWarp / plan.across};
  const int fan_in = kLaneFanIn * team.size;
  const int column = lane() / team.size;
  const int64_t head = int64_t{piece.head_group} * plan.across + column;
  const int64_t index = piece.segment * plan.heads + min(head, plan.heads - 1);
  const typename Op::Row row(op, index);
#pragma unroll 1
  for (int64_t step = 1; step < piece.siblings; step *= fan_in) {
    const int64_t first = piece.index & -(step * fan_in);
    const int children = int(min(int64_t{fan_in}, ((piece.siblings - first - 1) >> (__ffsll(step) - 1)) + 1));
    if (children == 1) continue;
    __threadfence();  // a warp that sees this arrival must also see this warp's states
    __syncwarp();     // lane 0 must not count the arrival before every lane has passed that fence
    // A node counts its arrivals in the first piece of its second child, which no other node uses.
    const unsigned earlier =
        __shfl_sync(kWholeWarp, lane() == 0 ? atomicAdd(&pieces[first + step].arrivals, 1) : 0, 0);
    if (int(earlier) != children - 1) return;
    __threadfence();  // the other warps' states must not be read before their arrivals are seen
    auto* const own = states + first * plan.across + column;
    const auto fetched = generate<kLaneFanIn>([&](int k) {
      return fetch(own + min(k * team.size + team.rank(), children - 1) * step * plan.across);
    });
    auto merged = row.merge(team, children, [&](int i) { return fetched[i / team.size]; });
    if (step * fan_in >= piece.siblings) {
      op.with_form([&](auto form) {
        const bool owner = team.rank() == 0 && head < plan.heads;
        const auto ending = row.finish(merged, form, owner);
        if (endings && owner) endings[index] = ending;
        merged = bit_cast<typename Op::State>(ending);
      });
    }
    if (team.rank() == 0) *own = merged;
  }
}

/// Each warp reduces one piece, or with `writes` writes its results. That goes backwards, so it starts with
/// what the L2 cache still holds.
template <class Op, bool Ordered>
__global__ void __launch_bounds__(SegmentPlan::kThreads, kResidentBlocks<Op, Ordered>)
    listed_pieces(const __grid_constant__ Op op, const __grid_constant__ SegmentPlan plan, const Lists lists,
                  const bool writes) {
  const int64_t listed = min(int64_t(*lists.count), plan.most_pieces);
  if (warp_in_grid() >= listed) return;
  const int64_t place = writes ? listed - 1 - warp_in_grid() : warp_in_grid();
  const SegmentPiece& entry = lists.pieces[place];
  const SegmentPiece piece{
      entry.segment, entry.first, entry.head_group, entry.index, entry.siblings, entry.count, 0};
  if (piece.siblings == 0) return;

  const int column = lane() & (plan.across - 1);
  const ItemRange<Op, Ordered> range(op, plan, plan.across, piece.segment,
                                     int64_t{piece.head_group} * plan.across + column, piece.first,
                                     piece.count, piece.count, true);
  auto* const states = static_cast<typename Op::State*>(lists.states) + (place - piece.index) * plan.across;
  if (writes)
    return op.with_form([&](auto form) { range.write(form, bit_cast<typename Op::Ending>(states[column])); });
  op.with_form([&](auto form) {
    const auto state = range.reduce(form);
    if (lane() == column) states[int64_t{piece.index} * plan.across + column] = state;
  });
  merge_up_tree(op, plan, piece, lists.pieces + (place - piece.index), states,
                static_cast<typename Op::Ending*>(lists.endings));
}

template <bool Ordered, class Op>
void launch_all(const Op& op, const SegmentPlan& plan, const Lists& lists, const Queue& call) {
  const auto grid = [](int64_t warps) {
    return Grid{core::ceil_div<int64_t>(warps, kWarpsInBlock), SegmentPlan::kThreads};
  };
  enqueue(whole_segments<Op, Ordered>, grid((plan.long_warps + plan.short_warps) * plan.head_groups), call,
          op, plan, lists);
  if (plan.most_pieces == 0) return;
  enqueue(listed_pieces<Op, Ordered>, grid(plan.most_pieces), call, op, plan, lists, false);
  if (op.reduces || lists.endings) return;
  enqueue(listed_pieces<Op, Ordered>, grid(plan.most_pieces), call, op, plan, lists, true);
}

}  // namespace
}  // namespace segments

void launch_segments(const core::RowProblem& pass, SegmentPlan plan, std::byte* scratch, const Limits& limits,
                     cudaStream_t stream) {
  segments::Lists lists{};
  if (plan.most_pieces > 0) {
    lists = {reinterpret_cast<decltype(lists.count)>(scratch),
             reinterpret_cast<SegmentPiece*>(scratch + SegmentPlan::kPiecesOffset),
             scratch + plan.states_offset, nullptr};
    check(cudaMemsetAsync(lists.count, 0, sizeof *lists.count, stream), "clearing the list of pieces");
  }
  if (plan.writes_by_index && !pass.reduces()) lists.endings = scratch + plan.endings_offset;
  // The operation's prescale follows the row's length, and a segment's bits must not depend on the other
  // segments. So every call claims the same length.
  core::RowProblem any_length = pass;
  any_length.length = INT32_MAX;
  core::RowProblem grouped = any_length;
  if (!plan.segments.offsets.given())
    launch_sorting(grouped, plan, scratch + plan.scratch_bytes, limits, stream);

  const Queue call{pass, limits, stream};
  with_operation<Reader::plain>(grouped, [&](const auto& op) {
    plan.segments.order.given() ? segments::launch_all<true>(op, plan, lists, call)
                                : segments::launch_all<false>(op, plan, lists, call);
  });
  if (!lists.endings) return;
  const auto tiles = core::ceil_div<int64_t>(plan.segments.items * plan.across,
                                             SegmentPlan::kThreads * segments::kItemsInFlight);
  with_operation<Reader::plain>(any_length, [&](const auto& op) {
    enqueue(segments::write_by_index<std::decay_t<decltype(op)>>,
            {std::min(tiles, segments::kMostBlocksByIndex), SegmentPlan::kThreads}, call, op, plan,
            lists.endings);
  });
}

}  // namespace softly::cuda
