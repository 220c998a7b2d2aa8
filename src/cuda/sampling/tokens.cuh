// Stages a block's tokens in shared memory for the sampler. Each is held as its z: the logit in f32, after
// the bias, the penalties and the mask.
#pragma once

#include "cuda/sampling/collectives.cuh"

namespace softly::cuda::sampling {

using core::Role;
using core::SampleProblem;

/// Four adjacent tokens' z.
using Quad = Values<float, 4>;

constexpr float kMinusInfinity = -kInfinity<float>;

/// The tokens of a part that are in shared memory together. Beyond both ends, -inf fills up the aligned
/// quads.
struct Tile {
  float* z;
  int first;  // the id of z[0]
  int count;

  /// The tile from token `offset` of a part.
  SOFTLY_DEVICE Tile(const SampleJob& job, int part, int offset, int lead = 0) {
    const SamplePlan& plan = job.plan;
    z = shared_memory<float>(plan.tiles_offset) + (part & (plan.warps() - 1)) * plan.pitch() + lead;
    first = part * plan.part_length + offset;
    count = max(0, min(min(plan.tile_length, plan.part_length - offset), job.problem.length - first));
  }

  SOFTLY_DEVICE void pad(int lead) const {
    if (lane() < lead + 3) z[lane() < lead ? -1 - lane() : count + lane() - lead] = kMinusInfinity;
  }

  /// The quad that starts with z[j].
  [[nodiscard]] SOFTLY_DEVICE Quad quad(int j) const { return widen(load<4>(z + j)); }
};

namespace staging {

/// The loads that a lane has in flight, so that their latencies overlap. Its tokens lie kWarp apart.
constexpr int kBatch = 16;

/// Elements of a row's list from token `id`, as f32. Those past the first `count` tokens are 0.
SOFTLY_DEVICE Values<float, kBatch> read_reals(const SampleProblem& problem, Role role, int64_t row, int id,
                                               int count) {
  const core::List& list = problem.list(role);
  const int64_t start = problem.row_offset(role, row) + id * list.stride;
  const auto read = [&](auto type) {
    const auto* address = static_cast<const decltype(type)*>(list.data) + start;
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

/// While penalties are counted, a token's place in the tile holds its count in the history, and this bit if
/// it is in the prompt.
constexpr uint32_t kPrompted = 1U << 31;

SOFTLY_DEVICE void count_occurrences(const SampleJob& job, int64_t row, int first_part, int offset,
                                     Role role) {
  const core::List& table = job.problem.list(role);
  if (!job.problem.has(role)) return;
  const int64_t start = job.problem.row_offset(role, row);
  const int part_length = job.plan.part_length;
#pragma unroll 2
  for (int64_t i = threadIdx.x; i < table.length; i += blockDim.x) {
    const uint64_t place =
        uint64_t(core::read_count(table, start + i * table.stride)) - first_part * part_length;
    if (place >= uint32_t(job.plan.warps() * part_length)) continue;
    const int part = int(place) / part_length;
    const Tile tile(job, first_part + part, offset);
    const int j = int(place) - part * part_length - offset;
    if (j < 0 || j >= tile.count) continue;
    auto* const count = reinterpret_cast<uint32_t*>(tile.z + j);
    role == Role::prompt ? atomicOr(count, kPrompted) : atomicAdd(count, 1);
  }
}

/// Not inlined, since its division is long and few tokens need it.
static __device__ __noinline__ float penalised(float z, uint32_t tally, detail::Penalties penalties) {
  return penalties.apply(z, float(tally & ~kPrompted));
}

SOFTLY_DEVICE void mask(const SampleProblem& problem, int64_t row, const Tile& tile) {
  const core::List& list = problem.list(Role::allowed);
  const int64_t start = problem.row_offset(Role::allowed, row);
  with_flag(list.dtype == Dtype::boolean, [&](auto boolean) {
    const auto allows = [&](int id) -> uint32_t {
      if (boolean) return __ldg(static_cast<const uint8_t*>(list.data) + start + id * list.stride);
      if (id / 32 >= list.length) return 0;
      return __ldg(static_cast<const uint32_t*>(list.data) + start + id / 32 * list.stride) & 1U << id % 32;
    };
#pragma unroll 1
    for (int j = lane(); j < tile.count; j += kBatch / 2 * kWarp) {
      const auto allowed = generate<kBatch / 2>(
          [&](int i) { return j + i * kWarp < tile.count ? allows(tile.first + j + i * kWarp) : 1; });
      unrolled<kBatch / 2>([&](int i) {
        if (allowed[i] == 0) tile.z[j + i * kWarp] = kMinusInfinity;
      });
    }
  });
}

/// Fills the block's tiles from token `offset` of each part. It takes any type, stride and adjustment. `raw`
/// leaves the logits as they are, but for a NaN, which ranks as -inf.
static __device__ __noinline__ void stage(const SampleJob& job, int64_t row, int part, int offset, bool raw) {
  const SampleProblem& problem = job.problem;
  const Tile tile(job, part, offset);
  detail::Penalties penalties{1, 0, 0};
  if (!raw && (problem.has(Role::prompt) || problem.has(Role::history))) {
    penalties = {problem.real(Role::repetition_penalty, row), problem.real(Role::frequency_penalty, row),
                 problem.real(Role::presence_penalty, row)};
  }
  const bool penalises = !penalties.idle();
  __syncthreads();  // no warp may overwrite its tile while another still reads it in Row::locate()
  if (penalises) {
    for (int j = lane(); j < tile.count; j += kWarp) tile.z[j] = 0;
    __syncthreads();  // no thread may count a token before its place is cleared
    count_occurrences(job, row, part - warp(), offset, Role::prompt);
    count_occurrences(job, row, part - warp(), offset, Role::history);
    __syncthreads();  // no lane may read a count that others still add to
  }
#pragma unroll 1
  for (int j = lane(); j < tile.count; j += kBatch * kWarp) {
    const int left = tile.count - j;
    auto z = read_reals(problem, Role::logits, row, tile.first + j, left);
    if (raw) {
      unrolled<kBatch>([&](int i) { z[i] = larger(kMinusInfinity, z[i]); });
    } else if (problem.has(Role::bias)) {
      const auto bias = read_reals(problem, Role::bias, row, tile.first + j, left);
      unrolled<kBatch>([&](int i) { z[i] += bias[i]; });
    }
    if (penalises) {
      unrolled<kBatch>([&](int i) {
        const uint32_t count = i * kWarp < left ? __float_as_uint(tile.z[j + i * kWarp]) : 0;
        if (count != 0) z[i] = penalised(z[i], count, penalties);
      });
    }
    unrolled<kBatch>([&](int i) {
      if (i * kWarp < left) tile.z[j + i * kWarp] = z[i];
    });
  }
  if (!raw && problem.has(Role::allowed)) mask(problem, row, tile);
  tile.pad(0);
  __syncthreads();  // no thread may read a token before it is staged
}

}  // namespace staging

/// Gives each pass the block's tokens, tile by tile. Every thread of the block calls its functions together.
class StagedTokens {
 public:
  /// `holds_all` says that a tile is its whole part. Where that is a compile-time true, the passes contain no
  /// call to staging::stage(), which would cost them registers.
  SOFTLY_DEVICE StagedTokens(const SampleJob& job, int64_t row, int part, bool holds_all)
      : job_(job), row_(row), part_(part), holds_all_(holds_all) {}

  /// Comes before the first pass. `meanwhile()` runs while an asynchronous copy of the logits is under way.
  template <class Meanwhile>
  SOFTLY_DEVICE void stage(Meanwhile meanwhile) {
    const Loader<ThisWarp> loader(job_.plan.copy, {header().copy_barriers + warp()});
    const Dtype dtype = job_.problem.list(Role::logits).dtype;
    if (job_.plan.copied) {
      dtype == Dtype::f32 ? start_copy<float>(loader) : start_copy<uint16_t>(loader);
    } else if (holds_all_) {
      staging::stage(job_, row_, part_, 0, false);
    }
    meanwhile();
    if (!job_.plan.copied) return;
    loader.finish();
    if (dtype != Dtype::f32) dtype == Dtype::f16 ? widen_copy<__half>() : widen_copy<__nv_bfloat16>();
    tile(part_, 0).pad(lead_);
    __syncwarp();  // no lane may read a quad before its padding is written
  }

  /// Makes later passes see the logits without the bias, the penalties and the mask.
  SOFTLY_DEVICE void restage_raw() {
    raw_ = true;
    if (holds_all_) staging::stage(job_, row_, part_, 0, raw_);
  }

  /// Calls `body(tile)` with each tile of a part of this block, in order.
  template <class Body>
  SOFTLY_DEVICE void each_tile(int part, Body body) const {
#pragma unroll 1
    for (int offset = 0; offset < job_.plan.part_length; offset += job_.plan.tile_length) {
      if (!holds_all_) staging::stage(job_, row_, part_, offset, raw_);
      body(tile(part, offset));
      if (holds_all_) break;
    }
  }

  /// Calls `body(quad, id)` with each of this thread's quads and its first id, in rising order.
  template <int Unroll = 2, class Body>
  SOFTLY_DEVICE void each(Body body) const {
    each_tile(part_, [&](const Tile& own) {
#pragma unroll(Unroll)
      for (int j = 4 * lane() - lead_; j < own.count; j += 4 * kWarp) body(own.quad(j), own.first + j);
    });
  }

  [[nodiscard]] SOFTLY_DEVICE int part() const { return part_; }

  /// How many tokens each tile starts past an aligned quad.
  [[nodiscard]] SOFTLY_DEVICE int lead() const { return lead_; }

 private:
  [[nodiscard]] SOFTLY_DEVICE Tile tile(int part, int offset) const { return {job_, part, offset, lead_}; }

  /// Where the aligned packs of a tile are copied to: for 16 bits, the second half of its room.
  template <class T>
  [[nodiscard]] SOFTLY_DEVICE T* copied_packs() const {
    return reinterpret_cast<T*>(Tile(job_, part_, 0).z) + (sizeof(T) == 2 ? job_.plan.pitch() : 0);
  }

  template <class T>
  SOFTLY_DEVICE void start_copy(const Loader<ThisWarp>& loader) {
    const Tile own(job_, part_, 0);
    const auto range =
        contiguous_range(job_.problem.row_start<const T>(Role::logits, row_) + own.first, own.count);
    lead_ = range.lead();
    loader.add(range, copied_packs<T>() + lead_, Team{kWarp}, job_.plan.readable);
  }

  /// Widens 16-bit logits to f32 in place, from the front. No z lands on an element that a later turn reads.
  template <class T>
  SOFTLY_DEVICE void widen_copy() const {
    const Tile own(job_, part_, 0);
#pragma unroll 2
    for (int start = 0; start < lead_ + own.count; start += 4 * kWarp) {
      const int j = min(start + 4 * lane(), job_.plan.pitch() - 4);
      const Quad z = widen(load<4>(copied_packs<T>() + j));
      __syncwarp();  // in the last turns, no z may overwrite an element that another lane still reads
      if (j == start + 4 * lane()) store_shared(own.z + j, narrow<float>(z));
    }
    __syncwarp();  // the padding must land after what other lanes have written there
  }

  const SampleJob& job_;
  int64_t row_;
  int part_;
  bool holds_all_;
  int lead_ = 0;
  bool raw_ = false;
};

}  // namespace softly::cuda::sampling
