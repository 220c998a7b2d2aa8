// What a block that streams its tokens lays over their logits. The mask is a bitmap in shared memory. A token
// with a penalty or a bias by id has a patch, which is its finished z. Another bitmap marks those tokens, and
// the patches of each of its words lie side by side.
#pragma once

#include "cuda/sampling/adjustments.cuh"

namespace softly::cuda::sampling {

constexpr int kOctet = StreamedPlan::kOctet;
using Octet = Values<float, kOctet>;

/// A token's place counts from the block's first, and an octet starts at a multiple of kOctet.
struct Overlay {
  // As in the plan, but 0 where this row has none.
  int allowed_offset;
  int patched_offset;
  int bases_offset;
  int patches_offset;

  [[nodiscard]] SOFTLY_DEVICE uint32_t* patched() const { return shared_memory<uint32_t>(patched_offset); }

  /// Each word's first patch.
  [[nodiscard]] SOFTLY_DEVICE uint16_t* bases() const { return shared_memory<uint16_t>(bases_offset); }
  [[nodiscard]] SOFTLY_DEVICE float* patches() const { return shared_memory<float>(patches_offset); }

  /// The index of the first patch in its word from `place` on.
  [[nodiscard]] SOFTLY_DEVICE int patch_at(unsigned place) const {
    return bases()[place / 32] + __popc(patched()[place / 32] & ((1U << place % 32) - 1));
  }

  SOFTLY_DEVICE void apply(Octet& z, unsigned place) const {
    if (patched_offset != 0) {
      uint32_t bits = patched()[place / 32] >> place % 32 & 0xff;
      const float* patch = patches() + patch_at(place);
#pragma unroll 1
      while (bits != 0) {
        const uint32_t lowest = bits & -bits;
        const float value = *patch++;
        unrolled<kOctet>([&](int i) { z[i] = (lowest >> i & 1) != 0 ? value : z[i]; });
        bits ^= lowest;
      }
    }
    if (allowed_offset != 0) {
      const uint32_t bits = shared_memory<uint8_t>(allowed_offset)[place / kOctet];
      unrolled<kOctet>([&](int i) { z[i] = (bits >> i & 1) != 0 ? z[i] : kMinusInfinity; });
    }
  }
};

namespace overlaying {

// In these, `first` is the id at the block's place 0. It is negative if the row starts inside an octet.

/// The copies may still be under way afterwards.
SOFTLY_DEVICE void copy_words(const SamplePlan& plan, const List& words, int first) {
  auto* const to = shared_memory<uint32_t>(plan.streamed.allowed_offset);
  const int count = plan.block_length() / 32;
  const int whole = first % 32 == 0 ? max(0, min(count, int(words.length) - first / 32)) : 0;
#pragma unroll 1
  for (int w = ThisBlock::rank(); w < whole; w += plan.threads)
    __pipeline_memcpy_async(to + w,
                            static_cast<const uint32_t*>(words.data) + (first / 32 + w) * words.stride, 4);
#pragma unroll 4
  for (int w = whole + ThisBlock::rank(); w < count; w += plan.threads)
    to[w] = __funnelshift_r(allowed_word(words, (first >> 5) + w), allowed_word(words, (first >> 5) + w + 1),
                            first);
}

SOFTLY_DEVICE void pack_flags(const SamplePlan& plan, const List& flags, int first, int length) {
  auto* const to = shared_memory<uint8_t>(plan.streamed.allowed_offset);
  const auto* const bytes = static_cast<const uint8_t*>(flags.data) + first;
  const int count = plan.block_length() / kOctet;
  const bool aligned = flags.stride == 1 && first >= 0 && misalignment(bytes, kOctet) == 0;
  const int whole = aligned ? min(count, max(0, length - first) / kOctet) : 0;
#pragma unroll 1
  for (int o = ThisBlock::rank(); o < whole; o += kBatch / 2 * plan.threads) {
    const auto eights = generate<kBatch / 2>([&](int i) {
      return __ldg(reinterpret_cast<const uint2*>(bytes) + min(o + i * plan.threads, whole - 1));
    });
    // The product moves the low bit of each byte into the top four bits.
    const auto nibble = [](uint32_t four) { return __vsetne4(four, 0) * 0x10204080U >> 28; };
    unrolled<kBatch / 2>([&](int i) {
      if (o + i * plan.threads < whole)
        to[o + i * plan.threads] = nibble(eights[i].x) | nibble(eights[i].y) << 4;
    });
  }
#pragma unroll 4
  for (int o = whole + ThisBlock::rank(); o < count; o += plan.threads) {
    const auto eight = generate<kOctet>(
        [&](int i) { return allowed_flag(flags, min(max(first + o * kOctet + i, 0), length - 1)); });
    uint32_t bits = 0;
    unrolled<kOctet>([&](int i) { bits |= eight[i] != 0 ? 1U << i : 0; });
    to[o] = bits;
  }
}

/// Elements of the logits or a dense bias, which are adjacent and of 32 bits at most. An id of -1 gives 0.
template <int N>
SOFTLY_DEVICE Values<float, N> read_at(const List& list, const Values<int, N>& ids) {
  const auto* const halves = static_cast<const uint16_t*>(list.data);
  if (list.dtype == Dtype::f32)
    return generate<N>(
        [&](int i) { return ids[i] >= 0 ? __ldg(static_cast<const float*>(list.data) + ids[i]) : 0; });
  const auto bits = generate<N>([&](int i) -> uint16_t { return ids[i] >= 0 ? __ldg(halves + ids[i]) : 0; });
  return generate<N>([&](int i) {
    return list.dtype == Dtype::f16 ? widen(bit_cast<__half>(bits[i]))
                                    : widen(bit_cast<__nv_bfloat16>(bits[i]));
  });
}

SOFTLY_DEVICE void make_patches(const SampleJob& job, int64_t row, int first, const Overlay& overlay,
                                const detail::Penalties& penalties) {
  constexpr int kThreads = SamplePlan::kMostThreads;
  constexpr int kIds = kBatch / 2;
  const SamplePlan& plan = job.plan;
  const SampleProblem& problem = job.problem;
  const int words = plan.block_length() / 32;
  auto* const tallies = shared_memory<uint32_t>(plan.streamed.maxima_offset);
  auto* const ids_of_patches = reinterpret_cast<int*>(overlay.patches());
  const auto each_of_the_block = [&](auto visit) {
    each_id(problem, row, penalties.idle() ? Role::bias_ids : Role::prompt, Role::bias_ids,
            IdRange{first, plan.block_length()}.within(problem.length), [&](Role role, const auto& ids) {
              unrolled<kIds>([&](int i) {
                if (ids[i] >= 0) visit(role, ids[i], unsigned(ids[i] - first));
              });
            });
  };
  const auto clear = [](uint32_t* to, int count) {
#pragma unroll 1
    for (int i = 4 * ThisBlock::rank(); i < count; i += 4 * kThreads) store_shared(to + i, repeat<4>(0U));
  };

  // Mark the tokens, and give each word room for its patches.
  clear(overlay.patched(), words);
  clear(tallies, plan.streamed.most_patches);
  if (threadIdx.x == 0) header().patches = 0;
  __syncthreads();  // no thread may set a bit before it is cleared
  each_of_the_block(
      [&](Role, int, unsigned place) { atomicOr(overlay.patched() + place / 32, 1U << place % 32); });
  __syncthreads();  // no thread may count bits that others still set
#pragma unroll 1
  for (int w = 4 * ThisBlock::rank(); w < words; w += 4 * kThreads) {
    const auto four = load<4>(overlay.patched() + w);
    const auto counts = generate<4>([&](int i) { return __popc(four[i]); });
    const int total = fold<1>(counts, Plus{})[0];
    int base = total > 0 ? atomicAdd(&header().patches, total) : 0;
    const auto bases = generate<4>([&](int i) { return uint16_t((base += counts[i]) - counts[i]); });
    store_shared(overlay.bases() + w, gather<4>([&](int i) { return bases[i]; }));
  }
  __syncthreads();  // no thread may look for a patch before the bases are written

  // Tally them, and read their logits.
  each_of_the_block([&](Role role, int id, unsigned place) {
    const int patch = overlay.patch_at(place);
    atomicExch(ids_of_patches + patch, id);
    if (role != Role::bias_ids) add_to_tally(tallies + patch, role);
  });
  __syncthreads();  // no thread may read a patch's id or tally before it is whole
  const int count = header().patches;
#pragma unroll 1
  for (int p = ThisBlock::rank(); p < count; p += kIds * kThreads) {
    const auto ids = generate<kIds>(
        [&](int i) { return p + i * kThreads < count ? ids_of_patches[p + i * kThreads] : -1; });
    auto z = read_at(problem.table(Role::logits, row), ids);
    if (__builtin_expect(problem.has(Role::bias), 0)) {
      const auto bias = read_at(problem.table(Role::bias, row), ids);
      unrolled<kIds>([&](int i) { z[i] += bias[i]; });
    }
    unrolled<kIds>([&](int i) {
      if (ids[i] >= 0) ids_of_patches[p + i * kThreads] = __float_as_int(z[i]);
    });
  }

  // Adjust them.
  if (problem.has(Role::bias_ids)) {
    __syncthreads();  // no lane may add to a patch before it has its logit
    const IdRange part = IdRange{first + warp() * plan.part_length, plan.part_length}.within(problem.length);
    add_bias_values(problem, row, part,
                    [&](int id) -> float& { return overlay.patches()[overlay.patch_at(id - first)]; });
  }
  __syncthreads();  // no penalty may come before a bias
#pragma unroll 1
  for (int p = ThisBlock::rank(); p < count; p += kThreads) {
    if (tallies[p] != 0)
      overlay.patches()[p] = penalties.apply(overlay.patches()[p], float(tallies[p] & ~kPrompted));
  }
}

/// All the block's threads call it together.
SOFTLY_DEVICE Overlay make(const SampleJob& job, int64_t row, int first) {
  const SamplePlan& plan = job.plan;
  const SampleProblem& problem = job.problem;
  Overlay overlay{0, 0, plan.streamed.bases_offset, plan.streamed.patches_offset};
  if (problem.has(Role::allowed)) {
    const List allowed = problem.table(Role::allowed, row);
    allowed.dtype == Dtype::boolean ? pack_flags(plan, allowed, first, problem.length)
                                    : copy_words(plan, allowed, first);
    overlay.allowed_offset = plan.streamed.allowed_offset;
  }
  const detail::Penalties penalties = penalties_of(problem, row);
  if (!penalties.idle() || problem.list(Role::bias_ids).length > 0) {
    overlay.patched_offset = plan.streamed.patched_offset;
    make_patches(job, row, first, overlay, penalties);
  }
  await_copies();
  __syncthreads();  // no thread may read the overlay before it is whole, or overwrite a tally with a maximum
  return overlay;
}

}  // namespace overlaying
}  // namespace softly::cuda::sampling
