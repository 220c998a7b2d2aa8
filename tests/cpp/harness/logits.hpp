// One row with its options, and the logits that the contract makes of them.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "harness/numbers.hpp"
#include "harness/rows.hpp"

namespace softly::test {

/// Every value is as it is stored.
struct RowInput {
  Dtype dtype;
  Row x;
  double scale = 1;
  double softcap = 0;
  Row bias = {};  // empty for none
  double bias_scale = 1;
  std::vector<char> kept = {};  // empty for all
  std::optional<double> sink = std::nullopt;
  bool empty_is_zero = false;
  bool exact_logits = false;  // forming z rounds nothing, so the bound need not allow for that

  [[nodiscard]] bool keeps(size_t position) const { return kept.empty() || kept[position]; }
};

/// A row rounded to its type, with no option but `scale` and `empty`.
inline RowInput plain_row(const Row& row, Dtype dtype, const Options& options) {
  RowInput input{
      .dtype = dtype, .x = row, .scale = options.scale.value, .empty_is_zero = options.empty == Empty::zero};
  with_type(dtype, [&]<Dtype kType> {
    for (double& value : input.x) value = decode(kType, encode(kType, value));
  });
  return input;
}

/// z = factor * values, and then the sink. Where the scale is all that acts on x, its size is left apart as
/// the factor: a rounded product would carry an error that grows with |z|, which the bound does not allow
/// for.
template <class Real>
struct Logits {
  std::vector<Real> values;
  double factor = 1;
  std::vector<Real> magnitudes;  // the largest met while forming each z; empty if none may be rounded
  bool spoilt = false;           // the row's results are NaN
};

/// Applies the scale, the softcap and the bias to one element. Returns z and the largest magnitude met.
template <class Real>
std::pair<Real, Real> form_logit(const RowInput& row, size_t position) {
  const double x = row.x[position];
  const double bias = row.bias.empty() ? 0 : row.bias[position];
  const Real scaled = std::isfinite(x) ? Real{x} * row.scale : x;
  const Real capped = row.softcap > 0 && x != -kInf ? row.softcap * std::tanh(scaled / row.softcap) : scaled;
  const Real offset = std::isfinite(bias) ? Real{bias} * row.bias_scale : bias;
  const Real z = capped + offset;
  if (!std::isfinite(z)) return {z, 0};
  const Real most =
      row.dtype == Dtype::f64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  return {std::clamp(z, -most, most),
          std::max({std::abs(std::isfinite(x) ? scaled : capped), std::abs(offset), std::abs(z)})};
}

template <class Real>
Logits<Real> form_logits(const RowInput& row) {
  Logits<Real> logits;
  logits.values.assign(row.x.size(), -kInf);
  if (row.softcap > 0 || !row.bias.empty() || row.sink) {
    logits.magnitudes.resize(row.x.size());
    for (size_t j = 0; j < row.x.size(); ++j) {
      if (row.keeps(j)) std::tie(logits.values[j], logits.magnitudes[j]) = form_logit<Real>(row, j);
    }
    if (row.sink) {
      logits.values.push_back(*row.sink);
      logits.magnitudes.push_back(std::abs(*row.sink));
    }
    if (row.exact_logits) logits.magnitudes.clear();
  } else {
    const double sign = (row.scale > 0) - (row.scale < 0);
    logits.factor = sign == 0 ? 1 : std::abs(row.scale);
    for (size_t j = 0; j < row.x.size(); ++j) {
      if (row.keeps(j)) logits.values[j] = std::isfinite(row.x[j]) ? sign * row.x[j] : row.x[j];
    }
  }
  logits.spoilt = !std::isfinite(row.scale) || !std::isfinite(row.bias_scale) ||
                  std::ranges::any_of(logits.values, [](Real value) { return std::isnan(value); });
  return logits;
}

}  // namespace softly::test
