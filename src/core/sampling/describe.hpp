// From the arguments of a call to the sampler to its problem.
#pragma once

#include <optional>

#include "core/arrays.hpp"
#include "core/sampling/drafts.hpp"

namespace softly::core {

/// Checks every argument. Returns nothing when there are no rows. It rounds numbers to f32, so the thread
/// must be in the default floating-point mode.
std::optional<SampleProblem> describe_sampling(const softly_array* logits, const softly_array* tokens,
                                               const softly_details& details, const softly_sampling& sampling,
                                               Arrays& arrays);

struct DraftArguments {
  const softly_array* logits;
  const softly_array* draft_tokens;
  const softly_array* draft_logits;
  const softly_array* tokens;
  const softly_array* count;
};

/// The same for a call that verifies drafts.
std::optional<DraftProblem> describe_drafts(const DraftArguments& given, const softly_sampling& sampling,
                                            Arrays& arrays);

}  // namespace softly::core
