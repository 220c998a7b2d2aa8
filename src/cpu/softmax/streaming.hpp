// Two ways to write a whole result with non-temporal stores, although its rows are not aligned.
#pragma once

#include "cpu/rows/passes.hpp"
#include "cpu/softmax/tuning.hpp"

namespace softly::cpu::SOFTLY_ISA {

/// Whether 4K aliasing would stall a loop that stores from `to` on and loads from `from` on.
SOFTLY_INLINE bool aliases(const void* to, const void* from) {
  constexpr uintptr_t kPage = 4 * tuning::kKiB;
  const uintptr_t apart = reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from);
  return (apart + tuning::softmax::kAliasBytes - 1) % kPage < 2 * tuning::softmax::kAliasBytes;
}

/// Runs the start of `write` alone, if it would alias the loads from `beside` on that share its loop.
template <class Source, class Out>
SOFTLY_INLINE void give_head_start(Write<Source, Out>& write, const void* beside) {
  if (!write.streams || !aliases(write.to, beside)) return;
  const int ahead = int(smaller<int64_t>(tuning::softmax::kHeadStartBytes / sizeof(Out), write.end));
  sweep_from(0, ahead, Along<Work<Out>>{}, write);
  write.skip(ahead);
}

/// For long rows. An ordinary store among non-temporal ones waits for its cache line and holds them all up.
/// So the partial vector at the tail of a piece is held back, and stored whole with the head of the next.
template <class Out>
class TailJoiner {
 public:
  /// `buffer` has room for a vector.
  SOFTLY_INLINE explicit TailJoiner(Out* buffer) : buffer_(buffer) {}

  /// Takes over both ends of a pass, and leaves it the aligned middle to stream.
  template <class Source>
  SOFTLY_INLINE void stream(Write<Source, Out>& write) {
    const int head = write.misaligned_head();
    if (count_ > 0 && to_ + count_ == write.to && head <= write.end) {
      store(buffer_ + count_, First{head}, write.source.get(0, First{head}));
      Stored<Out> joined;
      __builtin_memcpy(&joined, buffer_, sizeof joined);
      store_non_temporal(to_, joined);
      write.skip(head);
    } else {
      finish();
      write.align();
    }
    write.streams = true;
    count_ = int(write.end & (kLanes<Out> - 1));
    write.end -= count_;
    to_ = write.to + write.start + write.end;
    if (count_ > 0) store(buffer_, Whole{}, write.source.get(write.start + write.end, First{count_}));
  }

  SOFTLY_INLINE void finish() const {
    if (count_ > 0) copy_lanes<Out, kLanes<Out> / 2>(to_, buffer_, count_);
  }

 private:
  Out* buffer_;
  Out* to_ = nullptr;  // where the elements that are held back belong
  int count_ = 0;
};

/// Software write-combining, for short rows. Only whole cache lines can bypass the cache, and a burst of them
/// stalls the core. So results collect in a buffer that is aligned as their destination is, and leave it a
/// few lines at a time during other work.
class WriteCombiner {
 public:
  /// `buffer` is aligned to a cache line, and two lines longer than the most that is committed at once.
  SOFTLY_INLINE WriteCombiner(void* to, void* buffer)
      : to_(static_cast<char*>(to)),
        buffer_(static_cast<char*>(buffer)),
        sent_(int64_t(reinterpret_cast<uintptr_t>(to) % kLine)),
        filled_(sent_) {}

  /// Where to put the next results, before committing them.
  SOFTLY_INLINE void* open() {
    send(filled_);
    const int64_t unfinished_line = filled_ / kLine * kLine;
    if (unfinished_line > 0) __builtin_memcpy(buffer_, buffer_ + unfinished_line, kLine);
    sent_ -= unfinished_line;
    filled_ -= unfinished_line;
    return buffer_ + filled_;
  }

  SOFTLY_INLINE void commit(int64_t bytes) {
    filled_ += bytes;
    if (sent_ % kLine != 0 && filled_ >= kLine)
      copy_up_to(kLine);  // the first line starts with others' bytes
  }

  /// Sends whole lines, until `bytes` have gone or none is left.
  SOFTLY_INLINE void send(int64_t bytes) {
    for (; bytes > 0 && sent_ + kLine <= filled_; bytes -= kLine, sent_ += kLine, to_ += kLine) {
#pragma GCC unroll 4
      for (int i = 0; i < kLine; i += kVectorBytes) {
        store_non_temporal(to_ + i, load(reinterpret_cast<const float*>(buffer_ + sent_ + i), Whole{}));
      }
    }
  }

  /// Sends a few lines early, if they would alias the loads from `beside` on of the loop that sends the rest.
  SOFTLY_INLINE void give_head_start(const void* beside) {
    if (aliases(to_, beside)) send(tuning::softmax::kHeadStartBytes);
  }

  SOFTLY_INLINE void finish() {
    send(filled_);
    copy_up_to(filled_);
  }

 private:
  static constexpr int kLine = kCacheLine;

  SOFTLY_INLINE void copy_up_to(int64_t end) {
    copy_lanes<char, kLine / 2>(to_, buffer_ + sent_, int(end - sent_));
    to_ += end - sent_;
    sent_ = end;
  }

  char* to_;  // where buffer_[sent_] goes
  char* buffer_;
  int64_t sent_;
  int64_t filled_;
};

}  // namespace softly::cpu::SOFTLY_ISA
