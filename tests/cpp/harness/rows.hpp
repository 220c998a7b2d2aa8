// The values that a test puts in a call's input.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "harness/call.hpp"

namespace softly::test {

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// In row-major order of the row's axes. The values are rounded to the call's type before any use.
using Row = std::vector<double>;

/// A batch begins with these rows, and goes on with random picks among them. Copies of a row must give the
/// same bits, so a large batch needs the reference for only a few rows.
using Rows = std::vector<Row>;

/// The index in `Rows` of each of a batch's rows.
std::vector<int32_t> pick_rows(int64_t batch, int64_t distinct);

/// 3 N(0, 1), like a model's logits.
Row random_row(int64_t length, uint64_t seed);

/// Different random rows for `call`, constant along any axis that it broadcasts: many if they are short.
Rows random_rows(const Call& call);

inline Row with(Row row, int64_t position, double value) {
  row[position] = value;
  return row;
}

}  // namespace softly::test
