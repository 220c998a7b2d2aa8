// How a call of the losses is launched. The order of a row's additions follows from its number of classes and
// its type, and along any axis but the last also from the inner extent.
#pragma once

#include "core/losses/problem.hpp"
#include "cuda/rows/plan.hpp"
#include "cuda/rows/plan_batch.hpp"

namespace softly::cuda {

struct LossPlan {
  static constexpr int kThreads = 128;
  static constexpr int kStateFields = 6;

  /// The rows as the kernels see them, without their padding.
  core::loss::LossProblem classes;

  BatchPlan batch;
  RowPlan rows;  // its scratch memory comes after the batch's

  [[nodiscard]] size_t scratch_bytes() const { return batch.bytes + rows.scratch_bytes; }
};

/// For cross_entropy and token_stats.
LossPlan plan_loss(const core::loss::LossProblem& problem, const Limits& limits);

/// Each row is divided into `ranges`, and `lanes` threads rescale one of them.
struct RescalePlan {
  int lanes;
  int ranges;
  int range_length;
};

RescalePlan plan_rescale(const core::Extents& problem);

}  // namespace softly::cuda
