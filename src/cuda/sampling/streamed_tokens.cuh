// The other way for the sampler's passes to reach a row: a block reads its logits once, and keeps only the
// maximum of each cell of 16. A later pass reads again just the cells whose maximum matters to it.
#pragma once

#include "cuda/sampling/estimate.cuh"
#include "cuda/sampling/overlay.cuh"

namespace softly::cuda::sampling {

/// Two octets. Cell c is lane c % kWarp's in turn c / kWarp, and its octets lie half a turn apart.
using Cell = Values<float, StreamedPlan::kCell>;

/// The places of a cell's octets in the block.
struct Places {
  int at[2];

  static SOFTLY_DEVICE Places of(int turn, int lane) {
    const int first = turn * StreamedPlan::kTurn + lane * kOctet;
    return {{first, first + StreamedPlan::kTurn / 2}};
  }
  static SOFTLY_DEVICE Places of_cell(unsigned cell) { return of(int(cell / kWarp), int(cell % kWarp)); }

  /// That of the cell's item i.
  [[nodiscard]] SOFTLY_DEVICE int of(int i) const { return (i < kOctet ? at[0] : at[1] - kOctet) + i; }
};

/// Turns places into z. Places count from an aligned pack, so a row may start a few places in.
struct CellReader {
  template <class T>
  using Raw = Values<Pack<T, kOctet>, 2>;

  const void* logits;  // the row's
  const void* bias;    // null, or aligned as the logits are
  int first;           // the id at place 0
  int length;
  Dtype dtype;
  Dtype bias_dtype;
  bool raw;
  Overlay overlay;

  template <class T>
  [[nodiscard]] SOFTLY_DEVICE Raw<T> fetch(const void* row, Places places) const {
    return generate<2>([&](int half) {
      const int id = first + places.at[half];
      const T* const address = static_cast<const T*>(row) + id;
      if (id >= 0 && id + kOctet <= length) {
        return bit_cast<Pack<T, kOctet>>(generate<sizeof(T) / 2>(
            [&](int i) { return __ldg(reinterpret_cast<const uint4*>(address) + i); }));
      }
      return gather<kOctet>([&](int i) {
        return unsigned(id + i) < unsigned(length) ? __ldg(address + i) : round_to<T>(kMinusInfinity);
      });
    });
  }

  template <class T>
  static SOFTLY_DEVICE Values<Octet, 2> widened(const Raw<T>& packs) {
    return generate<2>([&](int half) { return widen(packs[half]); });
  }

  [[nodiscard]] SOFTLY_DEVICE Values<Octet, 2> read(const void* row, Dtype type, Places places) const {
    return type == Dtype::f32   ? widened(fetch<float>(row, places))
           : type == Dtype::f16 ? widened(fetch<__half>(row, places))
                                : widened(fetch<__nv_bfloat16>(row, places));
  }

  [[nodiscard]] SOFTLY_DEVICE Cell overlaid(Values<Octet, 2> z, Places places) const {
    if ((overlay.allowed_offset | overlay.patched_offset) != 0)
      unrolled<2>([&](int half) { overlay.apply(z[half], places.at[half]); });
    return generate<Cell::kCount>([&](int i) { return z[i / kOctet][i % kOctet]; });
  }
};

/// All passes but the first share this one copy of the code.
static __device__ __noinline__ Cell read_cell(CellReader reader, Places places) {
  auto z = reader.read(reader.logits, reader.dtype, places);
  const auto update = [&](auto value) {
    unrolled<Cell::kCount>([&](int i) { z[i / kOctet][i % kOctet] = value(i / kOctet, i % kOctet); });
  };
  if (reader.raw) update([&](int half, int i) { return larger(kMinusInfinity, z[half][i]); });
  if (reader.bias) {
    const auto bias = reader.read(reader.bias, reader.bias_dtype, places);
    update([&](int half, int i) { return z[half][i] + bias[half][i]; });
  }
  return reader.overlaid(z, places);
}

/// An index into registers, by a tree of choices.
template <int N>
SOFTLY_DEVICE float pick(const Values<float, N>& z, int index) {
  if constexpr (N == 1) {
    return z[0];
  } else {
    return pick(generate<N / 2>([&](int i) { return (index & N / 2) != 0 ? z[i + N / 2] : z[i]; }), index);
  }
}

/// Row says what each function does.
class StreamedTokens {
  static constexpr int kThreads = SamplePlan::kMostThreads;

 public:
  static constexpr bool kStreams = true;

  SOFTLY_DEVICE StreamedTokens(const SampleJob& job, int64_t row, int part, bool /*holds_all*/)
      : estimate(job.plan, 0), job_(job), row_(row) {
    const List logits = job.problem.table(Role::logits, row);
    const int lead = misalignment(logits.data) >> (logits.dtype == Dtype::f32 ? 2 : 1);
    reader_ = {logits.data,
               job.problem.table(Role::bias, row).data,
               (part - warp()) * job.plan.part_length - lead,
               job.problem.length,
               logits.dtype,
               job.problem.list(Role::bias).dtype,
               false,
               {}};
  }

  template <class Meanwhile>
  SOFTLY_DEVICE void open(Meanwhile meanwhile) {
#pragma unroll 1
    for (int turn = 0; turn < min(job_.plan.streamed.prefetched_turns, turns()); ++turn)
      prefetch_turn(warp() * turns() + turn);
    if (threadIdx.x == 0) header().listed_cells = 0;
    if (job_.plan.streamed.defers) {
      const Values<int, 1> id{lane() * (reader_.length / kWarp)};
      glimpse_ = overlaying::read_at(job_.problem.table(Role::logits, row_), id)[0];
    }
    meanwhile();
    if (job_.problem.has(Role::allowed) || has_patches(job_.problem))
      reader_.overlay = overlaying::make(job_, row_, reader_.first);
  }

  /// Whether a few logits from across the row all lie this close together. It is only a guess at the rest.
  [[nodiscard]] SOFTLY_DEVICE bool looks_flat(float range) const {
    const uint32_t level = detail::level_of(glimpse_);
    return detail::logit_at(warp_max(level)) - detail::logit_at(warp_min(level)) < range;
  }

  SOFTLY_DEVICE void reopen_raw() {
    reader_.raw = true;
    reader_.bias = nullptr;
    reader_.overlay = {};
    __syncthreads();  // no warp may overwrite its maxima while another still reads them
  }

  [[nodiscard]] SOFTLY_DEVICE Survey survey(const Questions& questions) {
    estimate = WeightEstimate(job_.plan, questions.temperature);
    if (reader_.raw || reader_.bias) {
      return survey_by([](Places) { return 0; },
                       [&](int /*fetched*/, Places places) { return read_cell(reader_, places); });
    }
    const auto in = [&](auto type) {
      using T = decltype(type);
      return survey_by([&](Places places) { return reader_.fetch<T>(reader_.logits, places); },
                       [&](const auto& packs, Places places) {
                         return reader_.overlaid(CellReader::widened(packs), places);
                       });
    };
    return reader_.dtype == Dtype::f32   ? in(0.F)
           : reader_.dtype == Dtype::f16 ? in(__half{})
                                         : in(__nv_bfloat16{});
  }

  /// A lane first notes its cells in a bit mask, so the warp hardly diverges, and can prefetch the next.
  template <class Body>
  SOFTLY_DEVICE void each_from(float floor, Body body) const {
#pragma unroll 1
    for (int left = turns(), first = own_cell(); left > 0; left -= 32, first += 32 * kWarp) {
      uint32_t noted = 0;
#pragma unroll 4
      for (int i = 0; i < min(left, 32); ++i)
        noted |= widen(maxima()[first + i * kWarp]) >= fmaxf(floor, kLowest<float>) ? 1U << i : 0;
      const auto next = [&] { return Places::of_cell(first + (__ffs(int(noted)) - 1) * kWarp); };
#pragma unroll 1
      while (noted != 0) {
        const Places places = next();
        noted &= noted - 1;
        if (noted != 0) unrolled<2>([&](int half) { prefetch_place(next().at[half]); });
        Cell z = read_cell(reader_, places);
#pragma unroll 1
        for (int i = 0; i < Cell::kCount; i += kOctet) {
          unrolled<2>([&](int q) {
            body(generate<4>([&](int k) { return z[4 * q + k]; }), reader_.first + places.of(i) + 4 * q);
          });
          unrolled<kOctet>([&](int k) { z[k] = z[k + kOctet]; });
        }
      }
    }
  }

  template <class Set, class Body>
  SOFTLY_DEVICE void each_in(const Set& set, Body body) {
    each_listed(set.floor(), [&](Places places) {
      const Cell cell = read_cell(reader_, places);
      each_passing(
          cell, [&](float z, int i) { return set.has(z, reader_.first + places.of(i)); },
          [&](int i) { body(pick(cell, i), reader_.first + places.of(i)); });
    });
  }

  template <class Body>
  SOFTLY_DEVICE void in_order(int part, int first, Body body) const {
    const int begin = part % (kThreads / kWarp) * job_.plan.part_length;
    const int end = begin + job_.plan.part_length;
    bool goes_on = true;
#pragma unroll 1
    for (int start = begin + first; start < end && goes_on; start += 4 * kThreads) {
      const int place = start + 4 * ThisBlock::rank();
      prefetch_place(place + 4 * kThreads);
      goes_on = body(place < end ? quad_at(place) : no_tokens<4>(), reader_.first + place);
    }
  }

  template <class Body>
  SOFTLY_DEVICE void visit(int id, Body body) const {
    const int place = id - reader_.first;
    if (threadIdx.x == 0 && place >= 0 && place < job_.plan.block_length())
      body(pick(quad_at(place & -4), place));
  }

  WeightEstimate estimate;

 private:
  [[nodiscard]] SOFTLY_DEVICE int turns() const {
    return int(unsigned(job_.plan.part_length) / StreamedPlan::kTurn);
  }
  [[nodiscard]] SOFTLY_DEVICE int own_cell() const { return warp() * turns() * kWarp + lane(); }

  /// They are rounded up, so they may only make a pass read more.
  [[nodiscard]] SOFTLY_DEVICE __nv_bfloat16* maxima() const {
    return shared_memory<__nv_bfloat16>(job_.plan.streamed.maxima_offset);
  }

  [[nodiscard]] SOFTLY_DEVICE Quad quad_at(int place) const {
    const Cell z = read_cell(reader_, {{place & -kOctet, place & -kOctet}});
    return generate<4>([&](int i) { return (place & 4) != 0 ? z[4 + i] : z[i]; });
  }

  [[nodiscard]] SOFTLY_DEVICE int element_size() const { return reader_.dtype == Dtype::f32 ? 4 : 2; }

  SOFTLY_DEVICE void prefetch_place(int place) const {
    const int id = reader_.first + place;
    if (unsigned(id) < unsigned(reader_.length))
      prefetch(static_cast<const char*>(reader_.logits) + id * element_size());
  }

  SOFTLY_DEVICE void prefetch_turn(int turn) const {
    const int place = lane() * (reader_.dtype == Dtype::f32 ? kLineBytes / 4 : kLineBytes / 2);
    if (place < StreamedPlan::kTurn) prefetch_place(turn * StreamedPlan::kTurn + place);
  }

  /// The next cell is on its way while `decode(fetched, places)` gives this one's z.
  template <class Fetch, class Decode>
  SOFTLY_DEVICE Survey survey_by(Fetch fetch, Decode decode) {
    Survey found{no_tokens<4>(), kInfinity<float>};
    const int ahead = job_.plan.streamed.prefetched_turns;
    const int end = (warp() + 1) * turns();
    auto next = fetch(Places::of_cell(own_cell()));
#pragma unroll 1
    for (int turn = warp() * turns(); turn < end; ++turn) {
      const Cell z = decode(next, Places::of(turn, lane()));
      if (turn + 1 < end) next = fetch(Places::of(turn + 1, lane()));
      if (turn + ahead < end) prefetch_turn(turn + ahead);
      const auto tops = generate<2>([&](int half) {
        return fold<1>(generate<kOctet>([&](int i) { return z[half * kOctet + i]; }), larger_or_nan)[0];
      });
      // The four groups take turns, so that neighbouring octets are in different ones.
      found.tops = {{found.tops[2], found.tops[3], larger_or_nan(found.tops[0], tops[0]),
                     larger_or_nan(found.tops[1], tops[1])}};
      const float top = larger(tops[0], tops[1]);
      maxima()[turn * kWarp + lane()] = __float2bfloat16_ru(top);
      if (estimate.is_wanted()) estimate.add(turn, z, top);
    }
    // A part of one turn fills only two groups.
    if (warp() % 2 == 1) found.tops = {{found.tops[2], found.tops[3], found.tops[0], found.tops[1]}};
    return found;
  }

  /// Of four packs of maxima, kThreads apart from pack `first` on, those that reach `floor`. Bit 4p + i / 2 +
  /// 16 (i % 2) is for item i of pack p.
  [[nodiscard]] SOFTLY_DEVICE uint32_t reaching(int first, __nv_bfloat16 floor) const {
    uint32_t bits = 0;
    unrolled<4>([&](int p) {
      if (first + p * kThreads >= turns() * kThreads / 8) return;
      const auto pack = load<8>(maxima() + 8 * (first + p * kThreads));
      unrolled<4>([&](int w) {
        bits |= __hge2_mask(bit_cast<__nv_bfloat162>(pack.word[w]), __bfloat162bfloat162(floor)) &
                0x10001U << (4 * p + w);
      });
    });
    return bits;
  }

  /// Calls `body(places)` for the block's cells that reach `floor`. The likely tokens have low ids, so the
  /// cells go through a list that deals them out evenly.
  template <class Body>
  SOFTLY_DEVICE void each_listed(float floor, Body body) {
    constexpr int kRoom = StreamedPlan::kListedCells;
    auto* const list = shared_memory<uint16_t>(job_.plan.streamed.list_offset);
    const __nv_bfloat16 rounded = __float2bfloat16_ru(floor);
#pragma unroll 1
    for (int pack = 0; pack < turns() * kThreads / 8; pack += 8 * kThreads) {
      const int first = pack + ThisBlock::rank();
      uint64_t noted = reaching(first, rounded) | uint64_t{reaching(first + 4 * kThreads, rounded)} << 32;
      int place = noted != 0 ? atomicAdd(&header().listed_cells, __popcll(noted)) : 0;
      int end = 0;
#pragma unroll 1
      do {
#pragma unroll 1
        for (; noted != 0 && place < listed_ + kRoom; noted &= noted - 1) {
          const int bit = __ffsll(int64_t(noted)) - 1;
          list[place++ - listed_] =
              8 * (first + (bit / 32 * 4 + bit % 16 / 4) * kThreads) + bit % 4 * 2 + bit / 16 % 2;
        }
        __syncthreads();  // no thread may read the list or its length before they are whole
        end = header().listed_cells;
        const int count = min(end - listed_, kRoom);
#pragma unroll 1
        for (int i = ThisBlock::rank(); i < count; i += kThreads) body(Places::of_cell(list[i]));
        listed_ += count;
        __syncthreads();  // no thread may add to the list while another still reads it
      } while (listed_ < end);
    }
  }

  const SampleJob& job_;
  int64_t row_;
  CellReader reader_;
  float glimpse_ = 0;
  int listed_ = 0;  // the cells that all passes so far have read
};

}  // namespace softly::cuda::sampling
