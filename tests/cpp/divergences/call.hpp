// A test's description of a divergence, how it is run on a back end, and its exact results.
#pragma once

#include <softly/divergence.hpp>

#include <vector>

#include "harness/thresholds.hpp"

namespace softly::test {

/// Its logits are row after row, whatever their layout in memory.
struct DivergenceCall {
  Divergence kind;
  Dtype dtype;
  Geometry geometry;
  std::array<std::vector<double>, 2> logits;
  DivergenceOptions options = {.reduction = Reduction::none};
  std::vector<double> temperatures = {};  // these three have a value for each row, or none
  std::vector<double> counted = {};
  std::vector<double> upstreams = {};

  // None of these may change a result's bits.
  std::array<int64_t, 3> offsets = {};  // of p, q and the gradients, in elements
  int in_place = -1;                    // the side whose gradient replaces its logits
  bool by_state = false;                // the gradients come from a second call

  int64_t slices = 1;

  [[nodiscard]] int64_t rows() const { return std::ssize(logits[0]) / geometry.length; }
};

struct DivergenceResults {
  std::vector<double> values;
  std::array<std::vector<double>, 2> gradients;
};

/// It throws if a byte beside an array was written.
DivergenceResults run(const DivergenceCall& call, Backend backend);

/// The plan, up to its sizes.
std::string plan_of(Divergence kind, Dtype dtype, Geometry geometry, Backend backend);

/// The exact results on the rounded logits, and what each may err by.
std::pair<DivergenceResults, DivergenceResults> exact_results(const DivergenceCall& call);

}  // namespace softly::test
