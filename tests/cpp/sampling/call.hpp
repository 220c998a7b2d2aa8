// A test's description of a call to the sampler, and what the call gives.
#pragma once

#include <optional>
#include <vector>

#include <softly/sample.hpp>

#include "harness/call.hpp"
#include "harness/numbers.hpp"

namespace softly::test {

/// An argument: an array with its elements in row-major order, or one number.
struct Values {
  Dtype dtype;
  Shape shape;
  std::vector<Bits> elements;
  Arrangement arrangement = {};  // along an axis that it broadcasts, the elements are equal
  bool is_number = false;

  [[nodiscard]] double real(int64_t index) const { return decode(dtype, elements[index]); }
  [[nodiscard]] int64_t integer(int64_t index) const { return int64_t(elements[index]); }
};

Values number(double value);
Values whole_number(int64_t value);

/// Without a shape, one axis.
Values reals(const std::vector<double>& values, Dtype dtype = Dtype::f32, std::optional<Shape> shape = {});
Values integers(const std::vector<int64_t>& values, Dtype dtype = Dtype::i64,
                std::optional<Shape> shape = {});

/// The arguments after the logits have rank 0, rank 1 if they are lists, or all of the logits' leading axes.
struct SampleCall {
  Values logits;
  Values temperature = number(1);
  Values top_k = whole_number(0);
  Values top_p = number(1);
  Values min_p = number(0);
  std::optional<Values> bias = {};
  std::optional<Values> allowed = {};
  std::optional<Values> prompt = {};
  std::optional<Values> history = {};
  Values repetition_penalty = number(1);
  Values frequency_penalty = number(0);
  Values presence_penalty = number(0);
  std::optional<Values> uniform = {};  // if given, seed and step are not
  std::optional<Values> seed = whole_number(1);
  std::optional<Values> step = whole_number(0);
  int64_t invalid_token = -1;
  std::optional<Values> bias_ids = {};
  std::optional<Values> bias_values = {};
  std::optional<Values> filter_temperature = {};
  std::optional<Values> row = {};

  Logprobs logprobs = Logprobs::filtered;
  int64_t top_n = 5;  // or the row's length, if that is less
  bool has_probs = true;
  Dtype ids = Dtype::i64;
  int64_t output_step = 1;  // along each output's last axis
  int threads = 1;

  [[nodiscard]] Shape batch() const { return {logits.shape.begin(), logits.shape.end() - 1}; }
  [[nodiscard]] int64_t rows() const { return count_of(batch()); }
  [[nodiscard]] int64_t length() const { return logits.shape.back(); }
  [[nodiscard]] int64_t tops() const { return std::min(top_n, length()); }
};

/// The logits of the call are [requests, k + 1, tokens].
struct Drafts {
  Values tokens;
  std::optional<Values> logits;
};

/// Each in row-major order.
struct Samples {
  std::vector<int64_t> tokens;
  std::vector<double> logprob;
  std::vector<int64_t> rank;
  std::vector<int64_t> top_tokens;
  std::vector<double> top_logprobs;
  std::vector<double> probs;
};

}  // namespace softly::test
