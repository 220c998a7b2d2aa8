// The kernel for the losses of short rows and of columns. A team reads a row straight from global memory
// three times: for its maximum, its sums and its gradient. The later passes hit the caches, unless a column
// is too tall for them.
#include "cuda/losses/operation.cuh"

namespace softly::cuda {
namespace losses {
namespace {

/// The loads that a lane has in flight, so that their latencies overlap.
constexpr int kBatch = 8;

/// A lane sums this many elements pairwise, so a short row adds in the order of log_softmax's register rows.
constexpr int kTree = 4 * kBatch;

/// A lane's elements of a row: every `team.size`-th, from its rank.
template <class T>
struct LaneElements {
  T* first;
  int64_t step;
  int64_t count;

  template <class Row>
  SOFTLY_DEVICE LaneElements(const Row& row, const LossProblem& problem, core::Operand operand, Team team,
                             int64_t length)
      : first(row.template element<T>(operand, team.rank())),
        step(problem.dims[0].stride[operand] * team.size),
        count((length - team.rank() + team.size - 1) >> log2_of(team.size)) {}

  /// kBatch elements from the lane's `from`-th, with -inf past the last.
  [[nodiscard]] SOFTLY_DEVICE auto batch(int64_t from) const {
    const int left = int(min(count - from, int64_t{kBatch}));
    const T* const start = first + from * step;
    const auto elements =
        generate<kBatch>([&](int i) { return i < left ? start[i * step] : T(-kInfinity<Work<T>>); });
    return generate<kBatch>([&](int i) { return widen(elements[i]); });
  }
};

/// Kahan summation, whose error does not grow with a column's length.
template <class W>
struct KahanSum {
  W sum = 0;
  W lost = 0;

  SOFTLY_DEVICE void add(W term) {
    const W next = sum + (term - lost);
    lost = isfinite(next) ? (next - sum) - (term - lost) : 0;
    sum = next;
  }
};

template <class Op>
SOFTLY_DEVICE typename Op::State reduce_row(const Op& op, const typename Op::Row& row,
                                            const LaneElements<const typename Op::Element>& logits,
                                            Team team) {
  using W = typename Op::W;
  const LossReduction<W>& reduction = row.reduction;
  W max = -kInfinity<W>;
#pragma unroll 1
  for (int64_t from = 0; from < logits.count; from += kBatch) {
    const auto x = logits.batch(from);
    unrolled<kBatch>([&](int i) { max = larger(max, row.oriented(x[i])); });
  }
  max = row.capped(team.reduce(max, Larger{}));
  const W origin = reduction.origin(max);

  KahanSum<W> weights;
  KahanSum<W> further;  // the moments, or the gaps
  KahanSum<W> masses;
  W ties = 0;
#pragma unroll 1
  for (int64_t tree = 0; tree < logits.count; tree += kTree) {
    // `sums` and `others` swap after each batch, so batch 0 meets batch 2, and 1 meets 3.
    Values<W, kBatch> sums{};
    Values<W, kBatch> others{};
#pragma unroll 1
    for (int64_t from = tree; from < min(tree + kTree, logits.count); from += kBatch) {
      const auto x = logits.batch(from);
      W more = 0;
      W mass = 0;
      unrolled<kBatch>([&](int i) {
        if (from + i >= logits.count) return;
        const W u = row.capped(row.oriented(x[i]), max);
        const W gap = reduction.gap(u, origin);
        const W weight = reduction.weight(gap, true);
        reduction.add(weight, u == max, sums[i], ties);
        if (op.moments) more = fma(weight, reduction.finite_exponent(gap), more);
        if (!op.smooths) return;
        const W own = row.class_weight((from + i) * team.size + team.rank());
        more = fma(gap * reduction.scale().slope, own, more);
        mass += own;
      });
      further.add(more);
      masses.add(mass);
      const auto finished = sums;
      sums = others;
      others = finished;
    }
    weights.add(fold<1>(generate<kBatch>([&](int i) { return sums[i] + others[i]; }), Plus{})[0]);
  }
  const W more = team.reduce(further.sum, Plus{});
  return {reduction.state(max, team.reduce(weights.sum, Plus{}), reduction.postscale(),
                          team.reduce(ties, Plus{})),
          op.moments ? more * reduction.postscale() : 0, op.smooths ? more : 0,
          team.reduce(masses.sum, Plus{})};
}

/// Stands in for reduce_row() in a greedy row.
template <class Op>
SOFTLY_DEVICE typename Op::State find_leader(const Op& op, const typename Op::Row& row,
                                             const LaneElements<const typename Op::Element>& logits,
                                             Team team) {
  using W = typename Op::W;
  W top = -kInfinity<W>;
  int64_t place = 0;
#pragma unroll 1
  for (int64_t i = 0; i < logits.count; ++i) {
    const W u = row.capped(widen(logits.first[i * logits.step]));
    if (!Leader<W>::overtakes(u, top)) continue;
    top = u;
    place = i;
  }
  return merge_leaders(team, Leader<W>::of(top, op.problem.vocab_start + place * team.size + team.rank()));
}

/// A warp's teams have different rows and shuffle together, so all of them look for a leader if one needs to.
template <class Op>
SOFTLY_DEVICE typename Op::State find_state(const Op& op, const typename Op::Row& row,
                                            const LaneElements<const typename Op::Element>& logits,
                                            Team team) {
  const auto sums = reduce_row(op, row, logits, team);
  if (!op.moments || !__any_sync(kWholeWarp, row.greedy())) return sums;
  const auto leader = find_leader(op, row, logits, team);
  return row.greedy() ? leader : sums;
}

template <class Op>
__global__ void __launch_bounds__(LossPlan::kThreads) direct_loss(const __grid_constant__ Op op, int lanes) {
  using T = typename Op::Element;
  using W = typename Op::W;
  const LossProblem& problem = op.problem;
  const Team team{lanes};
  // Teams past the last row stay for the shuffles, and read nothing.
  const int64_t place = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> log2_of(team.size);
  const int64_t index = min(place, problem.rows - 1);
  typename Op::Row row(op, index);
  row.prepare(team);
  const LaneElements<const T> logits(row, problem, kLogits, team,
                                     place == index && !row.skipped() ? problem.length : 0);
  const auto total = row.checked(problem.has(kFromState) ? StoredState<W>(problem, kFromState, index).read()
                                                         : find_state(op, row, logits, team));
  if (place == index) row.write_all_results(team, total);
  __syncwarp();  // a gradient in place must not overwrite an id's logit that another lane still reads
  if (place != index || !problem.has(kGradient)) return;

  const LaneElements<T> gradient(row, problem, kGradient, team, problem.length);
  const auto coefficients = row.coefficients(total);
  const bool live = row.live(total);
#pragma unroll 1
  for (int64_t from = 0; from < gradient.count; from += kBatch) {
    const auto x = logits.batch(from);
    T* const start = gradient.first + from * gradient.step;
    const auto position = [&](int i) { return (from + i) * lanes + team.rank(); };
    uint32_t ids = 0;
    unrolled<kBatch>([&](int i) {
      if (from + i >= gradient.count) return;
      start[i * gradient.step] = T(live ? row.gradient(coefficients, Flag<true>{}, x[i], position(i)) : 0);
      ids |= live && row.may_be_id(position(i)) ? 1U << i : 0;
    });
#pragma unroll 1
    for (; ids != 0; ids &= ids - 1) {
      const int slot = __ffs(int(ids)) - 1;
      W own = x[0];
      unrolled<kBatch>([&](int i) { own = i == slot ? x[i] : own; });
      start[slot * gradient.step] = T(row.gradient_at_id(coefficients, own, position(slot)));
    }
  }
  row.clear_padding(team.rank(), lanes);
}

}  // namespace
}  // namespace losses

void launch_direct_loss(const LossLaunch& call) {
  const int lanes = call.plan.lanes;
  const Grid grid{core::ceil_div<int64_t>(call.plan.classes.rows, LossPlan::kThreads / lanes),
                  LossPlan::kThreads};
  losses::with_loss(call, [&](const auto& op) {
    enqueue(losses::direct_loss<std::decay_t<decltype(op)>>, grid, call, op, lanes);
  });
}

}  // namespace softly::cuda
