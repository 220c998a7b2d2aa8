// The ops of each family, which softly/_ops declares.
#pragma once

#include "call.hpp"

namespace softly::python {

std::span<const Entry> softmax_entries();
std::span<const Entry> loss_entries();
std::span<const Entry> sampling_entries();
std::span<const Entry> segment_entries();

inline constexpr std::array kFamilies{softmax_entries, loss_entries, sampling_entries, segment_entries};

}  // namespace softly::python
