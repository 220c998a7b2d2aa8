// One way for the sampler's passes to reach a row: a block stages its tokens in shared memory. Each is held
// as its z, the logit in f32 after the bias, the penalties and the mask.
#pragma once

#include "cuda/sampling/adjustments.cuh"

namespace softly::cuda::sampling {

/// The tokens of a part that are in shared memory together. Beyond both ends, -inf fills up the aligned
/// quads.
struct Tile {
  float* z;
  int first;  // the id of z[0]
  int count;
  int lead;  // how many tokens it starts past an aligned quad

  /// The tile from token `offset` of a part.
  SOFTLY_DEVICE Tile(const SampleJob& job, int part, int offset, int lead = 0) : lead(lead) {
    const SamplePlan& plan = job.plan;
    z = shared_memory<float>(plan.staged.tiles_offset) + (part & (plan.warps() - 1)) * plan.staged.pitch() +
        lead;
    first = part * plan.part_length + offset;
    count = max(0, min(min(plan.staged.tile_length, plan.part_length - offset), job.problem.length - first));
  }

  SOFTLY_DEVICE void pad() const {
    if (lane() < lead + 3) z[lane() < lead ? -1 - lane() : count + lane() - lead] = kMinusInfinity;
  }

  /// The quad that starts with z[j].
  [[nodiscard]] SOFTLY_DEVICE Quad quad(int j) const { return widen(load<4>(z + j)); }
};

namespace staging {

SOFTLY_DEVICE uint32_t* tallies_of(const SampleJob& job, const Tile& tile) {
  return reinterpret_cast<uint32_t*>(tile.z + job.plan.staged.tallies_offset);
}

SOFTLY_DEVICE void count_occurrences(const SampleJob& job, int64_t row, int first_part, int offset) {
  const int part_length = job.plan.part_length;
  const IdRange of_block{first_part * part_length, job.plan.block_length()};
  each_id(job.problem, row, Role::prompt, Role::drafts, of_block, [&](Role role, const auto& ids) {
    unrolled<kBatch / 2>([&](int i) {
      if (ids[i] < 0) return;
      const Tile tile(job, ids[i] / part_length, offset);
      const auto j = unsigned(ids[i] - tile.first);
      if (j < unsigned(tile.count)) add_to_tally(tallies_of(job, tile) + j, role);
    });
  });
}

SOFTLY_DEVICE void mask(const List& allowed, const Tile& tile) {
  with_flag(allowed.dtype == Dtype::boolean, [&](auto boolean) {
    const auto allows = [&](int id) -> uint32_t {
      return boolean ? allowed_flag(allowed, id) : allowed_word(allowed, id / 32) & 1U << id % 32;
    };
#pragma unroll 1
    for (int j = lane(); j < tile.count; j += kBatch / 2 * kWarp) {
      const auto flags = generate<kBatch / 2>(
          [&](int i) { return j + i * kWarp < tile.count ? allows(tile.first + j + i * kWarp) : 1; });
      unrolled<kBatch / 2>([&](int i) {
        if (flags[i] == 0) tile.z[j + i * kWarp] = kMinusInfinity;
      });
    }
  });
}

/// Fills the block's tiles from token `offset` of each part. It takes any type, stride and adjustment. `raw`
/// leaves the logits as they are, but for a NaN, which ranks as -inf. Inlining it gains nothing, and slows
/// the calls that pass it by.
static __device__ __noinline__ void stage(const SampleJob& job, int64_t row, int part, int offset, bool raw) {
  const SampleProblem& problem = job.problem;
  const Tile tile(job, part, offset);
  uint32_t* const tallies = tallies_of(job, tile);
  const detail::Penalties penalties = penalties_of(problem, row);
  const bool penalises = !raw && !penalties.idle();
  const bool adds_values = !raw && problem.list(Role::bias_ids).length > 0;
  __syncthreads();  // no warp may overwrite its tile while another still reads it in Row::locate()
  if (penalises) {
    const List logits = problem.table(Role::logits, row);
    const int64_t step = logits.stride * core::size_of(logits.dtype);
#pragma unroll 1
    for (int j = lane() * kWarp; j < tile.count; j += kWarp * kWarp)
      prefetch(static_cast<const char*>(logits.data) + (tile.first + j) * step);
#pragma unroll 2
    for (int j = 4 * lane(); j < tile.count; j += 4 * kWarp) store_shared(tallies + j, repeat<4>(0U));
    __syncthreads();  // no thread may count a token before its place is cleared
    count_occurrences(job, row, part - warp(), offset);
    __syncthreads();  // no lane may read a count that others still add to
  }
#pragma unroll 1
  for (int j = lane(); j < tile.count; j += kBatch * kWarp) {
    const int left = tile.count - j;
    auto z = read_reals(problem.table(Role::logits, row), tile.first + j, left);
    if (raw) {
      unrolled<kBatch>([&](int i) { z[i] = larger(kMinusInfinity, z[i]); });
    } else if (problem.has(Role::bias)) {
      const auto bias = read_reals(problem.table(Role::bias, row), tile.first + j, left);
      unrolled<kBatch>([&](int i) { z[i] += bias[i]; });
    }
    if (penalises && !adds_values) {
      unrolled<kBatch>([&](int i) {
        const uint32_t tally = i * kWarp < left ? tallies[j + i * kWarp] : 0;
        if (tally != 0) z[i] = penalised(z[i], tally, penalties);
      });
    }
    unrolled<kBatch>([&](int i) {
      if (i * kWarp < left) tile.z[j + i * kWarp] = z[i];
    });
  }
  if (adds_values) {
    __syncwarp();  // no lane may add to a z before another has written it
    add_bias_values(problem, row, {tile.first, tile.count},
                    [&](int id) -> float& { return tile.z[id - tile.first]; });
    for (int j = lane(); penalises && j < tile.count; j += kWarp) {
      if (tallies[j] != 0) tile.z[j] = penalised(tile.z[j], tallies[j], penalties);
    }
  }
  if (!raw && problem.has(Role::allowed)) mask(problem.table(Role::allowed, row), tile);
  tile.pad();
  __syncthreads();  // no thread may read a token before it is staged
}

}  // namespace staging

/// The passes over tokens that come in tiles. Self::tile(part, offset) gives one, and stages the block's if
/// it must. Row says what each function does.
template <class Self>
class TiledTokens {
 public:
  static constexpr bool kStreams = false;

  /// Calls `body(tile)` with each tile of a part of this block, in order.
  template <class Body>
  SOFTLY_DEVICE void each_tile(int part, Body body) const {
#pragma unroll 1
    for (int offset = 0; offset < plan_.part_length; offset += plan_.staged.tile_length) {
      body(static_cast<const Self*>(this)->tile(part, offset));
      if (holds_all_) break;
    }
  }

  template <int Unroll = 2, class Body>
  SOFTLY_DEVICE void each(Body body) const {
    each_tile(part_, [&](const auto& own) {
#pragma unroll(Unroll)
      for (int j = 4 * lane() - own.lead; j < own.count; j += 4 * kWarp) body(own.quad(j), own.first + j);
    });
  }

  template <class Body>
  SOFTLY_DEVICE void in_order(int part, int /*first*/, Body body) const {
    bool goes_on = true;
    each_tile(part, [&](const auto& tile) {
#pragma unroll 1
      for (int start = -tile.lead; start < tile.count && goes_on; start += 4 * plan_.threads) {
        const int j = start + 4 * ThisBlock::rank();
        goes_on = body(j < tile.count ? tile.quad(j) : no_tokens<4>(), tile.first + j);
      }
    });
  }

  template <class Body>
  SOFTLY_DEVICE void each_from(float floor, Body body) const {
    each_noted([&](const Quad& z) { return fold<1>(z, Larger{})[0] >= floor; },
               [&](const auto& tile, int j) { body(tile.quad(j), tile.first + j); });
  }

 protected:
  /// Calls `body(tile, j)` for the quads that are `wanted`. Lanes first note them in a bit mask, and then
  /// visit those few together, so the warp hardly diverges.
  template <class Wanted, class Body>
  SOFTLY_DEVICE void each_noted(Wanted wanted, Body body) const {
    constexpr int kTurn = 4 * kWarp;
    each_tile(part_, [&](const auto& tile) {
#pragma unroll 1
      for (int start = 4 * lane() - tile.lead; start < tile.count; start += 32 * kTurn) {
        const int turns = min(32, core::ceil_div(tile.count - start, kTurn));
        uint32_t noted = 0;
#pragma unroll 4
        for (int turn = 0; turn < turns; ++turn)
          noted |= wanted(tile.quad(start + turn * kTurn)) ? 1U << turn : 0;
#pragma unroll 1
        for (; noted != 0; noted &= noted - 1) body(tile, start + (__ffs(int(noted)) - 1) * kTurn);
      }
    });
  }

  const SamplePlan& plan_;
  int part_;
  bool holds_all_;

 private:
  friend Self;

  /// `holds_all` says that a tile is its whole part. Where that is a compile-time true, the passes contain no
  /// call to staging::stage(), which would cost them registers.
  SOFTLY_DEVICE TiledTokens(const SamplePlan& plan, int part, bool holds_all)
      : plan_(plan), part_(part), holds_all_(holds_all) {}
};

class StagedTokens : public TiledTokens<StagedTokens> {
 public:
  SOFTLY_DEVICE StagedTokens(const SampleJob& job, int64_t row, int part, bool holds_all)
      : TiledTokens(job.plan, part, holds_all), job_(job), row_(row) {}

  template <class Meanwhile>
  SOFTLY_DEVICE void open(Meanwhile meanwhile) {
    const StagedPlan& plan = plan_.staged;
    const Loader<ThisWarp> loader(plan.copy, {header().copy_barriers[plan.barriers] + warp()});
    const Dtype dtype = job_.problem.list(Role::logits).dtype;
    if (plan.copied) {
      dtype == Dtype::f32 ? start_copy<float>(loader) : start_copy<uint16_t>(loader);
    } else if (holds_all_) {
      staging::stage(job_, row_, part_, 0, false);
    }
    meanwhile();
    if (!plan.copied) return;
    loader.finish();
    if (dtype != Dtype::f32) dtype == Dtype::f16 ? widen_copy<__half>() : widen_copy<__nv_bfloat16>();
    Tile(job_, part_, 0, lead_).pad();
    __syncwarp();  // no lane may read a quad before its padding is written
  }

  SOFTLY_DEVICE void reopen_raw() {
    raw_ = true;
    if (holds_all_) staging::stage(job_, row_, part_, 0, raw_);
  }

  [[nodiscard]] SOFTLY_DEVICE Tile tile(int part, int offset) const {
    if (!holds_all_) staging::stage(job_, row_, part_, offset, raw_);
    return {job_, part, offset, lead_};
  }

  [[nodiscard]] SOFTLY_DEVICE Survey survey(const Questions& questions) const {
    Survey found{no_tokens<4>(), kInfinity<float>};
    with_flag(questions.bottom, [&](auto both) {
      each<4>([&](const Quad& z, int) {
        unrolled<4>([&](int i) { found.tops[i] = larger_or_nan(found.tops[i], z[i]); });
        // An infinity turns into a NaN, which fminf() passes over.
        const Quad finite = generate<4>([&](int i) { return fmaf(z[i], 0, z[i]); });
        if (both) found.bottom = fminf(found.bottom, fold<1>(finite, fminf)[0]);
      });
    });
    return found;
  }

  template <class Set, class Body>
  SOFTLY_DEVICE void each_in(const Set& set, Body body) const {
    each_noted([&](const Quad& z) { return set.may_have(z); },
               [&](const Tile& tile, int j) {
                 each_passing(
                     tile.quad(j), [&](float z, int i) { return set.has(z, tile.first + j + i); },
                     [&](int i) { body(tile.z[j + i], tile.first + j + i); });
               });
  }

  template <class Body>
  SOFTLY_DEVICE void visit(int id, Body body) const {
    each_tile(part_, [&](const Tile& tile) {
      if (lane() == 0 && unsigned(id - tile.first) < unsigned(tile.count)) body(tile.z[id - tile.first]);
    });
  }

 private:
  /// Where the aligned packs of a tile are copied to: for 16 bits, the second half of its room.
  template <class T>
  [[nodiscard]] SOFTLY_DEVICE T* copied_packs() const {
    return reinterpret_cast<T*>(Tile(job_, part_, 0).z) + (sizeof(T) == 2 ? plan_.staged.pitch() : 0);
  }

  template <class T>
  SOFTLY_DEVICE void start_copy(const Loader<ThisWarp>& loader) {
    const Tile own(job_, part_, 0);
    const auto range =
        contiguous_range(job_.problem.row_start<const T>(Role::logits, row_) + own.first, own.count);
    lead_ = range.lead();
    loader.add(range, copied_packs<T>() + lead_, Team{kWarp}, plan_.staged.readable);
  }

  /// Widens 16-bit logits to f32 in place, from the front. No z lands on an element that a later turn reads.
  template <class T>
  SOFTLY_DEVICE void widen_copy() const {
    const Tile own(job_, part_, 0);
#pragma unroll 2
    for (int start = 0; start < lead_ + own.count; start += 4 * kWarp) {
      const int j = min(start + 4 * lane(), plan_.staged.pitch() - 4);
      const Quad z = widen(load<4>(copied_packs<T>() + j));
      __syncwarp();  // in the last turns, no z may overwrite an element that another lane still reads
      if (j == start + 4 * lane()) store_shared(own.z + j, narrow<float>(z));
    }
    __syncwarp();  // the padding must land after what other lanes have written there
  }

  const SampleJob& job_;
  int64_t row_;
  int lead_ = 0;
  bool raw_ = false;
};

}  // namespace softly::cuda::sampling
