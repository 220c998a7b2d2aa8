// Seeded calls to the sampler, whose rows each have their own settings.
#pragma once

#include <random>

#include "cpu/sampling/tuning.hpp"
#include "sampling/fixture.hpp"

namespace softly::test {

inline const std::vector<Spread> kEverySpread(std::begin(kSpreads), std::end(kSpreads));

/// Draws arguments for each row of a call.
class Chooser {
 public:
  Chooser(Shape batch, uint64_t seed) : batch_(std::move(batch)), random_(seed) {}

  Values real(const std::vector<double>& choices, Dtype dtype = Dtype::f32) {
    return reals(pick(choices, count_of(batch_)), dtype, batch_);
  }
  Values count(const std::vector<int64_t>& choices, Dtype dtype = Dtype::i64) {
    return integers(pick(choices, count_of(batch_)), dtype, batch_);
  }

  /// Lists of integers in [low, high).
  Values lists(int64_t length, int64_t low, int64_t high, Dtype dtype) {
    Shape shape = batch_;
    shape.push_back(length);
    std::vector<int64_t> values(count_of(shape));
    for (int64_t& value : values) value = low + int64_t(random_() % (high - low));
    return integers(values, dtype, shape);
  }

  void filters(SampleCall& call) {
    using cpu::tuning::sampling::kMostMaxima;
    const int64_t n = call.length();
    call.temperature = real({0, 0.05, 0.7, 1, 1, 1, 2.5});
    call.top_k = count({0, 0, 0, -3, 1, 2, 50, kMostMaxima, kMostMaxima + 1, n / 3, n - 1, n, n + 1});
    call.top_p = real({1, 1, 0, 0.1, 0.5, 0.9, 0.9, 0.9999}, Dtype::f64);
    call.min_p = real({0, 0, 0, 0, 1e-9, 0.02, 0.97, 1});
    call.seed = whole_number(int64_t(random_()));
    call.step = whole_number(int64_t(random_()));
  }

  void adjustments(SampleCall& call, Dtype mask) {
    const int64_t n = call.length();
    call.bias = spread_logits(call.logits.shape, {Spread::tied, Spread::normal},
                              mask == Dtype::i32 ? Dtype::f16 : Dtype::f64);
    call.allowed = mask == Dtype::i32 ? lists((n + 31) / 32, INT32_MIN, INT32_MAX, Dtype::i32)
                                      : lists(n, 0, 4, Dtype::boolean);
    call.prompt = lists(n / 7 + 3, -2, n + 2, Dtype::i32);
    call.history = lists(n / 2 + 3, -2, n + 2, Dtype::i64);
    call.repetition_penalty = real({1, 1.3, 0.6});
    call.frequency_penalty = real({0, 0.3, -0.7});
    call.presence_penalty = real({0, 0.9, -0.2}, Dtype::bf16);
  }

 private:
  template <class T>
  std::vector<T> pick(const std::vector<T>& choices, int64_t count) {
    std::vector<T> values(count);
    for (T& value : values) value = choices[random_() % choices.size()];
    return values;
  }

  Shape batch_;
  std::mt19937_64 random_;
};

/// Every kind of row, each with filters of its own.
inline SampleCall mixed_call(const Shape& shape, Dtype dtype = Dtype::f32) {
  SampleCall call{.logits = spread_logits(shape, kEverySpread, dtype),
                  .logprobs = Logprobs(shape.back() % 3)};
  Chooser(call.batch(), shape.back()).filters(call);
  return call;
}

/// The same with a bias, penalties, and a `mask` of that type.
inline SampleCall adjusted_call(const Shape& shape, Dtype dtype, Dtype mask) {
  SampleCall call = mixed_call(shape, dtype);
  Chooser(call.batch(), 1).adjustments(call, mask);
  return call;
}

}  // namespace softly::test
