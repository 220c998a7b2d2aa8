// Gives the sampler a row's z, after the bias, penalties and mask, as adjacent floats: the logits themselves
// where it can, and else a copy that is staged in a buffer.
#pragma once

#include "core/sampling/problem.hpp"
#include "cpu/rows/staging.hpp"
#include "cpu/sampling/math.hpp"
#include "cpu/sampling/tuning.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

using core::Role;
using tuning::sampling::kPieceLength;
using tuning::sampling::kTileLength;

/// Which values of a row to read.
struct Reading {
  int64_t row;
  bool raw;  // the logits, without bias, penalties or mask
  detail::Penalties penalties;
};

/// The tokens with begin <= id < end.
struct IdRange {
  int32_t begin;
  int32_t end;

  [[nodiscard]] int32_t count() const { return end - begin; }
};

class Reader {
 public:
  /// `part` starts at a whole tile, and `buffer` holds `capacity` floats, which is whole tiles too.
  Reader(const core::SampleProblem& problem, IdRange part, float* buffer, int32_t capacity)
      : problem_(&problem), part_(part), buffer_(buffer), capacity_(capacity) {}

  void open(const Reading& reading) {
    const auto uses = [&](Role role) { return !reading.raw && problem_->has(role); };
    const core::List& logits = problem_->list(Role::logits);
    reading_ = reading;
    biased_ = uses(Role::bias);
    biased_by_ids_ = uses(Role::bias_ids);
    masked_ = uses(Role::allowed);
    penalised_ = !reading.raw && problem_->penalised_ids > 0 && !reading.penalties.idle();
    const bool direct = is_raw() && logits.dtype == Dtype::f32 && logits.stride == 1;
    direct_ = direct ? problem_->row_start<const float>(Role::logits, reading.row) : nullptr;
    staged_ = {0, 0};
  }

  /// Whether the values are the logits, whatever the reading asked for.
  [[nodiscard]] bool is_raw() const { return !biased_ && !biased_by_ids_ && !masked_ && !penalised_; }

  /// The values of `count` tokens from `first` on, which lie in one tile. -inf follows the row's end, up to a
  /// whole piece. They last until the next read. Reading in order stages each token once at most.
  [[nodiscard]] SOFTLY_INLINE const float* read(int32_t first, int32_t count) {
    if (direct_ && first + count <= part_.end) return direct_ + first;
    if (first < staged_.begin || first >= staged_.end) stage_around(first);
    return buffer_ + (first - staged_.begin);
  }

 private:
  using Tally [[gnu::may_alias]] = uint32_t;  // twice a token's count in the history, plus 1 if in the prompt

  [[gnu::noinline]] void stage_around(int32_t token) {
    const bool is_quick = is_raw() && problem_->list(Role::logits).stride == 1;
    const int32_t length = is_quick ? kTileLength : capacity_;
    const int32_t begin = token - (token - part_.begin) % length;
    staged_ = {begin, smaller(begin + length, part_.end)};
    const int32_t padded = core::round_up(staged_.count(), kPieceLength);

    // The tallies lie where the values will, and each tile of values replaces its own.
    if (penalised_) {
      __builtin_memset(buffer_, 0, padded * sizeof(Tally));
      auto* const tallies = reinterpret_cast<Tally*>(buffer_);
      for_each_id(table_of(Role::prompt), staged_, [=](int64_t /*i*/, int32_t at) { tallies[at] |= 1; });
      for (const core::List& table : {table_of(Role::history), table_of(Role::drafts)})
        for_each_id(table, staged_, [=](int64_t /*i*/, int32_t at) { tallies[at] += 2; });
    }
    for (int32_t first = begin; first < staged_.end; first += kTileLength) {
      stage_tile({first, smaller(first + kTileLength, staged_.end)}, buffer_ + (first - begin));
    }
    for (int32_t i = staged_.count(); i < padded; ++i) buffer_[i] = kMinusInfinity;
  }

  [[nodiscard]] core::List table_of(Role role) const { return problem_->table(role, reading_.row); }

  /// Calls visit(its index in the table, its place in the range) for each id in a range.
  template <class Visit>
  SOFTLY_INLINE static void for_each_id(const core::List table, IdRange range, Visit visit) {
    const auto visit_all = [&](const auto* ids) {
      for (int64_t i = 0; i < table.length; ++i) {
        const uint64_t place = uint64_t(ids[i * table.stride]) - range.begin;
        if (place < uint64_t(range.count())) visit(i, int32_t(place));
      }
    };
    table.dtype == Dtype::i32 ? visit_all(static_cast<const int32_t*>(table.data))
                              : visit_all(static_cast<const int64_t*>(table.data));
  }

  /// Every step works on whole vectors, so the lanes past the tile's end hold anything afterwards.
  void stage_tile(IdRange tile, float* to) const {
    alignas(kCacheLine) float unpenalised[kTileLength];
    float* const z = penalised_ ? unpenalised : to;
    gather(Role::logits, tile, z);
    if (biased_) add_bias(tile, z);
    if (biased_by_ids_) add_bias_values(tile, z);
    if (penalised_) penalise(tile.count(), z, to);
    if (masked_) {
      problem_->list(Role::allowed).dtype == Dtype::boolean ? mask_by_flags(tile, to)
                                                            : mask_by_words(tile, to);
    }
  }

  void gather(Role role, IdRange tile, float* to) const {
    const core::List& list = problem_->list(role);
    const int64_t start = problem_->row_offset(role, reading_.row) + tile.begin * list.stride;
    store(to + (tile.count() - 1) / kWidth * kWidth, Whole{}, Floats{});
    if (list.dtype == Dtype::f64) {
      const double* const from = static_cast<const double*>(list.data) + start;
      for (int32_t i = 0; i < tile.count(); ++i) to[i] = float(from[i * list.stride]);
    } else {
      const Rect rect{.offset = start,
                      .line = 0,
                      .column = 0,
                      .lines = 1,
                      .columns = tile.count(),
                      .line_stride = 0,
                      .column_stride = list.stride};
      with_elements<float>(list, [&](auto* data) { gather_rect(data + start, rect, {to, kTileLength}); });
    }
  }

  void add_bias(IdRange tile, float* z) const {
    alignas(kCacheLine) float bias[kTileLength];
    gather(Role::bias, tile, bias);
    for (int32_t i = 0; i < tile.count(); i += kWidth) {
      store(z + i, Whole{}, load(z + i, Whole{}) + load(bias + i, Whole{}));
    }
  }

  void add_bias_values(IdRange tile, float* z) const {
    const core::List values = table_of(Role::bias_values);
    for_each_id(table_of(Role::bias_ids), tile,
                [&](int64_t i, int32_t at) { z[at] += float(core::read_real(values, i * values.stride)); });
  }

  void penalise(int32_t count, const float* from, float* tallies_then_z) const {
    const detail::Penalties penalties = reading_.penalties;
    for (int32_t i = 0; i < count; i += kWidth) {
      const auto tallies = Bits<Floats>(load(tallies_then_z + i, Whole{}));
      Floats z = load(from + i, Whole{});
      if (any_nonzero(Ints(tallies))) {
        z = tallies != 0 ? penalties.apply<VectorMath>(z, __builtin_convertvector(Ints(tallies >> 1), Floats))
                         : z;
      }
      store(tallies_then_z + i, Whole{}, z);
    }
  }

  void mask_by_flags(IdRange tile, float* z) const {
    const int64_t stride = problem_->list(Role::allowed).stride;
    const uint8_t* const flags =
        problem_->row_start<const uint8_t>(Role::allowed, reading_.row) + tile.begin * stride;
    int32_t i = 0;
    for (; stride == 1 && i + kWidth <= tile.count(); i += kWidth) {
      store(z + i, Whole{}, select_by_flags(flags + i, load(z + i, Whole{}), splat(kMinusInfinity)));
    }
    for (; i < tile.count(); ++i) {
      const float choices[] = {kMinusInfinity, z[i]};  // a branch would be mispredicted
      z[i] = choices[flags[i * stride] != 0];
    }
  }

  void mask_by_words(IdRange tile, float* z) const {
    const core::List table = problem_->list(Role::allowed);
    const auto* const words = problem_->row_start<const int32_t>(Role::allowed, reading_.row);
    for (int32_t i = 0; i < tile.count(); i += kWidth) {
      const auto id = uint32_t(tile.begin + i);
      const int32_t bits = id / 32 < table.length ? words[id / 32 * table.stride] >> id % 32 : 0;
      store(z + i, Whole{}, (kLaneBits & bits) != 0 ? load(z + i, Whole{}) : splat(kMinusInfinity));
    }
  }

  const core::SampleProblem* problem_;
  IdRange part_;
  float* buffer_;
  int32_t capacity_;
  Reading reading_{};
  bool biased_ = false;
  bool biased_by_ids_ = false;
  bool masked_ = false;
  bool penalised_ = false;
  const float* direct_ = nullptr;
  IdRange staged_{};
};

}  // namespace softly::cpu::SOFTLY_ISA::sampling
