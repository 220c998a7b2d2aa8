// The sampler's passes over one row. One thread runs them, or each of several runs them on a part. They add
// only integers, so the parts change no result.
#pragma once

#include "cpu/sampling/part.hpp"

namespace softly::cpu::SOFTLY_ISA::sampling {

class Row {
 public:
  /// Takes the scratch of `thread`, or that of all threads if they share each row.
  Row(const SampleJob& job, int thread) : job_(job), scratch_(job.scratch + thread * job.plan.thread_bytes) {
    const SamplePlan& plan = job.plan;
    std::byte* const tables = job.scratch + plan.threads * plan.thread_bytes + thread * plan.table_bytes;
    tables_ = {reinterpret_cast<float*>(tables + plan.maxima_offset), reinterpret_cast<uint64_t*>(tables)};
    for (int p = 0; p < plan.parts; ++p) {
      const IdRange ids{p * plan.part_length, smaller((p + 1) * plan.part_length, length())};
      const Reader reader(job.problem, ids, region<float>(p, plan.buffer_offset), plan.buffer_length);
      const Candidates candidates{region<float>(p, plan.z_offset),
                                  region<int32_t>(p, plan.ids_offset),
                                  region<float>(p, plan.weights_offset),
                                  region<uint64_t>(p, plan.bins_offset),
                                  plan.capacity,
                                  0};
      part(p) = {ids, tables_, reader, candidates};
    }
  }

  [[nodiscard]] const SampleJob& job() const { return job_; }
  [[nodiscard]] int32_t length() const { return job_.problem.length; }
  [[nodiscard]] int32_t pieces() const { return job_.plan.pieces; }

  void open(const Reading& reading) const {
    for (int p = 0; p < job_.plan.parts; ++p) part(p).reader.open(reading);
  }
  [[nodiscard]] bool is_raw() const { return part(0).reader.is_raw(); }

  /// As Reader::read(), on the calling thread.
  [[nodiscard]] const float* read(int32_t first, int32_t count) const {
    return part(first / job_.plan.part_length).reader.read(first, count);
  }

  /// The first pass, which all the others need.
  void find_maxima() {
    on_each_part([](Part& part) { part.find_maxima(); });
    max_ = kMinusInfinity;
    has_nan_ = false;
    for (int p = 0; p < job_.plan.parts; ++p) {
      max_ = larger(part(p).max, max_);
      has_nan_ |= part(p).has_nan;
    }
  }

  [[nodiscard]] float max() const { return max_; }
  [[nodiscard]] float max_of(int32_t piece) const { return tables_.maxima[piece]; }
  [[nodiscard]] bool has_nan() const { return has_nan_; }

  /// The keys from `least` up.
  [[nodiscard]] Range from(RankKey least) const { return {least, detail::rank_key(max_, 0)}; }

  /// Each piece's amount, as the latest of the two passes below left it.
  [[nodiscard]] uint64_t* sums() const { return tables_.sums; }
  [[nodiscard]] Candidates& candidates() const { return part(0).candidates; }
  [[nodiscard]] Histogram histogram(Range range) const { return {candidates().bins, range}; }

  /// The amount of the tokens from `least` up.
  template <class Measure>
  [[nodiscard]] uint64_t measure(const Measure& measure, RankKey least) const {
    on_each_part([&](Part& part) { part.measure_from(measure, least); });
    return sum_over_parts(&Findings::above);
  }

  /// Measures the tokens above a range, and gathers those in it. The measure has prepared any list.
  template <class Measure>
  [[nodiscard]] Findings examine(const Measure& measure, Range range) const {
    on_each_part([&](Part& part) { part.examine(measure, range); });
    const uint64_t above = sum_over_parts(&Findings::above);
    if (join_lists()) {
      measure.prepare(candidates());
      return {above, Measure::total(candidates()), true};
    }
    on_each_part([&](Part& part) { part.spill(measure, range); });
    for (int p = 1; p < job_.plan.parts; ++p) histogram(range).add({part(p).candidates.bins, range});
    return {above, sum_over_parts(&Findings::inside), false};
  }

  /// Makes candidates of the subsample's tokens in `range`. The plan sees to it that they fit.
  void subsample(Range range) const {
    on_each_part([&](Part& part) { part.subsample(range, job_.plan.stratum_bits); });
    join_lists();
  }

  /// Makes candidates of one piece's tokens from `least` up.
  void list_piece(int32_t piece, RankKey least) const {
    candidates().size = 0;
    candidates().add_between(Threshold(least), Threshold(from(least).high + 1), piece,
                             read(piece * kPieceLength, kPieceLength));
  }

  template <class Work>
  void on_each_part(const Work& work) const {
    const auto work_on_share = [&](const Share& share) {
      for (int64_t p = share.first; p < share.end; ++p) work(part(p));
    };
    job_.plan.parts == 1 ? work_on_share({0, 0, 1})
                         : run_shares(job_.workers, job_.plan.parts, work_on_share);
  }

 private:
  template <class T>
  [[nodiscard]] T* region(int64_t part, size_t offset) const {
    return reinterpret_cast<T*>(scratch_ + part * job_.plan.thread_bytes + offset);
  }
  [[nodiscard]] Part& part(int64_t index) const { return *region<Part>(index, 0); }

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
  Tables tables_;
  float max_ = 0;  // ignoring NaN
  bool has_nan_ = false;
};

}  // namespace softly::cpu::SOFTLY_ISA::sampling
