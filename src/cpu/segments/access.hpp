// Reads and writes some heads of a segment's items as vectors: in place where it can, and else through a
// copy. Lane l holds head l % vector_heads of the vector's item l / vector_heads.
#pragma once

#include "cpu/segments/job.hpp"
#include "cpu/simd/memory.hpp"

namespace softly::cpu::SOFTLY_ISA::segments {

/// A piece's vectors are added one by one, and this is the longest serial sum that the error bound allows.
constexpr int kPieceVectors = 32;

/// A gather prefetches this many items ahead.
constexpr int kPrefetchItems = 24;

/// The vectors of a piece, where they lie or in a copy.
template <class T>
struct Vectors {
  T* data;
  int64_t pitch;
};

template <class T>
class ItemAccess {
 public:
  SOFTLY_INLINE ItemAccess(const SegmentJob& job, core::Operand operand, int64_t set)
      : segments_(job.problem.segments),
        data_(static_cast<T*>(job.problem.pass.array[operand].data)),
        stride_(job.problem.pass.dims[0].stride[operand]),
        vector_heads_(job.vector_heads),
        width_(int(smaller<int64_t>(vector_heads_, job.problem.heads - set * vector_heads_))) {
    for (int head = 0; head < width_; ++head) {
      heads_[head] = job.problem.pass.row_offset(operand, set * vector_heads_ + head);
      adjacent_ = adjacent_ && heads_[head] == heads_[0] + head;
    }
    direct_ = adjacent_ && width_ == vector_heads_ && !segments_.order.given() &&
              (vector_heads_ == kLanes<T> || stride_ == vector_heads_);
    pitch_ = stride_ * (kLanes<T> / vector_heads_);
  }

  /// Where the piece that starts at position `first` is to be written, before put().
  [[nodiscard]] SOFTLY_INLINE Vectors<T> room(int64_t first) {
    return direct_ ? Vectors<T>{data_ + heads_[0] + first * stride_, pitch_} : Vectors<T>{copy_, kLanes<T>};
  }

  [[nodiscard]] SOFTLY_INLINE Vectors<T> get(int64_t first, int count) {
    if (!direct_) copy<true>(first, count);
    return room(first);
  }

  SOFTLY_INLINE void put(int64_t first, int count) {
    if (!direct_) copy<false>(first, count);
  }

 private:
  template <bool kIn>
  [[gnu::noinline]] void copy(int64_t first, int count) {
    const auto move = [](T& lane, T& element) { kIn ? lane = element : element = lane; };
    if (width_ == 1) {
      each_item(first, count, [&](T* lanes, T* item) { move(*lanes, *item); });
    } else if (adjacent_) {
      each_item(first, count, [width = width_](T* lanes, T* item) {
        copy_lanes<T, kLanes<T>>(kIn ? lanes : item, kIn ? item : lanes, width);
      });
    } else {
      each_item(first, count, [&](T* lanes, T* item) {
        for (int head = 0; head < width_; ++head) move(lanes[head], item[heads_[head] - heads_[0]]);
      });
    }
  }

  /// Visits each item's lanes in the copy, with its first head. The loops read only locals, which no store
  /// can change.
  SOFTLY_INLINE void each_item(int64_t first, int count, auto visit) {
    const core::Counts order = segments_.order;
    T* const start = data_ + heads_[0];
    const int64_t stride = stride_;
    const int64_t last = segments_.items - 1;
    const int64_t vector_heads = vector_heads_;
    const auto gather = [&](const auto* items) {
      for (int i = 0; i < count; ++i) {
        prefetch_line(start + items[smaller(first + i + kPrefetchItems, last) * order.stride] * stride, 0);
        visit(copy_ + i * vector_heads, start + items[(first + i) * order.stride] * stride);
      }
    };
    if (order.array.dtype == Dtype::i32) return gather(static_cast<const int32_t*>(order.array.data));
    if (order.given()) return gather(static_cast<const int64_t*>(order.array.data));
    for (int i = 0; i < count; ++i) visit(copy_ + i * vector_heads, start + (first + i) * stride);
  }

  const core::Segments& segments_;
  T* data_;
  int64_t stride_;
  int64_t pitch_;
  int vector_heads_;
  int width_;  // the heads that exist
  bool adjacent_ = true;
  bool direct_;
  int64_t heads_[kLanes<T>]{};
  T copy_[kPieceVectors * kLanes<T>]{};
};

}  // namespace softly::cpu::SOFTLY_ISA::segments
