// Draws a token from each row that a Group holds in its registers, by the inverse CDF: the token is the first
// whose running weight passes the point uniform * total. The sampler's integer weights define it. Most points
// lie so far from a token's ends that quicker f32 weights, with a bound on their error, prove which one it
// is.
#pragma once

#include <softly/detail/shares.hpp>
#include <softly/detail/weight.hpp>
#include <softly/device/detail/exchange.cuh>
#include <softly/device/detail/math.cuh>

namespace softly::detail::device {

/// Floats as integers of the same order, and back. It is quicker than level_of(), but tells -0 from 0.
SOFTLY_DEVICE uint32_t ordered(float z) {
  return __float_as_uint(z) ^ (uint32_t(__float_as_int(z) >> 31) | kZeroLevel);
}
SOFTLY_DEVICE float unordered(uint32_t word) {
  return __uint_as_float(word ^ (~uint32_t(int(word) >> 31) | kZeroLevel));
}

/// Whether a value lies in [0, 1]. It tests the bits, so that flushing cannot let a negative subnormal pass.
SOFTLY_DEVICE bool is_uniform(float value) {
  return __float_as_uint(value) <= __float_as_uint(1) || __float_as_uint(value) == __float_as_uint(-0.F);
}

template <class Exchange, int Rows, int Items>
class Selection {
 public:
  template <class V>
  SOFTLY_DEVICE Selection(const Exchange& group, const V (&logits)[Rows][Items],
                          const float (&uniforms)[Rows])
      : group_(group) {
    const auto own_tops = generate<Rows>([&](int row) {
      rows_[row].z = generate<Items>([&](int i) { return widen(logits[row][i]); });
      const float top = fold<1>(rows_[row].z, larger_or_nan)[0];
      return ordered(Items > 1 ? top : larger_or_nan(top, top));
    });
    const auto tops =
        group.reduce(kMaxima, own_tops, 0U, Greatest{}, [](uint32_t top) { return warp_max(top); });
    unrolled<Rows>([&](int row) {
      rows_[row].max = unordered(tops[row]);
      rows_[row].uniform = uniforms[row];
    });
  }

  /// Draws with f32 weights, and says whether every row's point lies far enough inside its token to prove it.
  SOFTLY_DEVICE bool estimate() {
    // Sums across threads are in fixed point, where the maximum weighs this many units. The total then fits
    // 32 bits, and a thread's sum 23.
    constexpr float kUnits = 4e9F / ((Exchange::kThreads < 512 ? 512 : Exchange::kThreads) * Items);
    // Adding it leaves the nearest integer in the low bits, sooner than a conversion does.
    constexpr float kRounder = 0x1p23F;
    // With D = max - z, the two weights of a token differ by under (4 + 3.5 D) epsilon of it, and the mean of
    // D is under ln(length). A thread's running sum adds Items / 2 epsilon, and rounding it half a unit. Each
    // such error moves the point, a token's end or both the same way, so their distance by no more than
    // itself. The few steps that follow add under 5 epsilon.
    constexpr float kRelativeMargin = (12 + 3 * kLengthBits + Items) * FLT_EPSILON / kUnits;
    constexpr float kMargin = (0.5F * Exchange::kThreads + 1) / kUnits;

    // The barrier of the maxima keeps this write after the last call's reads, and that of the sums keeps it
    // before the write of a token.
    if constexpr (kWarps > 1) {
      if (group_.rank == 0) unrolled<Rows>([&](int row) { token_slot(row) = unfound(row); });
    }
    Values<Values<float, Items>, Rows> running;
    const auto sums = scan<32>(generate<Rows>([&](int row) {
      float sum = -0.F;  // -0 + x is x, so the first addition is free
      unrolled<Items>([&](int i) {
        running[row][i] = sum += power_of_two(rows_[row].z[i] - rows_[row].max, 1.44269504F, 0);
      });
      return __float_as_uint(fmaf(sum, kUnits, kRounder)) - __float_as_uint(kRounder);
    }));
    broadcast_tokens([&](int row) {
      const auto total = float(sums[row].total);
      const float rest = fmaf(total, rows_[row].uniform, -float(sums[row].before)) * (1 / kUnits);
      const auto beyond = generate<Items>([&](int i) { return running[row][i] - rest; });
      const float clearance = fold<1>(generate<Items>([&](int i) { return fabsf(beyond[i]); }),
                                      [](float a, float b) { return fminf(a, b); })[0];
      int item = 0;
      unrolled<Items - 1>([&](int i) { item += int(__float_as_uint(beyond[i]) >> 31); });
      return beyond[Items - 1] > 0 && fminf(clearance, rest) > fmaf(total, kRelativeMargin, kMargin) ? item
                                                                                                     : kNone;
    });
    bool proved = true;
    unrolled<Rows>([&](int row) { proved = proved && rows_[row].token != kNone; });
    return proved;
  }

  /// Draws with the integer weights. Each step that rounds is explicit, and a flushed subnormal weighs what 0
  /// does, so fast math changes no token.
  SOFTLY_DEVICE void draw() {
    const auto own = generate<Rows>([&](int row) {
      rows_[row].weights = generate<Items>([&](int i) {
        const uint64_t weight = Weigher(rows_[row].max, 1).weight(rows_[row].z[i]);
        return rows_[row].z[i] == kInfinity<float> ? 1 : weight;
      });
      return fold<1>(rows_[row].weights, Plus{})[0];
    });
    const auto sums = scan<kWeightBits>(own);
    broadcast_tokens([&](int row) {
      Row& one = rows_[row];
      one.total = sums[row].total;
      // In a thread that lies past the point, this wraps around.
      const uint64_t rest = point_from_uniform(one.greedy() ? 0 : one.uniform, one.total) - sums[row].before;
      uint64_t running = 0;
      int item = 0;
      unrolled<Items - 1>([&](int i) { item += (running += one.weights[i]) <= rest ? 1 : 0; });
      return one.valid() && rest < own[row] ? item : kNone;
    });
  }

  [[nodiscard]] SOFTLY_DEVICE int token(int row, int invalid_token) const {
    return rows_[row].valid() ? rows_[row].token : invalid_token;
  }

  /// An item's chance of being drawn. It needs draw() to have run.
  [[nodiscard]] SOFTLY_DEVICE float probability(int row, int item) const {
    const Row& one = rows_[row];
    if (!one.valid()) return kNan<float>;
    return one.greedy() ? float(group_.rank * Items + item == one.token)
                        : float(one.weights[item]) * chance_of_one(one.total);
  }

 private:
  static constexpr int kNone = -1;
  static constexpr int kLengthBits = bits_in(Exchange::kThreads * Items);
  static constexpr int kWeightBits = 40 + bits_in(Items);  // of a thread
  static constexpr int kWarps = Exchange::kWarps;

  struct Row {
    Values<float, Items> z;
    float max;
    float uniform;
    Values<uint64_t, Items> weights;  // of a row with +inf, 1 for each of those
    uint64_t total;
    int token;

    [[nodiscard]] SOFTLY_DEVICE bool valid() const { return max > -kInfinity<float> && is_uniform(uniform); }
    [[nodiscard]] SOFTLY_DEVICE bool greedy() const { return max == kInfinity<float>; }
  };

  template <class Word>
  struct Sums {
    Word before;  // this thread
    Word total;
  };

  /// The exclusive prefix sum and the total of the threads' weights, each of which is under 2^Bits.
  template <int Bits, class Word>
  SOFTLY_DEVICE Values<Sums<Word>, Rows> scan(const Values<Word, Rows>& own) const {
    const auto across = [](Word value) {
      if constexpr (sizeof(Word) == 4) {
        return warp_sum(value);
      } else {
        return warp_sum<Bits + (kWarps > 8 ? 5 : 0)>(value);
      }
    };
    const auto warp_totals = generate<Rows>([&](int row) { return across(own[row]); });
    if constexpr (kWarps > 1) group_.publish(kSums, warp_totals);
    return generate<Rows>([&](int row) {
      Sums<Word> sums{warp_exclusive_sum(own[row], group_.lane()), warp_totals[row]};
      if constexpr (kWarps > 1) {
        const auto below = [&](int end) {
          return group_.collect(
              kSums, row, Word{0}, [&](int warp, Word total) { return warp < end ? total : 0; }, Plus{},
              across);
        };
        sums = {sums.before + below(group_.warp()), below(kWarps)};
      }
      return sums;
    });
  }

  /// Tells every thread each row's token. `find(row)` gives its item in at most one thread, and else kNone.
  template <class Find>
  SOFTLY_DEVICE void broadcast_tokens(Find find) {
    unrolled<Rows>([&](int row) {
      const int item = find(row);
      const int token = group_.rank * Items + item;
      if constexpr (kWarps == 1) {
        rows_[row].token = int(warp_max(uint32_t((item == kNone ? unfound(row) : token) + 1))) - 1;
      } else if (item != kNone) {
        token_slot(row) = token;
      }
    });
    if constexpr (kWarps > 1) {
      group_.sync();  // no thread may read a token before its finder has written it
      unrolled<Rows>([&](int row) { rows_[row].token = token_slot(row); });
    }
  }

  /// The token of a row in which no thread finds one. An invalid row gets 0, so that it causes no second try.
  [[nodiscard]] SOFTLY_DEVICE int unfound(int row) const { return rows_[row].valid() ? kNone : 0; }

  [[nodiscard]] SOFTLY_DEVICE int& token_slot(int row) const {
    return *group_.template slots_of<int>(kTokens, row);
  }

  Exchange group_;
  Values<Row, Rows> rows_;
};

}  // namespace softly::detail::device
