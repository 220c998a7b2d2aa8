// A test's description of a call to cross_entropy or token_stats, and what the call gives.
#pragma once

#include <softly/loss.hpp>

#include <optional>
#include <vector>

#include "harness/numbers.hpp"
#include "harness/rows.hpp"

namespace softly::test {

constexpr int64_t kIgnored = -100;

/// A list that is empty is not given. Each holds values of the working type.
struct LossCall {
  Dtype dtype;
  Rows rows;                 // of one length, and rounded to the type
  std::vector<int64_t> ids;  // row after row
  bool stats = false;        // token_stats, and not cross_entropy

  Reduction reduction = Reduction::none;
  Row weight = {};
  double label_smoothing = 0;
  double z_loss = 0;
  double scale = 1;
  double softcap = 0;
  std::optional<double> divisor = {};
  Row temperature = {};  // a single one is given as a number
  Row upstream = {};     // for each element of the loss, or each log-probability
  Row entropy_upstream = {};
  Row logsumexp_upstream = {};

  // How it is run.
  int64_t inner = 0;  // if not 0, the logits are [rows / inner, length, inner], and else [rows, length]
  Arrangement logits = {};
  Arrangement gradient = {};
  Dtype id_type = Dtype::i64;
  bool in_place = false;
  bool from_state = false;  // the gradient takes a call of its own
  Shape shards = {};        // their widths, whose sum may exceed the length
  bool merges_backwards = false;
  int threads = 1;

  [[nodiscard]] int64_t count() const { return std::ssize(rows); }
  [[nodiscard]] int64_t length() const { return std::ssize(rows[0]); }
  [[nodiscard]] int64_t ids_per_row() const { return std::ssize(ids) / count(); }
  [[nodiscard]] Dtype working_type() const { return dtype == Dtype::f64 ? dtype : Dtype::f32; }
};

/// Each in row-major order of the rows.
struct LossValues {
  Row result;  // the loss, or the log-probabilities
  Row entropy;
  Row logsumexp;
  Row gradient;  // row after row, without the padding
};

/// Fails the test if an input changes, or a byte beside the outputs' elements, or the padding's gradient is
/// not 0.
LossValues run(const LossCall& call, Backend backend);

/// The exact values, and the error that each may have.
struct LossReference {
  LossValues values;
  LossValues bounds;
};

LossReference loss_reference(const LossCall& call);

}  // namespace softly::test
