// Sums a number for each row over the batch, in float64.
#pragma once

#include <array>
#include <cstdint>

namespace softly::cpu {

/// The sum of term(row) for first <= row < end, by pairwise summation. The tree follows from those two alone.
template <class Term>
double sum_rows(int64_t first, int64_t end, const Term& term) {  // NOLINT(misc-no-recursion): it halves
  constexpr int64_t kLeafRows = 64;
  if (const int64_t middle = first + (end - first) / 2; end - first > kLeafRows) {
    return sum_rows(first, middle, term) + sum_rows(middle, end, term);
  }
  std::array<double, 4> sums{};
  for (; first + 4 <= end; first += 4) {
    for (int chain = 0; chain < 4; ++chain) sums[chain] += term(first + chain);
  }
  for (; first < end; ++first) sums[0] += term(first);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

}  // namespace softly::cpu
