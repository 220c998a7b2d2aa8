// How one pass of a divergence is launched. The order of a row's additions follows from its length and its
// type, and along any axis but the last also from the inner extent.
#pragma once

#include "core/divergences/problem.hpp"
#include "cuda/rows/plan.hpp"
#include "cuda/rows/plan_batch.hpp"

namespace softly::cuda {

/// JS's terms need the whole row's normalisers. This is how they come by them.
enum class Normalising : uint8_t {
  at_hand,       // they are given, or one team has the whole row, or it is KL
  first_merge,   // the staged rows merge twice
  first_launch,  // an earlier launch leaves them in scratch memory
};

/// Scratch memory has the batch's sums, then the rows' normalisers, and then the states of split rows.
struct DivergencePlan {
  BatchPlan batch;
  RowPlan rows;
  Normalising normalising;
  size_t pieces_offset;

  [[nodiscard]] size_t scratch_bytes() const { return pieces_offset + rows.scratch_bytes; }
};

DivergencePlan plan_divergence(const core::divergence::DivergenceProblem& problem, const Limits& limits);

}  // namespace softly::cuda
