// At temperature 0, token_stats describes the one-hot distribution that the sampler draws from.
#include <algorithm>
#include <array>

#include "harness/operand.hpp"
#include "losses/fixture.hpp"

namespace softly::test {
namespace {

/// Greedy rows that each ask for the same `tokens`, and have a gradient for each result.
LossCall as_greedy(LossCall call, const std::vector<int64_t>& tokens) {
  call.stats = true;
  call.ids.clear();
  for (int64_t row = 0; row < call.count(); ++row)
    call.ids.insert(call.ids.end(), tokens.begin(), tokens.end());
  call.temperature = Row(call.count(), 0);
  call.upstream = random_factors(std::ssize(call.ids), 1);
  call.entropy_upstream = call.logsumexp_upstream = random_factors(call.count(), 2);
  return call;
}

/// Rows that are decided among the positions 1, length / 2 and length - 1. `tiny` is the least subnormal.
Rows contested_rows(int64_t length, double tiny, double huge) {
  Rows rows;
  const auto add = [&](double others, const std::array<double, 3>& three) {
    rows.push_back(
        with(with(with(Row(length, others), 1, three[0]), length / 2, three[1]), length - 1, three[2]));
  };
  add(1, {2, 2, 2});
  add(1, {1, 2, 2});
  add(1, {1, 1, 2});
  add(-1, {-0.0, 0, 0});
  add(0, {tiny, 2 * tiny, tiny});
  add(-kInf, {-kInf, -huge, -huge});
  add(1, {huge, kInf, kInf});
  add(1, {kInf, 1, kNan});
  add(1, {kNan, 2, 1});
  add(-kInf, {-kInf, -kInf, -kInf});
  return rows;
}

TEST_P(Losses, AGreedyRowIsOneHotAtItsFirstMaximum) {
  const LossValues got = values(as_greedy(loss_of({{1, 3, 3, 2}}, {}), {0, 1, 2, kIgnored}));
  EXPECT_EQ(got.result, (Row{-kInf, 0, -kInf, 0}));
  EXPECT_EQ(got.entropy, Row{0});
  EXPECT_EQ(got.logsumexp, Row{0});
  EXPECT_EQ(got.gradient, Row(4, 0));
}

TEST_P(Losses, GreedyRowsSettleTiesAndSpecialValuesAlikeByEveryRoute) {
  for (const int64_t length : {5, 37, 700, 4200, 70001}) {
    const LossCall rows = loss_of(contested_rows(length, decode(dtype(), 1), largest(dtype())), {});
    for (const Shape& tokens : {Shape{length / 2}, Shape{0, 1, length / 2, kIgnored, length - 1}}) {
      const LossCall call = as_greedy(rows, tokens);
      if (length > 4200 && tokens.size() == 1) continue;
      check(variants(
          call, [](LossCall& c) { c.temperature = {0}; }, [](LossCall& c) { c.in_place = true; },
          [](LossCall& c) { c.from_state = true; }, [](LossCall& c) { c.threads = 3; },
          [](LossCall& c) { c.logits = {.steps = {-1, 2}, .offset = 1}; },
          [](LossCall& c) { c.shards = {2, 0, c.length() - 3, 9, 4}; },
          [](LossCall& c) {
            c.shards = {2, 0, c.length() - 3, 9, 4};
            c.merges_backwards = true;
          }));
    }
  }
}

TEST_P(Losses, AGreedyRowRanksByTheCappedLogits) {
  for (const int64_t length : {4, 4200}) {
    const Row row = with(Row(length, 1), 1, 1000);
    LossCall call =
        as_greedy(loss_of({with(row, length - 1, 2000), with(row, length - 1, kInf)}, {}), {1, length - 1});
    call.softcap = 5;
    EXPECT_EQ(values(call).result, (Row{0, -kInf, 0, -kInf}));
    check(variants(call, [](LossCall& c) { c.shards = {2, c.length()}; }));
  }
}

TEST_P(Losses, GreedyRowsChangeNoBitOfTheRowsBetweenThem) {
  for (const int64_t length : lengths()) {
    const int64_t rows = length < 20 ? 140 : 5;
    for (LossCall call : {stats_of(rows, length), with_options(stats_of(rows, length, 3))}) {
      call.temperature = random_factors(rows, 4);
      if (call.ids_per_row() > 1) call.shards = {length / 2, length};
      const LossValues without = values(call);
      for (int64_t row = 1; row < std::min<int64_t>(rows, 100); row += 3) {
        call.temperature[row] = std::array{0.0, -0.0, 0x1p-100, 0x1p-140}[row % 4];
        call.ids[row * call.ids_per_row()] =
            std::ranges::max_element(call.rows[row]) - call.rows[row].begin();
      }
      check(call);
      const LossValues got = values(call);
      for (const auto field :
           {&LossValues::result, &LossValues::entropy, &LossValues::logsumexp, &LossValues::gradient}) {
        const int64_t each = std::ssize(got.*field) / rows;
        for (int64_t i = 0; i < rows * each; ++i) {
          if (call.temperature[i / each] < 1e-30) continue;
          ASSERT_EQ((got.*field)[i], (without.*field)[i]) << "length " << length;
        }
      }
    }
  }
}

TEST_P(Losses, AGreedyRowsGradientIsZeroWhateverItsResultsGradientsAre) {
  for (const int64_t length : {5, 4200}) {
    for (const Shape& tokens : {Shape{1}, Shape{0, 1}}) {
      LossCall call = as_greedy(loss_of(2, length), tokens);
      call.upstream = Row(call.ids.size(), kNan);
      call.entropy_upstream = call.logsumexp_upstream = {kInf, kNan};
      EXPECT_EQ(values(call).gradient, Row(2 * length, 0));
    }
  }
}

TEST_P(Losses, GreedyShardsTellIdsApartThatAnF32CannotHold) {
  constexpr int64_t kStart = (int64_t{3} << 32) - 2;
  const Dtype working = dtype() == Dtype::f64 ? dtype() : Dtype::f32;
  const Shape state{loss_state_length(3)};
  const Operand logits(backend(), dtype(), {2}, Row{1, 1});
  const Operand tokens(backend(), Dtype::i64, {3}, Row{kStart, kStart + 1, kStart + 2});
  Operand states(backend(), working, {2, state[0]});
  Operand merged(backend(), working, state);
  Operand logprob(backend(), working, {3});
  StatsOptions options{.temperature = 0, .vocab_size = kStart + 4};
  auto* slot = static_cast<std::byte*>(states.view().c_array().data);
  for (const int64_t start : {kStart + 2, kStart}) {
    options.vocab_start = start;
    token_stats({.logits = logits.view(), .tokens = tokens.view(), .to_state = View(slot, working, state)},
                options, target_of(backend()));
    slot += state[0] * format_of(working).bytes;
  }
  merge_loss_states(states.view(), merged.view(), target_of(backend()));
  token_stats({.logits = logits.view(),
               .tokens = tokens.view(),
               .logprob = logprob.view(),
               .from_state = merged.view()},
              options, target_of(backend()));
  EXPECT_EQ(logprob.collect(), (Row{0, -kInf, -kInf}));
}

TEST_P(Losses, AVeryLongGreedyRowFindsTheFirstOfTiesThatLieFarApart) {
  constexpr int64_t kLength = 1100003;  // CUDA splits it among launches
  const Row row = with(with(Row(kLength, 1), 700001, 2), kLength - 1, 2);
  const LossCall call = as_greedy(loss_of({row}, {}), {0, 700001, kLength - 1});
  for (const LossCall& each : variants(call, [](LossCall& c) { c.from_state = true; })) {
    const LossValues got = values(each);
    EXPECT_EQ(got.result, (Row{-kInf, 0, -kInf}));
    EXPECT_EQ(std::ranges::count(got.gradient, 0), kLength);
  }
}

}  // namespace
}  // namespace softly::test
