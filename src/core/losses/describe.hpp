// From the arguments of the losses' family to a LossProblem. Each checks all but the values inside arrays.
#pragma once

#include "core/arrays.hpp"
#include "core/losses/problem.hpp"

namespace softly::core::loss {

LossProblem describe(const softly_loss_arrays& arrays, const softly_loss_options& options, Arrays& list);
LossProblem describe(const softly_stats_arrays& arrays, const softly_stats_options& options, Arrays& list);

LossProblem describe_merge(const softly_array* states, const softly_array* merged, Arrays& list);
LossProblem describe_rescale(const softly_array* gradient, int32_t axis, const softly_real_per_row* assumed,
                             const softly_real_per_row* actual, Arrays& list);
LossProblem describe_rounding(const softly_array* sums, const softly_real_per_row* factor,
                              const softly_array* gradient, Arrays& list);

}  // namespace softly::core::loss
