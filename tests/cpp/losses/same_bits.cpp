// A row's loss has the same bits however it is run, and those of log_softmax and the sampler.
#include <softly/softly.hpp>

#include "harness/operand.hpp"
#include "losses/fixture.hpp"

namespace softly::test {
namespace {

/// The rows, one after another.
Row flat(const LossCall& call) {
  Row values;
  for (const Row& row : call.rows) values.insert(values.end(), row.begin(), row.end());
  return values;
}

TEST_P(Losses, KeepTheirBitsInAnyLayoutAndByAnyRoute) {
  for (const int64_t length : {7, 300, 4200, 40001}) {
    const int64_t rows = length < 100 ? 140 : 4;
    for (const LossCall& call : {loss_of(rows, length), with_options(loss_of(rows, length)),
                                 stats_of(rows, length), with_options(stats_of(rows, length, 3))}) {
      check(variants(
          call, [](LossCall& c) { c.in_place = true; }, [](LossCall& c) { c.from_state = true; },
          [](LossCall& c) { c.shards = {c.length()}; }, [](LossCall& c) { c.shards = {0, c.length() + 9}; },
          [](LossCall& c) { c.logits = {.padding = 3, .offset = 1}; },
          [](LossCall& c) { c.logits = c.gradient = {.placement = Placement::flush_end}; },
          [](LossCall& c) { c.logits = c.gradient = {.order = {1, 0}}; },
          [](LossCall& c) { c.logits = {.steps = {-1, 2}}; },
          [](LossCall& c) { c.gradient = {.steps = {2, -1}, .offset = 3}; }));
    }
  }
}

TEST_P(Losses, KeepTheirBitsInAnyLayoutOfColumns) {
  for (LossCall call : {loss_of(3 * 37, 2), loss_of(3 * 37, 40), loss_of(3 * 37, 140),
                        with_options(loss_of(3 * 37, 5)), with_options(loss_of(3 * 37, 140))}) {
    call.inner = 37;
    check(variants(
        call, [](LossCall& c) { c.in_place = true; }, [](LossCall& c) { c.from_state = true; },
        [](LossCall& c) { c.logits = c.gradient = {.placement = Placement::flush_end}; },
        [](LossCall& c) { c.logits = {.steps = {1, -1, 2}, .offset = 1}; },
        [](LossCall& c) { c.logits = c.gradient = {.steps = {1, -1, 1}, .offset = 1}; },
        [](LossCall& c) { c.from_state = c.in_place = true; },
        [](LossCall& c) { c.gradient = {.order = {0, 2, 1}}; }));
  }
}

TEST_P(Losses, KeepTheirBitsOnAnyNumberOfThreads) {
  for (const auto& [rows, length, inner] : {std::tuple{5000, 10, 0}, {5000, 10, 1000}, {7, 7100, 0}}) {
    LossCall call = loss_of(rows, length);
    call.inner = inner;
    call.reduction = Reduction::mean;
    call.weight = random_factors(length, 0);
    call.upstream = {};
    check(variants(call, [](LossCall& c) { c.threads = 2; }, [](LossCall& c) { c.threads = 3; }));
  }
}

TEST_P(Losses, KeepTheirBitsAloneAndAnywhereInABatch) {
  for (const int64_t length : {10, 2500}) {
    const LossCall batch = stats_of(length < 100 ? 35 : 4, length);
    const LossValues together = values(batch);
    for (int64_t row = 0; row < batch.count(); ++row) {
      LossCall call = loss_of({batch.rows[row]}, {batch.ids[row]});
      call.stats = true;
      call.upstream = {batch.upstream[row]};
      call.entropy_upstream = {batch.entropy_upstream[row]};
      call.logsumexp_upstream = {batch.logsumexp_upstream[row]};
      const LossValues alone = values(call);
      EXPECT_EQ(alone.result[0], together.result[row]);
      EXPECT_EQ(alone.entropy[0], together.entropy[row]);
      EXPECT_EQ(alone.logsumexp[0], together.logsumexp[row]);
      EXPECT_TRUE(std::equal(alone.gradient.begin(), alone.gradient.end(), &together.gradient[row * length]));
    }
  }
}

TEST_P(Losses, HaveTheBitsOfLogSoftmaxAndOfEachOther) {
  Shape all = lengths();
  all.insert(all.end(), {20000, 50257, 128256, 1200001});
  for (const int64_t length : all) {
    LossCall call = stats_of(2, length);
    const Operand logits(backend(), dtype(), {2, length}, flat(call));
    Operand whole(backend(), call.working_type(), {2, length});
    log_softmax(logits.view(), whole.view(), {}, target_of(backend()));
    const Row wanted = whole.collect();
    const Row logprobs = values(call).result;
    call.stats = false;
    const Row losses = values(call).result;
    for (int64_t row = 0; row < 2; ++row) {
      const int64_t place = row * length + call.ids[row];
      EXPECT_EQ(logprobs[row], wanted[place]) << "length " << length;
      EXPECT_EQ(logprobs[row], -losses[row]) << "length " << length;
    }
  }
}

/// For the types that the sampler takes.
class SampledLosses : public Losses {};

TEST_P(SampledLosses, HaveTheBitsOfTheSamplersLogProbabilities) {
  for (const int64_t length : {1, 17, 321, 2049, 50257}) {
    for (const float temperature : {1.0F, 0.7F}) {
      if (temperature != 1 && backend() != Backend::cpu) continue;  // only raw ones are promised there
      LossCall call = stats_of(3, length);
      const Operand logits(backend(), dtype(), {3, length}, flat(call));
      Operand tokens(backend(), Dtype::i64, {3});
      Operand sampled(backend(), Dtype::f32, {3});
      const Logprobs kind = temperature == 1 ? Logprobs::raw : Logprobs::tempered;
      sample_details(logits.view(), tokens.view(), {.logprobs = kind, .logprob = sampled.view()},
                     {.temperature = temperature, .seed = 1, .step = 0}, target_of(backend()));
      std::ranges::transform(tokens.collect(), call.ids.begin(), [](double id) { return int64_t(id); });
      call.temperature = Row(3, temperature);
      EXPECT_EQ(values(call).result, sampled.collect()) << "length " << length;
    }
  }
}

TEST_P(SampledLosses, AreGreedyAtTheTemperaturesAtWhichTheSamplerIs) {
  LossCall call = loss_of({{-1, 5, 5}}, {0, 1, 2});
  call.stats = true;
  const Operand logits(backend(), dtype(), {3}, flat(call));
  Operand token(backend(), Dtype::i64, {});
  Operand sampled(backend(), Dtype::f32, {});
  for (const float temperature : {0.0F, std::nextafter(1e-30F, 0.0F), 1e-30F}) {
    sample_details(logits.view(), token.view(), {.logprobs = Logprobs::tempered, .logprob = sampled.view()},
                   {.temperature = temperature, .uniform = 1}, target_of(backend()));
    call.temperature = {temperature};
    EXPECT_NEAR(values(call).result[size_t(token.collect()[0])], sampled.collect()[0], 1e-6) << temperature;
  }
}

SOFTLY_INSTANTIATE(f16, SampledLosses, settings(Dtype::f16));
SOFTLY_INSTANTIATE(bf16, SampledLosses, settings(Dtype::bf16));
SOFTLY_INSTANTIATE(f32, SampledLosses, settings(Dtype::f32));

}  // namespace
}  // namespace softly::test
