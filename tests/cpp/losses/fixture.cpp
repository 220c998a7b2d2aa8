#include "losses/fixture.hpp"

#include <iomanip>
#include <random>

#include "core/error.hpp"

namespace softly::test {
namespace {

constexpr std::pair<const char*, Row LossValues::*> kFields[] = {{"result", &LossValues::result},
                                                                 {"entropy", &LossValues::entropy},
                                                                 {"logsumexp", &LossValues::logsumexp},
                                                                 {"gradient", &LossValues::gradient}};

testing::AssertionResult within(const Row& got, const Row& exact, const Row& bounds) {
  if (got.size() != exact.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < got.size(); ++i) {
    const bool right = std::isfinite(exact[i])
                           ? std::abs(got[i] - exact[i]) <= bounds[i]
                           : got[i] == exact[i] || (std::isnan(got[i]) && std::isnan(exact[i]));
    if (right) continue;
    return testing::AssertionFailure() << core::text(std::setprecision(17), "element ", i, " is ", got[i],
                                                     ", and not ", exact[i], " within ", bounds[i]);
  }
  return testing::AssertionSuccess();
}

std::string summary(const LossCall& call) {
  return core::text(call.stats ? "token_stats" : "cross_entropy", " of ", call.count(), " rows of ",
                    call.length(), " with ", call.ids_per_row(), " ids, inner ", call.inner, ", shards ",
                    call.shards.size(), ", smoothing ", call.label_smoothing, ", z_loss ", call.z_loss,
                    ", scale ", call.scale, ", softcap ", call.softcap, ", weights ", call.weight.size());
}

}  // namespace

Row random_factors(int64_t count, uint64_t seed) {
  std::mt19937_64 generator(seed);
  Row factors(count);
  for (double& factor : factors) factor = double(generator() % 127 + 1) / 64;
  return factors;
}

testing::AssertionResult same_values(const Row& a, const Row& b) { return within(a, b, Row(a.size())); }

LossCall Losses::loss_of(Rows rows, std::vector<int64_t> ids) {
  for (Row& row : rows) {
    for (double& value : row) value = decode(dtype(), encode(dtype(), value));
  }
  return {.dtype = dtype(), .rows = std::move(rows), .ids = std::move(ids)};
}

LossCall Losses::loss_of(int64_t rows, int64_t length) {
  LossCall call = stats_of(rows, length);
  call.stats = false;
  return call;
}

LossCall Losses::stats_of(int64_t rows, int64_t length, int64_t ids) {
  Rows logits;
  for (int64_t row = 0; row < rows; ++row) logits.push_back(random_row(length, row));
  std::mt19937_64 generator(length);
  std::vector<int64_t> tokens(rows * ids);
  for (size_t i = 0; i < tokens.size(); ++i) {
    tokens[i] = i % 5 == 2 ? kIgnored : i == 0 ? length - 1 : int64_t(generator() % length);
  }
  LossCall call = loss_of(std::move(logits), std::move(tokens));
  call.stats = true;
  call.upstream = random_factors(rows * ids, 1);
  call.entropy_upstream = random_factors(rows, 2);
  call.logsumexp_upstream = random_factors(rows, 3);
  return call;
}

LossCall Losses::with_options(LossCall call) {
  call.softcap = 5;
  if (call.stats) {
    call.temperature = random_factors(call.count(), 4);
  } else {
    call.weight = random_factors(call.length(), 5);
    call.label_smoothing = 0.1;
    call.z_loss = 0.01;
    call.scale = -0.7;
  }
  return call;
}

Shape Losses::lengths() {
  return {1,   2,   3,   4,   5,   8,   15,  16,   17,   40,   81,   160,
          161, 256, 257, 320, 321, 512, 513, 1024, 1025, 2048, 2049, 6200};
}

void Losses::check(const std::vector<LossCall>& calls) {
  if (HasFailure()) return;
  SCOPED_TRACE(summary(calls[0]));
  const LossReference reference = loss_reference(calls[0]);
  const LossValues first = values(calls[0]);
  for (const auto& [name, field] : kFields) {
    EXPECT_TRUE(within(first.*field, reference.values.*field, reference.bounds.*field)) << name;
  }
  for (size_t variant = 1; variant < calls.size(); ++variant) {
    const LossValues other = values(calls[variant]);
    for (const auto& [name, field] : kFields) {
      EXPECT_TRUE(same_values(other.*field, first.*field)) << name << " of variant " << variant;
    }
  }
}

SOFTLY_INSTANTIATE_FOR_EACH_TYPE(Losses, settings);

}  // namespace softly::test
