// A close sum of a row's weights, from the same reading that finds its maximum. It is online softmax in f32,
// with a bound on its error, so that a step can prove what the integer weights would give.
#pragma once

#include "cuda/sampling/keys.cuh"

namespace softly::cuda::sampling {

/// Each turn of a warp leaves its sum of 2^(z * rate - level) in shared memory. The level is a whole number
/// just above the turn's largest z * rate.
class WeightEstimate {
 public:
  /// A temperature of 0 makes no estimate.
  SOFTLY_DEVICE WeightEstimate(const SamplePlan& plan, float temperature)
      : sums_offset_(plan.streamed.sums_offset),
        turns_(int(unsigned(plan.part_length) / StreamedPlan::kTurn)),
        rate_(temperature > 0 && temperature <= 0x1p64F ? detail::Weigher(0, temperature).rate() : 0) {}

  [[nodiscard]] SOFTLY_DEVICE bool is_wanted() const { return rate_ > 0; }

  /// A warp calls it with one of the block's turns. `max` is that of the lane's z.
  SOFTLY_DEVICE void add(int turn, const Values<float, StreamedPlan::kCell>& z, float max) const {
    const float raised = fmaxf(0x1p23F, __fmaf_ru(max, rate_, kRounder));
    const float level = __uint_as_float(warp_max(__float_as_uint(raised))) - kRounder;
    const auto terms =
        generate<StreamedPlan::kCell>([&](int i) { return power_of_two(z[i], rate_, -level); });
    const float sum = Team{kWarp}.reduce(fold<1>(terms, Plus{})[0], Plus{});
    if (lane() == 0) shared_memory<float2>(sums_offset_)[turn] = {sum, level};
  }

  /// Takes the row's maximum, and says whether the estimate serves. Farther from 0, a level is not whole.
  SOFTLY_DEVICE bool finish(float max) {
    max_ = max;
    return is_wanted() && fabsf(max * rate_) < 0x1p21F;
  }

  /// The weight of this lane's run of a part's turns.
  [[nodiscard]] SOFTLY_DEVICE uint64_t weight(int part) const {
    const float2* const sums = shared_memory<float2>(sums_offset_) + part % kWarps * turns_;
    uint64_t sum = 0;
#pragma unroll 1
    for (int turn = lane() * run(); turn < min((lane() + 1) * run(), turns_); ++turn)
      sum += uint64_t(sums[turn].x * float(detail::kFullWeight) * power_of_two(-max_, rate_, sums[turn].y));
    return sum;
  }

  /// Gives the place in a part of the run that holds `point`, which then counts from there.
  SOFTLY_DEVICE int narrow(int part, uint64_t& point) const {
    const uint64_t before = warp_exclusive_sum(weight(part), lane());
    const int last = __popc(__ballot_sync(kWholeWarp, before <= point)) - 1;
    point -= __shfl_sync(kWholeWarp, before, last);
    return last * run() * StreamedPlan::kTurn;
  }

  /// A bound on the errors of all the turns' weights, added up. With D = (max - z) / temperature, and in
  /// epsilons of a token's weight, the integer weight errs by 2 + 2D, the term here by 3 + D / 2, its nine
  /// additions by 4.5, and the last factor by 3.5 + D / 2. The mean of D is under ln(length). Each token,
  /// each turn and the draw's point are then rounded down to a whole unit.
  static SOFTLY_DEVICE uint64_t margin(uint64_t total, int length) {
    const float epsilons = 14 + 3 * 0.6932F * float(32 - __clz(length));
    return uint64_t(float(total) * (epsilons * FLT_EPSILON)) + 2 * uint64_t(length);
  }

 private:
  static constexpr float kRounder = 0x1.8p23F;  // adding it leaves an integer in the low bits
  static constexpr int kWarps = SamplePlan::kMostThreads / kWarp;

  [[nodiscard]] SOFTLY_DEVICE int run() const { return int(unsigned(turns_ + kWarp - 1) / kWarp); }

  int sums_offset_;
  int turns_;
  float rate_;
  float max_ = 0;
};

}  // namespace softly::cuda::sampling
