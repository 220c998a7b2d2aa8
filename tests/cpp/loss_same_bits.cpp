// A row's loss has the same bits however it is run, and those of log_softmax and the sampler.
#include <softly/softly.hpp>

#include <cstring>

#include "harness/loss_fixture.hpp"
#include "harness/memory.hpp"

namespace softly::test {
namespace {

/// A row-major array of the rows.
std::vector<std::byte> stored(const LossCall& call) {
  const int size = format_of(call.dtype).bytes;
  std::vector<std::byte> bytes;
  for (const Row& row : call.rows) {
    for (const double value : row) {
      const Bits bits = encode(call.dtype, value);
      std::memcpy(&*bytes.insert(bytes.end(), size, {}), &bits, size);
    }
  }
  return bytes;
}

TEST_P(Losses, KeepTheirBitsInAnyLayoutAndByAnyRoute) {
  for (const int64_t length : {7, 300, 4200}) {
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
  for (const int64_t length : {5, 140}) {
    LossCall call = with_options(loss_of(3 * 37, length));
    call.inner = 37;
    check(variants(
        call, [](LossCall& c) { c.in_place = true; }, [](LossCall& c) { c.from_state = true; },
        [](LossCall& c) { c.logits = c.gradient = {.placement = Placement::flush_end}; },
        [](LossCall& c) { c.logits = {.steps = {1, -1, 2}, .offset = 1}; },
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
  for (const int64_t length : lengths()) {
    LossCall call = stats_of(2, length);
    const std::vector<std::byte> bytes = stored(call);
    std::vector<double> wide(2 * length);
    std::vector<float> narrow(2 * length);
    const bool is_wide = dtype() == Dtype::f64;
    log_softmax({bytes.data(), dtype(), {2, length}},
                is_wide ? view(wide.data(), {2, length}) : view(narrow.data(), {2, length}));
    const Row logprobs = values(call).result;
    call.stats = false;
    const Row losses = values(call).result;
    for (int64_t row = 0; row < 2; ++row) {
      const int64_t place = row * length + call.ids[row];
      EXPECT_EQ(logprobs[row], is_wide ? wide[place] : narrow[place]) << "length " << length;
      EXPECT_EQ(logprobs[row], -losses[row]) << "length " << length;
    }
  }
}

/// For the types that the sampler takes.
class SampledLosses : public Losses {};

TEST_P(SampledLosses, HaveTheBitsOfTheSamplersLogProbabilities) {
  for (const int64_t length : {1, 17, 321, 2049, 50257}) {
    for (const float temperature : {1.0F, 0.7F}) {
      LossCall call = stats_of(3, length);
      const std::vector<std::byte> bytes = stored(call);
      std::vector<float> sampled(3);
      const Logprobs kind = temperature == 1 ? Logprobs::raw : Logprobs::tempered;
      sample_details({bytes.data(), dtype(), {3, length}}, view(call.ids.data(), {3}),
                     {.logprobs = kind, .logprob = view(sampled.data(), {3})},
                     {.temperature = temperature, .seed = 1, .step = 0});
      call.temperature = Row(3, temperature);
      EXPECT_EQ(values(call).result, Row(sampled.begin(), sampled.end())) << "length " << length;
    }
  }
}

SOFTLY_INSTANTIATE(f16, SampledLosses, cpu_settings(Dtype::f16));
SOFTLY_INSTANTIATE(bf16, SampledLosses, cpu_settings(Dtype::bf16));
SOFTLY_INSTANTIATE(f32, SampledLosses, cpu_settings(Dtype::f32));

}  // namespace
}  // namespace softly::test
