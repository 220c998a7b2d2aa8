// A C++17 program uses softly.hpp with the shared library alone.
#include <softly/softly.hpp>

#include <cmath>
#include <cstdio>
#include <vector>

int main() try {
  const std::vector<float> logits{1, 1, 5, 5};
  std::vector<float> result(4);
  softly::Options options;
  options.axis = 1;
  softly::softmax(softly::view(logits.data(), {2, 2}), softly::view(result.data(), {2, 2}), options,
                  softly::Cpu{});

  std::vector<int64_t> tokens(2);
  std::vector<int32_t> ranks(2);
  softly::Sampling sampling;
  sampling.uniform = 0.75;
  softly::Details details;
  details.rank = softly::view(ranks.data(), {2});
  softly::sample_details(softly::view(logits.data(), {2, 2}), softly::view(tokens.data(), {2}), details,
                         sampling);
  const bool drew_the_second = tokens == std::vector<int64_t>(2, 1) && ranks == std::vector<int32_t>(2, 2);
  sampling.top_k = 1;
  softly::sample(softly::view(logits.data(), {2, 2}), softly::view(tokens.data(), {2}), sampling);
  const bool drew_the_first = tokens == std::vector<int64_t>(2, 0);

  float loss = 0;
  softly::cross_entropy(
      {softly::view(logits.data(), {2, 2}), softly::view(tokens.data(), {2}), softly::view(&loss, {})});
  const bool scored = std::abs(loss - std::log(2.0F)) < 1e-6F;
  return result == std::vector<float>(4, 0.5F) && drew_the_second && drew_the_first && scored ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
