// The passes over a row. One thread runs them, or each of several runs them on a part. They add only
// integers, so the parts change no result.
#pragma once

#include "cpu/sampling/blocks.hpp"
#include "cpu/sampling/plan.hpp"
#include "cpu/sampling/window.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

/// Calls work(share) on each of the team's threads.
template <class Function>
void share_tasks(const Team& team, int64_t tasks, const Function& work) {
  const ShareFunction call = [](const void* context, const Share& share) noexcept {
    (*static_cast<const Function*>(context))(share);
  };
  run_shares(team, tasks, call, &work);
}

/// What a pass found of the tokens in a range of keys.
struct Findings {
  uint64_t above;   // the amount of those above it
  uint64_t inside;  // the amount of those in it
  bool listed;      // they are the row's candidates; if not, they are too many, and are in its histogram
};

/// One thread's run of blocks, and what the latest pass found there.
struct Part {
  Ids ids;
  Window window;
  Candidates candidates;
  float max;
  bool has_nan;
  Findings findings;

  [[nodiscard]] int32_t first_block() const { return ids.begin / kBlock; }
  [[nodiscard]] int32_t end_block() const { return core::ceil_div(ids.end, kBlock); }
  [[nodiscard]] SOFTLY_INLINE const float* read(int32_t block) { return window.read(block * kBlock, kBlock); }

  /// Moves the candidates to a histogram of `range`.
  template <class Measure>
  void spill(const Measure& measure, Range range) {
    const Histogram histogram(candidates.bins, range);
    if (findings.listed) histogram.clear();
    findings.listed = false;
    measure.prepare(candidates);
    findings.inside += candidates.total<Measure>();
    for (int32_t i = 0; i < candidates.size; ++i)
      histogram.add(candidates.keys[i], Measure::of(candidates.values[i]));
    candidates.size = 0;
  }
};

static_assert(sizeof(Part) <= kPartStateBytes);

class Row {
 public:
  /// Takes the scratch of `thread`, or that of all threads if they share each row.
  Row(const SampleJob& job, int thread) : job_(job), scratch_(job.scratch + thread * job.plan.thread_bytes) {
    const SamplePlan& plan = job.plan;
    std::byte* const tables = job.scratch + plan.threads * plan.thread_bytes + thread * plan.table_bytes;
    sums_ = reinterpret_cast<uint64_t*>(tables);
    maxima_ = reinterpret_cast<float*>(tables + plan.maxima_offset);
    for (int p = 0; p < plan.parts; ++p) {
      const Ids ids{p * plan.part_length, smaller((p + 1) * plan.part_length, length())};
      const Candidates candidates{region<RankKey>(p, plan.keys_offset),
                                  region<float>(p, plan.values_offset),
                                  region<uint16_t>(p, plan.survivors_offset),
                                  region<uint64_t>(p, plan.bins_offset),
                                  plan.capacity,
                                  0};
      part(p) = {ids,        {job.problem, ids, region<float>(p, plan.window_offset), plan.window},
                 candidates, 0,
                 false,      {}};
    }
  }

  [[nodiscard]] const SampleJob& job() const { return job_; }
  [[nodiscard]] int32_t length() const { return job_.problem.length; }
  [[nodiscard]] int32_t blocks() const { return job_.plan.blocks; }

  void open(const Reading& reading) const {
    for (int p = 0; p < job_.plan.parts; ++p) part(p).window.open(reading);
  }
  [[nodiscard]] bool is_raw() const { return part(0).window.is_raw(); }

  /// As Window::read(), on the calling thread.
  [[nodiscard]] const float* read(int32_t first, int32_t count) const {
    return part(first / job_.plan.part_length).window.read(first, count);
  }

  /// The first pass, which all the others need.
  void find_maxima() {
    on_each_part([maxima = maxima_](Part& part) {
      Floats canary{};
      float max = kMinusInfinity;
      for (int32_t block = part.first_block(), end = part.end_block(); block < end; ++block) {
        maxima[block] = block_max(part.read(block), canary);
        max = larger(maxima[block], max);
      }
      part.max = max;
      part.has_nan = __builtin_isnan(fold(canary, Add{})[0]);
    });
    max_ = kMinusInfinity;
    has_nan_ = false;
    for (int p = 0; p < job_.plan.parts; ++p) {
      max_ = larger(part(p).max, max_);
      has_nan_ |= part(p).has_nan;
    }
  }

  [[nodiscard]] float max() const { return max_; }
  [[nodiscard]] float max_of(int32_t block) const { return maxima_[block]; }
  [[nodiscard]] bool has_nan() const { return has_nan_; }

  /// The keys from `least` up.
  [[nodiscard]] Range from(RankKey least) const { return {least, detail::rank_key(max_, 0)}; }

  /// Each block's amount, as the latest of the two passes below left it.
  [[nodiscard]] uint64_t* sums() const { return sums_; }
  [[nodiscard]] Candidates& candidates() const { return part(0).candidates; }
  [[nodiscard]] Histogram histogram(Range range) const { return {candidates().bins, range}; }

  /// The amount of the tokens from `least` up.
  template <class Measure>
  [[nodiscard]] uint64_t measure(const Measure& measure, RankKey least) const {
    on_each_part([&](Part& part) {
      const Bar bar(least);
      part.findings.above = 0;
      for (int32_t block = part.first_block(), end = part.end_block(); block < end; ++block) {
        part.findings.above += measure_block(measure, bar, part, block);
      }
    });
    return sum_over_parts(&Findings::above);
  }

  /// Measures the tokens above a range, and gathers those in it. Listed ones are prepared for the measure.
  template <class Measure>
  [[nodiscard]] Findings examine(const Measure& measure, Range range) const {
    on_each_part([&](Part& part) {
      const Bracket bracket{range};
      part.findings = {0, 0, true};
      part.candidates.size = 0;
      for (int32_t block = part.first_block(), end = part.end_block(); block < end; ++block) {
        sums_[block] = 0;
        if (maxima_[block] < bracket.low.least(block)) continue;
        part.findings.above += measure_block(measure, bracket.past, part, block);
        if (part.candidates.size + kBlock > part.candidates.capacity) part.spill(measure, range);
        bracket.list(block, part.read(block), part.candidates);
      }
    });
    const uint64_t above = sum_over_parts(&Findings::above);
    if (join_lists()) {
      measure.prepare(candidates());
      return {above, candidates().total<Measure>(), true};
    }
    on_each_part([&](Part& part) { part.spill(measure, range); });
    for (int p = 1; p < job_.plan.parts; ++p) histogram(range).add({part(p).candidates.bins, range});
    return {above, sum_over_parts(&Findings::inside), false};
  }

  /// Makes candidates of the polled tokens in `range`. The plan sees to it that they fit.
  void poll(Range range) const {
    on_each_part([range, bits = job_.plan.poll_bits](Part& part) {
      Candidates list = part.candidates;
      list.size = 0;
      for (int32_t run = part.ids.begin >> bits; run << bits < part.ids.end; ++run) {
        const int32_t id = polled_token(run, bits);
        // A NaN's key is in no range.
        if (id >= part.ids.begin && id < part.ids.end) list.offer(*part.window.read(id, 1), id, range);
      }
      part.candidates.size = list.size;
      part.findings.listed = true;
    });
    join_lists();
  }

  /// Makes candidates of one block's tokens from `least` up.
  void list_block(int32_t block, RankKey least) const {
    candidates().size = 0;
    Bracket{from(least)}.list(block, read(block * kBlock, kBlock), candidates());
  }

  template <class Work>
  void on_each_part(const Work& work) const {
    const auto work_on_share = [&](const Share& share) {
      for (int64_t p = share.first; p < share.end; ++p) work(part(p));
    };
    job_.plan.parts == 1 ? work_on_share({0, 0, 1}) : share_tasks(job_.team, job_.plan.parts, work_on_share);
  }

 private:
  template <class T>
  [[nodiscard]] T* region(int64_t part, size_t offset) const {
    return reinterpret_cast<T*>(scratch_ + part * job_.plan.thread_bytes + offset);
  }
  [[nodiscard]] Part& part(int64_t index) const { return *region<Part>(index, 0); }

  template <class Measure>
  SOFTLY_INLINE uint64_t measure_block(const Measure& measure, const Bar& bar, Part& part,
                                       int32_t block) const {
    const bool counts = maxima_[block] >= bar.least(block) && !measure.ignores(maxima_[block]);
    return sums_[block] = counts ? bar.measure(measure, block, part.read(block)) : 0;
  }

  [[nodiscard]] uint64_t sum_over_parts(uint64_t Findings::* amount) const {
    uint64_t sum = 0;
    for (int p = 0; p < job_.plan.parts; ++p) sum += part(p).findings.*amount;
    return sum;
  }

  /// Moves all parts' candidates to the first, if none has spilled and they fit.
  bool join_lists() const {
    int32_t size = 0;
    for (int p = 0; p < job_.plan.parts; ++p) {
      size += part(p).candidates.size;
      if (!part(p).findings.listed || size > job_.plan.capacity) return false;
    }
    for (int p = 1; p < job_.plan.parts; ++p) candidates().append(part(p).candidates);
    return true;
  }

  const SampleJob& job_;
  std::byte* scratch_;
  uint64_t* sums_;
  float* maxima_;
  float max_ = 0;  // of the numbers
  bool has_nan_ = false;
};

}  // namespace softly::cpu::SOFTLY_ISA::sampling
