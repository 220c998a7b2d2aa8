// Reads what changes a row's logits into its z: a bias, a bias by ids, the ids to penalise, and a mask.
#pragma once

#include "cuda/sampling/keys.cuh"

namespace softly::cuda::sampling {

using core::List;

/// The loads that a lane has in flight, so that their latencies overlap.
constexpr int kBatch = 16;

/// A batch of a list's elements as f32, kWarp apart from `first` on. Those from `count` further on are 0.
SOFTLY_DEVICE Values<float, kBatch> read_reals(const List& list, int first, int count) {
  const auto read = [&](auto type) {
    const auto* address = static_cast<const decltype(type)*>(list.data) + first * list.stride;
    Values<decltype(type), kBatch> elements{};
    unrolled<kBatch>([&](int i) {
      if (i * kWarp < count) elements[i] = __ldg(address);
      address += kWarp * list.stride;
    });
    return generate<kBatch>([&](int i) { return float(widen(elements[i])); });
  };
  switch (list.dtype) {
    case Dtype::f16: return read(__half{});
    case Dtype::bf16: return read(__nv_bfloat16{});
    case Dtype::f32: return read(float{});
    default: return read(double{});
  }
}

/// The ids from `first` on, which are `count` of the row's.
struct IdRange {
  int first;
  int count;

  /// Those of them that a row of `length` has.
  [[nodiscard]] SOFTLY_DEVICE IdRange within(int length) const {
    const int begin = max(first, 0);
    return {begin, max(0, min(first + count, length) - begin)};
  }
};

/// N of a table's ids, `step` apart from entry `first` on. It gives -1 for those outside the range. An id of
/// 64 bits is read as two words, so that both types run the same code.
template <int N>
SOFTLY_DEVICE Values<int, N> read_ids(const List& table, int64_t first, int step, IdRange range) {
  const bool wide = table.dtype == Dtype::i64;
  const int64_t stride = wide ? 2 * table.stride : table.stride;
  const uint32_t* address = static_cast<const uint32_t*>(table.data) + first * stride;
  const auto left = int(table.length - first);
  const auto words = generate<N>([&](int i) {
    const uint2 both{i * step < left ? __ldg(address) : ~0U,
                     wide && i * step < left ? __ldg(address + 1) : 0};
    address += step * stride;
    return both;
  });
  return generate<N>([&](int i) {
    return words[i].y == 0 && words[i].x - range.first < unsigned(range.count) ? int(words[i].x) : -1;
  });
}

/// The block's threads share the row's tables from the `first` role to the `last`. They call `visit(role,
/// ids)` with a few ids at a time, as read_ids() gives them.
template <class Visit>
SOFTLY_DEVICE void each_id(const SampleProblem& problem, int64_t row, Role first, Role last, IdRange range,
                           Visit visit) {
  constexpr int kIds = kBatch / 2;
#pragma unroll 1
  for (int role = int(first); role <= int(last); ++role) {
    if (problem.list(Role(role)).length == 0) continue;
    const List table = problem.table(Role(role), row);
#pragma unroll 1
    for (int64_t i = threadIdx.x; i < table.length; i += kIds * blockDim.x)
      visit(Role(role), read_ids<kIds>(table, i, ThisBlock::size(), range));
  }
}

/// A token's tally is its count in the history, and this bit if it is in the prompt.
constexpr uint32_t kPrompted = 1U << 31;

SOFTLY_DEVICE void add_to_tally(uint32_t* tally, Role role) {
  role == Role::prompt ? atomicOr(tally, kPrompted) : atomicAdd(tally, 1);
}

SOFTLY_DEVICE detail::Penalties penalties_of(const SampleProblem& problem, int64_t row) {
  if (problem.penalised_ids == 0) return {1, 0, 0};
  return {problem.real(Role::repetition_penalty, row), problem.real(Role::frequency_penalty, row),
          problem.real(Role::presence_penalty, row)};
}

/// Not inlined, since its division is long and few tokens need it.
static __device__ __noinline__ float penalised(float z, uint32_t tally, detail::Penalties penalties) {
  return penalties.apply(z, float(tally & ~kPrompted));
}

/// A warp adds each of the row's bias_values whose id is in the range to `z_of(id)`. Lanes that have the same
/// id take turns, since the sum must follow the table's order.
template <class Place>
SOFTLY_DEVICE void add_bias_values(const SampleProblem& problem, int64_t row, IdRange range, Place z_of) {
  const List ids = problem.table(Role::bias_ids, row);
  const List values = problem.table(Role::bias_values, row);
  const auto fetch_ahead = [](const List& table, int64_t i) {
    const char* const address =
        static_cast<const char*>(table.data) + i * table.stride * core::size_of(table.dtype);
    if (i < table.length) asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
  };
#pragma unroll 1
  for (int64_t first = 0; first < ids.length; first += kWarp) {
    if (first % (kBatch * kWarp) == 0) {
      fetch_ahead(ids, first + kBatch * lane());
      fetch_ahead(values, first + kBatch * lane());
    }
    const int id = read_ids<1>(ids, first + lane(), 0, range)[0];
    uint32_t waiting = __ballot_sync(kWholeWarp, id >= 0);
    if (waiting == 0) continue;
    const float value = id >= 0 ? float(core::read_real(values, (first + lane()) * values.stride)) : 0;
    const uint32_t before = __match_any_sync(kWholeWarp, id) & ((1U << lane()) - 1);
#pragma unroll 1
    while (waiting != 0) {
      const bool adds = (waiting >> lane() & 1) != 0 && (waiting & before) == 0;
      if (adds) z_of(id) += value;
      __syncwarp();  // no lane may read a z before the lane ahead of it has written that
      waiting &= ~__ballot_sync(kWholeWarp, adds);
    }
  }
}

/// Word `index` of a row's mask. Words that the table lacks allow nothing.
SOFTLY_DEVICE uint32_t allowed_word(const List& words, int index) {
  return uint32_t(index) < words.length
             ? __ldg(static_cast<const uint32_t*>(words.data) + index * words.stride)
             : 0;
}

SOFTLY_DEVICE uint8_t allowed_flag(const List& flags, int id) {
  return __ldg(static_cast<const uint8_t*>(flags.data) + id * flags.stride);
}

}  // namespace softly::cuda::sampling
